"""A child process outside a `with`.

It is in flight from its start until a step has seen it end. If the run stops in between, the next
use of it starts it again, gives it the same input, and checks that it says the same. The step that
sees it end records its status and the rest of its output, after which it is never needed again.
"""

from __future__ import annotations

import io
import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from ...._native import Frameless, callee
from ...codec.objects import ByType, digest_of
from ...instrument.names import signature_of
from ...rules.marks import Activity
from ...rules.table import Kind, handles
from ...runtime.calls import as_block
from ...runtime.handles import Changed, Handle
from ...runtime.steps import reraise

if TYPE_CHECKING:
    from ...runtime.execution import Execution

_OUTPUTS = ("stdout", "stderr")
_FAILED = "subprocess.Popen failed"
# A child that has closed its output is nearly always about to exit.
_LINGER_SECONDS = 0.5

Ending = tuple[int, int, dict[str, Any]]
"""A child's status, its id, and what was left in each of its pipes."""


def _ending(real: Any, patience: float) -> Ending | None:
    with suppress(subprocess.TimeoutExpired):
        status, rest = real.wait(patience), {}
        for name in _OUTPUTS:
            if (pipe := getattr(real, name)) and not pipe.closed:
                # A grandchild may keep it open.
                os.set_blocking(pipe.fileno(), False)
                with suppress(BlockingIOError, TypeError):
                    rest[name] = pipe.read()
        return status, real.pid, rest
    return None


class Child(Handle):
    _REMEDY = "fork the run from the step that started it"

    def __init__(self, execution: Execution, options: dict[str, Any]) -> None:
        super().__init__(execution, subprocess.Popen, self._start)
        self._options = options
        source = options.get("stdin")
        self._upstream = source._child if type(source) is Pipe else None
        is_text = any(map(options.get, ("text", "universal_newlines", "encoding", "errors")))
        pipes = {
            name: Pipe(self, name, is_text) if options.get(name) == subprocess.PIPE else None
            for name in ("stdin", *_OUTPUTS)
        }
        vars(self).update(pipes, args=options["args"], returncode=None)
        # Only a synced step notes what it has written to a file of the run's.
        self._writes_files = any(hasattr(options.get(it), "fileno") for it in _OUTPUTS)

    def _begin(self) -> None:
        """It starts after its step, since a child that a stop finds just begun is of no use."""
        execution, options = self._execution, self._options
        if options.get("env") is None:
            options["env"] = dict(os.environ)
        activity = Activity("subprocess.Popen")
        self._directory = execution.call(activity, lambda _: os.getcwd(), (options["args"],), {})
        if execution.is_replaying:
            if execution.is_next(_FAILED, digest_of(())):
                execution.step(_FAILED, print)
            return
        if not execution.has_caught_up:
            execution.catch_up()
        try:
            with execution.apart():
                self._real = self._start()
        except Exception as error:
            execution.step(_FAILED, partial(reraise, error))

    def _start(self) -> Any:
        options = self._options
        if self._upstream is not None:
            options = options | {"stdin": self._upstream._connect().stdout}
        return subprocess.Popen(**options)

    def _reopen(self) -> None:
        self._execution.announce_repeat("subprocess.Popen")
        super()._reopen()

    def _abandon(self) -> None:
        self._real = None

    def _for_activity(self) -> Any:
        self._execution.refuse(
            "gives a child process, or its pipe, to an activity; start it in that activity, or in "
            "a `with`"
        )

    def _use(
        self,
        name: str,
        action: Callable[..., Any],
        /,
        *args: Any,
        is_small: bool = False,
        **kwargs: Any,
    ) -> Any:
        """`action` gives its answer, and how long to wait for the child's end, if at all."""

        def act(real: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, list[Ending]]:
            answer, patience = action(real, *args, **kwargs)
            endings: list[Ending] = []
            child: Child | None = self
            while patience is not None and child is not None and child._real is not None:
                if (ending := _ending(child._real, patience)) is None:
                    break
                endings.append(ending)
                child, patience = child._upstream, _LINGER_SECONDS
            return answer, endings

        activity = self._named(
            name, only_reads=is_small and not self._writes_files, may_overlap=not is_small
        )
        answer, endings = self._step(activity, act, *args, **kwargs)
        child: Any = self
        for ending in endings:
            child._end(*ending)
            child = child._upstream
        return answer

    def _end(self, status: int, pid: int, rest: dict[str, Any]) -> None:
        vars(self).update(returncode=status, pid=pid, _real=None)
        for name in _OUTPUTS:
            if pipe := vars(self)[name]:
                pipe._keep(rest.get(name))

    @property
    def _has_ended(self) -> bool:
        return vars(self)["returncode"] is not None

    @Frameless
    def poll(self) -> int | None:
        if not self._has_ended:
            self._use("poll", lambda real: (None, 0), is_small=True)
        return self.returncode  # type: ignore[no-any-return]

    @Frameless
    def wait(self, timeout: float | None = None) -> int:
        if not self._has_ended:
            self._use("wait", lambda real: (real.wait(timeout), 0))
        return self.returncode  # type: ignore[no-any-return]

    @Frameless
    def communicate(self, input: Any = None, timeout: float | None = None) -> tuple[Any, Any]:
        if not self._has_ended:
            outputs: tuple[Any, Any] = self._use(
                "communicate", lambda real, it: (real.communicate(it, timeout), 0), input
            )
            return outputs
        out, err = (vars(self)[name] for name in _OUTPUTS)
        return out and out.read(), err and err.read()

    @Frameless
    def send_signal(self, number: int) -> None:
        if not self._has_ended:
            self._use(
                "send_signal", lambda real, it: (real.send_signal(it), _LINGER_SECONDS), number
            )

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def close(self) -> None:
        if stdin := vars(self)["stdin"]:
            stdin.close()
        self.wait()


class Pipe(ByType):
    def __init__(self, child: Child, name: str, is_text: bool) -> None:
        self._child, self._name, self._is_text = child, name, is_text
        self._rest: Any = None
        self.closed = False

    def _keep(self, rest: Any) -> None:
        self._rest = io.StringIO(rest, newline="\n") if self._is_text else io.BytesIO(rest or b"")

    def _use(self, method: str, *args: Any, reads_all: bool = False) -> Any:
        child, name = self._child, self._name
        if child._has_ended:
            return None if name == "stdin" else getattr(self._rest, method)(*args)

        def act(real: Any, *args: Any) -> tuple[Any, float | None]:
            answer = getattr(getattr(real, name), method)(*args)
            is_at_end = name != "stdin" and (reads_all or not answer)
            return answer, _LINGER_SECONDS if is_at_end else None

        def redo(real: Any) -> None:
            if act(real, *args)[0] != answer:
                raise Changed(f"it has been started again, and its {name} differs")

        answer = child._use(f"{name}.{method}", act, *args, is_small=not reads_all)
        child._set_up.append(redo)
        return answer

    @Frameless
    def read(self, size: int | None = -1) -> Any:
        return self._use("read", size, reads_all=size is None or size < 0)

    @Frameless
    def readline(self, size: int = -1) -> Any:
        return self._use("readline", size)

    @Frameless
    def readlines(self) -> Any:
        return self._use("readlines", reads_all=True)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.readline, "" if self._is_text else b"")

    @Frameless
    def write(self, data: Any) -> Any:
        return self._use("write", data)

    @Frameless
    def flush(self) -> None:
        self._use("flush")

    @Frameless
    def close(self) -> Any:
        if self._name == "stdin":
            self._use("close")
        elif self._child._real is not None:
            # Not redone: the next child of a pipeline may have yet to be given it.
            getattr(self._child._real, self._name).close()
        self.closed = True

    def fileno(self) -> int:
        return int(self._child._for_activity())

    def __enter__(self) -> Pipe:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@handles("subprocess.Popen.__init__", since=2, like=Kind.HANDLE)
def _popen(execution: Execution, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """a child that is started again if the run stops before it has been waited for"""
    if execution.guards or function is not subprocess.Popen:
        return as_block(execution, function, args, kwargs)
    child = Child(execution, signature_of(function).bind(*args, **kwargs).arguments)
    child._begin()
    return child


class _Command(Pipe):
    """What `os.popen` gives."""

    def close(self) -> int | None:
        status: int = self._child.wait()
        return status << 8 or None


@handles("os.popen", since=2, like=Kind.HANDLE)
def _os_popen(execution: Execution, function: Any, /, cmd: str, mode: str = "r", *args: int) -> Any:
    """a child that is started again if the run stops before its output has been read"""
    if execution.guards or mode != "r":
        return as_block(execution, function, (cmd, mode, *args), {})
    child: Any = callee(subprocess.Popen)(cmd, shell=True, text=True, stdout=subprocess.PIPE)
    vars(child)["stdout"] = output = _Command(child, "stdout", is_text=True)
    return output
