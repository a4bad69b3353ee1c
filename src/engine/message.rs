//! Reading a stored message, and making a caller's copy of it.

use super::payload::Body;
use super::records::{Envelope, Slot};
use super::{Engine, keys, missing_record};
use crate::error::Result;
use crate::types::{ClaimKey, Message, MessageId, system_time};

/// All that is stored under a message's sequence number.
pub struct Content {
    pub envelope: Envelope,
    pub body: Body,
}

impl Engine<'_, '_, '_> {
    pub(super) fn envelope(&self, sequence: u64) -> Result<Envelope> {
        self.read_existing(&keys::content(sequence))
    }

    pub(super) fn content(&self, sequence: u64) -> Result<Content> {
        let stored = self.read_with_payload(&keys::content(sequence))?;
        stored.map(|(envelope, body)| Content { envelope, body }).ok_or_else(missing_record)
    }

    /// Makes the copy for a caller, who must not see it before its enqueue is on disk.
    pub(super) fn deliver(
        &mut self,
        queue: &str,
        slot: &Slot,
        Content { envelope, body }: Content,
        claim: Option<ClaimKey>,
    ) -> Result<Message> {
        self.kv.depend_on(&keys::content(slot.sequence));
        Ok(Message {
            id: MessageId::from_bytes(envelope.id),
            queue: queue.into(),
            body: self.load(body)?,
            tags: envelope.tags,
            priority: slot.priority,
            attempt: slot.attempt(),
            enqueued_at: system_time(envelope.enqueued_at),
            due_at: slot.due_at.map(system_time),
            claim,
        })
    }
}
