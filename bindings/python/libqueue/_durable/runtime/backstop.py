"""Meets each effect that Python can see, whatever the rules took the code behind it for.

Inside a step, an effect is only noted. In a probe, it begins the step. Anywhere else in a workflow
it is refused before it happens, since a replay would have it again.

The interpreter's audit events tell of most effects. Adapters `report` the others.
"""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from ..._native import AuditHook
from ..instrument import patches
from ..instrument.names import is_standard
from ..instrument.sources import is_hooked
from ..state import COPYING, CURRENT, OWNER, PACKAGE, Phase, Unrecordable

if TYPE_CHECKING:
    from .execution import Execution

_EVENTS = {
    "change a file": """
        os.chmod os.chown os.link os.mkdir os.remove os.removexattr os.rename os.rmdir os.setxattr
        os.symlink os.truncate os.utime
    """,
    "use the network": "socket.bind socket.connect socket.sendmsg socket.sendto",
    "start a process": "subprocess.Popen os.system os.posix_spawn os.fork os.forkpty os.exec",
}
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_DEVICES = ("/dev/null", "/dev/tty", "/dev/stdout", "/dev/stderr")
# What is read here is part of the program or of the system, and no input.
_SYSTEM = ("/usr/", "/etc/", "/proc/", "/sys/", "/dev/", sysconfig.get_path("stdlib") + os.sep)
_CODE = (".py", ".pyc", ".so")
_CLEAN_UP = ("rollback", "close", "reset")

_housekeeping: set[str] = set()


def exempt(names: str) -> None:
    """Lets modules, or a `module:function`, have effects that are no part of the program's work."""
    _housekeeping.update(names.split())


def _watched_execution() -> Execution | None:
    """A rehearsal must have no effect, whatever its rules."""
    execution = OWNER.get()
    return execution if execution and (execution.is_guarded or execution.is_rehearsal) else None


def _is_exempt(execution: Execution) -> bool:
    """Whether the effect comes from an import, a finalizer or housekeeping."""
    for frame in execution.frames():
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        # The user's own module is no import to a script, whose calls in it are steps.
        if is_hooked(code) and code.co_name != "__del__":
            return False
        if (
            code.co_name == "__del__"
            or code.co_filename.startswith("<frozen importlib")
            or not _housekeeping.isdisjoint((module, f"{module}:{code.co_name}"))
            or (execution.halted and any(it in code.co_name for it in _CLEAN_UP))
        ):
            return True
    return False


def report(what: str) -> None:
    """Says that this code is about to do `what`, such as "use the network"."""
    if (execution := _watched_execution()) is None:
        return
    if COPYING.get() and not _is_exempt(execution):
        raise Unrecordable(f"copying it would {what}")
    if execution.phase is not Phase.STEP and CURRENT.get() is execution.face:
        _stop(execution, what)
    observations = execution.observations
    if observations and observations.wants_effects and not _is_exempt(execution):
        if observations.forbids_effects:
            execution.refuse(
                f"would {what} to make an object again, which did not do that the first time; "
                "make and use it in a function marked @libqueue.activity"
            )
        observations.has_effect, observations.wants_effects = True, False


def _stop(execution: Execution, what: str) -> None:
    if execution.phase is Phase.ENDED or _is_exempt(execution):
        return
    if execution.phase is Phase.UNWINDING:
        execution.unwind_again()
    if execution.probe is None or not execution.probe.begin_step():
        way = f" through {library}" if (library := library_in_use(execution)) else ""
        execution.refuse(
            f"would {what}{way} outside a step, and so again on each replay; move that, with what "
            "it works on, into a function marked @libqueue.activity"
        )


def library_in_use(execution: Execution) -> str | None:
    """The module that the user's code has called into, by way of the standard library or not."""
    found, users = None, execution.users_frame()
    for frame in execution.frames():
        if frame is users:
            break
        if not frame.f_code.co_filename.startswith(PACKAGE):
            module = frame.f_globals.get("__name__")
            found = found if is_standard(module) and not is_standard(found or "os") else module
    return found


def _audited(what: str, *_: object) -> None:
    report(what)


def _opened(path: Any, mode: object = None, flags: int = 0) -> None:
    execution = _watched_execution()
    if not execution or isinstance(path, int):
        return
    path = os.fsdecode(os.curdir if path is None else path)
    if flags & _WRITES:
        if path not in _DEVICES:
            report("write to a file")
        return
    observations = execution.observations
    is_inline = execution.phase is Phase.WORKFLOW and CURRENT.get() is execution.face
    if is_inline or (observations and observations.wants_effects):
        path = os.path.abspath(path)
        is_input = not (path.startswith(_SYSTEM) or path.endswith(_CODE) or "-packages/" in path)
        if is_input and not _is_exempt(execution):
            _read(execution, path, is_inline)


def _read(execution: Execution, path: str, is_inline: bool) -> None:
    if not is_inline:
        assert execution.observations is not None
        execution.observations.paths_read.add(path)
    elif execution.probe is None or not execution.probe.begin_step():
        execution.reads.note(path)


def guard(owner: Any, names: str, what: str) -> None:
    """Has those methods `report` before they run."""

    def report_and_call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        report(what)
        return original(*args, **kwargs)

    for name in names.split():
        patches.around(owner, name, report_and_call)


@cache
def install() -> None:
    """An audit hook slows the whole process a little, and cannot be removed again."""
    handlers: dict[str, Callable[..., object]] = {
        event: partial(_audited, what)
        for what, events in _EVENTS.items()
        for event in events.split()
    }
    handlers |= dict.fromkeys(("open", "os.listdir", "os.scandir"), _opened)
    handlers["sqlite3.connect"] = partial(_audited, "open a database")
    sys.addaudithook(AuditHook(handlers).hear)
    patches.install()
