//! What happens with the passing of time: delays and leases end, and messages expire.

use super::keys::{self, Timer};
use super::queue::Queue;
use super::records::Slot;
use super::{Engine, Poll, SLICE};
use crate::error::Result;
use crate::storage::Key;
use crate::types::limits::DEAD_SUFFIX;
use crate::types::{Micros, Release};

/// What came of asking for a queue with no timer due.
pub enum Settled<'n> {
    Found(Queue<'n>),
    NoSuchQueue,
    /// This slice went into running timers.
    CallAgain,
}

impl Engine<'_, '_, '_> {
    pub(super) fn settle<'n>(&mut self, name: &'n str) -> Result<Settled<'n>> {
        // Somebody who watches a dead queue may be the only one left to notice a death.
        if let Some(origin) = name.strip_suffix(DEAD_SUFFIX)
            && !origin.ends_with(DEAD_SUFFIX)
            && let Settled::CallAgain = self.settle(origin)?
        {
            return Ok(Settled::CallAgain);
        }
        let Some(mut queue) = self.queue(name)? else { return Ok(Settled::NoSuchQueue) };
        if let Some(from) = queue.record.flow.regroup_from.take() {
            self.regroup(&mut queue, &from)?;
            self.save(queue);
            return Ok(Settled::CallAgain);
        }
        let is_due = |&timer: &Timer| queue.earliest(timer) <= self.clock_of(timer);
        match [Timer::Lease, Timer::Expiry, Timer::Due].into_iter().find(is_due) {
            None => return Ok(Settled::Found(queue)),
            Some(Timer::Lease) => self.end_overdue_claims(queue)?,
            Some(timer) => {
                self.run_message_timers(&mut queue, timer, SLICE)?;
                self.save(queue);
            }
        }
        Ok(Settled::CallAgain)
    }

    /// Calls `then` with the queue, if there is one, once none of its timers is due.
    pub(super) fn when_settled<T>(
        &mut self,
        name: &str,
        then: impl FnOnce(&mut Self, Option<Queue>) -> Result<Poll<T>>,
    ) -> Result<Poll<T>> {
        match self.settle(name)? {
            Settled::Found(queue) => then(self, Some(queue)),
            Settled::NoSuchQueue => then(self, None),
            Settled::CallAgain => Ok(Poll::Again),
        }
    }

    pub(super) fn clock_of(&self, timer: Timer) -> Micros {
        if matches!(timer, Timer::Lease) { self.due_by.boot } else { self.due_by.wall }
    }

    /// The first timer of a kind, if it is due. Makes the queue's bound on that kind exact.
    fn first_due(&mut self, queue: &mut Queue, timer: Timer) -> Result<Option<Key>> {
        let timers = keys::timers(queue.record.id, timer);
        let first = self.kv.seek(&timers, &timers)?;
        queue.record.earliest[timer as usize] =
            first.as_ref().map(|key| keys::last_two_numbers(key).0);
        Ok(first.filter(|_| queue.earliest(timer) <= self.clock_of(timer)))
    }

    /// Runs timers faster than `added` new ones can fall due, so that they do not pile up for
    /// whichever consumer comes next.
    pub(super) fn keep_up_with_timers(&mut self, queue: &mut Queue, added: usize) -> Result<()> {
        for timer in [Timer::Expiry, Timer::Due] {
            if queue.earliest(timer) <= self.clock_of(timer) {
                self.run_message_timers(queue, timer, 2 * added)?;
            }
        }
        Ok(())
    }

    fn run_message_timers(
        &mut self,
        queue: &mut Queue,
        timer: Timer,
        at_most: usize,
    ) -> Result<()> {
        for _ in 0..at_most {
            let Some(key) = self.first_due(queue, timer)? else { break };
            let slot: Slot = self.read_existing(&key)?;
            match timer {
                Timer::Expiry => self.expire(queue, slot)?,
                _ => self.make_ready(queue, slot)?,
            }
        }
        Ok(())
    }

    pub(super) fn expire(&mut self, queue: &mut Queue, slot: Slot) -> Result<()> {
        self.unplace(queue, &slot, &self.envelope(slot.sequence)?.tags)?;
        self.dead_letter(queue, slot, "ttl: expired before it was consumed")
    }

    fn end_overdue_claims(&mut self, mut queue: Queue) -> Result<()> {
        let overdue = self.first_due(&mut queue, Timer::Lease)?;
        self.save(queue);
        let Some(key) = overdue else { return Ok(()) };
        let (token, release) = (self.read_existing(&key)?, Release::revoked("its lease ran out"));
        let mut claims = self.claims_under(token, SLICE + 1)?;
        if claims.is_empty() {
            return Err(super::missing_record());
        } else if claims.len() > SLICE && !self.prepare_to_end_in_slices(token, release) {
            claims = self.claims_under(token, usize::MAX)?;
        }
        self.release(&claims, release)
    }
}
