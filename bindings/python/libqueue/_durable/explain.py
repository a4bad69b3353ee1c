"""Says what each call in a file would be, without running the file.

A run classifies the real callee. This goes by names: it imports the installed modules that the file
does, and follows variables that are assigned a known type.
"""

from __future__ import annotations

import ast
import builtins
import importlib
import importlib.util
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from .adapters.standard import sqlite
from .codec.classes import adapter_of_class
from .instrument.sources import scope_under
from .rules import table
from .rules.classify import Rules, rules_for
from .rules.table import Kind

_UNKNOWN = "decided when it is called, by what the object turns out to be"
_MARKS = {
    "activity": "an activity, as it is marked",
    "task": "an activity, as it is marked as a task",
    "pure": "pure, as it is marked",
}
_MAKE_SESSIONS = ("sessionmaker", "scoped_session")
_LITERALS = {
    ast.List: list,
    ast.ListComp: list,
    ast.Dict: dict,
    ast.DictComp: dict,
    ast.Set: set,
    ast.SetComp: set,
    ast.JoinedStr: str,
}


class Finding(NamedTuple):
    line: int
    callee: str
    reason: str
    is_inline: bool


class _Own(NamedTuple):
    """Stands for something of the user's, which is not imported."""

    reason: str = Kind.OWN.value


class _Instance(NamedTuple):
    cls: type


def _member(owner: Any, name: str) -> Any:
    """An object other than a module, a class or a function stands for its class. It may be a lazy
    one, as Django's settings are, which does something at the slightest touch."""
    with suppress(Exception):
        found = getattr(owner.cls if type(owner) is _Instance else owner, name)
        is_proxy = "__getattr__" in dir(type(found))
        is_definition = issubclass(type(found), (ModuleType, type)) or (
            callable(found) and not is_proxy
        )
        return found if is_definition else _Instance(type(found))
    return None


class _Reader:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._names: dict[str, Any] = dict(vars(builtins))

    def _module(self, name: str) -> Any:
        with suppress(Exception):
            spec = importlib.util.find_spec(name.partition(".")[0])
            if spec and spec.has_location and spec.origin and self._rules.scope.owns(spec.origin):
                return _Own()
            return importlib.import_module(name)
        return None

    def _value(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name):
            return self._names.get(node.id)
        if isinstance(node, ast.Attribute):
            owner = self._value(node.value)
            if owner is None or isinstance(owner, _Own):
                return owner
            return _member(owner, node.attr)
        if isinstance(node, ast.Constant):
            return _Instance(type(node.value))
        if isinstance(node, ast.Call):
            return self._made_by(self._value(node.func))
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            return left if (left := self._value(node.left)) == _Instance(Path) else None
        return _Instance(_LITERALS[type(node)]) if type(node) in _LITERALS else None

    def _made_by(self, callee: Any) -> _Instance | None:
        if type(callee) is _Instance and callee.cls.__name__ in _MAKE_SESSIONS:
            return _Instance(importlib.import_module("sqlalchemy.orm").Session)
        return _Instance(callee) if isinstance(callee, type) else None

    def _decoration(
        self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    ) -> str | None:
        for decorator in [] if isinstance(node, ast.ClassDef) else node.decorator_list:
            named = decorator.func if isinstance(decorator, ast.Call) else decorator
            value = self._value(named)
            if callable(value) and not self._rules.classify(value).is_inline:
                return f"an activity as a whole, if @{ast.unparse(named)} wraps it"
        return None

    def _mark(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> str | None:
        for decorator in node.decorator_list:
            mark = self._value(decorator.func if isinstance(decorator, ast.Call) else decorator)
            if getattr(mark, "__module__", None) == "libqueue" and mark.__name__ in _MARKS:
                return _MARKS[mark.__name__]
        return None

    def bind(self, node: ast.AST) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                module, top = self._module(alias.name), alias.name.partition(".")[0]
                self._names[alias.asname or top] = module if alias.asname else self._module(top)
        elif isinstance(node, ast.ImportFrom):
            module = _Own() if node.level else self._module(node.module or "")
            for alias in node.names:
                found = module if isinstance(module, _Own) else _member(module, alias.name)
                self._names[alias.asname or alias.name] = found or self._module(
                    f"{node.module}.{alias.name}"
                )
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            self._names[node.name] = _Own(
                self._mark(node) or self._decoration(node) or Kind.OWN.value
            )
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            self._names[node.targets[0].id] = self._value(node.value)

    def _finding(self, node: ast.Call, is_in_header: bool) -> Finding:
        callee, text = self._value(node.func), ast.unparse(node.func)
        if isinstance(callee, _Own):
            return Finding(
                node.lineno, text, callee.reason, not callee.reason.startswith("an activity")
            )
        if not callable(callee):
            return Finding(node.lineno, text, _UNKNOWN, True)
        verdict = self._rules.classify(callee)
        kind, name, handler = verdict
        reason = str(handler.__doc__) if handler else kind.value
        first = node.args[0] if node.args else None
        if is_in_header and (kind is Kind.HANDLE or self._makes_block(callee)):
            reason = _BLOCK
        elif advice := table.advice_on(name):
            reason = advice
        elif handler is sqlite.connect and getattr(first, "value", None) == ":memory:":
            reason = f"refused, since it {sqlite.IN_MEMORY}"
        elif kind is Kind.ACTIVITY and not handler:
            reason += f", since {name.removesuffix('.__init__')} is not known to be pure"
        elif kind is Kind.HANDLE and not handler:
            reason = "a live handle, which is refused unless a `with` header leads here"
        elif getattr(callee, "__module__", None) == "libqueue" and callee.__name__ in (
            "sleep",
            "receive",
            "start",
            "patched",
            "emit",
        ):
            return Finding(node.lineno, text, "a step of the journal's own", False)
        return Finding(node.lineno, text, reason, verdict.is_inline)

    def _makes_block(self, callee: Any) -> bool:
        if not isinstance(callee, type):
            return getattr(callee, "__name__", None) in ("begin", "atomic", "transaction")
        leave = getattr(callee, "__exit__", None)
        is_client = adapter_of_class(callee).is_client
        return leave is not None and not is_client and not self._rules.classify(leave).is_inline

    def read(self, node: ast.AST, is_in_header: bool = False) -> Iterator[Finding]:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) and self._mark(node):
            return
        if isinstance(node, (ast.With, ast.AsyncWith)):
            header = [found for item in node.items for found in self.read(item, True)]
            for item in node.items:
                if isinstance(item.optional_vars, ast.Name):
                    made = self._value(item.context_expr)
                    is_client = type(made) is _Instance and adapter_of_class(made.cls).is_client
                    self._names[item.optional_vars.id] = made if is_client else None
            body = [found for statement in node.body for found in self.read(statement)]
            if any(found.reason == _BLOCK for found in header):
                body = [
                    it
                    if it.is_inline
                    else it._replace(
                        reason=f"part of the block at line {node.lineno}, and repeated with it"
                    )
                    for it in body
                ]
            yield from header + body
            return
        decorators = getattr(node, "decorator_list", [])
        for child in ast.iter_child_nodes(node):
            if child not in decorators:
                yield from self.read(child, is_in_header)
        if isinstance(node, ast.Call):
            yield self._finding(node, is_in_header)
        elif isinstance(node, ast.Assign):
            self.bind(node)


_BLOCK = "a live handle, so this whole `with` block is one activity"


def findings(path: str) -> list[Finding]:
    tree = ast.parse(Path(path).read_bytes(), path)
    scope = scope_under(os.path.dirname(os.path.realpath(path)))
    reader = _Reader(rules_for(scope, table.VERSION))
    for node in ast.walk(tree):
        if not isinstance(node, ast.Assign):
            reader.bind(node)
    for node in tree.body:
        reader.bind(node)
    return sorted(reader.read(tree), key=lambda found: found.line)
