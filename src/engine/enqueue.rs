//! A commit's enqueues: duplicates, replacements, copies, and room for them all.
//!
//! Those rules make it hard to foresee how long a queue will be. So a commit that could fill one is
//! first rehearsed, without its bodies, which it still has if it must wait for room.

use std::collections::BTreeMap;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_128;

use super::message::Content;
use super::payload::Body;
use super::placement::Rank;
use super::queue::Queue;
use super::records::{Envelope, Slot};
use super::{Engine, missing_record};
use crate::error::{Error, Result};
use crate::types::limits::check_transaction;
use crate::types::refusals::Overflow;
use crate::types::{Due, Enqueue, GROUP_TAG, KEY_TAG, MessageId, key_to_tag};

type Enqueues = BTreeMap<String, Vec<Enqueue>>;

/// A queue that has no room for a commit, which is left as it was.
pub struct QueueFull {
    pub queue: String,
    /// How long the commit is willing to wait, if waiting can help.
    pub wait: Duration,
    pub error: Error,
}

impl Engine<'_, '_, '_> {
    /// The queues that `enqueues` could take past their `max_length`, and how long the commit
    /// would wait for each.
    pub(super) fn crowded_queues(&self, enqueues: &Enqueues) -> Result<BTreeMap<String, Duration>> {
        let most: usize = enqueues.values().map(Vec::len).sum();
        let is_crowded = |queue: &Queue| {
            queue.record.settings.max_length().is_some_and(|max| queue.length() + most as u64 > max)
        };
        let (mut crowded, mut operations, mut bytes) = (BTreeMap::new(), 0, 0);
        for (name, enqueues) in enqueues {
            let Some(queue) = self.queue(name)? else { continue };
            let mut note = |name: &String| {
                let wait = enqueues.iter().map(|enqueue| enqueue.wait).min().unwrap_or_default();
                let least: &mut Duration = crowded.entry(name.clone()).or_insert(wait);
                *least = wait.min(*least);
            };
            if is_crowded(&queue) {
                note(name);
            }
            for target in &queue.limits.copy_to {
                operations += enqueues.len();
                bytes += enqueues.iter().map(|enqueue| enqueue.body.size()).sum::<usize>();
                if self.queue(target)?.as_ref().is_some_and(is_crowded) {
                    note(target);
                }
            }
        }
        let are_too_many = |error: Error| error.during("in the copies that copy_to would make");
        check_transaction(operations, bytes).map_err(are_too_many).map(|()| crowded)
    }

    /// Finds a queue that is full. The caller must undo all that this does.
    pub(super) fn rehearse(
        &mut self,
        enqueues: &Enqueues,
        crowded: BTreeMap<String, Duration>,
    ) -> Result<Option<QueueFull>> {
        let length_of = |name: &String| Ok(self.queue(name)?.map_or(0, |queue| queue.length()));
        let lengths: Vec<u64> = crowded.keys().map(length_of).collect::<Result<_>>()?;
        for (name, enqueues) in enqueues {
            self.enqueue_all(
                name,
                enqueues.iter().map(Enqueue::without_body).collect(),
                &mut Vec::new(),
            )?;
        }
        for ((name, wait), length) in crowded.into_iter().zip(lengths) {
            let queue = self.queue(&name)?.ok_or_else(missing_record)?;
            let max_length = queue.record.settings.max_length().unwrap_or(u64::MAX);
            if queue.length() <= max_length.max(length) {
                continue;
            }
            let (incoming, drops_oldest) = (queue.length() - length, queue.limits.drops_oldest);
            let overflow = Overflow { queue: name, length, incoming, max_length, drops_oldest };
            let wait = if overflow.could_ever_fit() { wait } else { Duration::ZERO };
            return Ok(Some(QueueFull { error: overflow.to_error(), queue: overflow.queue, wait }));
        }
        Ok(None)
    }

    pub(super) fn enqueue_all(
        &mut self,
        name: &str,
        enqueues: Vec<Enqueue>,
        duplicates: &mut Vec<MessageId>,
    ) -> Result<()> {
        self.kv.needs_room();
        let mut queue = self.queue_or_new(name)?;
        self.keep_up_with_timers(&mut queue, enqueues.len())?;
        let targets = queue.limits.copy_to.clone();
        let mut copies: Vec<Vec<Enqueue>> = targets.iter().map(|_| Vec::new()).collect();
        for (sequence, enqueue) in (self.take_numbers(enqueues.len())?..).zip(enqueues) {
            enqueue.newer_option().map_or(Ok(()), |it| self.kv.require_extensible(it))?;
            if let Some(key) = &enqueue.key {
                if !enqueue.replace && self.is_duplicate(&queue, key)? {
                    queue.totals().dropped += 1;
                    duplicates.push(enqueue.id);
                    continue;
                }
                self.remember_key(&queue, key, sequence)?;
            }
            for (target, copies) in targets.iter().zip(&mut copies) {
                copies.push(self.copy_for((name, target), &enqueue)?);
            }
            self.add(&mut queue, sequence, enqueue)?;
        }
        self.save(queue);
        for (target, copies) in targets.iter().zip(copies).filter(|(_, copies)| !copies.is_empty())
        {
            let mut queue = self.queue_or_new(target)?;
            self.keep_up_with_timers(&mut queue, copies.len())?;
            for (sequence, copy) in (self.take_numbers(copies.len())?..).zip(copies) {
                self.add(&mut queue, sequence, copy)?;
            }
            self.save(queue);
        }
        Ok(())
    }

    /// A copy has an id of its own, or a bridge would take two that met for one. Its key stands
    /// for its source's too, since the keys of two queues have nothing to do with each other.
    fn copy_for(&self, (source, target): (&str, &str), original: &Enqueue) -> Result<Enqueue> {
        let unique = xxh3_128(&[original.id.as_bytes(), target.as_bytes()].concat());
        let of_source = |key: &Vec<u8>| xxh3_128(&[source.as_bytes(), b"/", key].concat());
        let key = original.key.as_ref().map(|key| of_source(key).to_be_bytes().to_vec());
        Ok(Enqueue { id: MessageId::new(self.now.wall, unique), key, ..original.try_clone()? })
    }

    fn add(&mut self, queue: &mut Queue, mut sequence: u64, enqueue: Enqueue) -> Result<()> {
        let Enqueue { id, body, mut tags, priority, due, ttl, key, group, replace, wait: _ } =
            enqueue;
        let length = queue.length();
        if let Some(key) = key.filter(|_| self.kv.is_extensible()) {
            if replace {
                sequence = self.remove_keyed(queue, &key, group.as_ref())?.unwrap_or(sequence);
            }
            tags.insert(KEY_TAG.into(), key_to_tag(&key));
        }
        if queue.length() == length {
            self.make_room(queue)?;
        }
        tags.extend(group.map(|group| (GROUP_TAG.into(), group)));
        let slot = Slot {
            sequence,
            priority,
            due_at: match due {
                Due::After(delay) => self.after(delay),
                Due::At(time) => Some(time).filter(|&time| time > self.now.wall),
            },
            expires_at: ttl.map(|ttl| self.now.wall.saturating_add(ttl)),
            ..Slot::default()
        };
        let envelope = Envelope { id: *id.as_bytes(), enqueued_at: self.now.wall, tags };
        self.admit(queue, &slot, Content { envelope, body: Body::InMemory(body) })
    }

    /// With `drop_oldest`, deletes from a full queue the ready message that has been in line longest.
    fn make_room(&mut self, queue: &mut Queue) -> Result<()> {
        let is_full = queue.record.settings.max_length().is_some_and(|max| queue.length() >= max);
        if !(is_full && queue.limits.drops_oldest) {
            return Ok(());
        }
        let (mut from, mut oldest) = (Rank::default(), None::<Rank>);
        while let Some(first) = self.next_ready(queue, from)? {
            oldest = oldest.filter(|oldest| oldest.turn() < first.turn()).or(Some(first));
            from = first.next_priority();
        }
        let Some(rank) = oldest else { return Ok(()) };
        let slot = self.ready_slot(queue, rank)?.ok_or_else(missing_record)?;
        self.drop_message(queue, &slot, &self.content(slot.sequence)?)
    }
}
