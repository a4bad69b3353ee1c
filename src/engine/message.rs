//! Reading a stored message, and making a caller's copy of it.

use super::payload::Body;
use super::records::{Chunks, Envelope, FailureRecord, Slot};
use super::{Engine, keys, missing_record};
use crate::error::Result;
use crate::types::{
    ClaimKey, Failure, Filter, GROUP_TAG, KEY_TAG, Message, MessageId, system_time,
};

/// All that is stored under a message's sequence number.
pub struct Content {
    pub envelope: Envelope,
    pub body: Body,
}

impl Envelope {
    pub(super) fn passes(&self, filter: &Filter) -> bool {
        filter.accepts(&self.id, &self.tags)
    }
}

impl Engine<'_, '_, '_> {
    pub(super) fn envelope(&self, sequence: u64) -> Result<Envelope> {
        self.read_existing(&keys::content(sequence))
    }

    pub(super) fn content(&self, sequence: u64) -> Result<Content> {
        let stored = self.read_with_payload(&keys::content(sequence))?;
        stored.map(|(envelope, body)| Content { envelope, body }).ok_or_else(missing_record)
    }

    /// Deletes a message that is neither placed nor claimed, and `chunks` if its body is to go too.
    pub(super) fn delete_message(&mut self, slot: &Slot, chunks: Option<Chunks>) {
        self.delete_chunks(chunks);
        self.delete_failures(slot);
        self.kv.delete(keys::content(slot.sequence));
    }

    /// Makes the copy for a caller, who must not see it before its enqueue is on disk.
    pub(super) fn deliver(
        &mut self,
        queue: &str,
        slot: &Slot,
        Content { mut envelope, body }: Content,
        claim: Option<ClaimKey>,
    ) -> Result<Message> {
        self.kv.depend_on(&keys::content(slot.sequence));
        let body = self.load(body)?;
        self.spend_on_message(body.len());
        envelope.tags.remove(KEY_TAG);
        let failure = |FailureRecord { at, host, pid, cause }| Failure {
            at: system_time(at),
            host,
            pid,
            cause,
        };
        Ok(Message {
            id: MessageId::from_bytes(envelope.id),
            queue: queue.into(),
            body,
            group: envelope.tags.remove(GROUP_TAG),
            failures: self.failures(slot)?.into_iter().map(failure).collect(),
            tags: envelope.tags,
            priority: slot.priority,
            attempt: slot.attempt(),
            enqueued_at: system_time(envelope.enqueued_at),
            due_at: slot.due_at.map(system_time),
            claim,
        })
    }
}
