//! Whether a message can be taken now, and if not, when. Every dequeue, join, wait and watch asks.
//!
//! For a `rate` of N, the queue numbers its claims and keeps the time of each that is still in the
//! window. A claim may be made once the Nth before it has left the window, so no window of that
//! length, wherever it starts, has more than N. The times are on the boot clock.

use super::keys::{self, Compose};
use super::queue::Queue;
use super::{Engine, missing_record};
use crate::error::Result;
use crate::types::refusals::batch_is_too_large;
use crate::types::{Micros, Rate};

#[derive(Clone, Copy, PartialEq)]
pub enum Availability {
    Now,
    /// On the boot clock.
    At(Micros),
    /// Only after something that is announced, or a timer.
    Later,
}

impl Queue<'_> {
    /// Whether taking the head of a group can make the next of that group ready.
    pub fn has_followers(&self) -> bool {
        self.limits.group_limit != Some(1) && self.record.flow.behind > 0
    }

    /// The most messages that its limits could ever let one dequeue claim.
    pub fn largest_batch(&self) -> usize {
        let rate = self.limits.rate.map(|rate| rate.count.into());
        self.limits.max_claimed.into_iter().chain(rate).min().map_or(usize::MAX, |n| n as usize)
    }

    pub fn check_batch_size(&self, at_least: usize) -> Result<()> {
        let most = self.largest_batch();
        if at_least <= most { Ok(()) } else { Err(batch_is_too_large(self.name, at_least, most)) }
    }
}

impl Engine<'_, '_, '_> {
    /// When `count` messages of `queue` can be taken, leaving aside which ones are wanted.
    pub(super) fn availability(&self, queue: &Queue, count: usize) -> Result<Availability> {
        let (ready, behind) = (queue.record.counts.ready, queue.record.flow.behind);
        let within_reach = ready + if queue.has_followers() { behind } else { 0 };
        if ready == 0 || within_reach < count as u64 {
            return Ok(Availability::Later);
        }
        self.allowance(queue, count)
    }

    /// When the queue's settings allow `count` more claims.
    pub(super) fn allowance(&self, queue: &Queue, count: usize) -> Result<Availability> {
        let claimed = queue.record.counts.claimed + count as u64;
        if queue.is_paused()
            || count > queue.largest_batch()
            || queue.limits.max_claimed.is_some_and(|most| claimed > most)
        {
            return Ok(Availability::Later);
        }
        let Some(rate) = queue.limits.rate else { return Ok(Availability::Now) };
        let last = queue.record.flow.rated_claims + count as u64;
        let earlier = last.saturating_sub(rate.count.into());
        let claimed_at = self.read(&keys::rated_claims(queue.record.id).number(earlier))?;
        Ok(match claimed_at.map(|at| self.leaves_window(at, rate.window)) {
            Some(then) if then > self.now.boot => Availability::At(then),
            _ => Availability::Now,
        })
    }

    /// Counts a claim against the queue's `rate`.
    pub(super) fn note_claim(&mut self, queue: &mut Queue) -> Result<()> {
        let Some(Rate { window, .. }) = queue.limits.rate else { return Ok(()) };
        self.forget_rated_claims(queue, self.now.boot.saturating_sub(window), 2)?;
        queue.record.flow.rated_claims += 1;
        let key = keys::rated_claims(queue.record.id).number(queue.record.flow.rated_claims);
        self.write(key, &{ self.now.boot });
        Ok(())
    }

    /// Forgets at most `limit` claims from earlier than `before`, and says how many.
    pub(super) fn forget_rated_claims(
        &mut self,
        queue: &Queue,
        before: Micros,
        limit: usize,
    ) -> Result<usize> {
        let (all, mut count) = (keys::rated_claims(queue.record.id), 0);
        for key in self.keys_from(&all, &all, limit)? {
            let claimed_at = self.read(&key)?.ok_or_else(missing_record)?;
            if self.leaves_window(claimed_at, 0) >= before {
                break;
            }
            self.kv.delete(key);
            count += 1;
        }
        Ok(count)
    }

    /// A time that has not come is from an earlier boot, and so at least as old as this one.
    fn leaves_window(&self, claimed_at: Micros, window: Micros) -> Micros {
        if claimed_at > self.now.boot { window } else { claimed_at.saturating_add(window) }
    }
}
