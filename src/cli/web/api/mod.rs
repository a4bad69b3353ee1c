//! The JSON API. What `lq` also prints has the shape that `--json` gives it, from the same type.
//!
//! Nothing here starts a run or adds a schedule, so nobody can make a command through it. The core
//! refuses to change what is named `lq.*`.

mod attention;
mod messages;
mod preview;
mod queues;
mod runs;
mod schedules;
mod steering;
mod tables;

use hyper::{Method, StatusCode};
use serde_json::json;

use super::call::Call;
use super::gate::only_reads;
use super::reply::{self, Reply};
use crate::cli::json::Described;
use crate::cli::metrics;
use crate::error::IoContext;
use crate::types::wall_time;
use crate::{Error, ErrorKind, Result, WorkerInfo};

/// The parameters of a list that has no filter.
const PAGING: &[&str] = &["after", "limit"];

pub fn answer(call: Call) -> Result<Reply> {
    let segments = call.segments()?;
    let path = Vec::from_iter(segments.iter().map(|segment| &**segment));
    match (&call.head.method, &path[..]) {
        (method, ["metrics"]) if only_reads(method) => prometheus(&call),
        (method, ["api", rest @ ..]) if only_reads(method) => read(&call, rest),
        (&Method::POST, ["api", rest @ ..]) => change(call.takes(&[])?, rest),
        _ => Err(no_such_call(&call)),
    }
}

fn read(call: &Call, path: &[&str]) -> Result<Reply> {
    match *path {
        ["store"] => describe_store(call.takes(&[])?),
        ["attention"] => attention::list(call.takes(&[])?),
        ["samples"] => queues::samples(call.takes(&["queue", "run_queue"])?),
        ["settings"] => queues::explain_settings(call.takes(&[])?),
        ["queues"] => queues::list(call.takes(&["search", "after", "limit"])?),
        ["queues", queue] => queues::show(call.takes(&[])?, queue),
        ["queues", queue, "settings"] => queues::settings(call.takes(&[])?, queue),
        ["queues", queue, "claims"] => queues::claims(call.takes(PAGING)?, queue),
        ["queues", queue, "messages"] => {
            messages::list(call.takes(&["match", "prefix", "id", "after", "limit"])?, queue)
        }
        ["queues", queue, "messages", id] => messages::show(call.takes(&["after"])?, queue, id),
        ["queues", queue, "messages", id, "body"] => {
            messages::download(call.takes(&["after"])?, queue, id)
        }
        ["run-queues"] => queues::of_runs(call.takes(PAGING)?),
        ["runs"] => runs::list(call.takes(runs::PARAMETERS)?),
        ["runs", id] => runs::show(call.takes(&[])?, id),
        ["runs", id, "values"] => runs::values(call.takes(&[])?, id),
        ["runs", id, "steps"] => runs::steps(call.takes(PAGING)?, id),
        ["runs", id, "under-way"] => runs::under_way(call.takes(&["limit"])?, id),
        ["runs", id, "history"] => runs::history(call.takes(PAGING)?, id),
        ["runs", id, "events"] => runs::events(call.takes(PAGING)?, id),
        ["runs", id, "children"] => runs::children(call.takes(PAGING)?, id),
        ["runs", id, "signals"] => runs::signals(call.takes(&["limit"])?, id),
        ["runs", id, "retry"] => steering::plan_retry(call.takes(&["from", "limit"])?, id),
        ["workers"] => workers(call.takes(PAGING)?),
        ["schedules"] => schedules::list(call.takes(PAGING)?),
        ["tables"] => tables::list(call.takes(PAGING)?),
        ["tables", table, "rows"] => {
            tables::rows(call.takes(&["prefix", "after", "limit"])?, table)
        }
        _ => Err(no_such_call(call)),
    }
}

fn change(call: &Call, path: &[&str]) -> Result<Reply> {
    let store = call.store;
    match *path {
        ["queues", queue, "settings"] => queues::configure(call, queue),
        ["queues", queue, "messages"] => messages::enqueue(call, queue),
        ["queues", queue, "retry"] => messages::retry(call, queue),
        ["queues", queue, "move"] => messages::move_to(call, queue),
        ["queues", queue, "delete"] => messages::delete(call, queue),
        ["runs", id, "signals"] => steering::signal(call, id),
        ["runs", id, "cancel"] => steering::cancel(call, id),
        ["runs", id, "retry"] => steering::retry(call, id),
        ["runs", id, "fork"] => steering::fork(call, id),
        ["schedules", name, "pause"] => reply::done(store.pause_schedule(name)?),
        ["schedules", name, "resume"] => reply::done(store.resume_schedule(name)?),
        ["schedules", name, "trigger"] => {
            reply::json(&json!({"id": store.trigger_schedule(name)?}))
        }
        _ => Err(no_such_call(call)),
    }
}

fn no_such_call(Call { head, .. }: &Call) -> Error {
    Error::new(ErrorKind::NotFound, format_args!("there is no {} {}", head.method, head.uri.path()))
}

fn describe_store(call: &Call) -> Result<Reply> {
    reply::json(&json!({
        "location": call.store.location().to_string_lossy(),
        "version": env!("CARGO_PKG_VERSION"),
        "read_only": call.site.gate.is_read_only,
    }))
}

fn workers(call: &Call) -> Result<Reply> {
    call.store.require_extensible("the list of workers")?;
    let key = |it: &WorkerInfo| format!("{} {:010} {}", it.host, it.pid, wall_time(it.started_at));
    let mut all = call.store.workers()?;
    all.sort_by_cached_key(key);
    call.page_of_all(all, key, |worker| Ok(Described(worker)))
}

fn prometheus(call: &Call) -> Result<Reply> {
    let mut text = Vec::new();
    metrics::write(&mut text, &metrics::of_store(call.store)?).cannot("write the metrics")?;
    Ok(reply::new(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text))
}
