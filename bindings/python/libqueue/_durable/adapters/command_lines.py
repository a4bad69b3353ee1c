"""click, typer and fire, and what draws on the terminal: rich and tqdm."""

from __future__ import annotations

import os
from typing import Any

from ..._native import Frameless, callee
from ..codec.classes import Adapter, adapt
from ..instrument.patches import after_import
from ..rules.table import Kind, define
from ..runtime import backstop
from ..state import hooked_execution

define(
    Kind.PURE,
    """
    tqdm click.core click.decorators click.types typer.main typer.params fire.core
    """,
    since=1,
)
define(
    Kind.PURE,
    """
    rich typer.core typer.models click.termui.style click.termui.unstyle click.globals
    click.utils.LazyFile click.utils.KeepOpenFile click.utils.open_file typer.utils.LazyFile
    """,
    since=2,
)
define(
    Kind.ACTIVITY,
    """
    tqdm.contrib.concurrent tqdm.asyncio rich.prompt rich.console.Console.input rich.console..save_*
    rich.syntax.Syntax.from_path rich.progress.open
    """,
    since=2,
)
define(Kind.ITERATES_FIRST, "tqdm.std.tqdm.__init__ rich.progress.track", since=2)
adapt("click.core.Command typer.main.Typer", Adapter(is_plain=True))
backstop.exempt("tqdm._monitor tqdm.std:create_mp_lock rich.live:start rich.progress:__enter__")


def _as_if_the_users(function: Any) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        return (callee(function) if hooked_execution() else function)(*args, **kwargs)

    return Frameless(call)


class _Os:
    stat = staticmethod(_as_if_the_users(os.stat))
    access = staticmethod(_as_if_the_users(os.access))

    def __getattr__(self, name: str) -> Any:
        return getattr(os, name)


@after_import("click._compat", "click.utils", "typer._click._compat", "typer._click.utils")
def _open_durable_files(module: Any) -> None:
    """A parser runs on each replay, and opens the files that its arguments name."""
    module.open = _as_if_the_users(open)


@after_import("click.types", "typer._click.types", "typer.models")
def _look_at_paths_in_steps(module: Any) -> None:
    module.os = _Os()
