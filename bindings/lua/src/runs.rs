//! The functions of a store that start, steer, describe and take runs.

use std::time::Duration;

use mlua::{Lua, LuaString, Table, Value};
use queue::{FOREVER, RunFilter, Store, Taken, Worker, WorkerOptions};

use crate::convert::{Ends, Functions, Handle, Instant, Open, Outcome, Span, Switch, Whole};
use crate::convert::{record_table, record_tables};
use crate::json::{decode, encode};
use crate::options::Options;
use crate::steps::Run;
use crate::store::as_settings;

impl Ends for Worker {
    const ENDED: &str = "this worker has stopped";
}

type This = Open<Store>;

pub fn add_functions(all: &Functions) -> mlua::Result<()> {
    all.add(
        "start",
        |lua, (mut store, workflow, input, options): (This, String, Value, Options)| {
            Ok(store.get()?.start_with(&workflow, &encode(lua, &input)?, &options.start()?)?)
        },
    )?;
    all.add(
        "signal",
        |lua, (mut store, id, name, value, options): (This, String, String, Value, Options)| {
            let key = options.last::<LuaString>("key")?.map(|key| key.as_bytes());
            Ok(store.get()?.signal(&id, &name, &encode(lua, &value)?, key.as_deref())?)
        },
    )?;
    all.add("result", |lua, (mut store, id, options): (This, String, Options)| {
        decode(lua, &store.get()?.result(&id, timeout(options)?)?.into_result()?)
    })?;
    all.add("cancel", |_, (mut store, id, options): (This, String, Options)| {
        Ok(match options.last("force")? {
            Some(Switch(true)) => store.get()?.force_cancel(&id),
            _ => store.get()?.cancel(&id),
        }?)
    })?;
    all.add("retry", |_, (mut store, id, options): (This, String, Options)| {
        Ok(match options.last("step")? {
            Some(Whole(step)) => store.get()?.retry_from(&id, step),
            None => store.get()?.retry(&id),
        }?)
    })?;
    all.add("fork", |_, (mut store, id, step, options): (This, String, Whole<u64>, Options)| {
        Ok(store.get()?.fork(&id, step.0, options.last::<String>("id")?.as_deref())?)
    })?;
    all.add("prune", |_, (mut store, options): (This, Options)| {
        let age = options.last("older_than")?.map_or(Duration::ZERO, |Span(age)| age);
        Ok(store.get()?.prune(age)?)
    })?;
    all.add("run_info", |lua, (mut store, id): (This, String)| {
        record_table(lua, store.get()?.run_info(&id)?)
    })?;
    all.add("runs", runs)?;
    all.add("steps", |lua, (mut store, id, options): (This, String, Options)| {
        let (after, limit) = page(options)?;
        record_tables(lua, store.get()?.steps(&id, after, limit)?)
    })?;
    all.add("history", |lua, (mut store, id, options): (This, String, Options)| {
        let (after, limit) = page(options)?;
        record_tables(lua, store.get()?.history(&id, after, limit)?)
    })?;
    all.add("events", |lua, (mut store, id, mut options): (This, String, Options)| {
        let wait = options.get("wait")?.map_or(Duration::ZERO, |Span(wait)| wait);
        let (after, limit) = page(options)?;
        record_tables(lua, store.get()?.events(&id, after, limit, wait)?)
    })?;
    all.add("workers", |lua, mut store: This| record_tables(lua, store.get()?.workers()?))?;
    all.add("run_queues", |_, mut store: This| Ok(store.get()?.run_queues()?))?;
    all.add("run_settings", |lua, (mut store, queue): (This, String)| {
        record_table(lua, store.get()?.run_settings(&queue)?)
    })?;
    all.add("configure_runs", |_, (mut store, queue, changes): (This, String, Table)| {
        as_settings(&changes, |settings| Ok(store.get()?.configure_runs(&queue, settings)?))
    })?;
    all.add("take_run", take_run)?;
    all.add("worker", worker)?;
    all.add("next_run", |_, (mut store, mut worker): (This, Open<Worker>)| {
        let store = store.get()?;
        Ok(worker.get()?.next(FOREVER)?.map(|run| Run::handle(store, run)))
    })?;
    all.add("close_worker", |_, mut worker: Open<Worker>| worker.close())
}

fn worker(
    _: &Lua,
    (mut store, workflows, mut given): (This, Vec<String>, Options),
) -> Outcome<Handle<Worker>> {
    let mut options = WorkerOptions::new();
    given
        .get::<Vec<String>>("queues")?
        .into_iter()
        .flatten()
        .for_each(|queue| _ = options.queue(queue));
    given.last("until_idle")?.map(|Switch(is_on)| options.until_idle(is_on));
    let workflows: Vec<&str> = workflows.iter().map(String::as_str).collect();
    Ok(Handle(Some(store.get()?.worker_with(&workflows, &options)?)))
}

/// The number to begin after, and the limit.
fn page(mut options: Options) -> Outcome<(u64, usize)> {
    let after = options.get("after")?.map_or(0, |Whole(number)| number);
    Ok((after, options.last("limit")?.map_or(usize::MAX, |Whole(limit)| limit)))
}

fn timeout(options: Options) -> Outcome<Duration> {
    Ok(options.last("timeout")?.map_or(FOREVER, |Span(timeout)| timeout))
}

/// The run, or else nil and the result that it has finished with.
fn take_run(
    lua: &Lua,
    (mut store, id, mut options): (This, String, Options),
) -> Outcome<(Option<Handle<Run>>, Value)> {
    let workflow: Option<String> = options.get("workflow")?;
    let input = options.get("input")?.map(|input| encode(lua, &input)).transpose()?;
    let (store, placement) = (store.get()?, options.placement()?);
    Ok(
        match store.take_run_by_id(
            &id,
            workflow.as_deref(),
            input.as_ref(),
            &placement,
            timeout(options)?,
        )? {
            Taken::Owned(run) => (Some(Run::handle(store, run)), Value::Nil),
            Taken::Finished(outcome) => (None, decode(lua, &outcome.into_result()?)?),
        },
    )
}

fn runs(lua: &Lua, (mut store, mut options): (This, Options)) -> Outcome<Vec<Table>> {
    let mut filter = RunFilter::default();
    filter.state = options.get::<String>("state")?.map(|state| state.parse()).transpose()?;
    (filter.workflow, filter.signal) = (options.get("workflow")?, options.get("signal")?);
    (filter.queue, filter.tags) = (options.get("queue")?, options.tags("tags")?);
    filter.since = options.get("since")?.map(|Instant(time)| time);
    filter.newest_first = options.get("newest_first")?.is_some_and(|Switch(is_on)| is_on);
    let after: Option<String> = options.get("after")?;
    let limit = options.last("limit")?.map_or(usize::MAX, |Whole(limit)| limit);
    record_tables(lua, store.get()?.runs(&filter, after.as_deref(), limit)?)
}
