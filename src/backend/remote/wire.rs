//! The arguments and answers of remote calls, as they travel.
//!
//! These are frozen, order and all. A peer ignores a field that it does not know and hangs up at a
//! case that it does not know, so anything new needs a new call. `tests.rs` pins the bytes.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::convert::{Bytes, Travels, frozen_copy};
use crate::types::{self, Micros, Payload};

type Pairs = Vec<(String, String)>;
/// By key. `None` deletes.
type Writes = Vec<(Bytes, Option<Payload>)>;

frozen_copy! {
    struct Address { queue: String, tag: String, value: String, due_at: Micros }
    struct Claim {
        queue: String,
        id: [u8; 16],
        attempt: u32,
        pid: u32,
        receipt: Option<u64>,
        claimed_at: SystemTime,
        lease_left: Option<Duration>,
    }
    struct ClaimKey { token: u64, sequence: u64 }
    struct Commit {
        claims: Vec<(ClaimKey, Option<String>)>,
        enqueues: Vec<(String, Vec<Enqueue>)>,
        observations: Vec<Observation>,
        writes: Vec<(String, Writes)>,
        fence: Option<(ClaimKey, FenceAction)>,
        wakes: Vec<Address>,
    }
    struct Cursor { among_delayed: bool, from: u128 }
    struct Enqueue {
        id: [u8; 16],
        body: Payload,
        tags: Pairs,
        priority: i32,
        due: Due,
        ttl: Option<Micros>,
        key: Option<Bytes>,
        wait: Duration,
    }
    struct Filter { exact: Pairs, prefixes: Pairs }
    struct KeyRange { start: Bytes, end: Option<Bytes> }
    struct Message {
        id: [u8; 16],
        queue: String,
        body: Bytes,
        tags: Pairs,
        priority: i32,
        attempt: u32,
        enqueued_at: SystemTime,
        due_at: Option<SystemTime>,
        claim: Option<ClaimKey>,
    }
    struct Observation { table: String, range: KeyRange, rows: usize, newest_version: u64 }
    struct Stats { ready: u64, claimed: u64, delayed: u64, retrying: u64 }
}

frozen_copy! {
    enum Due { After(delay: Micros), At(time: Micros) }
    enum FenceAction { Keep, Consume, Reject }
    enum Place { Ready, Delayed }
    enum Retry { Uncounted, Counted, FailedJob }
    enum Setting {
        MaxAttempts(count: Option<u32>),
        Backoff(time: Option<Duration>),
        MaxBackoff(time: Option<Duration>),
        Lease(time: Option<Duration>),
        MaxLength(count: Option<u64>),
        DedupWindow(time: Option<Duration>),
        Paused(is_paused: bool),
    }
}

/// A client hangs up at a kind of error that it does not know, so a new kind must travel as one of
/// these.
mod errors {
    use super::{Deserialize, Serialize, Travels, frozen_copy};
    use crate::error as types;

    frozen_copy! {
        enum ErrorKind {
            Invalid, NotFound, Lost, Conflict, Full, TooLarge, Busy, Diverged, Corrupt, Version,
            Denied, Io, Disconnected, UnknownOutcome, Interrupted, Timeout, Internal, Parked,
            Blocked, Cancelled, Failed,
        }
    }
}

impl<T: Travels> Travels for crate::Result<T> {
    type Wire = Result<T::Wire, (errors::ErrorKind, String)>;

    fn to_wire(self) -> Self::Wire {
        self.map(T::to_wire).map_err(|error| (error.kind().to_wire(), error.to_string()))
    }

    fn from_wire(wire: Self::Wire) -> Self {
        (wire.map(T::from_wire))
            .map_err(|(kind, message)| crate::Error::new(Travels::from_wire(kind), message))
    }
}

impl Travels for types::MessageId {
    type Wire = [u8; 16];

    fn to_wire(self) -> [u8; 16] {
        *self.as_bytes()
    }

    fn from_wire(bytes: [u8; 16]) -> Self {
        Self::from_bytes(bytes)
    }
}

impl Travels for types::Receipt {
    type Wire = u64;

    fn to_wire(self) -> u64 {
        self.token()
    }

    /// No number can name the token of a process.
    fn from_wire(token: u64) -> Self {
        Self::from_random(token)
    }
}

impl Travels for types::Page {
    type Wire = (Vec<Message>, Option<Cursor>);

    fn to_wire(self) -> Self::Wire {
        (self.messages, self.next).to_wire()
    }

    fn from_wire(wire: Self::Wire) -> Self {
        let (messages, next) = Travels::from_wire(wire);
        Self { messages, next, bytes: 0 }
    }
}

/// The settings of format 1. `Call::OtherSettings` gives the rest.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    max_attempts: u32,
    backoff: Duration,
    max_backoff: Duration,
    lease: Duration,
    max_length: u64,
    dedup_window: Duration,
    paused: bool,
}

impl Travels for types::Settings {
    type Wire = Settings;

    fn to_wire(self) -> Settings {
        let Self {
            max_attempts,
            backoff,
            max_backoff,
            lease,
            max_length,
            dedup_window,
            paused,
            ..
        } = self;
        Settings { max_attempts, backoff, max_backoff, lease, max_length, dedup_window, paused }
    }

    fn from_wire(wire: Settings) -> Self {
        let Settings {
            max_attempts,
            backoff,
            max_backoff,
            lease,
            max_length,
            dedup_window,
            paused,
        } = wire;
        let others = Vec::new();
        Self { max_attempts, backoff, max_backoff, lease, max_length, dedup_window, paused, others }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Selector {
    Batch { filter: Filter, at_least: usize, limit: usize },
    Join { tag: String },
    AnyOf { tag: String, values: Vec<String> },
    Exactly(Address),
}

impl Selector {
    pub fn of(selector: &types::Selector) -> Self {
        match *selector {
            types::Selector::Batch { filter, at_least, limit } => {
                Self::Batch { filter: filter.clone().to_wire(), at_least, limit }
            }
            types::Selector::Join { tag } => Self::Join { tag: tag.into() },
            types::Selector::AnyOf { tag, values } => {
                Self::AnyOf { tag: tag.into(), values: values.into() }
            }
            types::Selector::Exactly(address) => Self::Exactly(address.clone().to_wire()),
        }
    }

    /// Calls `then` with the library's form, which borrows its parts.
    #[cfg(feature = "cli")]
    pub fn lend<T>(self, then: impl FnOnce(types::Selector) -> T) -> T {
        match self {
            Self::Batch { filter, at_least, limit } => then(types::Selector::Batch {
                filter: &Travels::from_wire(filter),
                at_least,
                limit,
            }),
            Self::Join { tag } => then(types::Selector::Join { tag: &tag }),
            Self::AnyOf { tag, values } => {
                then(types::Selector::AnyOf { tag: &tag, values: &values })
            }
            Self::Exactly(address) => then(types::Selector::Exactly(&Travels::from_wire(address))),
        }
    }
}
