//! What a waiter has to listen for, and how long it may sleep.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::keys::Timer;
use super::timers::Settled;
use super::{Engine, NEVER, Poll};
use crate::error::Result;
use crate::storage::{Subscription, Topic};
use crate::types::limits::DEAD_SUFFIX;
use crate::types::{Filter, Micros, Observation};

/// A death wakes nobody, so waiters look this often while somebody holds a claim.
pub const LOOK_FOR_DEATHS: Micros = 100_000;
/// Nor does a step of the wall clock.
pub const LOOK_AT_THE_CALENDAR: Micros = 1_000_000;

/// Something that happens to a queue.
#[derive(Clone, Copy)]
pub enum Event {
    /// A message became ready.
    Arrived = 0,
    /// The last ready message went.
    Emptied = 1,
    /// A message left for good, making room.
    Shrunk = 2,
}

/// A sleep that must end at one of `subscriptions`, or after `at_most`.
pub struct Sleep {
    pub subscriptions: Vec<Subscription>,
    pub at_most: Micros,
}

fn topic(queue: &str, event: Event) -> Topic {
    Topic::from_hash(xxh3_64_with_seed(queue.as_bytes(), event as u64))
}

fn row_topic(table: &str, key: &[u8]) -> Topic {
    Topic::from_hash(xxh3_64_with_seed(key, table.len() as u64))
}

impl Engine<'_, '_, '_> {
    pub(super) fn announce_row(&mut self, table: &str, key: &[u8]) {
        self.kv.notify(row_topic(table, key));
    }

    /// Prepares to sleep until the one row that was `seen` changes, unless it already has.
    pub fn plan_sleep_on_row(
        &mut self,
        seen: &Observation,
        at_most: Micros,
    ) -> Result<Option<Sleep>> {
        let subscriptions = vec![self.kv.subscribe(row_topic(&seen.table, &seen.range.start))];
        Ok(self.is_unchanged(seen)?.then_some(Sleep { subscriptions, at_most }))
    }

    pub(super) fn announce(&mut self, queue: &str, event: Event) {
        self.kv.notify(topic(queue, event));
    }

    pub(super) fn announce_everything(&mut self, queue: &str) {
        for event in [Event::Arrived, Event::Emptied, Event::Shrunk] {
            self.announce(queue, event);
        }
    }

    /// Prepares to sleep until `event` may have happened to one of `queues`.
    pub fn plan_sleep(&mut self, queues: &[&str], event: Event) -> Result<Sleep> {
        let mut sleep = Sleep { subscriptions: Vec::new(), at_most: NEVER };
        for name in queues {
            sleep.subscriptions.push(self.kv.subscribe(topic(name, event)));
            let queue = self.queue(name)?;
            // A claim on another queue can end in a dead queue, and a claim can die its way to room.
            if name.ends_with(DEAD_SUFFIX)
                || matches!(event, Event::Shrunk)
                || queue.as_ref().is_some_and(|queue| queue.record.counts.claimed > 0)
            {
                sleep.at_most = sleep.at_most.min(LOOK_FOR_DEATHS);
            }
            let Some(queue) = queue else { continue };
            if queue.record.counts.claimed > 0 {
                let left = queue.earliest(Timer::Lease).saturating_sub(self.now.boot);
                sleep.at_most = sleep.at_most.min(left);
            }
            let next = queue.earliest(Timer::Due).min(queue.earliest(Timer::Expiry));
            if next != NEVER {
                let left = next.saturating_sub(self.now.wall);
                sleep.at_most = sleep.at_most.min(left).min(LOOK_AT_THE_CALENDAR);
            }
        }
        Ok(sleep)
    }

    /// Whether a dequeue with `filter` would find a message.
    pub fn has_match(&mut self, name: &str, filter: &Filter) -> Result<Poll<bool>> {
        self.when_settled(name, |engine, queue| {
            let Some(queue) = queue.filter(|queue| !queue.is_paused()) else {
                return Ok(Poll::Done(false));
            };
            Ok(Poll::Done(engine.first_match(&queue, filter)?.is_some()))
        })
    }

    /// Whether a plain dequeue would find a message on one of `queues`.
    pub fn has_ready(&mut self, queues: &[&str]) -> Result<Poll<bool>> {
        let mut found = false;
        // Every queue is settled, since a timer that is left due would end each sleep at once.
        for name in queues {
            match self.settle(name)? {
                Settled::Found(queue) => {
                    found |= queue.record.counts.ready > 0 && !queue.is_paused()
                }
                Settled::NoSuchQueue => {}
                Settled::CallAgain => return Ok(Poll::Again),
            }
        }
        Ok(Poll::Done(found))
    }
}
