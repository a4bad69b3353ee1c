"""The subcommands and flags of `lq` and of `python -m libqueue`, from their help."""

import re
import sys

from commands import output
from servers import LQ


def lq_flags(*command):
    text, name = output(LQ, *command, "-h"), " ".join(["lq", *command])
    yield name
    for flags, value in re.findall(r"^ {2,6}((?:-\w, )?--[\w-]+)( \[?<)?", text, re.M):
        yield from (f"{name} {flag}{' VALUE' if value else ''}" for flag in flags.split(", "))
    for listing in re.findall(r"^Commands:\n((?:.+\n)+)", text, re.M):
        for subcommand in re.findall(r"^  (?!help )(\S+)", listing, re.M):
            yield from lq_flags(*command, subcommand)


def runner_flags():
    def usage(*command):
        return output(sys.executable, "-m", "libqueue", *command, "-h")

    for command in re.search(r"\{(.+?)\}", usage())[1].split(","):
        flags = re.findall(r"(?<![\w-])--?[a-z][\w-]*", usage(command).split("options:")[1])
        yield from (f"python -m libqueue {command} {flag}" for flag in flags)
