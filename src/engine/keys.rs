//! Every key in the store, and what its value is. Part of the format.
//!
//! Keys that start with a zero are the storage's own.
//!
//! Queues and tables are numbered, since a name and a tag together would not fit in a key. Texts
//! within keys end in a zero, which they cannot contain. Numbers sort as numbers.

use super::placement::Rank;
use crate::storage::Key;
use crate::types::Micros;

#[derive(Clone, Copy)]
#[repr(u8)]
enum Kind {
    Counter = 0x01,
    Boot = 0x02,
    Queue = 0x10,
    Ready = 0x11,
    Tag = 0x12,
    Group = 0x13,
    Behind = 0x14,
    Keyed = 0x15,
    Rate = 0x16,
    Claim = 0x20,
    Timer = 0x21,
    Ending = 0x22,
    Failures = 0x23,
    Join = 0x30,
    Pair = 0x31,
    Dedup = 0x40,
    DedupExpiry = 0x41,
    Table = 0x50,
    Row = 0x51,
    /// Last, so that new bodies go at the end of LMDB's tree, where they fill whole pages.
    Content = 0xf0,
}

/// The three kinds of timer that a queue has.
#[derive(Clone, Copy)]
pub enum Timer {
    /// A delayed message becomes ready, on the wall clock. The value is its `Slot`.
    Due = 0,
    /// A message's `ttl` ends, on the wall clock. The value is its `Slot`.
    Expiry = 1,
    /// A claim's lease ends, on the boot clock. The value is the claim's token.
    Lease = 2,
}

/// Appends the parts of a key.
pub trait Compose: Sized {
    fn bytes(self, bytes: &[u8]) -> Self;

    fn text(self, text: &str) -> Self {
        self.bytes(text.as_bytes()).bytes(&[0])
    }

    fn number(self, number: u64) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    /// A number that is usually small: its length, then that many bytes.
    fn id(self, id: u64) -> Self {
        let zeros = id.leading_zeros() as usize / 8;
        self.bytes(&[8 - zeros as u8]).bytes(&id.to_be_bytes()[zeros..])
    }

    fn rank(self, rank: Rank) -> Self {
        self.bytes(&rank.to_bytes())
    }
}

impl Compose for Key {
    #[inline(always)]
    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.extend_from_slice(bytes);
        self
    }
}

fn start(kind: Kind) -> Key {
    Key::from_slice(&[kind as u8])
}

/// The two numbers that a claim's or a timer's key ends in.
pub fn last_two_numbers(key: &[u8]) -> (u64, u64) {
    let both = key.last_chunk().map_or(0, |&bytes| u128::from_be_bytes(bytes));
    ((both >> 64) as u64, both as u64)
}

pub fn last_number(key: &[u8]) -> u64 {
    key.last_chunk().map_or(0, |&bytes| u64::from_be_bytes(bytes))
}

/// The next unused number.
pub fn counter() -> Key {
    start(Kind::Counter)
}

/// The id of the boot that all receipts date from, if that is known.
pub fn boot() -> Key {
    start(Kind::Boot)
}

/// Followed by a name: a `QueueRecord`.
pub fn queues() -> Key {
    start(Kind::Queue)
}

/// Followed by a name: a `GroupRecord`.
pub fn groups(queue: u64) -> Key {
    start(Kind::Group).id(queue)
}

/// Followed by a group's id and a sequence number: the `Slot` of a message behind that group's head.
pub fn behind(queue: u64) -> Key {
    start(Kind::Behind).id(queue)
}

/// Followed by a sequence number: the `Slot` of an unclaimed message that was enqueued with `key`.
pub fn keyed(queue: u64, key: &[u8]) -> Key {
    start(Kind::Keyed).id(queue).id(key.len() as u64).bytes(key)
}

/// Followed by the number of a claim under the queue's `rate`: its time, on the boot clock.
pub fn rated_claims(queue: u64) -> Key {
    start(Kind::Rate).id(queue)
}

/// Followed by the token of a receipt that has lost some of its claims: an `Ending`.
pub fn endings() -> Key {
    start(Kind::Ending)
}

/// A message's last few `FailureRecord`s. Only one whose slot `was_claimed` can have any.
pub fn failures(sequence: u64) -> Key {
    start(Kind::Failures).number(sequence)
}

/// Followed by a rank: a `Slot`.
pub fn ready(queue: u64) -> Key {
    start(Kind::Ready).id(queue)
}

/// Followed by a value, as text, and a rank: nothing.
pub fn tag(queue: u64, name: &str) -> Key {
    start(Kind::Tag).id(queue).text(name)
}

/// Followed by a token and a sequence number: a `ClaimRecord`.
pub fn claims() -> Key {
    start(Kind::Claim)
}

/// Followed by a time and a sequence number: see `Timer`.
pub fn timers(queue: u64, timer: Timer) -> Key {
    start(Kind::Timer).id(queue).bytes(&[timer as u8])
}

pub fn timer(queue: u64, timer: Timer, at: Micros, sequence: u64) -> Key {
    timers(queue, timer).number(at).number(sequence)
}

/// A `Join`.
pub fn join(id: u64) -> Key {
    start(Kind::Join).id(id)
}

/// Followed by a rank in the join's first queue: the tag's value.
pub fn pairs(join: u64) -> Key {
    start(Kind::Pair).id(join)
}

/// When the key's window ends, and the sequence number of the message that opened it.
pub fn dedup(queue: u64, key: &[u8]) -> Key {
    start(Kind::Dedup).id(queue).bytes(key)
}

/// Followed by a time and a sequence number: the `dedup` key to delete then.
pub fn dedup_expiries() -> Key {
    start(Kind::DedupExpiry)
}

/// Followed by a name: a `TableRecord`.
pub fn tables() -> Key {
    start(Kind::Table)
}

/// Followed by the user's key: the row's version, and its value as a payload.
pub fn rows(table: u64) -> Key {
    start(Kind::Row).id(table)
}

/// A message's `Envelope` and its body as a payload, or one chunk of a long payload.
pub fn content(number: u64) -> Key {
    start(Kind::Content).number(number)
}

/// For going through the keys of every queue, join or table.
#[cfg(feature = "cli")]
mod whole_kinds {
    use super::{Key, Kind, start};

    macro_rules! prefixes {
        ($($name:ident: $kind:ident),*) => {
            $(pub fn $name() -> Key {
                start(Kind::$kind)
            })*
        };
    }

    prefixes!(all_ready: Ready, all_tags: Tag, all_timers: Timer, all_joins: Join, all_pairs: Pair);
    prefixes!(all_dedup: Dedup, all_rows: Row, all_contents: Content, all_failures: Failures);
    prefixes!(all_groups: Group, all_behind: Behind, all_keyed: Keyed, all_rated_claims: Rate);

    /// The id that follows a key's kind, and the rest of the key.
    pub fn owner(key: &[u8]) -> (u64, &[u8]) {
        let split = key.get(1).and_then(|&length| key[2..].split_at_checked(length.into()));
        let (id, rest) = split.unwrap_or_default();
        (id.iter().fold(0, |id, &byte| id << 8 | u64::from(byte)), rest)
    }
}

#[cfg(feature = "cli")]
pub use whole_kinds::*;
