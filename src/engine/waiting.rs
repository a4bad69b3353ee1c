//! What a waiter has to listen for, and how long it may sleep.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::keys::Timer;
use super::placement::{Rank, indexed};
use super::queue::Queue;
use super::select::Search;
use super::throttle::Availability;
use super::timers::Settled;
use super::{Engine, NEVER, Poll};
use crate::error::Result;
use crate::storage::{Listener, Topic};
use crate::types::limits::DEAD_SUFFIX;
use crate::types::{ClaimRequest, Filter, Micros, Observation, Tags};

/// A death wakes nobody, so waiters look this often while somebody holds a claim.
pub const LOOK_FOR_DEATHS: Micros = 100_000;
/// Nor does a step of the wall clock.
pub const LOOK_AT_THE_CALENDAR: Micros = 1_000_000;

/// Something that happens to a queue.
#[derive(Clone, Copy)]
pub enum Event {
    /// There may be a message to take.
    Arrived = 0,
    /// There may be none left to take.
    Emptied = 1,
    /// A message left for good, making room.
    Shrunk = 2,
    /// There may be a message to take, though none has become ready. Those who listen for one
    /// tag, and not for every arrival, listen for this too.
    Changed = 3,
}

/// A sleep that must end at a notice for `listener`, or after `at_most`.
pub struct Sleep {
    pub listener: Listener,
    pub at_most: Micros,
}

fn topic(queue: &str, event: Event) -> Topic {
    Topic::from_hash(xxh3_64_with_seed(queue.as_bytes(), event as u64))
}

fn tag_topic(queue: &str, name: &str, value: &str) -> Topic {
    let hash = |seed, text: &str| xxh3_64_with_seed(text.as_bytes(), seed);
    Topic::from_hash([queue, name, value].into_iter().fold(0, hash))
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
        let listener = self.kv.subscribe(&[row_topic(&seen.table, &seen.range.start)]);
        Ok(self.is_unchanged(seen)?.then_some(Sleep { listener, at_most }))
    }

    pub(super) fn announce(&mut self, queue: &str, event: Event) {
        self.kv.notify(topic(queue, event));
    }

    pub(super) fn announce_arrival(&mut self, queue: &str, tags: &Tags) {
        self.announce(queue, Event::Arrived);
        if self.kv.has_seated_waiters() {
            indexed(tags).for_each(|(name, value)| self.kv.notify(tag_topic(queue, name, value)));
        }
    }

    pub(super) fn announce_to_consumers(&mut self, queue: &str) {
        self.announce(queue, Event::Arrived);
        self.announce(queue, Event::Changed);
    }

    pub(super) fn announce_everything(&mut self, queue: &str) {
        for event in [Event::Arrived, Event::Emptied, Event::Shrunk, Event::Changed] {
            self.announce(queue, event);
        }
    }

    /// Prepares to sleep until `event` may have happened to one of `queues`.
    pub fn plan_sleep(&mut self, queues: &[&str], event: Event) -> Result<Sleep> {
        // A claim can die its way to room.
        let bound = if matches!(event, Event::Shrunk) { LOOK_FOR_DEATHS } else { NEVER };
        let at_most = self.time_to_next_change(queues, 1)?.min(bound);
        let topics: Vec<Topic> = queues.iter().map(|name| topic(name, event)).collect();
        Ok(Sleep { listener: self.kv.subscribe(&topics), at_most })
    }

    /// Prepares to sleep until `request` may be met, and it is this waiter's turn among those that
    /// have made the same one.
    pub fn plan_sleep_in_line(&mut self, request: &ClaimRequest) -> Result<Sleep> {
        let at_most = self.time_to_next_change(request.queues, request.bounds().0)?;
        let arrivals: Vec<Topic> =
            request.queues.iter().map(|name| topic(name, Event::Arrived)).collect();
        let tagged = request.filter().exact.first().map(|(tag, value)| {
            let topics = |name: &&str| [tag_topic(name, tag, value), topic(name, Event::Changed)];
            request.queues.iter().flat_map(topics).collect::<Vec<_>>()
        });
        let class =
            BuildHasherDefault::<DefaultHasher>::new().hash_one((request.queues, request.wanted));
        let seat = self.kv.take_seat(tagged.as_ref().unwrap_or(&arrivals), class);
        Ok(Sleep { listener: seat.unwrap_or_else(|| self.kv.subscribe(&arrivals)), at_most })
    }

    /// How long it can be before the passing of time lets `count` messages be taken.
    fn time_to_next_change(&self, queues: &[&str], count: usize) -> Result<Micros> {
        let mut at_most = NEVER;
        for name in queues {
            // A claim on another queue can end in a dead queue.
            if name.ends_with(DEAD_SUFFIX) {
                at_most = at_most.min(LOOK_FOR_DEATHS);
            }
            let Some(queue) = self.queue(name)? else { continue };
            if queue.record.counts.claimed > 0 {
                let left = queue.earliest(Timer::Lease).saturating_sub(self.now.boot);
                at_most = at_most.min(left).min(LOOK_FOR_DEATHS);
            }
            let next = queue.earliest(Timer::Due).min(queue.earliest(Timer::Expiry));
            if next != NEVER {
                at_most = at_most.min(next.saturating_sub(self.now.wall)).min(LOOK_AT_THE_CALENDAR);
            }
            if let Availability::At(then) = self.availability(&queue, count)? {
                at_most = at_most.min(then - self.now.boot);
            }
        }
        Ok(at_most)
    }

    /// Whether a dequeue with `filter` would find a message.
    pub fn has_match(
        &mut self,
        name: &str,
        filter: &Filter,
        search: &mut Search,
    ) -> Result<Poll<bool>> {
        self.when_settled(name, |engine, queue| match queue {
            Some(queue) if engine.availability(&queue, 1)? == Availability::Now => {
                let found = engine.select(&queue, filter, (Rank::default(), 1), search)?;
                Ok(found.map_or(Poll::Again, |found| Poll::Done(!found.is_empty())))
            }
            _ => {
                *search = Search::default();
                Ok(Poll::Done(false))
            }
        })
    }

    /// Whether a plain dequeue would find a message on one of `queues`. An answer that is `known`
    /// already is given only once no timer is due, since one would end the next sleep at once.
    pub fn has_ready(&mut self, queues: &[&str], known: Option<bool>) -> Result<Poll<bool>> {
        let (mut found, mut is_settled) = (false, true);
        for name in queues {
            let queue = match is_settled.then(|| self.settle(name)).transpose()? {
                Some(Settled::Found(queue)) => Some(queue),
                Some(Settled::NoSuchQueue) => None,
                Some(Settled::CallAgain) | None => {
                    is_settled = false;
                    // Those that are ready may be about to expire.
                    let is_sure = |queue: &Queue| queue.earliest(Timer::Expiry) > self.now.wall;
                    self.queue(name)?.filter(is_sure)
                }
            };
            if let Some(queue) = queue {
                found |= self.availability(&queue, 1)? == Availability::Now;
            }
        }
        Ok(if is_settled || (found && known != Some(true)) {
            Poll::Done(found)
        } else {
            Poll::Again
        })
    }
}
