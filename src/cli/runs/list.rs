//! `lq runs list`, and how every command describes a run.

use clap::Args;
use serde::Serialize;

use super::flags::Conditions;
use crate::cli::command::Summary;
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
        self.format.list(runs.map(|run| Listed::new(store, run?)))
    }
}

/// A run, with what there is to say of its command if it is one.
#[derive(Serialize)]
pub struct Listed {
    #[serde(flatten)]
    pub run: Described<RunInfo>,
    pub command: Option<Summary>,
}

impl Listed {
    pub fn new(store: &Store, run: RunInfo) -> Result<Self> {
        Ok(Self { command: Summary::of(store, &run)?, run: Described(run) })
    }

    /// What follows the state of a run that has not finished.
    pub fn circumstances(&self) -> Option<String> {
        let Described(run) = &self.run;
        self.command.as_ref().and_then(|it| it.circumstances(run)).or_else(|| circumstances(run))
    }
}

fn circumstances(run: &RunInfo) -> Option<String> {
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

impl Row for Listed {
    const HEADINGS: &[&str] = &["ID", "WORKFLOW", "STATE", "AGE", "DETAIL"];

    fn cells(&self) -> Vec<Cell<'_>> {
        let (Described(run), outcome) = (&self.run, self.run.0.outcome.as_deref());
        let (workflow, outcome) = match &self.command {
            // The outcome has the status, the duration and the host, and is one line.
            Some(command) if run.finished_at.is_some() => {
                (command_cell(command), cell(outcome.unwrap_or_default()))
            }
            Some(command) => (command_cell(command), summary(outcome)),
            None => (cell(&run.workflow), summary(outcome)),
        };
        vec![
            cell(&run.id),
            workflow,
            cell(run.state.name()),
            cell(text::age(run.started_at)),
            self.circumstances().map(cell).unwrap_or(outcome),
        ]
    }
}

/// A long one loses its middle, since those of a batch mostly differ at the end.
fn command_cell(command: &Summary) -> Cell<'static> {
    const HALF: usize = 28;
    let line = &command.line;
    if line.len() <= 2 * HALF + "...".len() {
        return cell(format!("$ {line}"));
    }
    let (start, end) = (line.floor_char_boundary(HALF), line.ceil_char_boundary(line.len() - HALF));
    cell(format!("$ {}...{}", &line[..start], &line[end..]))
}
