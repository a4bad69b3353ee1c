//! The functions of a store that keep its schedules.

use mlua::{Lua, LuaString, Value};
use queue::{Schedule, Store};

use crate::convert::{Functions, Open, Outcome, Span, record_tables};
use crate::json::encode;
use crate::options::Options;

type Named = (Open<Store>, String);

pub fn add_functions(all: &Functions) -> mlua::Result<()> {
    all.add("add_schedule", add)?;
    all.add("remove_schedule", |_, (mut store, name): Named| {
        Ok(store.get()?.remove_schedule(&name)?)
    })?;
    all.add("pause_schedule", |_, (mut store, name): Named| {
        Ok(store.get()?.pause_schedule(&name)?)
    })?;
    all.add("resume_schedule", |_, (mut store, name): Named| {
        Ok(store.get()?.resume_schedule(&name)?)
    })?;
    all.add("trigger_schedule", |_, (mut store, name): Named| {
        Ok(store.get()?.trigger_schedule(&name)?)
    })?;
    all.add("schedules", |lua, mut store: Open<Store>| {
        record_tables(lua, store.get()?.schedules()?)
    })
}

fn add(lua: &Lua, (mut store, name, mut given): (Open<Store>, String, Options)) -> Outcome<()> {
    let mut schedule = Schedule::new();
    given.get("cron")?.map(|line: String| schedule.cron(line));
    given.get("tz")?.map(|zone: String| schedule.tz(zone));
    given.get("every")?.map(|Span(interval)| schedule.every(interval));
    if let Some(missed) = given.get::<String>("missed")? {
        schedule.missed(missed.parse()?);
    }
    if let Some(overlap) = given.get::<String>("overlap")? {
        schedule.overlap(overlap.parse()?);
    }
    if let Some(workflow) = given.get::<String>("start")? {
        let input = encode(lua, &given.get("input")?.unwrap_or(Value::Nil))?;
        schedule.start(workflow, &input, &given.placement()?);
    }
    if let Some(queue) = given.get::<String>("enqueue")? {
        let body = given.get::<LuaString>("body")?.map(|body| body.as_bytes().to_vec());
        schedule.enqueue(queue, body.unwrap_or_default());
    }
    given.finish()?;
    Ok(store.get()?.add_schedule(&name, &schedule)?)
}
