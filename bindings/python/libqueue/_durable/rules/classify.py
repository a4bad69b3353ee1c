"""Finds the rule for a callee, or for the instances of a class."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable
from contextlib import ContextDecorator, aclosing, closing
from enum import Enum
from functools import cache, lru_cache
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._native import Frameless, Verdicts, Watched, callee
from ..instrument import names
from ..instrument.sources import Scope, unreadable, variables_of
from . import table
from .marks import PURE
from .table import INLINE, Handler, Kind, Rule

if TYPE_CHECKING:
    from ..runtime.execution import Execution

_MAX_CLASSIFIED = 20_000
_EFFECTFUL = (Kind.ACTIVITY, Kind.PROBED, Kind.HANDLE, Kind.CONCURRENT)
# The parts of the standard library whose objects keep their items in files.
_STORES = ("shelve", "dbm", "mailbox")


class Verdict(NamedTuple):
    kind: Kind
    name: str
    handler: Handler | None = None

    @property
    def is_inline(self) -> bool:
        return self.handler is None and self.kind in INLINE

    @property
    def step_name(self) -> str:
        return (
            self.name.removeprefix("builtins.").removesuffix(".__init__").removesuffix(".__new__")
        )


class Rules:
    """One version of the rules, for one body of the user's code."""

    def __init__(self, scope: Scope, version: int) -> None:
        self.scope = scope
        self.version = version
        self.name_of = names.name_of if version == 1 else names.stable_name_of
        self.inline = Verdicts()
        """What the hooks need not ask about in a workflow's own code."""
        self.as_written = Verdicts()
        """The same where calls are no steps."""
        self.is_inert: Callable[[type], bool] = lru_cache(_MAX_CLASSIFIED)(self._is_inert)
        self._classified: dict[object, Verdict] = {}

    def classify(self, function: Any) -> Verdict:
        key = names.key_of(function)
        if key and (verdict := self._classified.get(key)):
            return verdict
        name = self.name_of(function)
        rule = self._rule(function, name)
        verdict = Verdict(rule.kind, name, rule.handler)
        if key:
            if len(self._classified) >= _MAX_CLASSIFIED:
                self._classified.clear()
            self._classified[key] = verdict
        return verdict

    def _rule(self, function: Any, name: str) -> Rule:
        scope = self.scope
        target = function.__func__ if isinstance(function, MethodType) else function
        if id(target) in PURE or isinstance(target, Frameless):
            return Rule(Kind.PURE)
        if isinstance(target, FunctionType) and self._is_own(target):
            return Rule(Kind.OWN)
        if isinstance(function, type) and scope.owns_module(function.__module__):
            scope.has_finalizers |= hasattr(function, "__del__")
        member = names.member_of(function)
        if member and scope.owns_module(member[0].__module__):
            for method in vars(member[0]).values():
                if isinstance(method, FunctionType) and scope.owns(method.__code__.co_filename):
                    scope.hook(method)
            return Rule(Kind.OWN, _construct if self.effectful_defaults(function) else None)
        if isinstance(function, type) and issubclass(function, (BaseException, Enum)):
            return Rule(Kind.PURE)
        return table.look_up(name, self.version) or Rule(self._kind_of_unlisted(target))

    def _is_own(self, function: FunctionType) -> bool:
        scope, filename = self.scope, function.__code__.co_filename
        if filename.startswith("<"):
            # Generated, as a dataclass's methods are.
            return not filename.startswith("<frozen") and scope.owns_module(function.__module__)
        if scope.owns(filename) and not scope.hook(function):
            raise unreadable(function)
        return scope.owns(filename)

    def _kind_of_unlisted(self, function: Any) -> Kind:
        """An activity, unless it is a library's decorator around something that runs inline."""
        wrapped = getattr(function, "__dict__", {}).get("__wrapped__")
        if not callable(wrapped):
            return Kind.ACTIVITY
        inner = self.classify(wrapped)
        if inner.kind is Kind.DECORATED:
            return inner.kind
        if inner.handler or inner.kind not in (Kind.OWN, Kind.PURE):
            return Kind.ACTIVITY
        is_inline = self.version == 1 or self._is_harmless(function, inspect.unwrap(wrapped))
        return Kind.PURE if is_inline else Kind.DECORATED

    def _is_harmless(self, wrapper: Any, innermost: Any) -> bool:
        """Whether a decorator can do without one step around the whole call."""
        if isinstance(wrapper, FunctionType):
            if isinstance(manager := variables_of(wrapper).get("self"), ContextDecorator):
                return not self.is_effectful(manager)
            name = names.public_name(wrapper.__globals__.get("__name__"), wrapper.__code__.co_name)
        else:
            name = names.name_of_class(type(wrapper))
        return (
            self.is_listed_as_inline(name)
            or not isinstance(innermost, FunctionType)
            or not self.scope.owns(innermost.__code__.co_filename)
            or inspect.isgeneratorfunction(innermost)
            or isinstance(vars(wrapper)["__wrapped__"], Frameless)
            or self._has_steps_of_its_own(innermost)
        )

    def _has_steps_of_its_own(self, function: FunctionType) -> bool:
        """Then its author counts on them, and only the backstop watches its decorator."""
        mentioned = self.scope.mentions(function.__code__, variables_of(function))
        return any(
            name == "libqueue"
            or type(value) is Frameless
            or (type(value) is FunctionType and value.__module__ == "libqueue")
            for name, value in mentioned
        )

    def is_listed_as_inline(self, name: str) -> bool:
        rule = table.look_up(name, self.version)
        return rule is not None and rule.handler is None and rule.kind in INLINE

    def is_effectful(self, manager: Any) -> bool:
        """Whether leaving a `with` block over `manager` has an effect."""
        cls = type(manager)
        if self.version > 1 and cls in (closing, aclosing):
            leave = getattr(type(manager.thing), "close" if cls is closing else "aclose", None)
        elif self.version > 1 and cls.__module__ == "contextlib" and "gen" in vars(manager):
            leave = vars(manager).get("func")
        else:
            leave = getattr(cls, "__exit__", None) or getattr(cls, "__aexit__", None)
        return leave is not None and self.classify(leave).kind in _EFFECTFUL

    def _is_inert(self, cls: type) -> bool:
        """Whether its instances' attributes, items and iteration can go without a probe."""
        return issubclass(cls, type) or all(map(self._is_trusted, cls.__mro__))

    def _is_trusted(self, cls: type) -> bool:
        is_listed = id(cls) in PURE or self.is_listed_as_inline(names.name_of_class(cls))
        return is_listed or self.is_trusted_module(cls.__module__)

    def is_trusted_module(self, module: object) -> bool:
        package = str(module).partition(".")[0]
        return (
            self.version == 1
            or (names.is_standard(module) and package not in _STORES)
            or package == "libqueue"
            or self.scope.owns_module(module)
            or self.is_listed_as_inline(package)
        )

    def effectful_defaults(self, function: Any) -> list[Any]:
        if not (isinstance(function, type) and dataclasses.is_dataclass(function)):
            return []
        return [
            field
            for field in dataclasses.fields(function)
            if field.init
            and callable(field.default_factory)
            and not self.classify(field.default_factory).is_inline
        ]


rules_for: Callable[[Scope, int], Rules] = cache(Rules)


def remember(verdicts: Verdicts, function: Any, verdict: Verdict) -> None:
    """Tells the hooks that `function`, and what is like it, runs inline."""
    target = function.__func__ if isinstance(function, MethodType) else function
    if key := names.key_of(function):
        is_watched = verdict.kind in table.WATCHED
        # One for a method would keep its receiver alive.
        stand_in = Watched(function) if is_watched and names.receiver_of(function) is None else None
        verdicts.remember(function, is_watched, stand_in, key)
    elif verdict.kind is Kind.OWN and isinstance(target, FunctionType):
        verdicts.remember(target.__code__, False, None, target.__code__)


def _construct(execution: Execution, cls: type, /, *args: Any, **kwargs: Any) -> Any:
    """your own dataclass, whose default factories are classified too"""
    given = names.signature_of(cls).bind_partial(*args, **kwargs).arguments
    for field in execution.rules.effectful_defaults(cls):
        if field.name not in given:
            kwargs[field.name] = callee(field.default_factory)()
    return cls(*args, **kwargs)
