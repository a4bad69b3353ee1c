//! `lq peek` and `lq claims`: looking at messages without touching them.

use std::iter;
use std::time::Duration;

use clap::Args;
use serde::Serialize;

use super::args::FilterFlags;
use super::json::{Timestamp, seconds};
use super::message::{MessageRow, describe_failures};
use super::output::{Cell, Format, Row, cell, optional_cell, print};
use super::terminal::note;
use super::text;
use crate::{Claim, Cursor, Result, Store};

const PAGE_MESSAGES: usize = 1000;

/// List a queue's unclaimed messages, the ready first
#[derive(Args)]
#[command(after_help = "\
With --id, it also shows the message's last failures.

Example:
  seq 3 | lq enqueue jobs --lines --tag kind=number
  lq peek jobs --match kind=number")]
pub struct Peek {
    /// The queue
    queue: String,
    #[command(flatten)]
    filter: FilterFlags,
    /// List at most N messages
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    /// List them all
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    #[command(flatten)]
    format: Format,
}

impl Peek {
    pub fn run(self, store: &Store) -> Result<()> {
        let filter = self.filter.to_filter();
        if filter.id.is_some() {
            let found = store.peek(&self.queue, &filter, None, 1)?.messages;
            let failures: String =
                found.iter().filter(|_| !self.format.json).map(describe_failures).collect();
            self.format.list(found.into_iter().map(MessageRow::from).map(Ok))?;
            return print(|out| out.write_all(failures.as_bytes()));
        }
        let mut left = if self.all { usize::MAX } else { self.limit };
        let mut next = Some(Cursor::default());
        let pages = iter::from_fn(|| {
            let from = next.take_if(|_| left > 0)?;
            let page = store.peek(&self.queue, &filter, Some(from), left.min(PAGE_MESSAGES));
            Some(page.map(|page| {
                (next, left) = (page.next, left - page.messages.len());
                page.messages.into_iter().map(MessageRow::from).collect()
            }))
        });
        self.format.list_pages(pages)?;
        if left == 0 && next.is_some() {
            note(format_args!("there are more than these {}; use --limit or --all", self.limit));
        }
        Ok(())
    }
}

/// List who holds which messages, the oldest claim first
#[derive(Args)]
#[command(after_help = "\
Example:
  echo hello | lq enqueue jobs
  lq dequeue jobs --hold job.txt
  lq claims")]
pub struct Claims {
    /// Only the claims on this queue
    queue: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Claims {
    pub fn run(self, store: &Store) -> Result<()> {
        let is_wanted = |claim: &Claim| self.queue.as_ref().is_none_or(|it| *it == claim.queue);
        self.format.list(store.claims()?.into_iter().filter(is_wanted).map(ClaimRow::from).map(Ok))
    }
}

#[derive(Serialize)]
pub struct ClaimRow {
    id: String,
    queue: String,
    attempt: u32,
    pid: u32,
    host: Option<String>,
    receipt: Option<String>,
    claimed_at: Timestamp,
    lease_left_seconds: Option<f64>,
}

impl From<Claim> for ClaimRow {
    fn from(claim: Claim) -> Self {
        Self {
            id: claim.id.to_string(),
            queue: claim.queue,
            attempt: claim.attempt,
            pid: claim.pid,
            host: claim.host,
            receipt: claim.receipt.map(|receipt| receipt.to_string()),
            claimed_at: Timestamp(claim.claimed_at),
            lease_left_seconds: claim.lease_left.map(seconds),
        }
    }
}

impl Row for ClaimRow {
    const HEADINGS: &[&str] = &["ID", "QUEUE", "ATTEMPT", "HOLDER", "HELD", "LEASE", "HOST"];

    fn cells(&self) -> Vec<Cell<'_>> {
        vec![
            cell(&self.id),
            cell(&self.queue),
            cell(self.attempt),
            self.receipt.as_ref().map_or_else(|| cell(format_args!("pid {}", self.pid)), cell),
            cell(text::roughly(self.claimed_at.age())),
            optional_cell(self.lease_left_seconds.map(Duration::from_secs_f64).map(text::roughly)),
            optional_cell(self.host.as_ref()),
        ]
    }
}
