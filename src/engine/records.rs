//! The values that the engine stores, in `postcard`'s encoding. `keys` says which key has which.
//!
//! These structs are frozen. A process that does not know a field would erase it when it rewrote
//! the record, so new state goes under a new key, and a message's new attributes in reserved tags.
//! In format 2 the two records that every cycle writes are followed by an extension, which saves
//! that cycle the cost of more keys. The extensions are frozen too.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::types::Micros;

/// A record of format 1, and what follows it in format 2.
pub trait Extended: Serialize + DeserializeOwned {
    type Extension: Serialize + DeserializeOwned;

    fn extension(&mut self) -> &mut Self::Extension;
}

#[derive(Default, Serialize, Deserialize)]
pub struct QueueRecord {
    pub id: u64,
    pub counts: Counts,
    /// For each `Timer`, a time that none of that kind is earlier than.
    pub earliest: [Option<Micros>; 3],
    pub settings: StoredSettings,
    /// The joins that this queue takes part in.
    pub joins: Vec<u64>,
    #[serde(skip)]
    pub flow: Flow,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Flow {
    pub totals: StoredTotals,
    /// How many messages wait behind their group.
    pub behind: u64,
    /// Counts each time that a message becomes ready, or may have come within a batch's reach.
    pub readied: u64,
    /// Counts the claims that were made under a `rate`.
    pub rated_claims: u64,
    /// The settings that format 1 lacks, where they are not at their default: names, and text.
    pub settings: Vec<(String, String)>,
    /// After a change of `group_limit`: the name of the first group that has yet to follow it.
    pub regroup_from: Option<String>,
}

impl Extended for Box<QueueRecord> {
    type Extension = Flow;

    fn extension(&mut self) -> &mut Flow {
        &mut self.flow
    }
}

/// `Totals` says what each number counts.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredTotals {
    pub enqueued: u64,
    pub committed: u64,
    pub failed: u64,
    pub dead_lettered: u64,
    pub dropped: u64,
}

/// How many messages a queue holds. `Stats` says what each number counts.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub ready: u64,
    pub claimed: u64,
    pub delayed: u64,
    pub retrying: u64,
}

/// What has been chosen of the settings of format 1. `Flow` has the later ones.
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
    #[serde(skip)]
    pub more: ClaimExtension,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ClaimExtension {
    pub host: String,
    /// The group that counts this claim.
    pub group: Option<String>,
}

impl Extended for ClaimRecord {
    type Extension = ClaimExtension;

    fn extension(&mut self) -> &mut ClaimExtension {
        &mut self.more
    }
}

/// A group exists while it has messages.
#[derive(Default, Serialize, Deserialize)]
pub struct GroupRecord {
    pub id: u64,
    pub claimed: u64,
    pub behind: u64,
    pub head: Option<Head>,
}

/// The one message of a group that is ready or delayed.
#[derive(Serialize, Deserialize)]
pub struct Head {
    pub slot: Slot,
    /// The number that it is ranked by.
    pub turn: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FailureRecord {
    pub at: Micros,
    pub host: String,
    pub pid: u32,
    pub cause: String,
}

/// How the claims that a receipt has left are to end. `Release` says what the fields mean.
#[derive(Serialize, Deserialize)]
pub struct Ending {
    pub is_counted: bool,
    pub delay: Option<Micros>,
    pub cause: String,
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::encode;

    #[test]
    fn the_records_keep_their_bytes() {
        let settings = StoredSettings {
            max_attempts: Some(8),
            backoff: Some(9),
            max_backoff: Some(10),
            lease: Some(11),
            max_length: Some(12),
            dedup_window: Some(13),
            paused: true,
        };
        let counts = Counts { ready: 2, claimed: 3, delayed: 4, retrying: 5 };
        let earliest = [Some(6), None, Some(7)];
        let totals =
            StoredTotals { enqueued: 1, committed: 2, failed: 3, dead_lettered: 4, dropped: 5 };
        let flow = Flow {
            totals,
            behind: 6,
            readied: 7,
            rated_claims: 8,
            settings: [("a".into(), "b".into())].into(),
            regroup_from: Some("g".into()),
        };
        assert_eq!(encode(&flow, &[]), [1, 2, 3, 4, 5, 6, 7, 8, 1, 1, b'a', 1, b'b', 1, 1, b'g']);
        let queue = QueueRecord { id: 1, counts, earliest, settings, joins: vec![14], flow };
        let bytes =
            [1, 2, 3, 4, 5, 1, 6, 0, 1, 7, 1, 8, 1, 9, 1, 10, 1, 11, 1, 12, 1, 13, 1, 1, 14];
        assert_eq!(encode(&queue, &[]), bytes);

        let claim = ClaimRecord {
            queue: "q".into(),
            slot: Slot {
                sequence: 2,
                priority: -2,
                failures: 4,
                was_claimed: true,
                due_at: Some(5),
                expires_at: Some(6),
            },
            chunks: Some(Chunks { first: 7, bytes: 8 }),
            lease: Some(Lease { length: 9, ends_at: 10 }),
            pid: 11,
            claimed_at: 12,
            more: ClaimExtension { host: "h".into(), group: Some("g".into()) },
        };
        assert_eq!(encode(&claim.more, &[]), [1, b'h', 1, 1, b'g']);
        let head = Some(Head { slot: Slot::default(), turn: 4 });
        let group = GroupRecord { id: 1, claimed: 2, behind: 3, head };
        assert_eq!(encode(&group, &[]), [1, 2, 3, 1, 0, 0, 0, 0, 0, 0, 4]);
        let failure = FailureRecord { at: 1, host: "h".into(), pid: 2, cause: "c".into() };
        assert_eq!(encode(&failure, &[]), [1, 1, b'h', 2, 1, b'c']);
        let ending = Ending { is_counted: true, delay: Some(2), cause: "c".into() };
        assert_eq!(encode(&ending, &[]), [1, 1, 2, 1, b'c']);
        let bytes = [1, b'q', 2, 3, 4, 1, 1, 5, 1, 6, 1, 7, 8, 1, 9, 10, 11, 12];
        assert_eq!(encode(&claim, &[]), bytes);

        let tags = [("a".into(), "b".into())].into();
        let envelope = Envelope { id: [9; 16], enqueued_at: 2, tags };
        assert_eq!(encode(&envelope, &[])[15..], [9, 2, 1, 1, b'a', 1, b'b']);
        let (members, unindexed_from) = (vec![(3, "q".into())], Some(vec![4]));
        let join = Join { id: 2, tag: "a".into(), members, unindexed_from };
        assert_eq!(encode(&join, &[]), [2, 1, b'a', 1, 3, 1, b'q', 1, 1, 4]);
        assert_eq!(encode(&TableRecord { id: 1, rows: 2 }, &[]), [1, 2]);
    }
}
