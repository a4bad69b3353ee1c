//! Giving claimed messages back: to their queue after a backoff, or to its dead queue.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::queue::Queue;
use super::records::{ClaimRecord, Slot};
use super::{Engine, Poll, SLICE};
use crate::error::Result;
use crate::types::{ClaimKey, Micros, Release, Retry, pause_after};

impl Engine<'_, '_, '_> {
    /// Returns the messages of those of `claims` that have not ended.
    pub(super) fn release(&mut self, claims: &[ClaimKey], release: Release) -> Result<()> {
        self.withdraw(claims, |engine, queue, _, record| engine.put_back(queue, record, release))
            .map(drop)
    }

    /// Releases one slice from the front of `claims`, which are in order.
    pub fn release_some(&mut self, claims: &mut &[ClaimKey], release: Release) -> Result<Poll<()>> {
        let count = match claims.get(SLICE) {
            Some(next) if self.prepare_to_end_in_slices(next.token, release) => SLICE,
            _ => claims.len(),
        };
        self.release(&claims[..count], release)?;
        *claims = &claims[count..];
        Ok(if claims.is_empty() { Poll::Done(()) } else { Poll::Again })
    }

    fn put_back(&mut self, queue: &mut Queue, claim: ClaimRecord, release: Release) -> Result<()> {
        let (mut slot, mut backoff) = (Slot { was_claimed: true, ..claim.slot }, 0);
        if release.retry != Retry::Uncounted {
            slot.failures = slot.failures.saturating_add(1);
            let settings = queue.record.settings.in_force(queue.is_dead_queue());
            let (max_attempts, first_pause) = match release.retry {
                Retry::FailedJob => (settings.worker_max_attempts, settings.worker_backoff),
                _ => (settings.max_attempts, settings.backoff),
            };
            if (1..=slot.failures).contains(&max_attempts) {
                let reason = format!("max_attempts ({max_attempts}): {}", release.cause);
                return self.fail_for_good(queue, claim, release.cause, &reason);
            }
            queue.totals().failed += 1;
            self.record_failure(&claim, release.cause)?;
            let noise = xxh3_64_with_seed(&slot.sequence.to_le_bytes(), self.now.wall);
            backoff = pause_after(slot.failures, first_pause, settings.max_backoff, noise);
        }
        slot.due_at = self.after(release.delay.unwrap_or(backoff));
        let tags = self.envelope(slot.sequence)?.tags;
        self.place(queue, &slot, &tags)?;
        let group = claim.more.group;
        group.map_or(Ok(()), |group| self.end_group_claim(queue, &group, Some(slot.sequence)))
    }

    /// Sends the message of a claim that has been withdrawn to the dead queue.
    pub(super) fn fail_for_good(
        &mut self,
        queue: &mut Queue,
        claim: ClaimRecord,
        cause: &str,
        reason: &str,
    ) -> Result<()> {
        queue.totals().failed += 1;
        self.record_failure(&claim, cause)?;
        self.dead_letter(queue, Slot { was_claimed: true, ..claim.slot }, reason)?;
        claim.more.group.map_or(Ok(()), |group| self.end_group_claim(queue, &group, None))
    }

    /// When a delay that starts now ends. None if there is no delay.
    pub(super) fn after(&self, delay: Micros) -> Option<Micros> {
        (delay > 0).then(|| self.now.wall.saturating_add(delay))
    }
}
