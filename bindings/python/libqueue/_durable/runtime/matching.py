"""Whether a call is the one that was recorded: by its arguments, and by its receiver."""

from __future__ import annotations

import gc
import inspect
import sys
from collections.abc import Callable
from functools import lru_cache
from itertools import takewhile
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

from ..._native import digest
from ..codec import credentials
from ..codec.classes import adapter_of
from ..codec.objects import (
    ATOMS,
    VALUES,
    attributes,
    describe,
    describe_without_defaults,
    digest_of,
    whole_digest_of,
)
from ..instrument.names import is_standard, receiver_of
from ..rules.marks import Activity

if TYPE_CHECKING:
    from .execution import Execution
    from .steps import Effects
    from .watch import Given

_DIGEST_BYTES = 8
_GLOBAL_DEPTH = 3


@lru_cache(1024)
def _positions(code: CodeType) -> tuple[str | None, ...]:
    """The parameters that can be given by position. None stands for one that has no keyword."""
    names = code.co_varnames[: code.co_argcount]
    return (None,) * code.co_posonlyargcount + names[code.co_posonlyargcount :]


def by_position(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The same call, with all that can be passed by position passed so."""
    is_bound = type(function) is MethodType
    written = inspect.unwrap(function.__func__ if is_bound else function)  # type: ignore[attr-defined]
    # The standard library's signatures come and go between Pythons.
    if type(written) is not FunctionType or is_standard(written.__module__):
        return args, kwargs
    rest = dict(kwargs)
    moved = takewhile(rest.__contains__, _positions(written.__code__)[is_bound + len(args) :])
    return (*args, *map(rest.pop, moved)), rest  # type: ignore[arg-type]


def digest_of_call(
    execution: Execution, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> bytes:
    receiver = None if type(function) is FunctionType else receiver_of(function)
    if not execution.is_guarded:
        return digest((receiver, args, kwargs), describe)
    if kwargs:
        args, kwargs = by_position(function, args, kwargs)
    return digest((receiver, args, kwargs), describe_without_defaults)


def identity_of_call(
    workflow: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> bytes:
    """What tells one input of a run from another."""
    return whole_digest_of(by_position(workflow, args, kwargs), describe_without_defaults)


def plain_data(value: object) -> dict[str, Any]:
    """Its public attributes that are values, but for credentials."""
    return {
        name: it
        for name, it in attributes(value).items()
        if (type(it) in ATOMS or issubclass(type(it), VALUES))
        and type(name) is str
        and not name.startswith("_")
        and not credentials.is_credential(name, it)
    }


def _receiver(activity: Activity, given: Given) -> Any:
    return given.args[0] if activity.is_method and given.args else given.self


def _identity(receiver: object) -> dict[str, bytes]:
    if type(receiver) in ATOMS or issubclass(type(receiver), (type, *VALUES)):
        return {}
    adapter = adapter_of(receiver)
    if adapter.identity:
        data = {"identity": adapter.identity(receiver)}
    else:
        # What is outside an adapter's `state` is not made the same again.
        data = plain_data(receiver) if adapter.state is None else {}
    return {name: digest_of(it)[:_DIGEST_BYTES] for name, it in data.items()}


def receiver_effects(activity: Activity, given: Given) -> Effects:
    """They are kept apart from the digest so that a class can gain and lose attributes."""
    identity = {} if activity.is_probe else _identity(_receiver(activity, given))
    return {"receiver": identity} if identity else {}


def check_receiver(
    execution: Execution, activity: Activity, given: Given, effects: Effects
) -> None:
    if not (recorded := effects.get("receiver")):
        return
    receiver = _receiver(activity, given)
    now = _identity(receiver)
    other = next((name for name in now if recorded.get(name, now[name]) != now[name]), None)
    if other is None or id(receiver) in execution.shared:
        return
    if not execution.is_script and _is_global(receiver):
        # Other runs change it too.
        execution.shared[id(receiver)] = receiver
        return
    kind = type(receiver).__name__
    execution.disown_step(activity.name, f"calls it on a {kind} with another {other}")


def _is_global(value: object) -> bool:
    """Whether a module has it, directly or inside what it has."""
    level: list[Any] = [vars(it) for it in list(sys.modules.values()) if type(it) is ModuleType]
    for _ in range(_GLOBAL_DEPTH):
        found = {id(it): it for it in gc.get_referents(*level) if gc.is_tracked(it)}
        if id(value) in found:
            return True
        level = [it for it in found.values() if type(it) is not FunctionType]
    return False
