"""What each callee outside the user's own code is. One that is not listed is an activity.

A name covers everything under it, and the longest one decides. `pandas..sample` is any `sample` in
that package, and `pandas..to_*` any that starts so. Names are as `instrument.names` gives them.

Journals depend on the rules, and a run keeps the version that it began with. So each rule has the
version that brought it, and a change is a new rule for the same name. `adapters` fills the table.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

VERSION = 2


class Kind(Enum):
    OWN = "your own code, whose calls are classified in turn"
    PURE = "pure"
    SETS_UP = "sets the process up, on a replay too"
    CALLS = "pure, and a function or file that it is given is classified too"
    ITERATES = "pure, and it takes a set in a repeatable order"
    ITERATES_FIRST = "pure, and it takes a first argument that is a set in a repeatable order"
    READ = "a step that only reads, and shares a sync"
    ACTIVITY = "an activity"
    DECORATED = "one activity, since a library's decorator may keep state for the whole call"
    PROBED = "runs inline, and becomes an activity if it has an effect"
    MAKES = "an activity that makes a client, and is made again on a replay"
    OUTPUT = "an activity that leaves its object as it was"
    HANDLE = "a live handle: its `with` block is one activity, and elsewhere it is refused"
    STREAM = "pure on a file of the run's or on the terminal, and else an activity"
    CONCURRENT = "refused, since calls that overlap have no repeatable order"
    PROCESS = "refused, since a resumed run could not have the same process or descriptors"


WATCHED = frozenset({Kind.CALLS, Kind.ITERATES, Kind.ITERATES_FIRST})
INLINE = WATCHED | {Kind.OWN, Kind.PURE, Kind.SETS_UP}

Handler: TypeAlias = Callable[..., Any]
"""Makes a call in its own way. It gets the execution, the callee and the arguments."""


class Rule(NamedTuple):
    kind: Kind
    handler: Handler | None = None
    """If there is one it makes the call, and `kind` only says what that is most like."""


_rules: dict[str, dict[int, Rule]] = {}
_advice: dict[str, str] = {}


def _add(rule: Rule, names: str, since: int) -> None:
    for name in names.split():
        versions = _rules.setdefault(name, {})
        assert since not in versions, f"{name} has two rules in version {since}"
        versions[since] = rule


def define(kind: Kind, names: str, *, since: int) -> None:
    _add(Rule(kind), names, since)


def handles(names: str, *, since: int, like: Kind = Kind.READ) -> Callable[[Handler], Handler]:
    """Makes a function the rule for the callees `names`. Its docstring is what `explain` says."""

    def register(handler: Handler) -> Handler:
        _add(Rule(like, handler), names, since)
        return handler

    return register


def advise(names: str, advice: str) -> None:
    """Gives `explain` something better to say of these callees, outside a `with` block."""
    _advice.update(dict.fromkeys(names.split(), advice))


def advice_on(name: str) -> str | None:
    return next(filter(None, map(_advice.get, _candidates(name))), None)


def listed(name: str, version: int) -> Rule | None:
    """The rule for this very name."""
    versions = _rules.get(name, {})
    return versions.get(max((it for it in versions if it <= version), default=0))


def whole(version: int) -> dict[str, Rule]:
    return {name: rule for name in _rules if (rule := listed(name, version))}


def look_up(name: str, version: int) -> Rule | None:
    """The rule that covers `name`."""
    return next(filter(None, (listed(it, version) for it in _candidates(name))), None)


def _candidates(name: str) -> list[str]:
    """The entries that could cover `name`, from the one that decides."""
    parts = name.split(".")
    prefixes = [".".join(parts[:length]) for length in range(len(parts), 0, -1)]
    last = parts[-2] if parts[-1] in ("__init__", "__new__") else parts[-1]
    anywhere = [
        f"{it}..{leaf}" for it in prefixes[1:] for leaf in (last, last.split("_")[0] + "_*")
    ]
    return [name, *anywhere, *prefixes[1:]]
