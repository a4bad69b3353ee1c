"""Logging that the run sets up. That is done on a replay too, and each record that goes anywhere
but the terminal is a step."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ...instrument.names import receiver_of
from ...rules.marks import Activity
from ...rules.table import Kind, handles
from ...runtime.terminal import all_handlers
from ...state import CURRENT, OWNER, Phase

if TYPE_CHECKING:
    from ...runtime.execution import Execution

_open_for_real = logging.FileHandler._open


@handles(
    """
    logging.basicConfig logging.config.dictConfig logging.config.fileConfig
    logging.StreamHandler.__init__ logging.FileHandler.__init__
    logging.handlers..RotatingFileHandler
    logging.handlers..TimedRotatingFileHandler logging.handlers..WatchedFileHandler
    logging.handlers..SysLogHandler logging.handlers..SMTPHandler logging.handlers..HTTPHandler
    logging.handlers..SocketHandler logging.handlers..DatagramHandler
    """,
    since=1,
    like=Kind.SETS_UP,
)
def set_up(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """sets logging up, on a replay too; a record that does not go to the terminal is a step"""
    before = all_handlers()

    def open_once(handler: logging.FileHandler) -> Any:
        if OWNER.get() is not execution:
            return _open_for_real(handler)
        execution.step("logging.open", lambda: _open_for_real(handler).close())
        handler.mode = "a"
        return open(os.devnull, "a")

    logging.FileHandler._open = open_once  # type: ignore[method-assign, assignment]
    try:
        return function(*args, **kwargs)
    finally:
        logging.FileHandler._open = _open_for_real  # type: ignore[method-assign]
        for handler in all_handlers():
            if handler not in before:
                _adopt(execution, handler)


def _adopt(execution: Execution, handler: Any) -> None:
    execution.process.handlers.append(handler)
    if isinstance(handler, logging.FileHandler) and handler.stream:
        # It opens the file again when it first has something to write.
        handler.stream.close()
        vars(handler)["stream"] = None
    emit = handler.emit
    if not execution.terminal.has(
        getattr(handler, "stream", ...)
    ) and not execution.scope.owns_module(emit.__module__):
        handler.emit = partial(_emit, execution, handler, emit)


def _emit(
    execution: Execution, handler: Any, emit: Callable[[Any], None], record: logging.LogRecord
) -> None:
    # A library's records are no steps: it may log only the first time in each process.
    if CURRENT.get() is execution and execution.scope.owns(record.pathname):
        stream = (
            None if isinstance(handler, logging.FileHandler) else getattr(handler, "stream", None)
        )
        execution.call(
            Activity("logging.emit"), lambda *_: emit(record), (record.levelname, stream), {}
        )
        if isinstance(handler, logging.FileHandler):
            handler.mode = "a"
    elif execution.phase is Phase.ENDED or not execution.terminal.is_quiet:
        emit(record)


@handles("logging.StreamHandler.emit logging.FileHandler.emit logging.handlers..emit", since=1)
def _emit_for_subclass(execution: Execution, function: Any, /, *args: Any) -> Any:
    """a step, unless it goes to the terminal"""
    handler, record = args if len(args) == 2 else (receiver_of(function), *args)
    if execution.terminal.has(getattr(handler, "stream", ...)):
        return function(*args)
    _emit(execution, handler, lambda _: function(*args), record)


def remove_handlers(execution: Execution) -> None:
    """Leaves a worker as the run found it, so that a replay sets the same things up."""
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    for handler in execution.process.handlers:
        for logger in loggers:
            if isinstance(logger, logging.Logger):
                logger.removeHandler(handler)
        handler.close()
