//! Checking each group's record against the messages that were found to be its own.

use std::collections::BTreeMap;

use super::{Position, Survey, record};
use crate::engine::keys::{self, Compose};
use crate::engine::records::{Envelope, GroupRecord};
use crate::engine::settings::Limits;
use crate::error::Result;
use crate::types::limits::DEAD_SUFFIX;
use crate::types::{GROUP_TAG, SLOT_TAG};

/// By the ids of the queue and of the group.
pub type Tally = BTreeMap<(u64, u64), Found>;

#[derive(Default, PartialEq)]
pub struct Found {
    claimed: u64,
    behind: u64,
    has_head: bool,
}

impl Survey<'_> {
    fn group_in<'e>(&self, tag: &str, queue: u64, envelope: &'e Envelope) -> Option<&'e str> {
        let is_ordered = !self.queues[&queue].name.ends_with(DEAD_SUFFIX);
        envelope.tags.get(tag).filter(|_| is_ordered).map(String::as_str)
    }

    fn group(&self, queue: u64, name: &str) -> Option<GroupRecord> {
        record(&self.image.get(&keys::groups(queue).bytes(name.as_bytes()))?)
    }

    /// Says whether an unclaimed message is where its group, or its lack of one, would have it.
    pub(super) fn count_member(
        &mut self,
        queue: u64,
        envelope: &Envelope,
        sequence: u64,
        position: Position,
    ) -> bool {
        let is_at = |turn| match position {
            Position::Ready(rank) => rank.turn() == turn,
            _ => position == Position::Delayed,
        };
        if let occupied @ Some(_) = self.group_in(SLOT_TAG, queue, envelope) {
            return self.count_claim(queue, envelope, occupied) && is_at(sequence);
        }
        let Some(name) = self.group_in(GROUP_TAG, queue, envelope) else { return is_at(sequence) };
        let Some(GroupRecord { id, head, .. }) = self.group(queue, name) else { return false };
        let found = self.groups.entry((queue, id)).or_default();
        if position == Position::Behind(id) {
            found.behind += 1;
            return head.is_none_or(|head| head.slot.sequence < sequence);
        }
        found.has_head = true;
        head.is_some_and(|head| head.slot.sequence == sequence && is_at(head.turn))
    }

    /// Says whether a claim that is `counted_in` a group, or in none, should be.
    pub(super) fn count_claim(
        &mut self,
        queue: u64,
        envelope: &Envelope,
        counted_in: Option<&str>,
    ) -> bool {
        let name = [GROUP_TAG, SLOT_TAG].iter().find_map(|tag| self.group_in(tag, queue, envelope));
        let group = name.and_then(|name| self.group(queue, name));
        if let Some(group) = &group {
            self.groups.entry((queue, group.id)).or_default().claimed += 1;
        }
        name == counted_in && name.is_some() == group.is_some()
    }

    pub(super) fn groups(&mut self) -> Result<()> {
        let mut behind = BTreeMap::<u64, u64>::new();
        self.each(keys::all_groups(), |survey, key, group: GroupRecord| {
            let ((queue, name), has_head) = (keys::owner(key), group.head.is_some());
            *behind.entry(queue).or_default() += group.behind;
            let recorded = Found { claimed: group.claimed, behind: group.behind, has_head };
            let mut is_right = survey.groups.remove(&(queue, group.id)) == Some(recorded);
            if let Some(flow) = survey.queues.get(&queue).map(|it| &it.record.flow)
                && let (None, Ok(limits)) = (&flow.regroup_from, Limits::of(flow))
            {
                let has_room = limits.group_limit.is_none_or(|limit| group.claimed < limit);
                is_right &= if has_room { has_head || group.behind == 0 } else { !has_head };
            }
            let name = String::from_utf8_lossy(name);
            survey.expect(is_right, format_args!("the record of the group {name:?} is wrong"))
        })?;
        let is_wrong = |(id, queue): &(&u64, &super::Surveyed)| {
            queue.record.flow.behind != behind.get(id).copied().unwrap_or(0)
        };
        let wrong: Vec<String> =
            self.queues.iter().filter(is_wrong).map(|(_, it)| it.name.clone()).collect();
        wrong.iter().try_for_each(|name| {
            self.fault(format_args!(
                "queue {name:?} has lost count of the messages behind its groups"
            ))
        })
    }
}
