"""The rules for the standard library, and for libqueue's own calls."""

from . import (
    archives,
    chance,
    children,
    compressed,
    concurrency,
    folders,
    in_doubt,
    language,
    logs,
    mocks,
    names,
    network,
    opening,
    sqlite,
    temporary,
)

__all__ = [
    "archives",
    "chance",
    "children",
    "compressed",
    "concurrency",
    "folders",
    "in_doubt",
    "language",
    "logs",
    "mocks",
    "names",
    "network",
    "opening",
    "sqlite",
    "temporary",
]
