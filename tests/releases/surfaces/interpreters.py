"""The names in Lua and Tcl, which a script in each language prints."""

import os
from pathlib import Path

from commands import output
from servers import STAGE

from .sample import sample_store


def printed_by(interpreter, script, **variables):
    with sample_store() as store:
        env = os.environ | variables | {"LQ_STORE": str(store)}
        # A script tries every call, and `open` makes a store where it is told to.
        printed = output(interpreter, Path(__file__).with_name(script), env=env, cwd=store.parent)
        return set(printed.splitlines())


def lua_names():
    lua54, luajit = (
        printed_by(interpreter, "names.lua", LUA_CPATH=f"{STAGE}/lib/lua/{version}/?.so")
        for interpreter, version in [("lua5.4", "5.4"), ("luajit", "5.1")]
    )
    assert lua54 == luajit, f"only one interpreter has {lua54 ^ luajit}"
    return lua54


def tcl_names():
    return printed_by("tclsh8.6", "names.tcl", TCLLIBPATH=f"{{{STAGE}/lib/tcltk}}")
