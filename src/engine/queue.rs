//! A queue's own record: its settings, its counts, and bounds on its timers.
//!
//! Because of the bounds, a dequeue learns from this one record that no timer is due, however many
//! messages are delayed.

use serde::Serialize;

use super::keys::{self, Compose, Timer};
use super::records::{Counts, QueueRecord, StoredTotals};
use super::settings::Limits;
use super::waiting::Event;
use super::{Engine, NEVER, Poll, SLICE};
use crate::error::Result;
use crate::storage::Key;
use crate::types::limits::DEAD_SUFFIX;
use crate::types::refusals::{no_such_queue, queue_has_claims, queue_is_in_use};
use crate::types::{Micros, Stats, Totals};

/// A queue's record while it is being worked on. There must be only one for a name at a time.
pub struct Queue<'n> {
    pub name: &'n str,
    /// Boxed, since every cycle passes a queue through many calls.
    pub record: Box<QueueRecord>,
    pub limits: Limits,
    counts_when_loaded: Counts,
    length_when_loaded: u64,
}

impl<'n> Queue<'n> {
    fn new(name: &'n str, record: Box<QueueRecord>) -> Result<Self> {
        let (limits, counts_when_loaded) = (Limits::of(&record.flow)?, record.counts);
        let mut queue = Self { name, record, limits, counts_when_loaded, length_when_loaded: 0 };
        queue.length_when_loaded = queue.length();
        Ok(queue)
    }

    pub fn length(&self) -> u64 {
        let Counts { ready, claimed, delayed, .. } = self.record.counts;
        ready + claimed + delayed + self.record.flow.behind
    }

    pub fn totals(&mut self) -> &mut StoredTotals {
        &mut self.record.flow.totals
    }

    pub fn is_dead_queue(&self) -> bool {
        self.name.ends_with(DEAD_SUFFIX)
    }

    pub fn is_paused(&self) -> bool {
        self.record.settings.paused
    }

    pub fn earliest(&self, timer: Timer) -> Micros {
        self.record.earliest[timer as usize].unwrap_or(NEVER)
    }
}

fn key_of(name: &str) -> Key {
    keys::queues().bytes(name.as_bytes())
}

impl Engine<'_, '_, '_> {
    pub(super) fn queue<'n>(&self, name: &'n str) -> Result<Option<Queue<'n>>> {
        self.read_extended(&key_of(name))?.map(|record| Queue::new(name, record)).transpose()
    }

    pub(super) fn queue_or_new<'n>(&mut self, name: &'n str) -> Result<Queue<'n>> {
        if let Some(queue) = self.queue(name)? {
            return Ok(queue);
        }
        let record = QueueRecord { id: self.take_numbers(1)?, ..QueueRecord::default() };
        Queue::new(name, Box::new(record))
    }

    pub(super) fn save(&mut self, mut queue: Queue) {
        let (before, after) = (queue.counts_when_loaded, queue.record.counts);
        let may_be_at_a_limit = queue.limits.throttles() && after.claimed > before.claimed;
        if (before.ready > 0 && after.ready == 0) || may_be_at_a_limit {
            self.announce(queue.name, Event::Emptied);
        }
        if queue.limits.max_claimed.is_some() && after.claimed < before.claimed && after.ready > 0 {
            self.announce_to_consumers(queue.name);
        }
        // With `drop_oldest`, a ready message is room.
        let has_more_to_drop = queue.limits.drops_oldest && after.ready > before.ready;
        if queue.length() < queue.length_when_loaded || has_more_to_drop {
            self.announce(queue.name, Event::Shrunk);
        }
        self.write_extended(key_of(queue.name), &mut queue.record);
    }

    pub(super) fn set_timer(
        &mut self,
        queue: &mut Queue,
        timer: Timer,
        (at, sequence): (Micros, u64),
        value: &impl Serialize,
    ) {
        if at < queue.earliest(timer) {
            queue.record.earliest[timer as usize] = Some(at);
            // Waiters have to shorten their sleep. Those on a queue with claims never sleep long.
            if !matches!(timer, Timer::Lease) {
                self.announce_everything(queue.name);
            }
        }
        self.write(keys::timer(queue.record.id, timer, at, sequence), value);
    }

    pub fn has_queue(&self, name: &str) -> Result<bool> {
        Ok(self.kv.get(&key_of(name))?.is_some())
    }

    pub fn stats(&mut self, name: &str) -> Result<Poll<Stats>> {
        self.kv.depend_on_all_commits();
        self.when_settled(name, |engine, queue| {
            let QueueRecord { counts, flow, .. } = queue.map(|it| *it.record).unwrap_or_default();
            let Counts { ready, claimed, delayed, retrying } = counts;
            let StoredTotals { enqueued, committed, failed, dead_lettered, dropped } = flow.totals;
            let totals = Totals { enqueued, committed, failed, dead_lettered, dropped };
            let totals = engine.kv.is_extensible().then_some(totals);
            Ok(Poll::Done(Stats { ready, claimed, delayed, retrying, behind: flow.behind, totals }))
        })
    }

    /// Some of the names of queues that come after `after`, in order. None means that there are no more.
    pub fn queue_names(&mut self, after: &str) -> Result<Vec<String>> {
        self.kv.depend_on_all_commits();
        self.names_after(&keys::queues(), after)
    }

    /// Checks that the queue exists and that nobody holds a message of it.
    pub fn check_removable(&mut self, name: &str) -> Result<Poll<()>> {
        self.when_settled(name, |_, queue| match queue.map(|queue| queue.record.counts.claimed) {
            None => Err(no_such_queue(name)),
            Some(0) => Ok(Poll::Done(())),
            Some(claimed) => Err(queue_has_claims(name, claimed)),
        })
    }

    /// Removes a queue that is empty. Its dedup keys can no longer be reached, and expire as usual.
    pub fn remove_queue(&mut self, name: &str) -> Result<Poll<()>> {
        let Some(queue) = self.queue(name)? else { return Ok(Poll::Done(())) };
        if queue.length() > 0 {
            return Err(queue_is_in_use(name));
        }
        if self.forget_rated_claims(&queue, NEVER, SLICE)? == SLICE {
            return Ok(Poll::Again);
        }
        queue.record.joins.iter().try_for_each(|&join| self.dissolve_join(join))?;
        self.kv.delete(key_of(name));
        self.announce_everything(name);
        self.kv.make_durable();
        Ok(Poll::Done(()))
    }
}
