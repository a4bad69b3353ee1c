//! Claims: one holder's right to consume a message.
//!
//! A claim is filed under its *token*, which one dequeue shares among its messages and no later
//! one ever gets. So a holder that wakes up late cannot consume a message that has since passed to
//! another: its claim is simply not there. The token also tells whether the holder still lives.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::address::Address;
use super::keys::{self, Compose, Timer};
use super::limits::{self, MAX_JOINED_QUEUES, MAX_TRANSACTION_BYTES};
use super::message::{Message, MessageId, system_time};
use super::payload::Chunks;
use super::placement::{Rank, Slot};
use super::queue::Queue;
use super::receipts::Receipt;
use super::select::Filter;
use super::settings::pause_after;
use super::{Engine, STEP, Step};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::{Key, Micros, successor};

/// Names one claim.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClaimKey {
    pub token: u64,
    pub sequence: u64,
}

impl ClaimKey {
    pub(super) fn key(self) -> Key {
        keys::claims().number(self.token).number(self.sequence)
    }

    pub(super) fn from_key(key: &[u8]) -> Self {
        let (token, sequence) = keys::last_two_numbers(key);
        Self { token, sequence }
    }
}

#[derive(Serialize, Deserialize)]
pub struct ClaimRecord {
    pub queue: String,
    pub slot: Slot,
    /// Lets a commit delete the body without reading the message again.
    pub chunks: Option<Chunks>,
    pub lease: Option<Lease>,
    pid: u32,
    claimed_at: Micros,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Lease {
    pub length: Micros,
    pub ends_at: Micros,
}

/// Who is claiming.
#[derive(Clone, Copy)]
pub struct Holder {
    pub token: u64,
    pub pid: u32,
}

pub struct ClaimRequest<'r> {
    pub queues: &'r [&'r str],
    pub wanted: Wanted<'r>,
    pub lease: Option<Micros>,
}

impl ClaimRequest<'_> {
    pub fn check(&self) -> Result<()> {
        let queues = self.queues;
        queues.iter().try_for_each(|queue| limits::check_queue_name(queue))?;
        limits::check_positive("lease", self.lease)?;
        match self.wanted {
            Wanted::Join { tag } => {
                limits::check_size("the join", queues.len(), MAX_JOINED_QUEUES, "queues")?;
                let has_twins = (1..queues.len()).any(|at| queues[..at].contains(&queues[at]));
                if queues.len() < 2 || has_twins {
                    return Err(Error::invalid("a join needs two or more queues, all different"));
                }
                limits::check_tag(tag, "")
            }
            _ if queues.len() != 1 => Err(Error::invalid("only a join takes several queues")),
            Wanted::Batch { at_least, limit, .. } if !(1..=limit).contains(&at_least) => {
                Err(Error::invalid(format_args!(
                    "at_least is {at_least}, and must be from 1 to the limit of {limit}"
                )))
            }
            Wanted::Batch { filter, limit, .. } => {
                filter.check().and(limits::check_transaction(limit, 0))
            }
            Wanted::AnyOf { tag, values } => {
                values.iter().try_for_each(|value| limits::check_tag(tag, value))
            }
            Wanted::Exactly(address) => address.check(),
        }
    }
}

pub enum Wanted<'r> {
    /// From `at_least` to `limit` messages of the one queue. Neither is zero.
    Batch { filter: &'r Filter, at_least: usize, limit: usize },
    /// One message of each queue.
    Join { tag: &'r str },
    /// The foremost message of the one queue whose `tag` has any of `values`.
    AnyOf { tag: &'r str, values: &'r [String] },
    /// This message of the one queue, even if it is delayed.
    Exactly(&'r Address),
}

/// How a message goes back to its queue.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Release<'r> {
    pub retry: Retry,
    /// Replaces the backoff.
    pub delay: Option<Micros>,
    /// Goes on the dead letter, if this was the last attempt.
    pub cause: &'r str,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Retry {
    /// As if it had never been claimed.
    Uncounted,
    /// The attempt counts, with the queue's backoff.
    Counted,
    /// The attempt counts, with a worker's defaults where the queue says nothing.
    FailedJob,
}

impl Release<'static> {
    pub const UNCOUNTED: Self = Self { retry: Retry::Uncounted, delay: None, cause: "" };
    pub const ROLLED_BACK: Self = Self { retry: Retry::Counted, delay: None, cause: "rolled back" };

    /// For a claim that is taken from its holder: the message is ready again at once.
    pub const fn revoked(cause: &'static str) -> Self {
        Self { retry: Retry::Counted, delay: Some(0), cause }
    }
}

/// Who holds a message, and since when.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Claim {
    /// The message's queue.
    pub queue: String,
    /// The message.
    pub id: MessageId,
    /// Which attempt this is.
    pub attempt: u32,
    /// The id of the process that dequeued it, as that process saw it.
    pub pid: u32,
    /// The receipt that holds it now, if it was detached.
    pub receipt: Option<Receipt>,
    /// When it was dequeued.
    pub claimed_at: SystemTime,
    /// What is left of its lease, if it has one. Zero means overdue.
    pub lease_left: Option<Duration>,
}

pub fn lost() -> Error {
    Error::new(
        ErrorKind::Lost,
        "a claim has ended, and its message may have gone to another consumer; \
         take a longer lease, or extend it in time",
    )
}

impl Engine<'_, '_, '_> {
    /// Claims all that `request` wants, or nothing.
    pub fn claim(&mut self, request: &ClaimRequest, holder: Holder) -> Result<Step<Vec<Message>>> {
        let mut queues = Vec::with_capacity(request.queues.len());
        for name in request.queues {
            let Some(queue) = self.settled(name)? else { return Ok(Step::Again) };
            queues.extend(queue.filter(|queue| !queue.is_paused()));
        }
        let mut messages = Vec::new();
        if queues.len() < request.queues.len() {
            return Ok(Step::Done(messages));
        }
        match request.wanted {
            Wanted::Batch { at_least, .. } if queues[0].record.counts.ready < at_least as u64 => {}
            Wanted::Batch { filter, at_least, limit } => {
                let mut queue = queues.remove(0);
                let ranks = self.select(&queue, filter, Rank::default(), limit)?;
                if ranks.len() >= at_least {
                    let mut bytes = 0;
                    for rank in ranks {
                        if bytes >= MAX_TRANSACTION_BYTES && messages.len() >= at_least {
                            break;
                        }
                        let slot = self.ready_slot(&queue, rank)?;
                        let message = self.take(&mut queue, slot, request.lease, holder)?;
                        bytes += message.body.len();
                        messages.push(message);
                    }
                    self.save(queue);
                }
            }
            Wanted::Join { tag } => {
                let Step::Done(ranks) = self.first_pair(&queues, tag)? else {
                    return Ok(Step::Again);
                };
                for (mut queue, rank) in queues.into_iter().zip(ranks.unwrap_or_default()) {
                    let slot = self.ready_slot(&queue, rank)?;
                    messages.push(self.take(&mut queue, slot, request.lease, holder)?);
                    self.save(queue);
                }
            }
            Wanted::AnyOf { tag, values } => {
                let (mut queue, mut ranks) = (queues.remove(0), Vec::new());
                for value in values {
                    ranks.extend(self.first_match(&queue, Filter::new().matching(tag, value))?);
                }
                if let Some(rank) = ranks.into_iter().min() {
                    let slot = self.ready_slot(&queue, rank)?;
                    messages.push(self.take(&mut queue, slot, request.lease, holder)?);
                    self.save(queue);
                }
            }
            Wanted::Exactly(address) => {
                let mut queue = queues.remove(0);
                if let Some(slot) = self.find(&queue, address)? {
                    messages.push(self.take(&mut queue, slot, request.lease, holder)?);
                    self.save(queue);
                }
            }
        }
        Ok(Step::Done(messages))
    }

    fn take(
        &mut self,
        queue: &mut Queue,
        slot: Slot,
        lease: Option<Micros>,
        holder: Holder,
    ) -> Result<Message> {
        let content = self.content(slot.sequence)?;
        self.unplace(queue, &slot, &content.envelope.tags)?;
        let claim = ClaimKey { token: holder.token, sequence: slot.sequence };
        let record = ClaimRecord {
            queue: queue.name.into(),
            slot: slot.clone(),
            chunks: content.body.chunks(),
            lease: None,
            pid: holder.pid,
            claimed_at: self.now.wall,
        };
        let lease = lease.or(queue.record.chosen.lease());
        self.file_claim(queue, claim, record, lease);
        self.deliver(queue.name, &slot, content, Some(claim))
    }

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
        self.write(claim.key(), &record);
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
                let record = engine.read::<ClaimRecord>(&claim.key()).transpose()?;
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

    /// The record of a claim that has not ended.
    fn standing(&self, claim: ClaimKey) -> Result<ClaimRecord> {
        self.read(&claim.key())?.ok_or_else(lost)
    }

    /// Checks that `claim` stands, and forgives its message's earlier attempts.
    pub(super) fn keep(&mut self, claim: ClaimKey) -> Result<()> {
        let mut record = self.standing(claim)?;
        if std::mem::take(&mut record.slot.failures) > 0 {
            self.write(claim.key(), &record);
        }
        Ok(())
    }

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
                Retry::FailedJob => queue.record.chosen.for_failed_job(),
                _ => queue.record.chosen.clone(),
            }
            .in_force(queue.is_dead_queue());
            if (1..=slot.failures).contains(&settings.max_attempts) {
                let reason = format!("max_attempts ({}): {}", settings.max_attempts, release.cause);
                return self.bury(queue, &slot, &reason);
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

    /// Restarts the leases of `claims`, for `length` or each for its own. Returns the shortest.
    pub fn extend(
        &mut self,
        claims: &[ClaimKey],
        length: Option<Micros>,
    ) -> Result<Option<Micros>> {
        let mut shortest = None;
        for &claim in claims {
            let record = self.standing(claim)?;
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
            let record = self.standing(claim)?;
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
        let keys = self.keys_from(&keys::claims(), &successor(&after.key()), STEP)?;
        let describe = |key: &Key| {
            let (claim, record) =
                (ClaimKey::from_key(key), self.read_existing::<ClaimRecord>(key)?);
            let left =
                |lease: Lease| Duration::from_micros(lease.ends_at.saturating_sub(self.now.boot));
            let info = Claim {
                id: self.envelope(claim.sequence)?.id,
                queue: record.queue,
                attempt: record.slot.attempt(),
                pid: record.pid,
                receipt: Receipt::from_token(claim.token),
                claimed_at: system_time(record.claimed_at),
                lease_left: record.lease.map(left),
            };
            Ok((claim, info))
        };
        keys.iter().map(describe).collect()
    }
}
