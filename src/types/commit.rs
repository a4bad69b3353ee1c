//! What a transaction gathers for its commit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Address, ClaimKey, MessageId, Micros, Observation, Payload, Tags};

/// All that a transaction has gathered.
#[derive(Default)]
pub struct Commit {
    /// Each claim to consume, or with a reason, to send to the dead queue.
    pub claims: BTreeMap<ClaimKey, Option<String>>,
    /// By queue, each in the order of the calls.
    pub enqueues: BTreeMap<String, Vec<Enqueue>>,
    pub observations: BTreeSet<Observation>,
    /// By table and key. None deletes.
    pub writes: BTreeMap<String, BTreeMap<Vec<u8>, Option<Payload>>>,
    /// A claim that must still stand, and that a refused commit leaves alone.
    pub fence: Option<(ClaimKey, FenceAction)>,
    /// Messages whose delay the commit ends.
    pub wakes: Vec<Address>,
}

/// What a commit does with its fence.
#[derive(Clone, Copy, PartialEq)]
pub enum FenceAction {
    Keep,
    Consume,
    /// Send it to the dead queue.
    Reject,
}

#[derive(Clone, Copy)]
pub enum Due {
    After(Micros),
    At(Micros),
}

impl Commit {
    pub fn held(&self) -> Vec<ClaimKey> {
        self.claims.keys().copied().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.claims.is_empty()
            && self.observations.is_empty()
            && self.fence.is_none()
            && !self.has_writes()
    }

    /// Whether it would leave an empty store as it is.
    pub fn only_deletes(&self) -> bool {
        self.claims.is_empty()
            && self.fence.is_none()
            && self.enqueues.is_empty()
            && self.writes.values().flat_map(BTreeMap::values).all(Option::is_none)
    }

    pub fn has_writes(&self) -> bool {
        !self.enqueues.is_empty() || !self.writes.is_empty()
    }
}

pub struct Enqueue {
    pub id: MessageId,
    pub body: Payload,
    pub tags: Tags,
    pub priority: i32,
    pub due: Due,
    pub ttl: Option<Micros>,
    pub key: Option<Vec<u8>>,
    pub wait: Duration,
}
