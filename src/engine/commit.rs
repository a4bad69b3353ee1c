//! Committing a caller's transaction: all of it, in one storage transaction, or none.

use std::mem::take;

use super::enqueue::QueueFull;
use super::{Engine, Poll};
use crate::error::Result;
use crate::types::refusals::lost;
use crate::types::{ClaimKey, Commit, FenceAction, MessageId};

/// The ids of the enqueues that were dropped as duplicates, or why nothing was done.
pub type CommitOutcome = std::result::Result<Vec<MessageId>, QueueFull>;

impl Engine<'_, '_, '_> {
    /// Carries `commit` out, emptying it of its bodies, unless a queue is full.
    pub fn commit(&mut self, commit: &mut Commit) -> Result<Poll<CommitOutcome>> {
        commit.observations.iter().try_for_each(|seen| self.check_unchanged(seen))?;
        let crowded = self.crowded_queues(&commit.enqueues)?;
        if !crowded.is_empty() {
            self.end_claims(commit)?;
            let full = self.rehearse(&commit.enqueues, crowded)?;
            self.kv.start_over();
            if let Some(full) = full {
                return self.when_settled(&full.queue.clone(), |_, _| Ok(Poll::Done(Err(full))));
            }
        }
        // First, so that what the commit consumes makes room for what it enqueues.
        self.end_claims(commit)?;
        let mut duplicates = Vec::new();
        for (name, enqueues) in &mut commit.enqueues {
            self.enqueue_all(name, take(enqueues), &mut duplicates)?;
        }
        for (table, rows) in &mut commit.writes {
            for (key, value) in take(rows) {
                if value.is_some() {
                    self.kv.needs_room();
                }
                self.write_row(table, &key, value)?;
            }
        }
        commit.wakes.iter().try_for_each(|address| self.expedite(address))?;
        // This also covers the twin of an enqueue that was dropped as a duplicate.
        if !commit.is_provisional {
            self.kv.make_durable();
        }
        Ok(Poll::Done(Ok(duplicates)))
    }

    fn end_claims(&mut self, commit: &Commit) -> Result<()> {
        self.consume(&commit.held(), |claim| commit.claims[&claim].as_deref())?;
        match commit.fence {
            Some((claim, FenceAction::Keep)) => {
                let record = self.check_claim(claim)?;
                // A run that records a step is making progress, however often it died before.
                if !commit.is_provisional {
                    self.reset_attempts(claim, record);
                }
                Ok(())
            }
            Some((claim, FenceAction::Consume)) => self.consume(&[claim], |_| None),
            Some((claim, FenceAction::Reject)) => self.consume(&[claim], |_| Some("blocked")),
            None => Ok(()),
        }
    }

    fn consume<'r>(
        &mut self,
        claims: &[ClaimKey],
        rejection_of: impl Fn(ClaimKey) -> Option<&'r str>,
    ) -> Result<()> {
        let were_held = self.withdraw(claims, |engine, queue, claim, record| {
            if let Some(reason) = rejection_of(claim) {
                return engine.fail_for_good(queue, record, reason, reason);
            }
            queue.totals().committed += 1;
            engine.delete_message(&record.slot, record.chunks);
            record.more.group.map_or(Ok(()), |group| engine.end_group_claim(queue, &group, None))
        })?;
        if were_held { Ok(()) } else { Err(lost()) }
    }
}
