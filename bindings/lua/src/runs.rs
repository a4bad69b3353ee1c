//! The functions of a store that start, steer, describe and take runs.

use std::time::Duration;

use mlua::{Lua, LuaString, Table, Value};
use queue::{FOREVER, RunFilter, RunInfo, StepInfo, Store, Taken, Worker};

use crate::convert::{Ends, Functions, Handle, Open, Outcome, Span, Switch, Whole};
use crate::convert::{record, unix_seconds};
use crate::json::{decode, encode};
use crate::options::Options;
use crate::steps::Run;

impl Ends for Worker {
    const ENDED: &str = "this worker has stopped";
}

type This = Open<Store>;

pub fn add_functions(all: &Functions) -> mlua::Result<()> {
    all.add(
        "start",
        |lua, (mut store, workflow, input, options): (This, String, Value, Options)| {
            let id: Option<String> = options.last("id")?;
            Ok(store.get()?.start(&workflow, id.as_deref(), &encode(lua, &input)?)?)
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
    all.add("cancel", |_, (mut store, id): (This, String)| Ok(store.get()?.cancel(&id)?))?;
    all.add("retry", |_, (mut store, id): (This, String)| Ok(store.get()?.retry(&id)?))?;
    all.add("fork", |_, (mut store, id, step, options): (This, String, Whole<u64>, Options)| {
        Ok(store.get()?.fork(&id, step.0, options.last::<String>("id")?.as_deref())?)
    })?;
    all.add("prune", |_, (mut store, options): (This, Options)| {
        let age = options.last("older_than")?.map_or(Duration::ZERO, |Span(age)| age);
        Ok(store.get()?.prune(age)?)
    })?;
    all.add("run_info", |lua, (mut store, id): (This, String)| {
        run_table(lua, store.get()?.run_info(&id)?)
    })?;
    all.add("runs", runs)?;
    all.add("steps", steps)?;
    all.add("take_run", take_run)?;
    all.add("worker", |_, (mut store, workflows, options): (This, Vec<String>, Options)| {
        let until_idle = options.last("until_idle")?.is_some_and(|Switch(is_on)| is_on);
        let workflows: Vec<&str> = workflows.iter().map(String::as_str).collect();
        Ok((Handle(Some(store.get()?.worker(&workflows)?)), until_idle))
    })?;
    all.add("next_run", |_, (mut store, mut worker, until_idle): (This, Open<Worker>, bool)| {
        let store = store.get()?;
        let run = worker.get()?.next(if until_idle { Duration::ZERO } else { FOREVER })?;
        Ok(run.map(|run| Run::handle(store, run)))
    })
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
    let store = store.get()?;
    Ok(match store.take_run_by_id(&id, workflow.as_deref(), input.as_ref(), timeout(options)?)? {
        Taken::Owned(run) => (Some(Run::handle(store, run)), Value::Nil),
        Taken::Finished(outcome) => (None, decode(lua, &outcome.into_result()?)?),
    })
}

fn runs(lua: &Lua, (mut store, mut options): (This, Options)) -> Outcome<Vec<Table>> {
    let mut filter = RunFilter::default();
    filter.state = options.get::<String>("state")?.map(|state| state.parse()).transpose()?;
    (filter.workflow, filter.signal) = (options.get("workflow")?, options.get("signal")?);
    let after: Option<String> = options.get("after")?;
    let limit = options.last("limit")?.map_or(usize::MAX, |Whole(limit)| limit);
    let runs = store.get()?.runs(&filter, after.as_deref(), limit)?;
    runs.into_iter().map(|run| run_table(lua, run)).collect()
}

fn steps(lua: &Lua, (mut store, id, mut options): (This, String, Options)) -> Outcome<Vec<Table>> {
    let after = options.get("after")?.map_or(0, |Whole(number)| number);
    let limit = options.last("limit")?.map_or(usize::MAX, |Whole(limit)| limit);
    store.get()?.steps(&id, after, limit)?.into_iter().map(|step| step_table(lua, step)).collect()
}

fn run_table(lua: &Lua, run: RunInfo) -> Outcome<Table> {
    Ok(record!(lua, {
        id: run.id,
        workflow: run.workflow,
        state: run.state.name(),
        parent: run.parent,
        input: run.input,
        outcome: run.outcome,
        signal: run.signal,
        due_at: run.due_at.map(unix_seconds),
        started_at: unix_seconds(run.started_at),
        finished_at: run.finished_at.map(unix_seconds),
    }))
}

fn step_table(lua: &Lua, step: StepInfo) -> Outcome<Table> {
    Ok(record!(lua, {
        number: step.number,
        name: step.name,
        state: step.state.name(),
        attempts: step.attempts,
        outcome: step.outcome,
        due_at: step.due_at.map(unix_seconds),
        started_at: unix_seconds(step.started_at),
        finished_at: step.finished_at.map(unix_seconds),
    }))
}
