"""A property, a subscript or a loop over a library's object: it runs inline, and becomes a step at
its first effect, if it has one.

A replay asks whether the next step is this one. Probes are numbered from the last step, so that it
is not taken for an earlier one of the same name that had no effect.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from itertools import chain, islice
from types import FunctionType, GeneratorType, MethodType
from typing import TYPE_CHECKING, Any

from ..._native import Frameless
from ..codec import live
from ..codec.objects import ATOMS, digest_of, instance_dict
from ..codec.stand_ins import Items
from ..instrument.names import receiver_of
from ..rules.marks import Activity
from ..state import Phase
from .activities import Call

if TYPE_CHECKING:
    from .execution import Execution


class Probe:
    step: Call | None = None

    def __init__(
        self,
        execution: Execution,
        name: str,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        execution.probe_count += 1
        self._execution = execution
        self._number, self._after = execution.probe_count, execution.step_count
        self.activity = Activity(name, is_probe=True)
        self._call = function, args, kwargs
        self._attributes = instance_dict(receiver_of(function))
        self._before = dict(self._attributes)

    def digest(self) -> bytes:
        """Only of arguments that cannot have changed by the time of the first effect."""
        return digest_of((self._number, [it for it in self._call[1] if type(it) in ATOMS]))

    def begin_step(self) -> bool:
        """False if it is too late, as steps have come in between, or none came at the first run."""
        execution = self._execution
        if self.step is not None or execution.is_replaying or execution.step_count != self._after:
            return False
        step = Call(execution, self.activity, *self._call, self.digest())
        # The step's watch must see the object as a replay will find it.
        attributes, so_far = self._attributes, dict(self._attributes)
        _replace(attributes, self._before)
        try:
            step.must_run()
        finally:
            _replace(attributes, so_far)
        self.step = step
        return True

    def __enter__(self) -> None:
        self._outer, self._execution.probe = self._execution.probe, self

    def __exit__(self, *exception: Any) -> bool:
        self._execution.probe = self._outer
        return self.step is not None and self.step.__exit__(*exception)


def _replace(attributes: dict[str, Any], values: dict[str, Any]) -> None:
    for name in attributes.keys() - values.keys():
        del attributes[name]
    attributes.update(values)


def probed(execution: Execution, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if execution.phase is not Phase.WORKFLOW or not execution.is_in_workflow():
        return function(*args, **kwargs)
    probe = Probe(execution, name, function, args, kwargs)
    if execution.is_replaying and execution.is_next(name, probe.digest()):
        return execution.call(probe.activity, function, args, kwargs, probe.digest())
    with probe:
        result = function(*args, **kwargs)
        if probe.step is None:
            return result
        probe.step.result = probe.step.settle(result)
    assert probe.step is not None
    return probe.step.result


def _operation(
    function: Callable[..., Any], name: str, is_change: bool = False
) -> Callable[..., Any]:
    def operate(subject: Subject, /, *args: Any) -> Any:
        execution, value = object.__getattribute__(subject, "_parts")
        if is_change:
            execution.copies.check_is_alone(value)
        step_name = f"{type(value).__name__}.{args[0] if 'attr' in name else name}"
        return probed(execution, step_name, MethodType(function, value), *args)

    return Frameless(operate)


class Subject:
    """Stands for a library's object, for one attribute or item."""

    __slots__ = ("_parts",)

    def __init__(self, execution: Execution, value: object) -> None:
        object.__setattr__(self, "_parts", (execution, value))

    @Frameless
    def __getattribute__(self, name: str) -> Any:
        execution, value = object.__getattribute__(self, "_parts")
        if name in instance_dict(value) and not execution.is_replaying:
            # It is counted all the same, since it may be a cache that a replay finds empty.
            execution.probe_count += 1
            return getattr(value, name)
        found = probed(
            execution, f"{type(value).__name__}.{name}", MethodType(getattr, value), name
        )
        if type(found) not in ATOMS and id(value) in (made := execution.made):
            made.add_all(live.parts_of(found, besides=made))
        return found

    __setattr__ = _operation(setattr, "setattr", is_change=True)
    __delattr__ = _operation(delattr, "delattr", is_change=True)
    __getitem__ = _operation(operator.getitem, "__getitem__")
    __setitem__ = _operation(operator.setitem, "__setitem__", is_change=True)
    __delitem__ = _operation(operator.delitem, "__delitem__", is_change=True)
    __contains__ = _operation(operator.contains, "__contains__")


def is_listing(execution: Execution, value: Any) -> bool:
    """Whether it is a library's iterable, and not a function or a file as well."""
    cls = type(value)
    if cls is GeneratorType:
        frame = value.gi_frame
        return bool(frame) and not execution.rules.is_trusted_module(
            frame.f_globals.get("__name__")
        )
    if execution.is_inert(cls) or not isinstance(getattr(cls, "__iter__", None), FunctionType):
        return False
    return not callable(value) and not hasattr(cls, "write")


def items_of(execution: Execution, listing: Any) -> Iterator[Any]:
    """From its first effect on it is read to its end, since its place could not be recorded."""
    iterators: list[Iterator[Any]] = []

    def advance(*_: object) -> Any:
        if not iterators:
            iterators.append(iter(listing))
        first = [*islice(iterators[0], 1)]
        return chain(first, iterators[0]) if execution.phase is Phase.STEP else first

    # As its receiver the listing is watched, of which a generator that is used up has no need.
    is_generator = type(listing) is GeneratorType
    name, method = (
        f"{type(listing).__name__}.__iter__",
        advance if is_generator else MethodType(advance, listing),
    )
    while execution.is_in_workflow():
        found = probed(execution, name, method)
        if is_generator and isinstance(found, Items):
            listing.close()
        yield from found
        if isinstance(found, Items) or not found:
            return
    yield from iterators[0] if iterators else listing


class Managed:
    """Enters and leaves a client's `with` block, which is no step of its own."""

    def __init__(self, execution: Execution, client: Any) -> None:
        self._execution = execution
        self._client = client

    def _probe(self, name: str, *args: object) -> Any:
        step_name = f"{type(self._client).__name__}.{name}"
        return probed(self._execution, step_name, getattr(self._client, name), *args)

    @Frameless
    def __enter__(self) -> Any:
        return self._probe("__enter__")

    @Frameless
    def __exit__(self, *exception: object) -> Any:
        return self._probe("__exit__", *exception)
