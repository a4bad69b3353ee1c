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
    Release, Setting, Wanted,
};

pub const FILE: &str = "rpc";
pub const VERSION: u8 = 1;

#[derive(Serialize, Deserialize)]
pub enum Call<'c> {
    /// Asks how often the server wants a heartbeat, and promises to send it.
    Hello,
    Claim {
        queues: Vec<&'c str>,
        wanted: Sought,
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

/// A `Wanted` that owns its parts.
#[derive(Serialize, Deserialize)]
pub enum Sought {
    Batch { filter: Filter, at_least: usize, limit: usize },
    Join { tag: String },
    AnyOf { tag: String, values: Vec<String> },
    Exactly(Address),
}

impl From<&Wanted<'_>> for Sought {
    fn from(wanted: &Wanted) -> Self {
        match *wanted {
            Wanted::Batch { filter, at_least, limit } => {
                Self::Batch { filter: filter.clone(), at_least, limit }
            }
            Wanted::Join { tag } => Self::Join { tag: tag.into() },
            Wanted::AnyOf { tag, values } => Self::AnyOf { tag: tag.into(), values: values.into() },
            Wanted::Exactly(address) => Self::Exactly(address.clone()),
        }
    }
}

impl<'s> From<&'s Sought> for Wanted<'s> {
    fn from(sought: &'s Sought) -> Self {
        match sought {
            &Sought::Batch { ref filter, at_least, limit } => {
                Self::Batch { filter, at_least, limit }
            }
            Sought::Join { tag } => Self::Join { tag },
            Sought::AnyOf { tag, values } => Self::AnyOf { tag, values },
            Sought::Exactly(address) => Self::Exactly(address),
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
