//! The functions of a run that this process owns.

use std::time::Duration;

use mlua::{Function, Lua, LuaString, Table, Value};
use queue::{FailureKind, StepOptions, Store};

use crate::convert::{Ends, Functions, Handle, Open, Outcome, Span, Switch, Whole, heed};
use crate::json::{decode, encode};
use crate::options::Options;
use crate::transaction::Transaction;

pub struct Run {
    inner: queue::Run,
    /// For the steps' transactions, even after Lua has closed its handle.
    store: Store,
}

impl Ends for Run {
    const ENDED: &str = "this run's workflow has ended";
}

impl Run {
    pub fn handle(store: &Store, inner: queue::Run) -> Handle<Self> {
        Handle(Some(Self { inner, store: store.clone() }))
    }

    /// Blocks the run if `what` could not be converted, since going on would repeat or lose work.
    fn insist<T>(&mut self, what: &str, converted: Outcome<T>) -> Outcome<T> {
        converted.map_err(|failure| {
            let id = self.inner.id();
            let reason = format!("run {id:?} cannot take {what}: {failure}");
            self.inner.block(&reason).into()
        })
    }

    fn done(&mut self, lua: &Lua, what: &str, result: &Value) -> Outcome<(queue::Outcome, Value)> {
        let value = self.insist(what, encode(lua, result))?;
        let as_replayed = self.insist(what, decode(lua, &value))?;
        Ok((queue::Outcome::Done(value), as_replayed))
    }
}

type This = Open<Run>;

pub fn functions(lua: &Lua) -> mlua::Result<Table> {
    let all = Functions::new(lua)?;
    all.add("names", |_, mut run: This| {
        let run = &run.get()?.inner;
        Ok((run.id().to_owned(), run.workflow().to_owned()))
    })?;
    all.add("input", |lua, mut run: This| {
        let input = decode(lua, run.get()?.inner.input());
        run.get()?.insist("its input", input)
    })?;
    all.add("set_site", |_, (mut run, site): (This, LuaString)| {
        run.get().map(|run| _ = run.inner.set_site(&site.to_string_lossy()))
    })?;
    all.add("has_halted", |_, mut run: This| {
        Ok(run.get().is_ok_and(|run| run.inner.halted().is_some()))
    })?;
    all.add("idempotency_key", |_, mut run: This| Ok(run.get()?.inner.idempotency_key()))?;
    all.add("step_number", |_, mut run: This| Ok(run.get()?.inner.step_number()))?;
    all.add("heed", |_, mut run: This| heed(run.get()?.inner.alarm()))?;
    all.add("emit", |lua, (mut run, name, value): (This, String, Value)| {
        Ok(run.get()?.inner.emit(&name, &encode(lua, &value)?)?)
    })?;
    all.add("begin", |_, mut run: This| Ok(Transaction::handle(run.get()?.store.begin())))?;
    all.add("step", step)?;
    all.add("record", record)?;
    all.add("record_failure", record_failure)?;
    all.add("sleep", |_, (mut run, time): (This, Span)| Ok(run.get()?.inner.sleep(time.0)?))?;
    all.add("receive", |lua, (mut run, name, options): (This, String, Options)| {
        let timeout = options.last("timeout")?.map_or(Duration::MAX, |Span(timeout)| timeout);
        let Some(signal) = run.get()?.inner.receive(&name, timeout)? else { return Ok(Value::Nil) };
        decode_signal(lua, &signal)
    })?;
    all.add("receive_any", |lua, (mut run, names, options): (This, Vec<String>, Options)| {
        let timeout = options.last("timeout")?.map_or(Duration::MAX, |Span(timeout)| timeout);
        Ok(match run.get()?.inner.receive_any(&borrowed(&names), timeout)? {
            Some((at, signal)) => (Some(names[at].clone()), decode_signal(lua, &signal)?),
            None => (None, Value::Nil),
        })
    })?;
    all.add("wait", |_, (mut run, ids, mut options): (This, Vec<String>, Options)| {
        let count = options.get("count")?.map_or(1, |Whole(count)| count);
        let timeout = options.last("timeout")?.map_or(Duration::MAX, |Span(timeout)| timeout);
        let finished = run.get()?.inner.wait(&borrowed(&ids), count, timeout)?;
        Ok(Vec::from_iter(finished.into_iter().map(|at| ids[at].clone())))
    })?;
    all.add("continue_as_new", |lua, (mut run, input): (This, Value)| {
        Outcome::<()>::Err(run.get()?.inner.continue_as_new(&encode(lua, &input)?).into())
    })?;
    all.add("patched", |_, (mut run, name): (This, String)| {
        Ok(run.get()?.inner.patched(&name)?)
    })?;
    all.add(
        "start",
        |lua, (mut run, workflow, input, options): (This, String, Value, Options)| {
            Ok(run.get()?.inner.start_with(&workflow, &encode(lua, &input)?, &options.start()?)?)
        },
    )?;
    all.add("result", |lua, (mut run, id): (This, String)| {
        decode(lua, &run.get()?.inner.result(&id)?.into_result()?)
    })?;
    all.add("finish", |lua, (mut run, result): (This, Value)| {
        let mut run = run.take()?;
        let (outcome, result) = run.done(lua, "what its workflow returned", &result)?;
        Ok(run.inner.finish(&outcome).map(|()| result)?)
    })?;
    all.add("fail", |_, (mut run, description, blamed): (This, LuaString, Option<u64>)| {
        run.get()?.inner.blame(blamed.unwrap_or(0));
        let outcome = failed(&description, queue::Value::default());
        run.take()?.inner.finish(&outcome)?;
        Ok(outcome.into_result().map(drop)?)
    })?;
    all.add("as_json", |lua, value: Value| Ok(lua.create_string(encode(lua, &value)?.bytes)?))?;
    all.add("release", |_, mut run: This| Ok(run.take()?.inner.release()?))?;
    Ok(all.1)
}

fn borrowed(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}

/// Nil stands for a timeout, and so cannot be a signal's value.
fn decode_signal(lua: &Lua, signal: &queue::Value) -> Outcome<Value> {
    decode(lua, signal).map(|value| if value.is_nil() { Value::NULL } else { value })
}

fn failed(description: &LuaString, mut details: queue::Value) -> queue::Outcome {
    details.preview = description.to_string_lossy();
    queue::Outcome::Failed(details)
}

/// "done" and the result, "failed" with the details and the description, or nil for "run it".
type Answer = (Option<&'static str>, Value, Option<String>);

fn answer(lua: &Lua, outcome: Option<queue::Outcome>) -> Outcome<Answer> {
    Ok(match outcome {
        None => (None, Value::Nil, None),
        Some(queue::Outcome::Done(result)) => (Some("done"), decode(lua, &result)?, None),
        Some(queue::Outcome::Failed(failure)) => {
            (Some("failed"), decode(lua, &failure).unwrap_or(Value::Nil), Some(failure.preview))
        }
    })
}

fn step(lua: &Lua, (mut run, name, mut given): (This, String, Options)) -> Outcome<Answer> {
    let mut options = StepOptions::new();
    if let Some(arguments) = given.get("arguments")? {
        let encoded = encode(lua, &arguments).map_err(|failure| failure.about("arguments"))?;
        options.arguments(encoded.bytes);
    }
    given.get("retries")?.map(|Whole(retries)| options.retries(retries));
    given.get("max_backoff")?.map(|Span(longest)| options.max_backoff(longest));
    given.get("timeout")?.map(|Span(timeout)| options.timeout(timeout));
    given.get("repeatable")?.map(|Switch(is_on)| options.repeatable(is_on));
    given.get::<Function>("retry_on")?;
    given.last("backoff")?.map(|Span(backoff)| options.backoff(backoff));
    answer(lua, run.get()?.inner.step(&name, &options)?)
}

/// Commits `txn` with the step, unless the step has ended it. Returns `result` as a replay will.
fn record(
    lua: &Lua,
    (mut run, mut txn, name, result): (This, Open<Transaction>, String, Value),
) -> Outcome<Value> {
    let (run, txn) = (run.get()?, txn.take());
    let what = format!("the result of {name}(), which `lq runs retry` calls again");
    let (outcome, result) = run.done(lua, &what, &result)?;
    match txn {
        Ok(txn) => run.inner.record_with(txn.inner, &outcome)?,
        Err(_) => _ = run.inner.record(&outcome)?,
    }
    Ok(result)
}

/// Details that JSON cannot hold are left out.
fn record_failure(
    lua: &Lua,
    (mut run, description, details, kind): (This, LuaString, Value, String),
) -> Outcome<Answer> {
    let outcome = failed(&description, encode(lua, &details).unwrap_or_default());
    let kind = match kind.as_str() {
        "rejected" => FailureKind::Rejected,
        "permanent" => FailureKind::Permanent,
        _ => FailureKind::Transient,
    };
    let (queue::Outcome::Done(failure) | queue::Outcome::Failed(failure)) = &outcome;
    let is_final = run.get()?.inner.record_failure(failure, kind)?;
    answer(lua, is_final.then_some(outcome))
}
