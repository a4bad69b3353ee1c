//! `lq runs list`, and how every command describes a run.

use clap::Args;

use super::flags::Conditions;
use crate::cli::json::{Described, Timestamp};
use crate::cli::output::{Cell, Format, Row, cell};
use crate::cli::text;
use crate::{Result, RunFilter, RunInfo, RunState, Store};

#[derive(Args, Default, PartialEq)]
pub struct List {
    #[command(flatten)]
    conditions: Conditions,
    /// List the newest first, and not by id
    #[arg(long)]
    newest_first: bool,
    /// List no more than this many
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    format: Format,
}

impl List {
    pub fn run(self, store: &Store) -> Result<()> {
        let filter = RunFilter { newest_first: self.newest_first, ..self.conditions.to_filter()? };
        let runs = store.each_run(&filter, None)?.take(self.limit.unwrap_or(usize::MAX));
        self.format.list(runs.map(|run| run.map(Described)))
    }
}

/// What follows the state of a run that has not finished.
pub fn circumstances(run: &RunInfo) -> Option<String> {
    let left = run.due_at.map(|at| text::briefly(Timestamp(at).time_left()));
    match (&run.signal, left) {
        (Some(signal), Some(left)) => Some(format!("for {signal}, at most {left} more")),
        (Some(signal), None) => Some(format!("for {signal}")),
        (None, Some(left)) => Some(format!("{left} more")),
        _ if run.state == RunState::Waiting => Some("for another run".into()),
        _ if run.needs_worker => Some("but no worker can execute it".into()),
        _ => run.step.as_ref().map(|step| format!("in {step}")),
    }
}

/// The start of an outcome's first line, for a cell.
pub fn summary(outcome: Option<&str>) -> Cell<'_> {
    text::preview(outcome.and_then(|it| it.lines().next()).unwrap_or_default().as_bytes())
}

impl Row for Described<RunInfo> {
    const HEADINGS: &[&str] = &["ID", "WORKFLOW", "STATE", "AGE", "DETAIL"];

    fn cells(&self) -> Vec<Cell<'_>> {
        let Self(run) = self;
        vec![
            cell(&run.id),
            cell(&run.workflow),
            cell(run.state.name()),
            cell(text::age(run.started_at)),
            circumstances(run).map(cell).unwrap_or(summary(run.outcome.as_deref())),
        ]
    }
}
