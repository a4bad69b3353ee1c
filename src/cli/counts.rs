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
}

impl Counts {
    fn new(name: String, crate::Stats { ready, claimed, delayed, .. }: crate::Stats) -> Self {
        Self { name, ready, claimed, delayed }
    }
}

impl Row for Counts {
    const HEADINGS: &[&str] = &["NAME", "READY", "CLAIMED", "DELAYED"];

    fn cells(&self) -> Vec<Cell<'_>> {
        vec![cell(&self.name), cell(self.ready), cell(self.claimed), cell(self.delayed)]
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
        print(|out| GAUGES.iter().try_for_each(|gauge| gauge.write(out, &queues)))
    }
}

#[derive(Serialize)]
struct Health {
    #[serde(flatten)]
    counts: Counts,
    retrying: u64,
    oldest_age_seconds: Option<f64>,
    paused: bool,
}

impl Health {
    fn of(store: &Store, name: String) -> Result<Self> {
        let stats = store.stats(&name)?;
        Ok(Self {
            retrying: stats.retrying,
            oldest_age_seconds: store.oldest_age(&name)?.map(seconds),
            paused: store.settings(&name)?.paused,
            counts: Counts::new(name, stats),
        })
    }
}

impl Row for Health {
    const HEADINGS: &[&str] =
        &["NAME", "READY", "CLAIMED", "DELAYED", "RETRYING", "OLDEST", "PAUSED"];

    fn cells(&self) -> Vec<Cell<'_>> {
        let oldest = self.oldest_age_seconds.map(Duration::from_secs_f64).map(text::roughly);
        let more = [cell(self.retrying), optional_cell(oldest), cell(self.paused)];
        self.counts.cells().into_iter().chain(more).collect()
    }
}

struct Gauge {
    name: &'static str,
    help: &'static str,
    read: fn(&Health) -> f64,
}

const GAUGES: [Gauge; 6] = [
    Gauge {
        name: "lq_ready_messages",
        help: "Messages waiting to be dequeued.",
        read: |queue| queue.counts.ready as f64,
    },
    Gauge {
        name: "lq_claimed_messages",
        help: "Messages held by a transaction or a receipt.",
        read: |queue| queue.counts.claimed as f64,
    },
    Gauge {
        name: "lq_delayed_messages",
        help: "Messages that are not yet due.",
        read: |queue| queue.counts.delayed as f64,
    },
    Gauge {
        name: "lq_retrying_messages",
        help: "Those of the delayed that await another attempt.",
        read: |queue| queue.retrying as f64,
    },
    Gauge {
        name: "lq_oldest_age_seconds",
        help: "The age of the oldest ready message, or 0 if there is none.",
        read: |queue| queue.oldest_age_seconds.unwrap_or(0.0),
    },
    Gauge {
        name: "lq_paused",
        help: "1 if the queue is paused.",
        read: |queue| queue.paused.into(),
    },
];

impl Gauge {
    fn write(&self, out: &mut dyn Write, queues: &[Health]) -> io::Result<()> {
        let Self { name, help, read } = self;
        writeln!(out, "# HELP {name} {help}\n# TYPE {name} gauge")?;
        for queue in queues {
            // The format's third escape is for a newline, which a queue's name cannot hold.
            let label = queue.counts.name.replace('\\', r"\\").replace('"', r#"\""#);
            writeln!(out, "{name}{{queue=\"{label}\"}} {}", read(queue))?;
        }
        Ok(())
    }
}
