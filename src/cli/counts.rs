//! `lq ls` and `lq stats`: how much each queue holds.

use std::time::Duration;

use clap::Args;
use serde::Serialize;

use super::json::seconds;
use super::output::{Cell, Format, Row, cell, optional_cell, print};
use super::{metrics, text};
use crate::types::limits::users_own;
use crate::{Result, Store};

/// List the queues, and count their messages
#[derive(Args)]
#[command(after_help = "\
Example:
  seq 3 | lq enqueue jobs --lines
  lq ls --json")]
pub struct Ls {
    #[command(flatten)]
    format: Format,
}

impl Ls {
    pub fn run(self, store: &Store) -> Result<()> {
        let count = |name: String| store.stats(&name).map(|stats| Counts::new(name, stats));
        self.format.list(every_queue(store)?.into_iter().map(count))
    }
}

/// Counting a queue runs its timers, and that can create its dead queue, which must be listed too.
pub fn every_queue(store: &Store) -> Result<Vec<String>> {
    store.queues()?.iter().try_for_each(|name| store.stats(name).map(drop))?;
    store.queues().map(users_own)
}

#[derive(Serialize)]
pub struct Counts {
    pub name: String,
    pub ready: u64,
    pub claimed: u64,
    pub delayed: u64,
    pub behind: u64,
}

impl Counts {
    fn new(
        name: String,
        crate::Stats { ready, claimed, delayed, behind, .. }: crate::Stats,
    ) -> Self {
        Self { name, ready, claimed, delayed, behind }
    }
}

impl Row for Counts {
    const HEADINGS: &[&str] = &["NAME", "READY", "CLAIMED", "DELAYED", "BEHIND"];

    fn cells(&self) -> Vec<Cell<'_>> {
        vec![
            cell(&self.name),
            cell(self.ready),
            cell(self.claimed),
            cell(self.delayed),
            cell(self.behind),
        ]
    }
}

/// Show the counts of queues and the age of their oldest messages, for monitoring
#[derive(Args)]
#[command(after_help = "\
Example:
  seq 3 | lq enqueue jobs --lines
  lq stats jobs
  lq stats --prometheus > libqueue.prom")]
pub struct Stats {
    /// The queues [default: all]
    #[arg(value_name = "QUEUE")]
    queues: Vec<String>,
    #[command(flatten)]
    format: Format,
    /// Print the text format of Prometheus. With no QUEUE, runs, workers and schedules are in it
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

impl Stats {
    pub fn run(self, store: &Store) -> Result<()> {
        let is_of_all = self.queues.is_empty();
        if is_of_all && self.prometheus {
            let families = metrics::of_store(store)?;
            return print(|out| metrics::write(out, &families));
        }
        let mut names = if is_of_all { every_queue(store)? } else { self.queues };
        names.sort();
        names.dedup();
        let queues = names.into_iter().map(|name| Health::of(store, name));
        if !self.prometheus {
            return self.format.list(queues);
        }
        let families = metrics::of_queues(&queues.collect::<Result<Vec<_>>>()?);
        print(|out| metrics::write(out, &families))
    }
}

#[derive(Serialize)]
pub struct Health {
    #[serde(flatten)]
    pub counts: Counts,
    pub retrying: u64,
    pub oldest_age_seconds: Option<f64>,
    pub paused: bool,
    /// Each of these is `None` in a store of format 1.
    pub enqueued: Option<u64>,
    pub committed: Option<u64>,
    pub failed: Option<u64>,
    pub dead_lettered: Option<u64>,
    pub dropped: Option<u64>,
}

impl Health {
    pub fn of(store: &Store, name: String) -> Result<Self> {
        let stats = store.stats(&name)?;
        Ok(Self {
            retrying: stats.retrying,
            oldest_age_seconds: store.oldest_age(&name)?.map(seconds),
            paused: store.settings(&name)?.paused,
            enqueued: stats.totals.map(|it| it.enqueued),
            committed: stats.totals.map(|it| it.committed),
            failed: stats.totals.map(|it| it.failed),
            dead_lettered: stats.totals.map(|it| it.dead_lettered),
            dropped: stats.totals.map(|it| it.dropped),
            counts: Counts::new(name, stats),
        })
    }
}

impl Row for Health {
    const HEADINGS: &[&str] = &[
        "NAME",
        "READY",
        "CLAIMED",
        "DELAYED",
        "RETRYING",
        "OLDEST",
        "PAUSED",
        "BEHIND",
        "ENQUEUED",
        "COMMITTED",
        "FAILED",
        "DEAD",
        "DROPPED",
    ];

    fn cells(&self) -> Vec<Cell<'_>> {
        let oldest = self.oldest_age_seconds.map(Duration::from_secs_f64).map(text::roughly);
        let Counts { name, ready, claimed, delayed, behind } = &self.counts;
        let mut cells =
            vec![cell(name), cell(ready), cell(claimed), cell(delayed), cell(self.retrying)];
        cells.extend([optional_cell(oldest), cell(self.paused), cell(behind)]);
        let totals = [self.enqueued, self.committed, self.failed, self.dead_lettered, self.dropped];
        cells.extend(totals.map(optional_cell));
        cells
    }
}
