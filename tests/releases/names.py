"""The public names, one line each. `make names` appends the new ones to the lists in `names/`.

A line that is on a list is a promise, and is never removed or changed.
"""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import libqueue
from libqueue._durable import exceptions, folders, pickling, spent

HERE = Path(__file__).parent
STAGE = Path(os.environ.get("LQ_STAGE", HERE.parents[1] / "target/stage-debug"))
PROTOCOLS = r"__(a?enter|a?exit|await|iter|len|contains|[gs]etitem|delitem)__"


def output(*command):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def c_names():
    yield from output("nm", "--dynamic", "--defined-only", "-j", STAGE / "lib/libqueue.so").split()
    macros = output("cc", "-dM", "-E", STAGE / "include/libqueue.h")
    yield from re.findall(r"^#define (LQ_.*\S)", macros, re.M)


def parameters(path, function):
    signature = inspect.signature(function).parameters.values()
    for place, it in enumerate(it for it in signature if it.name != "self"):
        has_place = it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)
        has_name = it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY)
        ways = [f"#{place}"] * has_place + [it.name] * has_name or [it.kind.description]
        default = "" if it.default is it.empty else f"={it.default!r}"
        yield from (f"{path}({way}{default})" for way in ways)


def is_public(base):
    return base.__module__ in ("builtins", "collections.abc", "libqueue") and base is not object


def python_names():
    for name in [*libqueue.__all__, "__version__"]:
        thing = getattr(libqueue, name)
        yield name
        if inspect.isfunction(thing):
            yield from parameters(name, thing)
        elif inspect.isclass(thing):
            bases = [it for it in thing.__mro__ if it.__module__.split(".")[0] == "libqueue"]
            yield from (f"{name} is a {it.__name__}" for it in thing.__mro__[1:] if is_public(it))
            if "kind" in vars(thing):
                yield f"{name}.kind == {thing.kind!r}"
            members = {it for base in bases for it in [*vars(base), *inspect.get_annotations(base)]}
            for member in members:
                if re.fullmatch(PROTOCOLS, member) or not member.startswith("_"):
                    yield f"{name}.{member}"
                if not member.startswith("_") and callable(getattr(thing, member, None)):
                    yield from parameters(f"{name}.{member}", getattr(thing, member))


def lq_flags(*command):
    text, name = output(STAGE / "bin/lq", *command, "-h"), " ".join(["lq", *command])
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


def pickled_names():
    """Private, but the pickles in stored journals call them."""
    makers = [pickling._blank_exception, pickling._find, pickling._row, pickling._set_attributes]
    for it in [*makers, exceptions.restore, spent.Spent, folders.DirEntry]:
        yield f"{it.__module__}.{it.__qualname__}"


SURFACES = {
    "c": c_names,
    "python": python_names,
    "runner": runner_flags,
    "lq": lq_flags,
    "pickled": pickled_names,
}


def list_of(surface):
    return HERE / "names" / f"{surface}.txt"


if __name__ == "__main__":
    for surface, names in SURFACES.items():
        with list_of(surface).open("a") as file:
            new = set(names()) - set(list_of(surface).read_text().splitlines())
            file.writelines(f"{name}\n" for name in sorted(new))
