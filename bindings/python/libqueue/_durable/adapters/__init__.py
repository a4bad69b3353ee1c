"""The rules for the standard library, and for each other library that has any.

Importing this fills the table. It imports no library: an adapter names classes and functions as
text, and what it patches waits until that library is imported.
"""

from . import (
    aws,
    command_lines,
    data,
    django,
    git,
    github,
    http,
    orms,
    postgres,
    standard,
    wrappers,
)

__all__ = [
    "aws",
    "command_lines",
    "data",
    "django",
    "git",
    "github",
    "http",
    "orms",
    "postgres",
    "standard",
    "wrappers",
]
