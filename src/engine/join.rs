//! Joins: one message from each of several queues, all with the same value for a tag.
//!
//! Searching the queues for a common value would cost as much as the unpaired backlog, at every
//! attempt. So the first join of some queues on a tag registers itself, and from then on the store
//! keeps an index of *pairs*: an entry for each value that is ready in all of those queues, filed
//! under the rank of its first message in the first queue. A join just takes the first entry.

use super::keys::{self, Compose};
use super::placement::Rank;
use super::queue::Queue;
use super::records::Join;
use super::{Engine, Poll, SLICE};
use crate::error::Result;
use crate::storage::Key;
use crate::types::Tags;

impl Engine<'_, '_, '_> {
    /// The rank in each of `queues` of the first complete set, if there is one.
    pub(super) fn first_pair(
        &mut self,
        queues: &[Queue],
        tag: &str,
    ) -> Result<Poll<Option<Vec<Rank>>>> {
        let Some(mut join) = self.find_join(queues, tag)? else {
            self.register_join(queues, tag)?;
            return Ok(Poll::Again);
        };
        if let Some(from) = join.unindexed_from.take() {
            join.unindexed_from = self.index_backlog(&join, from.into())?;
            self.write(keys::join(join.id), &join);
            return Ok(Poll::Again);
        }
        let pairs = keys::pairs(join.id);
        let Some(first) = self.kv.seek(&pairs, &pairs)? else { return Ok(Poll::Done(None)) };
        let value: String = self.read_existing(&first)?;
        Ok(Poll::Done(Some(self.heads(&join, &value)?.ok_or_else(super::missing_record)?)))
    }

    /// Runs `change`, which adds or removes one ready message with `tags`, and keeps the pairs right.
    pub(super) fn keeping_pairs(
        &mut self,
        queue: &Queue,
        tags: &Tags,
        change: impl FnOnce(&mut Self),
    ) -> Result<()> {
        let mut affected = Vec::new();
        for &id in &queue.record.joins {
            let join: Join = self.read_existing(&keys::join(id))?;
            if let Some(value) = tags.get(&join.tag) {
                if let Some(heads) = self.heads(&join, value)? {
                    self.kv.delete(keys::pairs(id).rank(heads[0]));
                }
                affected.push((join, value));
            }
        }
        change(self);
        affected.iter().try_for_each(|(join, value)| self.index_value(join, value))
    }

    /// Forgets a join. One of its queues is empty, so it has no pairs.
    pub(super) fn dissolve_join(&mut self, id: u64) -> Result<()> {
        let join: Join = self.read_existing(&keys::join(id))?;
        for (_, name) in &join.members {
            let mut queue = self.queue_or_new(name)?;
            queue.record.joins.retain(|&other| other != id);
            self.save(queue);
        }
        self.kv.delete(keys::join(id));
        Ok(())
    }

    fn find_join(&self, queues: &[Queue], tag: &str) -> Result<Option<Join>> {
        for &id in &queues[0].record.joins {
            let join: Join = self.read_existing(&keys::join(id))?;
            let members = join.members.iter().map(|member| member.0);
            if join.tag == tag && members.eq(queues.iter().map(|queue| queue.record.id)) {
                return Ok(Some(join));
            }
        }
        Ok(None)
    }

    fn register_join(&mut self, queues: &[Queue], tag: &str) -> Result<()> {
        let id = self.take_numbers(1)?;
        let members = queues.iter().map(|queue| (queue.record.id, queue.name.into())).collect();
        let unindexed_from = Some(keys::tag(queues[0].record.id, tag).into_vec());
        self.write(keys::join(id), &Join { id, tag: tag.into(), members, unindexed_from });
        for queue in queues {
            let mut queue = self.queue_or_new(queue.name)?;
            queue.record.joins.push(id);
            self.save(queue);
        }
        Ok(())
    }

    /// Indexes one slice's worth of the first queue's values, and says where the rest begin.
    fn index_backlog(&mut self, join: &Join, mut from: Key) -> Result<Option<Vec<u8>>> {
        let values = keys::tag(join.members[0].0, &join.tag);
        for _ in 0..SLICE {
            let Some(key) = self.kv.seek(&values, &from)? else { return Ok(None) };
            let through_value = Rank::strip(&key);
            let value = &through_value[values.len()..through_value.len() - 1];
            self.index_value(join, &String::from_utf8_lossy(value))?;
            from = Key::from_slice(through_value).rank(Rank(u128::MAX));
        }
        Ok(Some(from.into_vec()))
    }

    fn index_value(&mut self, join: &Join, value: &str) -> Result<()> {
        if let Some(heads) = self.heads(join, value)? {
            self.write(keys::pairs(join.id).rank(heads[0]), &value);
        }
        Ok(())
    }

    /// The first ready message with `value` in each queue, if every queue has one.
    fn heads(&mut self, join: &Join, value: &str) -> Result<Option<Vec<Rank>>> {
        join.members.iter().map(|&(queue, _)| self.first_tagged(queue, &join.tag, value)).collect()
    }
}
