"""A call that a replay makes again, since what it made or changed lives only in memory.

That is sound if the call had no effect, and if all that it touched is in plain sight. Each later
change to those objects is then recorded, or refused. A client that an adapter names is exempt: the
adapter answers for it, and lists its state.
"""

from __future__ import annotations

from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from ..codec import exceptions, live, pickling
from ..codec.classes import adapter_of_class
from ..codec.objects import ATOMS, set_attribute
from ..instrument.names import is_a, is_standard
from .matching import plain_data
from .observations import Observations, fingerprints

if TYPE_CHECKING:
    from .activities import Call
    from .steps import Effects


def _is_named(step: Call) -> bool:
    function = step.given.function
    is_class = isinstance(function, type)
    return step.activity.makes_client or (is_class and adapter_of_class(function).is_client)


def is_called_for(step: Call, result: object) -> bool:
    """Whether it is better made again, even if it could be recorded."""
    if _is_named(step):
        return True
    if step.observations.has_effect:
        return False
    if step.watch.has_set_up_logging() or (
        result is None and step.set_up.has_changed_the_context()
    ):
        return is_possible(step, result)
    # A copy of a client would put its credentials in the store.
    is_new_client = not all(map(step.watch.snapshot.path_to, live.clients_in(result)))
    return is_new_client and is_possible(step, result)


def only_sets_up(step: Call, result: object) -> bool:
    """Whether its only change is to its library's globals."""
    return (
        type(result) in ATOMS
        and not step.observations.has_effect
        and step.set_up.has_changed()
        and not step.watch.snapshot.changes()
        and is_possible(step, result)
    )


def is_possible(step: Call, result: object) -> bool:
    if step.observations.has_effect or step.watch.has_used_files():
        return False
    function = getattr(step.given.function, "__func__", step.given.function)
    is_in_sight = isinstance(function, (type, FunctionType)) or not live.is_native(type(function))
    return (
        (is_in_sight or is_standard(getattr(function, "__module__", None)))
        and not step.effects.keys() & {"awaitable", "ends_with"}
        and live.opaque_part((result, step.given[:3]), pickling.pickles) is None
    )


def _parts(step: Call, result: object = None) -> dict[int, object]:
    """Of the result, and of whatever is the run's own among what the call was given."""
    receiver, args, kwargs, _, _ = step.given
    given = [it for it in (receiver, *args, *kwargs.values()) if _is_the_runs(step, it)]
    outside = {id(it) for it in (receiver, *args, *kwargs.values())} - set(map(id, given))
    return live.parts_of((result, given), besides=outside)


def _is_the_runs(step: Call, value: object) -> bool:
    return step.execution.is_script or id(value) in step.execution.made or _is_blank(step, value)


def _is_blank(step: Call, value: object) -> bool:
    """As in `super().__init__()`."""
    return value is step.given.self and step.given.function.__name__ == "__init__"


def record(step: Call, result: Any) -> Any:
    is_named = _is_named(step)
    with step.execution.apart():
        files = {} if is_named else fingerprints(step.observations.paths_read)
    is_object = type(result) not in ATOMS and not is_a(result, (type, ModuleType))
    settings = plain_data(result) if is_object else {}
    step.effects["remade"] = settings, files, step.observations.has_effect
    packed, _ = step.pack(result if type(result) in ATOMS else None, is_strict=False)
    step.record(packed)
    step.execution.made.add_all(_parts(step, result))
    return result


def make_again(step: Call, may_have_effect: bool) -> Any:
    execution = step.execution
    _, args, kwargs, function, _ = step.given
    try:
        with execution.apart(Observations(not may_have_effect, forbids_effects=True)):
            return function(*args, **kwargs)
    except Exception as error:
        execution.refuse(
            f"calls {step.name}() again to resume, which now raises {exceptions.summary(error)}; "
            "remove the cause, and resume the run"
        )


def replay(step: Call, recorded: Any, effects: Effects) -> Any:
    execution = step.execution
    settings, files, had_effect = effects["remade"]
    with execution.apart():
        changed = [path for path, now in fingerprints(files).items() if now != files[path]]
    if changed:
        execution.reads.refuse_changed(changed[0])
    result = make_again(step, (had_effect or _is_named(step)) and not execution.is_rehearsal)
    if type(result) in ATOMS and result != recorded:
        execution.refuse(
            f"calls {step.name}() again to resume, which now gives {result!r} and not "
            f"{recorded!r}; move its object's work into a function marked @libqueue.activity"
        )
    # What it took from the clock, from chance or from the environment is as it first was.
    for name, value in settings.items():
        set_attribute(result, name, value)
    execution.made.add_all(_parts(step, result))
    return result
