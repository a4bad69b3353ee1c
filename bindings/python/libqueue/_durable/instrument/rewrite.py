"""Compiles source with a hook on everything that a run must see.

    f(x)              callee(f)(x)
    for x in y        for x in iterable(y)
    x.a, x[k], k in x subject(x).a, subject(x)[k], k in subject(x)
    os.environ        environment(os.environ)
    @d                @decorator(d)
    except E:         except E: caught(None)
    with m: body      with guard(names):
                          with manager(m): entered(None); body

The call itself is still made by the user's frame, so `super()`, `locals()` and tracebacks are as
written. The hooks are a constant of the code, so no namespace gains a name.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from types import CodeType
from typing import Any, TypeVar

from . import hooks

_PLACEHOLDER = "\0libqueue's hooks\0"
_AWAITING = (ast.Await, ast.AsyncWith, ast.AsyncFor)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_LITERALS = (ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict)
# An annotation may be kept as text, and a pattern is no expression.
_UNTOUCHED = {"annotation", "returns", "pattern", "type_params"}

_Node = TypeVar("_Node", bound=ast.AST)


def compile_hooked(source: str | bytes, filename: str, mode: str = "exec") -> CodeType:
    tree = compile(source, filename, mode, ast.PyCF_ONLY_AST, dont_inherit=True)
    hooked = ast.fix_missing_locations(_Rewriter(tree).visit(tree))
    code: CodeType = _with_hooks(compile(hooked, filename, mode, dont_inherit=True))
    return code


def _with_hooks(constant: Any) -> Any:
    if isinstance(constant, CodeType):
        return constant.replace(co_consts=tuple(map(_with_hooks, constant.co_consts)))
    return hooks if isinstance(constant, str) and constant == _PLACEHOLDER else constant


def _hook(name: str) -> ast.expr:
    return ast.Attribute(ast.Constant(_PLACEHOLDER), name, ast.Load())


def _call(hook: str, at: ast.stmt | ast.expr | ast.excepthandler, *arguments: Any) -> ast.Call:
    given = [it if isinstance(it, ast.expr) else ast.Constant(it) for it in arguments]
    call = ast.copy_location(ast.Call(_hook(hook), given, []), at)
    # Python gives a method call the line where the attribute ends.
    ast.copy_location(call.func, at).end_lineno = at.lineno
    call.func.end_col_offset = at.col_offset
    return call


def _statement(call: ast.Call) -> ast.stmt:
    return ast.copy_location(ast.Expr(call), call)


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _SCOPES):
            yield from _in_scope(child)


def _names(node: ast.AST) -> Iterator[str]:
    """Every variable that `node` may read or bind, and a few more."""
    for part in ast.walk(node):
        for field in ("id", "name", "asname", "rest"):
            if isinstance(name := getattr(part, field, None), str):
                yield name.partition(".")[0]


class _Rewriter(ast.NodeTransformer):
    def __init__(self, tree: ast.AST) -> None:
        imports = (node for node in ast.walk(tree) if isinstance(node, ast.alias))
        self._environs = {"environ"} | {it.asname for it in imports if it.name == "environ"}
        modules = (it for node in ast.walk(tree) if type(node) is ast.Import for it in node.names)
        self._modules = {it.asname or it.name.partition(".")[0] for it in modules}
        self._callees: set[ast.expr] = set()
        # For each `with` around this point, the ways in which it can be left.
        self._exits: list[set[str]] = []
        self._outside_loop = 0

    def generic_visit(self, node: _Node) -> _Node:
        hidden = {field: getattr(node, field) for field in _UNTOUCHED.intersection(node._fields)}
        for field in hidden:
            setattr(node, field, None)
        super().generic_visit(node)
        vars(node).update(hidden)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self._callees.add(node.func)
        self.generic_visit(node)
        node.func = _call("callee", node.func, node.func)
        return node

    def _definition(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> ast.stmt:
        # `@route("/")` only builds a function, as the decorator that it returns does.
        decorators: list[ast.expr] = [
            self.generic_visit(it)
            if isinstance(it, ast.Call)
            else _call("decorator", it, self.generic_visit(it))
            for it in node.decorator_list
        ]
        around = self._exits, self._outside_loop
        node.decorator_list, self._exits, self._outside_loop = [], [], 0
        self.generic_visit(node)
        node.decorator_list, (self._exits, self._outside_loop) = decorators, around
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = _definition

    def _variable(self, node: ast.Name | ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node, ast.Attribute) and node not in self._callees:
            node.value = self._subject(node.value)
        name = node.id if isinstance(node, ast.Name) else node.attr
        is_environ = name in self._environs and isinstance(node.ctx, ast.Load)
        return _call("environment", node, node) if is_environ else node

    visit_Name = visit_Attribute = _variable

    def _subject(self, node: ast.expr) -> ast.expr:
        is_module = isinstance(node, ast.Name) and node.id in self._modules
        return node if is_module or isinstance(node, _LITERALS) else _call("subject", node, node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        node.value = self._subject(self.generic_visit(node).value)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        if isinstance(self.generic_visit(node).ops[-1], (ast.In, ast.NotIn)):
            node.comparators[-1] = self._subject(node.comparators[-1])
        return node

    def _iterable(self, node: ast.expr) -> ast.expr:
        is_ordered = isinstance(node, (ast.List, ast.Tuple, ast.Constant, ast.ListComp))
        return node if is_ordered else _call("iterable", node, node)

    def visit_comprehension(self, node: ast.comprehension) -> ast.comprehension:
        node.iter = self._iterable(self.generic_visit(node).iter)
        return node

    def _unpacking(self, node: ast.Starred | ast.YieldFrom) -> ast.expr:
        self.generic_visit(node)
        if isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            node.value = self._iterable(node.value)
        return node

    visit_Starred = visit_YieldFrom = _unpacking

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        if all(isinstance(target, (ast.Tuple, ast.List)) for target in node.targets):
            node.value = self._iterable(node.value)
        return node

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> ast.stmt:
        # A `break` under `else` belongs to the loop around this one.
        otherwise, node.orelse = self.generic_visit(ast.Module(node.orelse, [])).body, []
        around, self._outside_loop = self._outside_loop, len(self._exits)
        self.generic_visit(node)
        node.orelse, self._outside_loop = otherwise, around
        if isinstance(node, ast.For):
            node.iter = self._iterable(node.iter)
        return node

    visit_For = visit_AsyncFor = visit_While = _loop

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.ExceptHandler:
        self.generic_visit(node).body.insert(0, _statement(_call("caught", node, None)))
        return node

    def _jump(self, node: ast.Return | ast.Break | ast.Continue) -> list[ast.stmt]:
        self.generic_visit(node)
        value = node.value if isinstance(node, ast.Return) else None
        way = "value" if value else type(node).__name__.lower()
        left = self._exits if isinstance(node, ast.Return) else self._exits[self._outside_loop :]
        if not left:
            return [node]
        for ways in left:
            ways.add(way)
        leaving = _call("leaving", node, way, len(self._exits) - len(left), value)
        if isinstance(node, ast.Return) and value:
            node.value = leaving
            return [node]
        return [_statement(leaving), node]

    visit_Return = visit_Break = visit_Continue = _jump

    def _with(self, node: ast.With | ast.AsyncWith) -> list[ast.stmt]:
        names, depth = tuple(sorted(set(_names(node)))), len(self._exits)
        self._exits.append(set())
        self.generic_visit(node)
        ways = self._exits.pop()
        for item in node.items:
            hook = "manager" if isinstance(node, ast.With) else "async_manager"
            item.context_expr = _call(hook, item.context_expr, item.context_expr)
        # Other code runs in the middle of a block that yields, so it cannot be one activity.
        if any(isinstance(part, (ast.Yield, ast.YieldFrom)) for part in _in_scope(node)):
            return [node]

        node.body.insert(0, _statement(_call("entered", node, None)))
        parts = (node, *_in_scope(node))
        awaits = any(isinstance(it, _AWAITING) or getattr(it, "is_async", 0) for it in parts)
        guard = ast.withitem(_call("guard", node, names, depth, awaits, _hook("NO_GUARD")), None)
        jumps: dict[str, ast.stmt] = {
            "value": ast.Return(_call("returned", node, None)),
            "return": ast.Return(None),
            "break": ast.Break(),
            "continue": ast.Continue(),
        }
        replayed = [
            ast.If(_call("left_by", node, it, False), [jumps[it]], []) for it in sorted(ways)
        ]
        return [ast.copy_location(it, node) for it in (ast.With([guard], [node]), *replayed)]

    visit_With = visit_AsyncWith = _with
