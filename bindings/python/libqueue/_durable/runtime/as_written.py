"""What takes the hooks where code has to run as it is written, though it has been rewritten."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._native import Verdicts
from ..rules.classify import Verdict, remember
from ..rules.table import Kind

if TYPE_CHECKING:
    from .execution import Execution


class AsWritten:
    def __init__(self, execution: Execution, verdicts: Verdicts) -> None:
        self.execution = execution
        self.verdicts = verdicts

    def __getattr__(self, hook: str) -> Any:
        return lambda *arguments: arguments[-1]

    def subject(self, value: object) -> object:
        self.verdicts.remember_inert(type(value))
        return value

    iterable = subject


class Explicit(AsWritten):
    """For a workflow with `explicit=True`, whose code may have been rewritten for another."""

    def __init__(self, execution: Execution) -> None:
        super().__init__(execution, _EVERYTHING)
        self.call = execution.call

    def resolve(self, function: Any) -> Any:
        if callable(function):
            remember(self.verdicts, function, Verdict(Kind.OWN, ""))
        return function


_EVERYTHING = Verdicts()
