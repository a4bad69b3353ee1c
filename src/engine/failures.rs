//! A message's last failures. They have a key of their own, so that a failure rewrites no body.

use super::records::{ClaimRecord, FailureRecord, Slot};
use super::{Engine, keys};
use crate::error::Result;
use crate::types::limits::clip_cause;

pub const FAILURES_KEPT: usize = 5;

impl Engine<'_, '_, '_> {
    pub(super) fn failures(&self, slot: &Slot) -> Result<Vec<FailureRecord>> {
        if !slot.was_claimed {
            return Ok(Vec::new());
        }
        Ok(self.read(&keys::failures(slot.sequence))?.unwrap_or_default())
    }

    /// The caller must set the message's `was_claimed`.
    pub(super) fn record_failure(&mut self, claim: &ClaimRecord, cause: &str) -> Result<()> {
        // On a full disk, the reserve is for draining.
        if self.kv.is_short_of_space() {
            return Ok(());
        }
        let mut failures = self.failures(&claim.slot)?;
        let (at, host, pid) = (self.now.wall, claim.more.host.clone(), claim.pid);
        failures.push(FailureRecord { at, host, pid, cause: clip_cause(cause) });
        self.write_failures(claim.slot.sequence, &failures);
        Ok(())
    }

    /// Says whether any were written.
    pub(super) fn write_failures(&mut self, sequence: u64, failures: &[FailureRecord]) -> bool {
        let is_kept = self.kv.is_extensible() && !failures.is_empty();
        if is_kept {
            let last = &failures[failures.len().saturating_sub(FAILURES_KEPT)..];
            self.write(keys::failures(sequence), &last);
        }
        is_kept
    }

    pub(super) fn delete_failures(&mut self, slot: &Slot) {
        if slot.was_claimed && self.kv.is_extensible() {
            self.kv.delete(keys::failures(slot.sequence));
        }
    }
}
