//! What looking into a queue takes and gives.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Message;
use crate::error::{Error, Result};

/// How many messages a queue holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
}

impl Stats {
    #[cfg(any(test, feature = "bridge"))]
    pub(crate) fn length(&self) -> u64 {
        self.ready + self.claimed + self.delayed
    }
}

/// A place in a queue for a peek to go on from. It displays as, and parses from, one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub(crate) among_delayed: bool,
    /// A rank, or a due time and a sequence number.
    pub(crate) from: u128,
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
    /// The ready in the order that they would leave, then the delayed as they fall due.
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
