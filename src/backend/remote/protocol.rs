//! What goes through the file `/rpc`, in `postcard`'s encoding.
//!
//! A client writes `(VERSION, Call)` from offset 0, and then reads from offset 0 until a read comes
//! short. The first read makes the call. It yields the server's wall clock, and then the `Result`
//! of the `Backend` method of the same name. Each open file carries one call at a time.
//!
//! These bytes are a promise, which `frozen.rs` keeps. New calls and error kinds go at the end.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::types::{
    Address, ClaimKey, Commit, Cursor, Disposal, Filter, KeyRange, Micros, Observation, Receipt,
    Release, Selector, Setting,
};

pub const FILE: &str = "rpc";
pub const VERSION: u8 = 1;

#[derive(Serialize, Deserialize)]
pub enum Call<'c> {
    /// Asks how often the server wants a heartbeat, and promises to send it.
    Hello,
    Claim {
        queues: Vec<&'c str>,
        wanted: OwnedSelector,
        lease: Option<Micros>,
        wait: Duration,
    },
    Commit(Commit),
    Release {
        claims: Vec<ClaimKey>,
        release: Release<'c>,
    },
    Extend {
        claims: Vec<ClaimKey>,
        lease: Option<Micros>,
    },
    Detach {
        claims: Vec<ClaimKey>,
        receipt: Option<Receipt>,
    },
    Resume(Receipt),
    ClaimedMessages(Vec<ClaimKey>),
    ReadRows {
        table: &'c str,
        range: KeyRange,
        limit: usize,
    },
    AwaitRow {
        seen: Observation,
        wait: Duration,
    },
    Locate(Address),
    AwaitReadiness {
        queues: Vec<&'c str>,
        known: Option<bool>,
    },
    AwaitMatch {
        queue: &'c str,
        filter: Filter,
        wait: Duration,
    },
    HasQueue(&'c str),
    Stats(&'c str),
    OldestAge(&'c str),
    Settings(&'c str),
    Configure {
        queue: &'c str,
        settings: Vec<Setting>,
    },
    Queues,
    Tables,
    Claims,
    Peek {
        queue: &'c str,
        filter: Filter,
        from: Cursor,
        limit: usize,
    },
    Transfer {
        queue: &'c str,
        filter: Filter,
        to: Disposal<'c>,
        limit: u64,
    },
    Remove {
        queue: &'c str,
        purges: bool,
    },
}

/// A `Selector` that owns its parts.
#[derive(Serialize, Deserialize)]
pub enum OwnedSelector {
    Batch { filter: Filter, at_least: usize, limit: usize },
    Join { tag: String },
    AnyOf { tag: String, values: Vec<String> },
    Exactly(Address),
}

impl From<&Selector<'_>> for OwnedSelector {
    fn from(wanted: &Selector) -> Self {
        match *wanted {
            Selector::Batch { filter, at_least, limit } => {
                Self::Batch { filter: filter.clone(), at_least, limit }
            }
            Selector::Join { tag } => Self::Join { tag: tag.into() },
            Selector::AnyOf { tag, values } => {
                Self::AnyOf { tag: tag.into(), values: values.into() }
            }
            Selector::Exactly(address) => Self::Exactly(address.clone()),
        }
    }
}

impl<'s> From<&'s OwnedSelector> for Selector<'s> {
    fn from(owned: &'s OwnedSelector) -> Self {
        match owned {
            &OwnedSelector::Batch { ref filter, at_least, limit } => {
                Self::Batch { filter, at_least, limit }
            }
            OwnedSelector::Join { tag } => Self::Join { tag },
            OwnedSelector::AnyOf { tag, values } => Self::AnyOf { tag, values },
            OwnedSelector::Exactly(address) => Self::Exactly(address),
        }
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("sequences are sized, and times are after 1970")
}

/// Has something in every field. `frozen.rs` pins its bytes, and the fuzzer starts from it.
#[cfg(any(test, feature = "_fuzzing"))]
pub fn sample_enqueue(wait: Duration) -> crate::types::Enqueue {
    use crate::types::{Due, Enqueue, MessageId, Payload};
    Enqueue {
        id: MessageId::new(1000, 2),
        body: Payload::copy_of(b"x"),
        tags: [("a".into(), "b".into())].into(),
        priority: -2,
        due: Due::After(5),
        ttl: Some(6),
        key: Some(b"k".into()),
        wait,
    }
}
