//! Where an unclaimed message is: among the ready, in its tags' indexes, on a timer, or
//! behind its group.
//!
//! `place` and `unplace` are exact opposites, and nothing else writes those keys.

use super::Engine;
use super::keys::{self, Compose, Timer};
use super::message::Content;
use super::queue::Queue;
use super::records::Slot;
use super::replace::keyed_entry;
use crate::error::Result;
use crate::types::limits::{DEAD_SUFFIX, MAX_TAG_VALUE_BYTES};
use crate::types::{KEY_TAG, REASON_TAG, Tags};

const RANK_BYTES: usize = 12;

/// A ready message's place in line: by falling priority, then by rising turn. Its turn is
/// its sequence number, unless it has waited behind its group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(pub u128);

impl Rank {
    pub fn new(priority: i32, turn: u64) -> Self {
        Self(u128::from(i32::MAX.abs_diff(priority)) << 64 | u128::from(turn))
    }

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

    pub fn turn(self) -> u64 {
        self.0 as u64
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// A rank after all of its priority, and before all of lower ones.
    pub fn next_priority(self) -> Self {
        Self(self.0 | u128::from(u64::MAX))
    }
}

impl Slot {
    /// The number, from 1, of the attempt that it is on or will be on next.
    pub fn attempt(&self) -> u32 {
        self.failures.saturating_add(1)
    }
}

/// The tags that a ready message is in the indexes of.
pub fn indexed(tags: &Tags) -> impl Iterator<Item = (&String, &String)> + Clone {
    tags.iter().filter(|(name, _)| *name != KEY_TAG)
}

impl Engine<'_, '_, '_> {
    /// Adds a message to `queue`, under the sequence number in `slot`, which no other has.
    pub(super) fn admit(&mut self, queue: &mut Queue, slot: &Slot, content: Content) -> Result<()> {
        let Content { mut envelope, body } = content;
        envelope.enqueued_at = self.now.wall;
        queue.totals().enqueued += 1;
        self.write_with_payload(keys::content(slot.sequence), &envelope, body)?;
        self.place(queue, slot, &envelope.tags)
    }

    /// Makes a message that is neither placed nor claimed the last of `queue`, at attempt 1.
    pub(super) fn readmit(&mut self, queue: &mut Queue, old: Slot, content: Content) -> Result<()> {
        let (sequence, failures) = (self.take_numbers(1)?, self.failures(&old)?);
        self.delete_message(&old, None);
        let was_claimed = self.write_failures(sequence, &failures);
        self.admit(queue, &Slot { sequence, failures: 0, was_claimed, ..old }, content)
    }

    pub(super) fn place(&mut self, queue: &mut Queue, slot: &Slot, tags: &Tags) -> Result<()> {
        if let Some(at) = slot.expires_at {
            self.set_timer(queue, Timer::Expiry, (at, slot.sequence), slot);
        }
        if let Some(entry) = keyed_entry(queue.record.id, slot.sequence, tags) {
            self.write(entry, slot);
        }
        if let Some(group) = queue.slot_of(tags) {
            self.occupy_group(queue, group, slot)?;
        }
        match queue.group_of(tags) {
            Some(group) => self.enter_group(queue, group, slot, tags),
            None => self.line_up(queue, slot, slot.sequence, tags),
        }
    }

    pub(super) fn unplace(&mut self, queue: &mut Queue, slot: &Slot, tags: &Tags) -> Result<()> {
        self.unplace_as(queue, slot, tags, false)
    }

    /// If it `is_claimed`, its group goes on counting it.
    pub(super) fn unplace_as(
        &mut self,
        queue: &mut Queue,
        slot: &Slot,
        tags: &Tags,
        is_claimed: bool,
    ) -> Result<()> {
        let id = queue.record.id;
        if let Some(at) = slot.expires_at {
            self.kv.delete(keys::timer(id, Timer::Expiry, at, slot.sequence));
        }
        if let Some(entry) = keyed_entry(id, slot.sequence, tags) {
            self.kv.delete(entry);
        }
        if let Some(group) = queue.slot_of(tags).filter(|_| !is_claimed) {
            self.end_group_claim(queue, group, None)?;
        }
        match queue.group_of(tags) {
            Some(group) => self.leave_group(queue, group, (slot.sequence, tags), is_claimed),
            None => self.step_out(queue, slot, slot.sequence, tags),
        }
    }

    /// Ends the delay of a delayed message.
    pub(super) fn make_ready(&mut self, queue: &mut Queue, slot: Slot) -> Result<()> {
        let tags = self.envelope(slot.sequence)?.tags;
        if let Some(group) = queue.group_of(&tags) {
            return self.make_head_ready(queue, group, &tags);
        }
        self.unplace(queue, &slot, &tags)?;
        self.place(queue, &Slot { due_at: None, ..slot }, &tags)
    }

    /// Puts a message among the ready, or the delayed.
    pub(super) fn line_up(
        &mut self,
        queue: &mut Queue,
        slot: &Slot,
        turn: u64,
        tags: &Tags,
    ) -> Result<()> {
        if let Some(at) = slot.due_at {
            queue.record.counts.delayed += 1;
            queue.record.counts.retrying += u64::from(slot.was_claimed);
            self.set_timer(queue, Timer::Due, (at, slot.sequence), slot);
            return Ok(());
        }
        queue.record.counts.ready += 1;
        queue.record.flow.readied += 1;
        self.announce_arrival(queue.name, tags);
        let (id, rank) = (queue.record.id, Rank::new(queue.priority_in_line(slot, tags), turn));
        self.keeping_pairs(queue, tags, |engine| {
            engine.write(keys::ready(id).rank(rank), slot);
            for (name, value) in indexed(tags) {
                engine.kv.put(keys::tag(id, name).text(value).rank(rank), Vec::new());
            }
        })
    }

    /// The opposite of `line_up`.
    pub(super) fn step_out(
        &mut self,
        queue: &mut Queue,
        slot: &Slot,
        turn: u64,
        tags: &Tags,
    ) -> Result<()> {
        let (id, rank) = (queue.record.id, Rank::new(queue.priority_in_line(slot, tags), turn));
        if let Some(at) = slot.due_at {
            queue.record.counts.delayed -= 1;
            queue.record.counts.retrying -= u64::from(slot.was_claimed);
            self.kv.delete(keys::timer(id, Timer::Due, at, slot.sequence));
            return Ok(());
        }
        queue.record.counts.ready -= 1;
        self.keeping_pairs(queue, tags, |engine| {
            engine.kv.delete(keys::ready(id).rank(rank));
            for (name, value) in indexed(tags) {
                engine.kv.delete(keys::tag(id, name).text(value).rank(rank));
            }
        })
    }

    /// `None` if it has gone since an earlier slice found it.
    pub(super) fn ready_slot(&self, queue: &Queue, rank: Rank) -> Result<Option<Slot>> {
        self.read(&keys::ready(queue.record.id).rank(rank))
    }

    /// Deletes an unclaimed message that nobody has consumed or asked to purge.
    pub(super) fn drop_message(
        &mut self,
        queue: &mut Queue,
        slot: &Slot,
        content: &Content,
    ) -> Result<()> {
        queue.totals().dropped += 1;
        self.unplace(queue, slot, &content.envelope.tags)?;
        self.delete_message(slot, content.body.chunks());
        Ok(())
    }

    /// Sends a message that is neither placed nor claimed to the dead queue, which no limit can stop.
    /// One that dies in a dead queue goes to the end of the same.
    pub(super) fn dead_letter(&mut self, from: &mut Queue, slot: Slot, reason: &str) -> Result<()> {
        let mut content = self.content(slot.sequence)?;
        content.envelope.tags.insert(REASON_TAG.into(), as_tag_value(reason));
        from.totals().dead_lettered += 1;
        let slot = Slot { due_at: None, expires_at: None, ..slot };
        if from.is_dead_queue() {
            return self.readmit(from, slot, content);
        }
        let name = format!("{}{DEAD_SUFFIX}", from.name);
        let mut dead = self.queue_or_new(&name)?;
        self.readmit(&mut dead, slot, content)?;
        self.save(dead);
        Ok(())
    }
}

/// As much of `reason` as a tag can hold, or its first paragraph if the rest would be cut short.
fn as_tag_value(reason: &str) -> String {
    let start = &reason[..reason.floor_char_boundary(MAX_TAG_VALUE_BYTES)];
    let paragraph = start.split_once("\n\n").filter(|_| start.len() < reason.len());
    paragraph.map_or(start, |(first, _)| first).replace('\0', " ")
}
