//! The arguments and answers of remote calls, as they travel.
//!
//! These are frozen, order and all. A peer ignores a field that it does not know and hangs up at a
//! case that it does not know, so anything new needs a new call. `tests.rs` pins the bytes.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::convert::{Bytes, Travels, frozen_copy};
use crate::types::{self, GROUP_TAG, JOB_BACKOFF, JOB_MAX_ATTEMPTS, Micros, Payload};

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
    } without { host, tags }
    struct ClaimKey { token: u64, sequence: u64 }
    struct Commit {
        claims: Vec<(ClaimKey, Option<String>)>,
        enqueues: Vec<(String, Vec<Enqueue>)>,
        observations: Vec<Observation>,
        writes: Vec<(String, Writes)>,
        fence: Option<(ClaimKey, FenceAction)>,
        wakes: Vec<Address>,
    } without { is_provisional, lingers }
    struct Cursor { among_delayed: bool, from: u128 }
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
    } without { group, failures }
    struct Observation { table: String, range: KeyRange, rows: usize, version: u64 }
    struct Stats { ready: u64, claimed: u64, delayed: u64, retrying: u64 } without { behind, totals }
    struct Totals { enqueued: u64, committed: u64, failed: u64, dead_lettered: u64, dropped: u64 }
    struct Failure { at: SystemTime, host: String, pid: u32, cause: String }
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

/// What these structs have no field for goes in reserved tags, to a server that has `FLOW`.
const REPLACE_TAG: &str = "lq.replace";
const ID_TAG: &str = "lq.id";

#[derive(Serialize, Deserialize)]
pub struct Enqueue {
    id: [u8; 16],
    body: Payload,
    tags: Pairs,
    priority: i32,
    due: Due,
    ttl: Option<Micros>,
    key: Option<Bytes>,
    wait: Duration,
}

impl Travels for types::Enqueue {
    type Wire = Enqueue;

    fn to_wire(self) -> Enqueue {
        let Self { id, body, mut tags, priority, due, ttl, key, wait, group, replace } = self;
        tags.extend(group.map(|group| (GROUP_TAG.into(), group)));
        tags.extend(replace.then(|| (REPLACE_TAG.into(), String::new())));
        let ((id, tags), (due, key)) = ((id, tags), (due, key)).to_wire();
        Enqueue { id, body, tags, priority, due, ttl, key, wait }
    }

    fn from_wire(Enqueue { id, body, tags, priority, due, ttl, key, wait }: Enqueue) -> Self {
        let mut tags = types::Tags::from_wire(tags);
        let (group, replace) = (tags.remove(GROUP_TAG), tags.remove(REPLACE_TAG).is_some());
        let (id, (due, key)) = Travels::from_wire((id, (due, key)));
        Self { id, body, tags, priority, due, ttl, key, wait, group, replace }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Filter {
    exact: Pairs,
    prefixes: Pairs,
}

impl Travels for types::Filter {
    type Wire = Filter;

    fn to_wire(mut self) -> Filter {
        self.exact.extend(self.id.map(|id| (ID_TAG.into(), id.to_string())));
        Filter { exact: self.exact, prefixes: self.prefixes }
    }

    fn from_wire(Filter { mut exact, prefixes }: Filter) -> Self {
        let id = exact.last().filter(|(tag, _)| tag == ID_TAG).and_then(|(_, id)| id.parse().ok());
        exact.truncate(exact.len() - usize::from(id.is_some()));
        Self { exact, prefixes, id }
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

impl Travels for types::Committed {
    type Wire = ();

    fn to_wire(self) {}

    fn from_wire((): ()) -> Self {
        Self { duplicates: None }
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
        // Unless a supplement says more, a value that is the default is taken not to be set.
        let is_default = max_attempts == types::DEFAULT_MAX_ATTEMPTS;
        Self {
            worker_max_attempts: if is_default { JOB_MAX_ATTEMPTS } else { max_attempts },
            worker_backoff: if backoff.is_zero() { JOB_BACKOFF } else { backoff },
            others: Vec::new(),
            max_attempts,
            backoff,
            max_backoff,
            lease,
            max_length,
            dedup_window,
            paused,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Selector {
    Batch {
        filter: Filter,
        at_least: usize,
        limit: usize,
    },
    Join {
        tag: String,
    },
    AnyOf {
        tag: String,
        values: Vec<String>,
    },
    Exactly(Address),
    /// For a server that has `JOBS`.
    Withdrawal(Address),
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
            types::Selector::Withdrawal(address) => Self::Withdrawal(address.clone().to_wire()),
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
            Self::Withdrawal(address) => {
                then(types::Selector::Withdrawal(&Travels::from_wire(address)))
            }
        }
    }
}
