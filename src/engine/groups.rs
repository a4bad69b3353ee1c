//! Groups: messages that leave in commit order, `group_limit` at a time.
//!
//! While a group has fewer claims than the limit, its earliest unclaimed message is its *head*,
//! which is ready or delayed like any other. All the rest wait *behind*, in no index, so nothing
//! that searches can overtake, and a backlog costs the other groups nothing. A message that comes
//! to the head is ranked by a new number, its *turn*, which is why groups take turns.

use super::keys::{self, Compose};
use super::placement::Rank;
use super::queue::Queue;
use super::records::{GroupRecord, Head, Slot};
use super::{Engine, SLICE, missing_record};
use crate::error::Result;
use crate::storage::{Key, successor};
use crate::types::{Filter, GROUP_TAG, SLOT_TAG, Tags};

impl Queue<'_> {
    /// The group that orders a message here. Dead letters keep theirs, for when they are moved back.
    pub fn group_of<'t>(&self, tags: &'t Tags) -> Option<&'t str> {
        tags.get(GROUP_TAG).filter(|_| !self.is_dead_queue()).map(String::as_str)
    }

    /// The group in which a message counts as a claim even while it is unclaimed.
    pub fn slot_of<'t>(&self, tags: &'t Tags) -> Option<&'t str> {
        tags.get(SLOT_TAG).filter(|_| !self.is_dead_queue()).map(String::as_str)
    }

    /// A group's dead letters are all ready, and priority must not reorder them before they go back.
    pub fn priority_in_line(&self, slot: &Slot, tags: &Tags) -> i32 {
        if tags.contains_key(GROUP_TAG) && self.is_dead_queue() { 0 } else { slot.priority }
    }

    fn has_room_in(&self, group: &GroupRecord) -> bool {
        self.limits.group_limit.is_none_or(|limit| group.claimed < limit)
    }

    fn group_key(&self, name: &str) -> Key {
        keys::groups(self.record.id).bytes(name.as_bytes())
    }

    fn behind(&self, group: &GroupRecord) -> Key {
        keys::behind(self.record.id).number(group.id)
    }
}

impl Engine<'_, '_, '_> {
    /// Adds an unclaimed message, new or returned, to the group `name`.
    pub(super) fn enter_group(
        &mut self,
        queue: &mut Queue,
        name: &str,
        slot: &Slot,
        tags: &Tags,
    ) -> Result<()> {
        let mut group = self.group_or_new(queue, name, slot)?;
        if group.head.as_ref().is_some_and(|head| head.slot.sequence > slot.sequence) {
            self.demote_head(queue, &mut group)?;
        }
        if group.head.is_none() && group.behind == 0 && queue.has_room_in(&group) {
            self.line_up(queue, slot, slot.sequence, tags)?;
            group.head = Some(Head { slot: slot.clone(), turn: slot.sequence });
        } else {
            self.put_behind(queue, &mut group, slot);
        }
        self.advance(queue, name, group, Some(slot.sequence))
    }

    /// Takes an unclaimed message out of the group `name`, which then counts it if `is_claimed`.
    pub(super) fn leave_group(
        &mut self,
        queue: &mut Queue,
        name: &str,
        (sequence, tags): (u64, &Tags),
        is_claimed: bool,
    ) -> Result<()> {
        let mut group = self.group(queue, name)?;
        match group.head.take_if(|head| head.slot.sequence == sequence) {
            Some(head) => self.step_out(queue, &head.slot, head.turn, tags)?,
            None => self.remove_from_behind(queue, &mut group, sequence),
        }
        group.claimed += u64::from(is_claimed);
        self.advance(queue, name, group, None)
    }

    /// Counts a message that has a `SLOT_TAG` among the claims of the group `name`.
    pub(super) fn occupy_group(
        &mut self,
        queue: &mut Queue,
        name: &str,
        slot: &Slot,
    ) -> Result<()> {
        let mut group = self.group_or_new(queue, name, slot)?;
        group.claimed += 1;
        self.advance(queue, name, group, None)
    }

    /// Ends one of a group's claims. A message that has `returned` keeps its old place in line.
    pub(super) fn end_group_claim(
        &mut self,
        queue: &mut Queue,
        name: &str,
        returned: Option<u64>,
    ) -> Result<()> {
        let mut group = self.group(queue, name)?;
        group.claimed -= 1;
        self.advance(queue, name, group, returned)
    }

    /// Ends the delay of a group's head.
    pub(super) fn make_head_ready(
        &mut self,
        queue: &mut Queue,
        name: &str,
        tags: &Tags,
    ) -> Result<()> {
        let mut group = self.group(queue, name)?;
        let head = group.head.as_mut().ok_or_else(missing_record)?;
        self.step_out(queue, &head.slot, head.turn, tags)?;
        head.slot.due_at = None;
        self.line_up(queue, &head.slot, head.turn, tags)?;
        self.advance(queue, name, group, None)
    }

    pub(super) fn head_of(&self, queue: &Queue, name: &str) -> Result<Option<Slot>> {
        Ok(self.group(queue, name)?.head.map(|head| head.slot))
    }

    /// Makes one slice's worth of groups follow a new `group_limit`.
    pub(super) fn regroup(&mut self, queue: &mut Queue, from: &str) -> Result<()> {
        let groups = keys::groups(queue.record.id);
        let found = self.keys_from(&groups, &queue.group_key(from), SLICE + 1)?;
        let mut names = found.iter().map(|key| String::from_utf8_lossy(&key[groups.len()..]));
        for name in names.by_ref().take(SLICE) {
            let group = self.group(queue, &name)?;
            if group.claimed > 0 {
                self.advance(queue, &name, group, None)?;
            }
        }
        queue.record.flow.regroup_from = names.next().map(String::from);
        Ok(())
    }

    /// How many more that pass `filter`, up to `enough`, could be claimed along with these `heads`.
    pub(super) fn count_followers(
        &mut self,
        queue: &Queue,
        heads: &[Rank],
        filter: &Filter,
        enough: usize,
    ) -> Result<usize> {
        let mut count = 0;
        for &rank in heads {
            let Some(head) = self.ready_slot(queue, rank)? else { continue };
            let tags = self.envelope(head.sequence)?.tags;
            let Some(name) = queue.group_of(&tags) else { continue };
            let mut group = self.group(queue, name)?;
            let (behind, mut from) = (queue.behind(&group), queue.behind(&group));
            group.claimed += 1;
            while count < enough
                && queue.has_room_in(&group)
                && let Some(key) = self.kv.seek(&behind, &from)?
            {
                let slot = self.as_of_now(self.read_existing(&key)?);
                if slot.due_at.is_some() || !self.envelope(slot.sequence)?.passes(filter) {
                    break;
                }
                (count, from) = (count + 1, successor(&key));
                group.claimed += 1;
            }
        }
        Ok(count)
    }

    /// No timer runs for a message that is behind, so its delay may have ended unseen.
    pub(super) fn as_of_now(&self, slot: Slot) -> Slot {
        Slot { due_at: slot.due_at.filter(|&at| at > self.now.wall), ..slot }
    }

    fn group(&self, queue: &Queue, name: &str) -> Result<GroupRecord> {
        self.read_existing(&queue.group_key(name))
    }

    fn group_or_new(&self, queue: &Queue, name: &str, first: &Slot) -> Result<GroupRecord> {
        let new = || GroupRecord { id: first.sequence, ..GroupRecord::default() };
        Ok(self.read(&queue.group_key(name))?.unwrap_or_else(new))
    }

    /// Gives the group a head exactly if it should have one, and saves it.
    fn advance(
        &mut self,
        queue: &mut Queue,
        name: &str,
        mut group: GroupRecord,
        newcomer: Option<u64>,
    ) -> Result<()> {
        if !queue.has_room_in(&group) {
            self.demote_head(queue, &mut group)?;
        } else if group.head.is_none() && group.behind > 0 {
            let behind = queue.behind(&group);
            let first = self.kv.seek(&behind, &behind)?.ok_or_else(missing_record)?;
            let slot = self.as_of_now(self.read_existing(&first)?);
            self.remove_from_behind(queue, &mut group, slot.sequence);
            let turn = match newcomer {
                Some(sequence) if sequence == slot.sequence => sequence,
                _ => self.take_numbers(1)?,
            };
            self.line_up(queue, &slot, turn, &self.envelope(slot.sequence)?.tags)?;
            group.head = Some(Head { slot, turn });
        }
        // A batch may now be complete, though nothing has become ready.
        if group.head.is_some() && queue.has_followers() {
            queue.record.flow.readied += 1;
            self.announce_to_consumers(queue.name);
        }
        if group.head.is_none() && group.claimed == 0 {
            self.kv.delete(queue.group_key(name));
        } else {
            self.write(queue.group_key(name), &group);
        }
        Ok(())
    }

    fn demote_head(&mut self, queue: &mut Queue, group: &mut GroupRecord) -> Result<()> {
        let Some(Head { slot, turn }) = group.head.take() else { return Ok(()) };
        self.step_out(queue, &slot, turn, &self.envelope(slot.sequence)?.tags)?;
        self.put_behind(queue, group, &slot);
        Ok(())
    }

    fn put_behind(&mut self, queue: &mut Queue, group: &mut GroupRecord, slot: &Slot) {
        group.behind += 1;
        queue.record.flow.behind += 1;
        self.write(queue.behind(group).number(slot.sequence), slot);
    }

    fn remove_from_behind(&mut self, queue: &mut Queue, group: &mut GroupRecord, sequence: u64) {
        group.behind -= 1;
        queue.record.flow.behind -= 1;
        self.kv.delete(queue.behind(group).number(sequence));
    }
}
