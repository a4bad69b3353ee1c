//! `lq workers`.

use clap::Args;

use super::json::Described;
use super::output::{Cell, Format, Row, cell};
use super::text;
use crate::{Result, Store, WorkerInfo};

/// List the workers that have been heard from in the last 10s
#[derive(Args)]
#[command(after_help = "Example:\n  lq workers\n  lq workers --json")]
pub struct Workers {
    #[command(flatten)]
    format: Format,
}

impl Workers {
    pub fn run(self, store: &Store) -> Result<()> {
        store.require_extensible("the list of workers")?;
        self.format.list(store.workers()?.into_iter().map(|worker| Ok(Described(worker))))
    }
}

impl Row for Described<WorkerInfo> {
    const HEADINGS: &[&str] = &["HOST", "PID", "UP", "SEEN", "QUEUES", "WORKFLOWS", "HOLDS"];

    fn cells(&self) -> Vec<Cell<'_>> {
        let Self(worker) = self;
        let list = |names: &[String], none| {
            if names.is_empty() { cell(none) } else { cell(names.join(",")) }
        };
        vec![
            cell(&worker.host),
            cell(worker.pid),
            cell(text::age(worker.started_at)),
            cell(text::age(worker.last_seen_at) + " ago"),
            list(&worker.queues, "(all)"),
            text::preview(&list(&worker.workflows, "-")).into_owned().into(),
            list(&worker.holds, "-"),
        ]
    }
}
