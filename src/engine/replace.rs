//! Finding the unclaimed messages that were enqueued with a key, for `replace` to remove.
//!
//! A dedup key is forgotten after its window, and its message may stay longer. So the message
//! carries its key in a reserved tag, and `place` files it under that.

use super::Engine;
use super::keys::{self, Compose};
use super::queue::Queue;
use super::records::Slot;
use crate::error::Result;
use crate::storage::Key;
use crate::types::{GROUP_TAG, KEY_TAG, Tags, key_from_tag};

/// Where a message with `tags` is filed while it is unclaimed, if it has a key.
pub fn keyed_entry(queue: u64, sequence: u64, tags: &Tags) -> Option<Key> {
    tags.get(KEY_TAG).map(|tag| keys::keyed(queue, &key_from_tag(tag)).number(sequence))
}

impl Engine<'_, '_, '_> {
    /// Deletes the unclaimed messages that have `key`. There are several if one was claimed while
    /// the next came. Gives the sequence number of the last, unless that was not in `group`.
    pub(super) fn remove_keyed(
        &mut self,
        queue: &mut Queue,
        key: &[u8],
        group: Option<&String>,
    ) -> Result<Option<u64>> {
        let (entries, mut place) = (keys::keyed(queue.record.id, key), None);
        while let Some(entry) = self.kv.seek(&entries, &entries)? {
            let slot: Slot = self.read_existing(&entry)?;
            let content = self.content(slot.sequence)?;
            place = (content.envelope.tags.get(GROUP_TAG) == group).then_some(slot.sequence);
            self.drop_message(queue, &slot, &content)?;
        }
        Ok(place)
    }
}
