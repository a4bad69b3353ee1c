//! `lq runs list`, and how every command describes a run.

use std::iter;

use clap::Args;
use serde::Serialize;

use crate::cli::json::Timestamp;
use crate::cli::output::{Cell, Format, Row, cell};
use crate::cli::text;
use crate::{Result, RunFilter, RunInfo, RunState, Store};

const PAGE_RUNS: usize = 1000;

#[derive(Args, Default, PartialEq)]
pub struct List {
    /// Only those that are ready, running, waiting, blocked, done, failed or cancelled
    #[arg(long)]
    state: Option<RunState>,
    /// Only those of this workflow
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Only those that wait for this signal
    #[arg(long, value_name = "NAME")]
    signal: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl List {
    pub fn run(self, store: &Store) -> Result<()> {
        let Self { state, workflow, signal, format } = self;
        let (filter, mut after) = (RunFilter { state, workflow, signal }, None::<String>);
        let mut next_page = || {
            let runs = store.runs(&filter, after.as_deref(), PAGE_RUNS)?;
            let Some(last) = runs.last() else { return Ok(None) };
            after = Some(last.id.clone());
            Ok(Some(runs.into_iter().map(RunRow::from).collect()))
        };
        format.list_pages(iter::from_fn(|| next_page().transpose()))
    }
}

#[derive(Serialize)]
pub struct RunRow {
    pub id: String,
    pub workflow: String,
    pub state: &'static str,
    pub parent: Option<String>,
    pub input: String,
    pub outcome: Option<String>,
    signal: Option<String>,
    due_at: Option<Timestamp>,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
}

impl From<RunInfo> for RunRow {
    fn from(run: RunInfo) -> Self {
        Self {
            id: run.id,
            workflow: run.workflow,
            state: run.state.name(),
            parent: run.parent,
            input: run.input,
            outcome: run.outcome,
            signal: run.signal,
            due_at: run.due_at.map(Timestamp),
            started_at: Timestamp(run.started_at),
            finished_at: run.finished_at.map(Timestamp),
        }
    }
}

impl RunRow {
    /// What follows "waiting".
    pub fn wait(&self) -> Option<String> {
        match (&self.signal, self.due_at.as_ref().map(Timestamp::time_left).map(text::briefly)) {
            (Some(signal), Some(left)) => Some(format!("for {signal}, at most {left} more")),
            (Some(signal), None) => Some(format!("for {signal}")),
            (None, Some(left)) => Some(format!("{left} more")),
            (None, None) => (self.state == "waiting").then(|| "for another run".into()),
        }
    }
}

/// The start of an outcome's first line, for a cell.
pub fn summary(outcome: Option<&str>) -> Cell<'_> {
    text::preview(outcome.and_then(|it| it.lines().next()).unwrap_or_default().as_bytes())
}

impl Row for RunRow {
    const HEADINGS: &[&str] = &["ID", "WORKFLOW", "STATE", "AGE", "DETAIL"];

    fn cells(&self) -> Vec<Cell<'_>> {
        vec![
            cell(&self.id),
            cell(&self.workflow),
            cell(self.state),
            cell(text::roughly(self.started_at.age())),
            self.wait().map(cell).unwrap_or(summary(self.outcome.as_deref())),
        ]
    }
}
