//! The files that are written from the store each time that they are read.

use std::time::{Duration, SystemTime};

use super::text::encode;
use crate::{Outcome, Result, RunState, Stats, StepInfo, Store, Totals};

#[derive(Hash)]
pub enum Report {
    Status(String),
    Config(String),
    Run(String),
    Journal(String),
    Result(String),
}

impl Report {
    /// `None` for the result of a run that has not returned one.
    pub fn write(&self, store: &Store) -> Result<Option<Vec<u8>>> {
        let text = match self {
            Self::Status(queue) => {
                let Stats { ready, claimed, delayed, retrying, behind, totals } =
                    store.stats(queue)?;
                let held = [
                    ("ready", ready),
                    ("claimed", claimed),
                    ("delayed", delayed),
                    ("retrying", retrying),
                    ("behind", behind),
                ];
                let all = held.into_iter().chain(totals.iter().flat_map(Totals::iter));
                all.map(|(name, count)| format!("{name}={count}\n")).collect()
            }
            Self::Config(queue) => store.settings(queue)?.to_lines(),
            Self::Run(id) => run(store, id)?,
            Self::Journal(id) => store.steps(id, 0, usize::MAX)?.into_iter().map(step).collect(),
            Self::Result(id) if store.run_info(id)?.state != RunState::Done => return Ok(None),
            Self::Result(id) => {
                return store
                    .result(id, Duration::ZERO)
                    .and_then(Outcome::into_result)
                    .map(|it| Some(it.bytes));
            }
        };
        Ok(Some(text.into_bytes()))
    }
}

fn run(store: &Store, id: &str) -> Result<String> {
    let info = store.run_info(id)?;
    let time = |time: SystemTime| humantime::format_rfc3339_millis(time).to_string();
    let fields = [
        ("state", Some(info.state.name().into())),
        ("workflow", Some(info.workflow)),
        ("parent", info.parent),
        ("input", Some(info.input)),
        ("outcome", info.outcome),
        ("signal", info.signal),
        ("due_at", info.due_at.map(time)),
        ("started_at", Some(time(info.started_at))),
        ("finished_at", info.finished_at.map(time)),
    ];
    let line =
        |(name, value): (_, Option<String>)| Some(format!("{name}={}\n", encode(value?, "")));
    Ok(fields.into_iter().filter_map(line).collect())
}

fn step(StepInfo { number, name, state, attempts, outcome, .. }: StepInfo) -> String {
    let [name, outcome] = [name, outcome.unwrap_or_default()].map(|text| encode(text, ""));
    format!("{number}\t{name}\t{}\t{attempts}\t{outcome}\n", state.name())
}
