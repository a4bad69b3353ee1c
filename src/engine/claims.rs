//! Claims: one holder's right to consume a message.
//!
//! A claim is filed under its *token*, which one dequeue shares among its messages and no later
//! one ever gets. So a holder that wakes up late cannot consume a message that has since passed to
//! another: its claim is simply not there. The token also tells whether the holder still lives.

use std::time::Duration;

use super::keys::{self, Compose, Timer};
use super::queue::Queue;
use super::records::{ClaimRecord, Lease};
use super::{Engine, SLICE};
use crate::error::Result;
use crate::storage::{Key, successor};
use crate::types::refusals::lost;
use crate::types::{Claim, ClaimKey, Message, MessageId, Micros, Receipt, system_time};

impl ClaimKey {
    pub(super) fn key(self) -> Key {
        keys::claims().number(self.token).number(self.sequence)
    }

    pub(super) fn from_key(key: &[u8]) -> Self {
        let (token, sequence) = keys::last_two_numbers(key);
        Self { token, sequence }
    }
}

impl Engine<'_, '_, '_> {
    /// Writes a claim, whose lease of `length` starts now.
    pub(super) fn file_claim(
        &mut self,
        queue: &mut Queue,
        claim: ClaimKey,
        mut record: ClaimRecord,
        length: Option<Micros>,
    ) {
        record.lease =
            length.map(|length| Lease { length, ends_at: self.now.boot.saturating_add(length) });
        if let Some(lease) = record.lease {
            self.set_timer(queue, Timer::Lease, (lease.ends_at, claim.sequence), &claim.token);
        }
        queue.record.counts.claimed += 1;
        self.write_extended(claim.key(), &mut record);
    }

    /// Deletes claims and leaves their messages to `then`. Returns false if any had ended.
    pub(super) fn withdraw(
        &mut self,
        claims: &[ClaimKey],
        mut then: impl FnMut(&mut Self, &mut Queue, ClaimKey, ClaimRecord) -> Result<()>,
    ) -> Result<bool> {
        let (mut rest, mut withdrawn) = (claims.iter(), 0);
        let mut next_held = |engine: &Self| {
            let read = |&claim: &ClaimKey| {
                let record = engine.read_extended::<ClaimRecord>(&claim.key()).transpose()?;
                Some(record.map(|record| (claim, record)))
            };
            rest.find_map(read).transpose()
        };
        let mut next = next_held(self)?;
        // A queue's record is read and written once for each run of its claims.
        while let Some(name) = next.as_ref().map(|(_, record)| record.queue.clone()) {
            let mut queue = self.queue(&name)?.ok_or_else(super::missing_record)?;
            while let Some((claim, record)) = next.take_if(|(_, record)| record.queue == name) {
                queue.record.counts.claimed -= 1;
                self.kv.delete(claim.key());
                if let Some(Lease { ends_at, .. }) = record.lease {
                    let id = queue.record.id;
                    self.kv.delete(keys::timer(id, Timer::Lease, ends_at, claim.sequence));
                }
                then(self, &mut queue, claim, record)?;
                (next, withdrawn) = (next_held(self)?, withdrawn + 1);
            }
            self.save(queue);
        }
        Ok(withdrawn == claims.len())
    }

    /// Fails with `Lost` if `claim` has ended.
    pub(super) fn check_claim(&self, claim: ClaimKey) -> Result<ClaimRecord> {
        self.read_extended(&claim.key())?.ok_or_else(lost)
    }

    /// Makes the claimed message's present attempt its first.
    pub(super) fn reset_attempts(&mut self, claim: ClaimKey, mut record: ClaimRecord) {
        if std::mem::take(&mut record.slot.failures) > 0 {
            self.write_extended(claim.key(), &mut record);
        }
    }

    /// Restarts the leases of `claims`, for `length` or each for its own. Returns the shortest.
    pub fn extend(
        &mut self,
        claims: &[ClaimKey],
        length: Option<Micros>,
    ) -> Result<Option<Micros>> {
        let mut shortest = None;
        for &claim in claims {
            let record = self.check_claim(claim)?;
            let Some(length) = length.or(record.lease.map(|lease| lease.length)) else { continue };
            shortest = Some(length.min(shortest.unwrap_or(length)));
            self.withdraw(&[claim], |engine, queue, claim, record| {
                engine.file_claim(queue, claim, record, Some(length));
                Ok(())
            })?;
        }
        Ok(shortest)
    }

    /// The messages that `claims` hold.
    pub fn claimed_messages(&mut self, claims: &[ClaimKey]) -> Result<Vec<Message>> {
        let read = |&claim: &ClaimKey| {
            let record = self.check_claim(claim)?;
            let content = self.content(claim.sequence)?;
            self.deliver(&record.queue, &record.slot, content, Some(claim))
        };
        claims.iter().map(read).collect()
    }

    /// At most `limit` of the claims under `token`.
    pub(super) fn claims_under(&mut self, token: u64, limit: usize) -> Result<Vec<ClaimKey>> {
        let prefix = keys::claims().number(token);
        Ok(self
            .keys_from(&prefix, &prefix, limit)?
            .iter()
            .map(|key| ClaimKey::from_key(key))
            .collect())
    }

    /// Some of the claims after `after`, in order. None means that there are no more.
    pub fn list_claims(&mut self, after: ClaimKey) -> Result<Vec<(ClaimKey, Claim)>> {
        let keys = self.keys_from(&keys::claims(), &successor(&after.key()), SLICE)?;
        let describe = |key: &Key| {
            let claim = ClaimKey::from_key(key);
            let record = self.check_claim(claim)?;
            let left =
                |lease: Lease| Duration::from_micros(lease.ends_at.saturating_sub(self.now.boot));
            let envelope = self.envelope(claim.sequence)?;
            let info = Claim {
                id: MessageId::from_bytes(envelope.id),
                tags: Some(envelope.tags),
                queue: record.queue,
                attempt: record.slot.attempt(),
                pid: record.pid,
                host: self.kv.is_extensible().then_some(record.more.host),
                receipt: Receipt::from_token(claim.token),
                claimed_at: system_time(record.claimed_at),
                lease_left: record.lease.map(left),
            };
            Ok((claim, info))
        };
        keys.iter().map(describe).collect()
    }
}
