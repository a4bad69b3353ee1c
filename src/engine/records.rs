//! The values that the engine stores, in `postcard`'s encoding. `keys` says which key has which.
//!
//! These structs are frozen. A process that does not know a field would erase it when it rewrote
//! the record, so new state goes under a new key, and a message's new attributes in reserved tags.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::types::Micros;

#[derive(Default, Serialize, Deserialize)]
pub struct QueueRecord {
    pub id: u64,
    pub counts: Counts,
    /// For each `Timer`, a time that none of that kind is earlier than.
    pub earliest: [Option<Micros>; 3],
    pub settings: StoredSettings,
    /// The joins that this queue takes part in.
    pub joins: Vec<u64>,
}

/// How many messages a queue holds. `Stats` says what each number counts.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub ready: u64,
    pub claimed: u64,
    pub delayed: u64,
    pub retrying: u64,
}

/// What has been chosen of the settings of format 1. Each later one has a key of its own.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StoredSettings {
    pub max_attempts: Option<u32>,
    pub backoff: Option<Micros>,
    pub max_backoff: Option<Micros>,
    pub lease: Option<Micros>,
    pub max_length: Option<u64>,
    pub dedup_window: Option<Micros>,
    pub paused: bool,
}

/// The part of a message that never changes while it is in a queue.
#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub id: [u8; 16],
    pub enqueued_at: Micros,
    pub tags: BTreeMap<String, String>,
}

/// The part of a message that changes as it is claimed and returned.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Slot {
    /// Its number in commit order, and the key of its content.
    pub sequence: u64,
    pub priority: i32,
    /// The attempts that have been counted against it.
    pub failures: u32,
    pub was_claimed: bool,
    /// Set while it is delayed.
    pub due_at: Option<Micros>,
    pub expires_at: Option<Micros>,
}

/// Where a long payload is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Chunks {
    pub first: u64,
    pub bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub struct ClaimRecord {
    pub queue: String,
    pub slot: Slot,
    /// Lets a commit delete the body without reading the message again.
    pub chunks: Option<Chunks>,
    pub lease: Option<Lease>,
    pub pid: u32,
    pub claimed_at: Micros,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Lease {
    pub length: Micros,
    pub ends_at: Micros,
}

#[derive(Serialize, Deserialize)]
pub struct Join {
    pub id: u64,
    pub tag: String,
    /// The id and the name of each queue.
    pub members: Vec<(u64, String)>,
    /// While the messages that were there at registration are being indexed: where to go on from.
    pub unindexed_from: Option<Vec<u8>>,
}

/// A table exists while it has rows.
#[derive(Serialize, Deserialize)]
pub struct TableRecord {
    pub id: u64,
    pub rows: u64,
}
