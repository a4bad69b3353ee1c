"""The Python package's names and parameters."""

import inspect
import re
import sys
from operator import attrgetter

import libqueue
import libqueue._durable.adapters
import libqueue.testing

PROTOCOLS = r"__(a?enter|a?exit|await|iter|len|contains|[gs]etitem|delitem)__"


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
    testing = (f"testing.{name}" for name in libqueue.testing.__all__)
    for name in [*libqueue.__all__, "__version__", *testing]:
        thing = attrgetter(name)(libqueue)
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


def pickled_names():
    """Private, but the pickles in stored journals call them."""
    for name, module in sys.modules.items():
        if name.startswith("libqueue._durable.") and module.__spec__ is None:
            yield from (f"{name}.{it}" for it in vars(module) if not it.startswith("__"))
