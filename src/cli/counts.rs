//! `lq ls` and `lq stats`: how much each queue holds.

use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use serde::Serialize;

use super::json::seconds;
use super::output::{Cell, Format, Row, cell, optional_cell, print};
use super::text;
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
fn every_queue(store: &Store) -> Result<Vec<String>> {
    store.queues()?.iter().try_for_each(|name| store.stats(name).map(drop))?;
    store.queues().map(users_own)
}

#[derive(Serialize)]
struct Counts {
    name: String,
    ready: u64,
    claimed: u64,
    delayed: u64,
    behind: u64,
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
    /// Print the text format of Prometheus
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

impl Stats {
    pub fn run(self, store: &Store) -> Result<()> {
        let mut names = if self.queues.is_empty() { every_queue(store)? } else { self.queues };
        names.sort();
        names.dedup();
        let queues = names.into_iter().map(|name| Health::of(store, name));
        if !self.prometheus {
            return self.format.list(queues);
        }
        let queues = queues.collect::<Result<Vec<_>>>()?;
        print(|out| METRICS.iter().try_for_each(|metric| metric.write(out, &queues)))
    }
}

#[derive(Serialize)]
struct Health {
    #[serde(flatten)]
    counts: Counts,
    retrying: u64,
    oldest_age_seconds: Option<f64>,
    paused: bool,
    /// Each of these is `None` in a store of format 1.
    enqueued: Option<u64>,
    committed: Option<u64>,
    failed: Option<u64>,
    dead_lettered: Option<u64>,
    dropped: Option<u64>,
}

impl Health {
    fn of(store: &Store, name: String) -> Result<Self> {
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

/// A counter if its name ends in `_total`, and otherwise a gauge.
struct Metric {
    name: &'static str,
    help: &'static str,
    read: fn(&Health) -> Option<f64>,
}

const METRICS: [Metric; 12] = [
    Metric {
        name: "lq_ready_messages",
        help: "Messages waiting to be dequeued.",
        read: |queue| Some(queue.counts.ready as f64),
    },
    Metric {
        name: "lq_claimed_messages",
        help: "Messages held by a transaction or a receipt.",
        read: |queue| Some(queue.counts.claimed as f64),
    },
    Metric {
        name: "lq_delayed_messages",
        help: "Messages that are not yet due.",
        read: |queue| Some(queue.counts.delayed as f64),
    },
    Metric {
        name: "lq_retrying_messages",
        help: "Those of the delayed that await another attempt.",
        read: |queue| Some(queue.retrying as f64),
    },
    Metric {
        name: "lq_behind_messages",
        help: "Messages waiting behind earlier ones of their group.",
        read: |queue| Some(queue.counts.behind as f64),
    },
    Metric {
        name: "lq_oldest_age_seconds",
        help: "The age of the oldest ready message, or 0 if there is none.",
        read: |queue| queue.oldest_age_seconds.or(Some(0.0)),
    },
    Metric {
        name: "lq_paused",
        help: "1 if the queue is paused.",
        read: |queue| Some(queue.paused.into()),
    },
    Metric {
        name: "lq_enqueued_total",
        help: "Messages that have entered the queue.",
        read: |queue| queue.enqueued.map(|count| count as f64),
    },
    Metric {
        name: "lq_committed_total",
        help: "Messages that a commit has consumed.",
        read: |queue| queue.committed.map(|count| count as f64),
    },
    Metric {
        name: "lq_failed_total",
        help: "Attempts that have failed.",
        read: |queue| queue.failed.map(|count| count as f64),
    },
    Metric {
        name: "lq_dead_lettered_total",
        help: "Messages that have gone to the dead queue.",
        read: |queue| queue.dead_lettered.map(|count| count as f64),
    },
    Metric {
        name: "lq_dropped_total",
        help: "Duplicates, and messages that were replaced or deleted to make room.",
        read: |queue| queue.dropped.map(|count| count as f64),
    },
];

impl Metric {
    fn write(&self, out: &mut dyn Write, queues: &[Health]) -> io::Result<()> {
        let Self { name, help, read } = self;
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
        for queue in queues {
            let Some(value) = read(queue) else { continue };
            // The format's third escape is for a newline, which a queue's name cannot hold.
            let label = queue.counts.name.replace('\\', r"\\").replace('"', r#"\""#);
            writeln!(out, "{name}{{queue=\"{label}\"}} {value}")?;
        }
        Ok(())
    }
}
