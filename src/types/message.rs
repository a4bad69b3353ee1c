//! A message as callers see it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{ClaimKey, Micros};
use crate::error::{Error, Result};

/// The tag that says why a dead letter died.
pub const REASON_TAG: &str = "lq.reason";
/// The tag that a message's group is stored in. A filter can match it, and `tags` leaves it out.
pub const GROUP_TAG: &str = "lq.group";
/// Names a group in which the message counts as a claim for as long as it is in its queue. It does
/// not wait in that group's line. This is how a parked run keeps its group.
pub const SLOT_TAG: &str = "lq.slot";
/// Exempts a message from its queue's `rate`. Its value stands in for that of an `AnyOf`'s tag.
pub const RESUMED_TAG: &str = "lq.resumed";
/// Holds the key that the message is filed under. It is neither indexed as a tag, nor shown.
pub const KEY_TAG: &str = "lq.key";

/// A key is bytes and a tag is text, so each byte becomes the character of that number.
pub fn key_to_tag(key: &[u8]) -> String {
    key.iter().copied().map(char::from).collect()
}

pub fn key_from_tag(tag: &str) -> Vec<u8> {
    tag.chars().map(|character| character as u8).collect()
}

/// A message's tags.
pub type Tags = BTreeMap<String, String>;

/// A message's identity, a UUIDv7. It displays in the usual 36 characters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MessageId([u8; 16]);

impl MessageId {
    /// Only the low 74 bits of `unique` are used.
    pub(crate) fn new(wall: Micros, unique: u128) -> Self {
        // The builder overwrites the top bits of the first and third bytes with the version and
        // the variant, so those are stepped over.
        let spread = (unique >> 62) << 64 | unique & ((1 << 62) - 1);
        let [_, _, _, _, _, _, bytes @ ..] = spread.to_be_bytes();
        Self(
            uuid::Builder::from_unix_timestamp_millis(wall / 1000, &bytes).into_uuid().into_bytes(),
        )
    }

    pub(crate) fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// The id that a message was given elsewhere.
    #[cfg(feature = "bridge")]
    pub(crate) fn from_uuid(uuid: uuid::Uuid) -> Self {
        Self(uuid.into_bytes())
    }

    /// The 16 bytes of the UUID.
    pub fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }
}

impl FromStr for MessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refusal = |_| Error::invalid(format_args!("the id {text:?} is not a UUID"));
        uuid::Uuid::try_parse(text.trim()).map(|id| Self(id.into_bytes())).map_err(refusal)
    }
}

#[cfg(feature = "cli")]
impl MessageId {
    pub(crate) fn is_version_7(self) -> bool {
        let id = uuid::Uuid::from_bytes(self.0);
        (id.get_version_num(), id.get_variant()) == (7, uuid::Variant::RFC4122)
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&uuid::Uuid::from_bytes(self.0), formatter)
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// A copy of a message. Changing it changes nothing in the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Given at enqueue, and kept when the message is moved or dies.
    pub id: MessageId,
    /// The queue that it is in.
    pub queue: String,
    /// The bytes that were enqueued.
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
    /// Its tags. A dead letter also has `lq.reason`.
    pub tags: Tags,
    /// Higher leaves first.
    pub priority: i32,
    /// 1 the first time that it is dequeued.
    pub attempt: u32,
    /// When it entered this queue.
    pub enqueued_at: SystemTime,
    /// When it will be ready, if a peek found it delayed.
    pub due_at: Option<SystemTime>,
    /// The group that it was enqueued in.
    pub group: Option<String>,
    /// Its last five failures, the oldest first. A store of format 1 keeps none.
    #[serde(default)]
    pub failures: Vec<Failure>,
    pub(crate) claim: Option<ClaimKey>,
}

/// An attempt that counted against a message, or its rejection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// When the attempt ended.
    pub at: SystemTime,
    /// The machine of the process that had claimed the message.
    pub host: String,
    /// The id of that process.
    pub pid: u32,
    /// Why it failed, up to 64 KiB.
    pub cause: String,
}
