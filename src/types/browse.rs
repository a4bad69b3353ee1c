//! What looking into a queue takes and gives.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Message;
use crate::error::{Error, Result};

/// How many messages a queue holds. Two are equal if they hold the same, whatever their `totals`.
#[derive(Clone, Copy, Debug, Default, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Waiting to be dequeued.
    pub ready: u64,
    /// Held by a transaction or a receipt.
    pub claimed: u64,
    /// Not yet due.
    pub delayed: u64,
    /// Those of the delayed that have been dequeued before, and await another attempt.
    pub retrying: u64,
    /// Waiting behind earlier messages of their group.
    #[serde(default)]
    pub behind: u64,
    /// What has passed through the queue. `None` where the store has format 1, which keeps no count.
    pub totals: Option<Totals>,
}

impl PartialEq for Stats {
    fn eq(&self, other: &Self) -> bool {
        let held = |it: &Self| [it.ready, it.claimed, it.delayed, it.retrying, it.behind];
        held(self) == held(other)
    }
}

/// What has happened to a queue's messages since it was created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Totals {
    /// Messages that entered it, as copies, moves and dead letters too.
    pub enqueued: u64,
    /// Messages that a commit consumed.
    pub committed: u64,
    /// Attempts that counted against a message, and rejections.
    pub failed: u64,
    /// Messages that went to the dead queue.
    pub dead_lettered: u64,
    /// Duplicates, messages that were replaced, and those that `drop_oldest` deleted.
    pub dropped: u64,
}

impl Totals {
    /// Each by its name.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let Self { enqueued, committed, failed, dead_lettered, dropped } = *self;
        let names = ["enqueued", "committed", "failed", "dead_lettered", "dropped"];
        names.into_iter().zip([enqueued, committed, failed, dead_lettered, dropped])
    }
}

impl Stats {
    #[cfg(any(test, feature = "bridge"))]
    pub(crate) fn length(&self) -> u64 {
        self.ready + self.claimed + self.delayed + self.behind
    }
}

/// A place in a queue for a peek to go on from. It displays as, and parses from, one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub(crate) among_delayed: bool,
    /// A rank, a due time and a sequence number, or a place behind a group's head.
    pub(crate) from: u128,
}

impl Cursor {
    /// Sets a place behind a group apart from a rank, since a cursor has no field to say so.
    pub(crate) const BEHIND: u128 = 1 << 127;
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{:x}", if self.among_delayed { 'w' } else { 'p' }, self.from)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let word = text.trim();
        let from = word.strip_prefix(['w', 'p']).and_then(|hex| u128::from_str_radix(hex, 16).ok());
        from.map(|from| Self { among_delayed: word.starts_with('w'), from }).ok_or_else(|| {
            Error::invalid(format_args!("{text:?} is not a cursor from an earlier peek"))
        })
    }
}

/// Some of a queue's messages.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Page {
    /// The ready in the order that they would leave, then the delayed as they fall due, and then
    /// those that wait behind their groups.
    pub messages: Vec<Message>,
    /// Where the next page starts. `None` at the end of the queue.
    pub next: Option<Cursor>,
    #[serde(skip)]
    pub(crate) bytes: usize,
}

impl Page {
    pub(crate) fn starting_at(cursor: Cursor) -> Self {
        Self { messages: Vec::new(), next: Some(cursor), bytes: 0 }
    }
}

/// What to do with the messages that a move or a purge takes out.
#[derive(Clone, Copy)]
pub enum Disposal<'t> {
    Delete,
    MoveTo(&'t str),
}
