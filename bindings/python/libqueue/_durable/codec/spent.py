"""What a variable holds, after a step, in place of a handle that could not be recorded."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from types import GetSetDescriptorType
from typing import Any, NoReturn

from ..._errors import InvalidError
from ..state import OWNER, guarded_execution
from .objects import attributes
from .old_names import pickled_in

_REMEDY = "keep all its uses in that `with` block, or in one function marked @libqueue.activity"


@pickled_in("spent")
class Spent:
    """It keeps the handle's public data, as `response.status`, and can be closed. Any other use
    stops the run, on the first run as on a replay."""

    def __init__(self, kind: str, site: str, data: dict[str, Any]) -> None:
        vars(self).update(data, _kind=kind, _site=site)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spent, (self._kind, self._site, dict(vars(self)))

    def close(self) -> None:
        pass

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        reason = (
            f"uses the {self._kind} from {self._site}, which could not be recorded and ended with "
            f"that step; {vars(self).get('_remedy', _REMEDY)}"
        )
        if (execution := OWNER.get()) is None:
            raise InvalidError(f"this {reason}")
        execution.refuse(reason)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in (answers := vars(self).get("_answers", {})):
            return lambda timeout=None: answers[name]
        self._refuse()

    def __setattr__(self, name: str, value: object) -> None:
        if guarded_execution():
            self._refuse()
        vars(self)[name] = value

    __call__ = __iter__ = __next__ = __enter__ = __exit__ = __len__ = __str__ = _refuse
    __getitem__ = __setitem__ = __contains__ = __bool__ = __eq__ = _refuse
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        if (execution := OWNER.get()) is not None and execution.is_in_workflow():
            self._refuse()
        return f"<spent {self._kind} from {self._site}>"


def remains_of(
    handle: Any, site: str, can_record: Callable[[object], bool], remedy: str | None = None
) -> Spent:
    data = attributes(handle)
    for base in type(handle).__mro__:
        for name, member in vars(base).items():
            if isinstance(member, GetSetDescriptorType) and not name.startswith("_"):
                with suppress(Exception):
                    data[name] = member.__get__(handle)
    kept = {
        name: value
        for name, value in data.items()
        if isinstance(name, str)
        and not name.startswith("_")
        and not callable(value)
        and can_record(value)
    }
    if hasattr(type(handle), "hexdigest"):
        with suppress(TypeError):
            kept["_answers"] = {"digest": handle.digest(), "hexdigest": handle.hexdigest()}
    if type(handle).__module__ == "concurrent.futures._base":
        with suppress(Exception):
            if can_record(result := handle.result(0)):
                kept["_answers"] = {"result": result, "exception": None, "done": True}
    if remedy:
        kept["_remedy"] = remedy
    return Spent(type(handle).__name__, site, kept)
