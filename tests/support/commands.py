"""Running a program to its end."""

import subprocess


def output(*command, **options):
    """What the command printed. It must succeed."""
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, **options).stdout
