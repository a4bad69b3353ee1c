"""A whole script as a workflow: it runs as `__main__`, and its exit status is the result."""

from __future__ import annotations

import atexit
import builtins
import os
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import TYPE_CHECKING

from .._native import Run
from . import runner
from .instrument.sources import hooked_code, scope_under
from .runtime import files, finalizers
from .runtime.execution import Execution
from .state import Unwind, hide_frames

if TYPE_CHECKING:
    from .._store import Store


def load(path: str) -> CodeType:
    return hooked_code(Path(path).read_bytes(), os.path.abspath(path))


def execute(
    store: Store,
    run: Run,
    code: CodeType,
    argv: list[str],
    version: int,
    *,
    say: Callable[[str], None] | None = None,
    is_rehearsal: bool = False,
) -> None:
    path = code.co_filename
    scope = scope_under(os.path.dirname(os.path.realpath(path)))
    main = ModuleType("__main__")
    vars(main).update(
        __file__=path,
        __cached__=None,
        __builtins__=builtins,
        __annotations__={},
        __loader__=SourceFileLoader("__main__", path),
    )
    sys.modules["__main__"], sys.argv = main, argv
    sys.meta_path.insert(sys.meta_path.index(PathFinder), scope)
    rules = runner.rules_of(scope, version, is_rehearsal)
    execution = Execution(
        store, run, rules, (path, None), is_script=True, is_rehearsal=is_rehearsal, say=say
    )
    if sys.stdin is not None:
        sys.stdin = files.durable_stdin(execution)

    def body() -> None:
        try:
            exec(code, vars(main))
        except SystemExit as ending:
            if ending.code not in (None, 0):
                raise
        finally:
            if execution.halted is None and not isinstance(sys.exc_info()[1], KeyboardInterrupt):
                _shut_down(execution)

    try:
        runner.execute(execution, body)
    finally:
        if execution.halted is None:
            atexit.register(finalizers.finalize, scope)


def _shut_down(execution: Execution) -> None:
    """What the interpreter would do on its way out, as the run's last steps."""
    while execution.at_exit:
        try:
            execution.at_exit.pop()()
        except Unwind:
            raise
        except (Exception, SystemExit) as error:
            hide_frames(error)
            sys.excepthook(type(error), error, error.__traceback__)
    execution.files.close_temporary()
