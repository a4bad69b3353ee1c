//! Looking at runs.

use std::time::Duration;

use serde::Serialize;

use super::preview;
use crate::cli::args::parse_tag;
use crate::cli::command::{COMMAND, SCRIPT};
use crate::cli::json::Described;
use crate::cli::runs::flags::{parse_since, tags_of_a_run};
use crate::cli::runs::list::Listed;
use crate::cli::runs::show::Signal;
use crate::cli::web::call::{Call, cut};
use crate::cli::web::reply::{self, Reply};
use crate::journal::Position;
use crate::record::{Field, Record};
use crate::types::wall_time;
use crate::{Event, Result, RunFilter, RunInfo, RunState, Value};

pub const PARAMETERS: &[&str] =
    &["state", "workflow", "queue", "signal", "match", "since", "until", "after", "limit"];
/// The most runs that one request looks at.
const EFFORT: usize = 1000;
/// A page of events ends early once it holds this much.
const EVENT_PAGE_BYTES: usize = 4 << 20;
/// Each may be a mebibyte.
const EVENTS_PER_READ: usize = 25;

pub fn list(call: &Call) -> Result<Reply> {
    let filter = RunFilter {
        state: call.parsed("state")?,
        workflow: call.text("workflow")?.map(String::from),
        signal: call.text("signal")?.map(String::from),
        queue: call.text("queue")?.map(String::from),
        tags: tags_of_a_run(&call.all("match").map(parse_tag).collect::<Result<Vec<_>>>()?)?,
        since: call.parsed_by("since", parse_since)?,
        newest_first: true,
    };
    let until = call.parsed_by("until", parse_since)?.map(|it| Position::new(wall_time(it), ""));
    let after = call.parsed_by("after", str::parse)?.max(until);
    let (runs, next) = call.store.page_of_runs(&filter, after, (call.limit()?, EFFORT))?;
    call.page(&listed(call, runs)?, next)
}

fn listed(call: &Call, runs: Vec<RunInfo>) -> Result<Vec<Listed>> {
    runs.into_iter().map(|run| Listed::new(call.store, run)).collect()
}

pub fn show(call: &Call, id: &str) -> Result<Reply> {
    reply::json(&Listed::new(call.store, call.store.run_info(id)?)?)
}

/// The input and the result, where the run itself has 200 bytes of each. A command's input is left
/// out, because it holds the variables that `--env` named.
pub fn values(call: &Call, id: &str) -> Result<Reply> {
    let (run, values) = (call.store.run_info(id)?, call.store.run_values(id)?);
    let field = |name, if_cut, value: Option<Value>| match value {
        Some(value) if value.bytes.len() > preview::LONG => (if_cut, Field::Text(value.preview)),
        value => (name, value.into()),
    };
    let is_a_command = [COMMAND, SCRIPT].contains(&&*run.workflow);
    reply::json(&Described(Record(vec![
        field("input", "input_preview", Some(values.input).filter(|_| !is_a_command)),
        field("result", "result_preview", values.outcome.filter(|_| run.state == RunState::Done)),
    ])))
}

pub fn steps(call: &Call, id: &str) -> Result<Reply> {
    numbered(call, |after, limit| call.store.steps(id, after, limit), |step| step.number)
}

pub fn under_way(call: &Call, id: &str) -> Result<Reply> {
    let run = call.store.run_info(id)?;
    let steps = match run.finished_at {
        None => call.store.steps_under_way(id, run.state == RunState::Running)?,
        Some(_) => Vec::new(),
    };
    reply::json(&Vec::from_iter(steps.into_iter().take(call.limit()?).map(Described)))
}

pub fn history(call: &Call, id: &str) -> Result<Reply> {
    numbered(call, |after, limit| call.store.history(id, after, limit), |entry| entry.number)
}

pub fn events(call: &Call, id: &str) -> Result<Reply> {
    let read = |after, limit| call.store.events(id, after, limit, Duration::ZERO);
    let (mut after, limit) = (start(call, read)?, call.limit()?);
    let (mut page, mut bytes) = (Vec::<Described<Event>>::new(), 0);
    loop {
        let more = read(after, EVENTS_PER_READ)?;
        if more.is_empty() {
            return call.page(&page, None::<u64>);
        }
        for event in more {
            if page.len() == limit || bytes >= EVENT_PAGE_BYTES {
                return call.page(&page, Some(after));
            }
            (after, bytes) = (event.number, bytes + event.value.bytes.len());
            page.push(Described(event));
        }
    }
}

pub fn children(call: &Call, id: &str) -> Result<Reply> {
    let limit = call.limit()?;
    let mut children = call.store.children(id, call.text("after")?, limit + 1)?;
    let next = cut(&mut children, limit).map(|child| child.id.clone());
    call.page(&listed(call, children)?, next)
}

pub fn signals(call: &Call, id: &str) -> Result<Reply> {
    let signals = call.store.waiting_signals(id, call.limit()?)?;
    reply::json(&Vec::from_iter(signals.into_iter().map(Signal::from)))
}

/// A page of a list whose items are numbered from 1.
fn numbered<T>(
    call: &Call,
    read: impl Fn(u64, usize) -> Result<Vec<T>>,
    number: fn(&T) -> u64,
) -> Result<Reply>
where
    Described<T>: Serialize,
{
    let limit = call.limit()?;
    let mut items = read(start(call, &read)?, limit + 1)?;
    let next = cut(&mut items, limit).map(number);
    call.page(&Vec::from_iter(items.into_iter().map(Described)), next)
}

/// The number after which a page begins. A negative `after` counts from the end.
fn start<T>(call: &Call, read: impl Fn(u64, usize) -> Result<Vec<T>>) -> Result<u64> {
    let after: i64 = call.parsed("after")?.unwrap_or(0);
    if let Ok(after) = u64::try_from(after) {
        return Ok(after);
    }
    // Finds the last number by doubling and then halving. It is from `low` to `high`. A list that
    // is no longer than what was asked for leaves `low` at 0, and is not searched.
    let exists = |number: u64| read(number - 1, 1).map(|items| !items.is_empty());
    let (mut low, mut high) = (0, after.unsigned_abs());
    while exists(high + 1)? {
        (low, high) = (high + 1, high * 2);
    }
    while 0 < low && low < high {
        let middle = high - (high - low) / 2;
        (low, high) = if exists(middle)? { (middle, high) } else { (low, middle - 1) };
    }
    Ok(low.saturating_sub(after.unsigned_abs()))
}
