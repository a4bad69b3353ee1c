//! `require("libqueue")`: conversions between Lua and the core, as flat functions that never raise.
//!
//! The Lua files make methods of them. That has to be Lua: an error raised from
//! Rust would be opaque userdata, and a coroutine cannot yield across a Rust frame.

mod convert;
mod json;
mod options;
mod runs;
mod schedules;
mod steps;
mod store;
mod transaction;
mod work;

use mlua::{Lua, Table, Value};

#[mlua::lua_module]
fn libqueue(lua: &Lua) -> mlua::Result<Table> {
    let chunk = |source| lua.load(source).set_name("=libqueue");
    let store = store::functions(lua)?;
    let (module, objects): (Table, Table) = chunk(include_str!("objects.lua")).call((
        &store,
        transaction::functions(lua)?,
        env!("CARGO_PKG_VERSION"),
        Value::NULL,
        json::array_metatable(lua)?,
    ))?;
    let steps = steps::functions(lua)?;
    let calls: Table = chunk(include_str!("calls.lua")).call((&steps, &objects))?;
    chunk(include_str!("work.lua")).call::<()>((work::functions(lua)?, &objects, &calls))?;
    chunk(include_str!("workflows.lua")).call::<()>((steps, store, objects, calls))?;
    Ok(module)
}
