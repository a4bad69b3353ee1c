//! Committing a caller's transaction: all of it, in one storage transaction, or none.

use std::collections::BTreeSet;
use std::mem::take;
use std::time::Duration;

use super::claims::lost;
use super::message::Content;
use super::payload::Body;
use super::records::{Envelope, Slot};
use super::{Engine, Poll, keys};
use crate::error::{Error, ErrorKind, Result};
use crate::types::{ClaimKey, Commit, Due, Enqueue, FenceAction};

/// A queue that has no room for a commit, which is left as it was.
pub struct QueueFull {
    pub queue: String,
    /// How long the commit is willing to wait, if waiting can help.
    pub wait: Duration,
    pub error: Error,
}

impl Engine<'_, '_, '_> {
    /// Carries `commit` out, emptying it of its bodies, unless a queue is full.
    pub fn commit(&mut self, commit: &mut Commit) -> Result<Poll<Option<QueueFull>>> {
        commit.observations.iter().try_for_each(|seen| self.check_unchanged(seen))?;
        // First, so that what the commit consumes makes room for what it enqueues.
        self.consume(&commit.held(), |claim| commit.claims[&claim].as_deref())?;
        match commit.fence {
            Some((claim, FenceAction::Keep)) => {
                let record = self.check_claim(claim)?;
                // A run that records a step is making progress, however often it died before.
                self.reset_attempts(claim, record);
            }
            Some((claim, FenceAction::Consume)) => self.consume(&[claim], |_| None)?,
            Some((claim, FenceAction::Reject)) => self.consume(&[claim], |_| Some("blocked"))?,
            None => {}
        }
        for (name, enqueues) in &commit.enqueues {
            if let Some(full) = self.check_room(name, enqueues)? {
                self.kv.start_over();
                return self.when_settled(name, |_, _| Ok(Poll::Done(Some(full))));
            }
        }

        for (name, enqueues) in &mut commit.enqueues {
            self.enqueue_all(name, take(enqueues))?;
        }
        for (table, rows) in &mut commit.writes {
            for (key, value) in take(rows) {
                if value.is_some() {
                    self.kv.needs_room();
                }
                self.write_row(table, &key, value)?;
            }
        }
        commit.wakes.iter().try_for_each(|address| self.expedite(address))?;
        // This also covers the twin of an enqueue that was dropped as a duplicate.
        self.kv.make_durable();
        Ok(Poll::Done(None))
    }

    fn consume<'r>(
        &mut self,
        claims: &[ClaimKey],
        rejection_of: impl Fn(ClaimKey) -> Option<&'r str>,
    ) -> Result<()> {
        let were_held = self.withdraw(claims, |engine, queue, claim, record| {
            if let Some(reason) = rejection_of(claim) {
                return engine.dead_letter(queue, &record.slot, reason);
            }
            engine.delete_chunks(record.chunks);
            engine.kv.delete(keys::content(claim.sequence));
            Ok(())
        })?;
        if were_held { Ok(()) } else { Err(lost()) }
    }

    fn check_room(&self, name: &str, enqueues: &[Enqueue]) -> Result<Option<QueueFull>> {
        let Some(queue) = self.queue(name)? else { return Ok(None) };
        let Some(max_length) = queue.record.settings.max_length() else { return Ok(None) };
        let (mut keys, mut incoming) = (BTreeSet::new(), 0);
        let remembers_keys = queue.record.settings.dedup_window() > 0;
        for enqueue in enqueues {
            let is_dropped = match &enqueue.key {
                Some(key) => {
                    self.is_duplicate(&queue, key)? || (remembers_keys && !keys.insert(key))
                }
                None => false,
            };
            incoming += u64::from(!is_dropped);
        }
        let length = queue.record.counts.length();
        if incoming == 0 || length + incoming <= max_length {
            return Ok(None);
        }
        let could_ever_fit = incoming <= max_length;
        let wait = enqueues.iter().map(|enqueue| enqueue.wait).min().filter(|_| could_ever_fit);
        let remedy = if could_ever_fit { "drain it" } else { "enqueue fewer at a time" };
        let message = format_args!(
            "cannot enqueue {incoming} more on {name:?}: it holds {length}, and its max_length is \
             {max_length}; {remedy}, or raise the limit with `lq config`"
        );
        let error = Error::new(ErrorKind::Full, message);
        Ok(Some(QueueFull { queue: name.into(), wait: wait.unwrap_or_default(), error }))
    }

    fn enqueue_all(&mut self, name: &str, enqueues: Vec<Enqueue>) -> Result<()> {
        self.kv.needs_room();
        let mut queue = self.queue_or_new(name)?;
        self.keep_up_with_timers(&mut queue, enqueues.len())?;
        let first = self.take_numbers(enqueues.len())?;
        for (sequence, enqueue) in (first..).zip(enqueues) {
            let Enqueue { id, body, tags, priority, due, ttl, key, wait: _ } = enqueue;
            if let Some(key) = key {
                if self.is_duplicate(&queue, &key)? {
                    continue;
                }
                self.remember_key(&queue, &key, sequence)?;
            }
            let expires_at = ttl.map(|ttl| self.now.wall.saturating_add(ttl));
            let slot = Slot {
                sequence,
                priority,
                due_at: match due {
                    Due::After(delay) => self.after(delay),
                    Due::At(time) => Some(time),
                },
                expires_at,
                ..Slot::default()
            };
            let envelope = Envelope { id: *id.as_bytes(), enqueued_at: self.now.wall, tags };
            self.admit(&mut queue, &slot, Content { envelope, body: Body::InMemory(body) })?;
        }
        self.save(queue);
        Ok(())
    }
}
