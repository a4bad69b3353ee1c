//! Dequeues and joins: choosing ready messages, and claiming them.

use super::placement::Rank;
use super::queue::Queue;
use super::records::{ClaimRecord, Slot};
use super::{Engine, Step};
use crate::error::Result;
use crate::types::limits::MAX_TRANSACTION_BYTES;
use crate::types::{ClaimKey, ClaimRequest, Filter, Message, Micros, Wanted};

/// Who is claiming.
#[derive(Clone, Copy)]
pub struct Holder {
    pub token: u64,
    pub pid: u32,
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
}
