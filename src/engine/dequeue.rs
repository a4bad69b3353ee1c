//! Dequeues and joins: choosing ready messages, and claiming them.

use super::placement::Rank;
use super::queue::Queue;
use super::records::{ClaimRecord, Slot};
use super::timers::Settled;
use super::{Engine, Poll};
use crate::error::Result;
use crate::types::limits::MAX_TRANSACTION_BYTES;
use crate::types::{ClaimKey, ClaimRequest, Filter, Message, Micros, Selector};

/// Who is claiming.
#[derive(Clone, Copy)]
pub struct Claimant {
    pub token: u64,
    pub pid: u32,
}

impl Engine<'_, '_, '_> {
    /// Claims all that `request` wants, or nothing.
    pub fn claim(
        &mut self,
        request: &ClaimRequest,
        claimant: Claimant,
    ) -> Result<Poll<Vec<Message>>> {
        let mut queues = Vec::with_capacity(request.queues.len());
        for name in request.queues {
            match self.settle(name)? {
                Settled::Found(queue) if !queue.is_paused() => queues.push(queue),
                Settled::CallAgain => return Ok(Poll::Again),
                _ => {}
            }
        }
        let mut messages = Vec::new();
        if queues.len() < request.queues.len() {
            return Ok(Poll::Done(messages));
        }
        match request.wanted {
            Selector::Batch { at_least, .. } if queues[0].record.counts.ready < at_least as u64 => {
            }
            Selector::Batch { filter, at_least, limit } => {
                let mut queue = queues.remove(0);
                let ranks = self.select(&queue, filter, Rank::default(), limit)?;
                if ranks.len() >= at_least {
                    let mut bytes = 0;
                    for rank in ranks {
                        if bytes >= MAX_TRANSACTION_BYTES && messages.len() >= at_least {
                            break;
                        }
                        let slot = self.ready_slot(&queue, rank)?;
                        let message = self.take(&mut queue, slot, request.lease, claimant)?;
                        bytes += message.body.len();
                        messages.push(message);
                    }
                    self.save(queue);
                }
            }
            Selector::Join { tag } => {
                let Poll::Done(ranks) = self.first_pair(&queues, tag)? else {
                    return Ok(Poll::Again);
                };
                for (mut queue, rank) in queues.into_iter().zip(ranks.unwrap_or_default()) {
                    let slot = self.ready_slot(&queue, rank)?;
                    messages.push(self.take(&mut queue, slot, request.lease, claimant)?);
                    self.save(queue);
                }
            }
            Selector::AnyOf { tag, values } => {
                let (mut queue, mut ranks) = (queues.remove(0), Vec::new());
                for value in values {
                    ranks.extend(self.first_match(&queue, Filter::new().matching(tag, value))?);
                }
                if let Some(rank) = ranks.into_iter().min() {
                    let slot = self.ready_slot(&queue, rank)?;
                    messages.push(self.take(&mut queue, slot, request.lease, claimant)?);
                    self.save(queue);
                }
            }
            Selector::Exactly(address) => {
                let mut queue = queues.remove(0);
                if let Some(slot) = self.find(&queue, address)? {
                    messages.push(self.take(&mut queue, slot, request.lease, claimant)?);
                    self.save(queue);
                }
            }
        }
        Ok(Poll::Done(messages))
    }

    fn take(
        &mut self,
        queue: &mut Queue,
        slot: Slot,
        lease: Option<Micros>,
        claimant: Claimant,
    ) -> Result<Message> {
        let content = self.content(slot.sequence)?;
        self.unplace(queue, &slot, &content.envelope.tags)?;
        let claim = ClaimKey { token: claimant.token, sequence: slot.sequence };
        let record = ClaimRecord {
            queue: queue.name.into(),
            slot: slot.clone(),
            chunks: content.body.chunks(),
            lease: None,
            pid: claimant.pid,
            claimed_at: self.now.wall,
        };
        let lease = lease.or(queue.record.settings.lease());
        self.file_claim(queue, claim, record, lease);
        self.deliver(queue.name, &slot, content, Some(claim))
    }
}
