//! Giving claimed messages back: to their queue after a backoff, or to its dead queue.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Engine;
use super::queue::Queue;
use super::records::Slot;
use crate::error::Result;
use crate::types::{ClaimKey, Micros, Release, Retry, pause_after};

impl Engine<'_, '_, '_> {
    /// Returns the messages of those of `claims` that have not ended.
    pub fn release(&mut self, claims: &[ClaimKey], release: Release) -> Result<()> {
        self.withdraw(claims, |engine, queue, _, record| {
            engine.put_back(queue, record.slot, release)
        })
        .map(drop)
    }

    fn put_back(&mut self, queue: &mut Queue, mut slot: Slot, release: Release) -> Result<()> {
        let mut backoff = 0;
        if release.retry != Retry::Uncounted {
            slot.failures = slot.failures.saturating_add(1);
            let settings = match release.retry {
                Retry::FailedJob => queue.record.settings.for_failed_job(),
                _ => queue.record.settings.clone(),
            }
            .in_force(queue.is_dead_queue());
            if (1..=slot.failures).contains(&settings.max_attempts) {
                let reason = format!("max_attempts ({}): {}", settings.max_attempts, release.cause);
                return self.dead_letter(queue, &slot, &reason);
            }
            let noise = xxh3_64_with_seed(&slot.sequence.to_le_bytes(), self.now.wall);
            backoff = pause_after(slot.failures, settings.backoff, settings.max_backoff, noise);
        }
        slot.was_claimed = true;
        slot.due_at = self.after(release.delay.unwrap_or(backoff));
        let tags = self.envelope(slot.sequence)?.tags;
        self.place(queue, &slot, &tags)
    }

    /// When a delay that starts now ends. None if there is no delay.
    pub(super) fn after(&self, delay: Micros) -> Option<Micros> {
        (delay > 0).then(|| self.now.wall.saturating_add(delay))
    }
}
