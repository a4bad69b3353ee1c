"""Rewritten code behaves as written, and the rules that journals depend on stay as they are."""

import ast
import graphlib
import hashlib
import importlib.util
import subprocess
import sys
from collections import OrderedDict
from dataclasses import make_dataclass
from datetime import date
from pathlib import Path

import libqueue._durable.adapters  # noqa: F401
import pytest
from libqueue._durable.codec.objects import digest_of
from libqueue._durable.rules import table
from servers import PATIENCE

WITH_REWRITTEN_MODULES = """
import doctest, importlib, sys, unittest
from importlib.machinery import SourceFileLoader
from libqueue._durable.instrument.rewrite import compile_hooked

name = sys.argv[1]
tests = f"test.test_{name}"
original, rewritten = SourceFileLoader.get_code, set()

def get_code(loader, fullname):
    if fullname.startswith((name, tests)):
        rewritten.add(fullname)
        return compile_hooked(loader.get_data(loader.path), loader.path)
    return original(loader, fullname)

SourceFileLoader.get_code = get_code
sys.modules.pop(name, None)
module = importlib.import_module(name)
failed, tried = doctest.testmod(module)
result = unittest.main(tests, argv=["test"], exit=False).result
assert {name, tests} <= rewritten
assert not failed and result.wasSuccessful() and result.testsRun > 30
"""


@pytest.mark.parametrize("module", ["argparse", "difflib", "contextlib", "pprint", "configparser"])
def test_a_rewritten_module_of_the_standard_library_passes_its_own_tests(module, tmp_path):
    command = [sys.executable, "-c", WITH_REWRITTEN_MODULES, module]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr


def test_version_1_of_the_digest_is_frozen():
    cycle = [1]
    cycle.append(cycle)
    point = make_dataclass("Point", ["x"])(1.5)
    plain = [None, True, -1, 1 << 70, "é\ud800", b"b", (), {1: {"a", "b"}}, cycle]
    others = [point, date(2024, 1, 2), Path("a"), OrderedDict(a=1), bytearray(1), print]
    assert digest_of([plain, others]).hex() == "31f4e20e2d3c225b6988393769dca832"


@pytest.mark.parametrize(("version", "digest"), [(1, "a5fcd20dbf92b36a"), (2, "b4562a5b79893e41")])
def test_each_version_of_the_rules_is_frozen(version, digest):
    """A change needs a new version, and this one kept for the runs that began under it. Only
    calls that are new to libqueue itself can join. `test_upgrades.py` covers the steps."""
    rules = table.whole(version)
    listed = (
        sorted((name, rule.kind.name) for name, rule in rules.items() if not rule.handler),
        sorted(name for name, rule in rules.items() if rule.handler),
    )
    assert hashlib.sha256(repr(listed).encode()).hexdigest()[:16] == digest


LAYERS = ["state", "instrument", "codec", "rules", "runtime", "adapters"]


def imported_by(node):
    """What only a type checker imports does not count."""
    if isinstance(node, ast.ImportFrom):
        yield from (("." * node.level + (node.module or ""), it.name) for it in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported_by(child)


def test_imports_point_one_way():
    root, graph = Path(table.__file__).parents[3], {}
    for path in root.glob("libqueue/_durable/**/*.py"):
        package = ".".join(path.parent.relative_to(root).parts)
        names = imported_by(ast.parse(path.read_text()))
        modules = ((importlib.util.resolve_name(module, package), name) for module, name in names)
        graph[f"{package}.{path.stem}"] = {it for a, b in modules for it in (a, f"{a}.{b}")}

    def layer(module):
        name = module.split(".")[2]
        return LAYERS.index(name) if name in LAYERS else len(LAYERS)

    graphlib.TopologicalSorter(graph).prepare()
    edges = [(a, b) for a in graph for b in graph[a] if b in graph]
    assert len(edges) > 100 and [(a, b) for a, b in edges if layer(b) > layer(a)] == []
