//! Where an unclaimed message is: among the ready, in its tags' indexes, or waiting on a timer.
//!
//! `place` and `unplace` are exact opposites, and nothing else writes those keys.

use super::Engine;
use super::keys::{self, Compose, Timer};
use super::message::Content;
use super::queue::Queue;
use super::records::Slot;
use super::waiting::Event;
use crate::error::Result;
use crate::types::limits::{DEAD_SUFFIX, MAX_TAG_VALUE_BYTES};
use crate::types::{REASON_TAG, Tags};

const RANK_BYTES: usize = 12;

/// A ready message's place in line: by falling priority, then by rising sequence number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(pub u128);

impl Rank {
    pub fn to_bytes(self) -> [u8; RANK_BYTES] {
        let [_, _, _, _, bytes @ ..] = self.0.to_be_bytes();
        bytes
    }

    /// The rank that `key` ends in.
    pub fn ending(key: &[u8]) -> Self {
        let mut bytes = [0; 16];
        bytes[16 - RANK_BYTES..].copy_from_slice(&key[key.len() - RANK_BYTES..]);
        Self(u128::from_be_bytes(bytes))
    }

    /// What comes before the rank in `key`.
    pub fn strip(key: &[u8]) -> &[u8] {
        &key[..key.len() - RANK_BYTES]
    }

    pub fn sequence(self) -> u64 {
        self.0 as u64
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl Slot {
    /// The number, from 1, of the attempt that it is on or will be on next.
    pub fn attempt(&self) -> u32 {
        self.failures.saturating_add(1)
    }

    pub fn rank(&self) -> Rank {
        Rank(u128::from(i32::MAX.abs_diff(self.priority)) << 64 | u128::from(self.sequence))
    }
}

impl Engine<'_, '_, '_> {
    /// Adds a message to the end of `queue`, under the new sequence number in `slot`.
    pub(super) fn admit(&mut self, queue: &mut Queue, slot: &Slot, content: Content) -> Result<()> {
        let Content { mut envelope, body } = content;
        envelope.enqueued_at = self.now.wall;
        self.write_with_payload(keys::content(slot.sequence), &envelope, body)?;
        self.place(queue, slot, &envelope.tags)
    }

    pub(super) fn place(&mut self, queue: &mut Queue, slot: &Slot, tags: &Tags) -> Result<()> {
        if let Some(at) = slot.expires_at {
            self.set_timer(queue, Timer::Expiry, (at, slot.sequence), slot);
        }
        if let Some(at) = slot.due_at {
            queue.record.counts.delayed += 1;
            queue.record.counts.retrying += u64::from(slot.was_claimed);
            self.set_timer(queue, Timer::Due, (at, slot.sequence), slot);
            return Ok(());
        }
        queue.record.counts.ready += 1;
        self.announce(queue.name, Event::Arrived);
        let id = queue.record.id;
        self.keeping_pairs(queue, tags, |engine| {
            engine.write(keys::ready(id).rank(slot.rank()), slot);
            for (name, value) in tags {
                engine.kv.put(keys::tag(id, name).text(value).rank(slot.rank()), Vec::new());
            }
        })
    }

    pub(super) fn unplace(&mut self, queue: &mut Queue, slot: &Slot, tags: &Tags) -> Result<()> {
        let id = queue.record.id;
        if let Some(at) = slot.expires_at {
            self.kv.delete(keys::timer(id, Timer::Expiry, at, slot.sequence));
        }
        if let Some(at) = slot.due_at {
            queue.record.counts.delayed -= 1;
            queue.record.counts.retrying -= u64::from(slot.was_claimed);
            self.kv.delete(keys::timer(id, Timer::Due, at, slot.sequence));
            return Ok(());
        }
        queue.record.counts.ready -= 1;
        self.keeping_pairs(queue, tags, |engine| {
            engine.kv.delete(keys::ready(id).rank(slot.rank()));
            for (name, value) in tags {
                engine.kv.delete(keys::tag(id, name).text(value).rank(slot.rank()));
            }
        })
    }

    pub(super) fn ready_slot(&self, queue: &Queue, rank: Rank) -> Result<Slot> {
        self.read_existing(&keys::ready(queue.record.id).rank(rank))
    }

    /// Sends a message that is neither placed nor claimed to the dead queue, which no limit can stop.
    /// One that dies in a dead queue goes to the end of the same.
    pub(super) fn dead_letter(
        &mut self,
        from: &mut Queue,
        slot: &Slot,
        reason: &str,
    ) -> Result<()> {
        let mut content = self.content(slot.sequence)?;
        self.kv.delete(keys::content(slot.sequence));
        content.envelope.tags.insert(REASON_TAG.into(), as_tag_value(reason));
        let slot =
            Slot { sequence: self.take_numbers(1)?, priority: slot.priority, ..Slot::default() };
        if from.is_dead_queue() {
            return self.admit(from, &slot, content);
        }
        let name = format!("{}{DEAD_SUFFIX}", from.name);
        let mut dead = self.queue_or_new(&name)?;
        self.admit(&mut dead, &slot, content)?;
        self.save(dead);
        Ok(())
    }
}

/// As much of `reason` as a tag can hold: a reason is never grounds to refuse a call.
fn as_tag_value(reason: &str) -> String {
    reason[..reason.floor_char_boundary(MAX_TAG_VALUE_BYTES)].replace('\0', " ")
}
