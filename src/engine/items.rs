//! The items of an export, which are independent of the format, and restoring them to a store.

use super::Engine;
use super::keys;
use super::payload::Body;
use super::records::{Envelope, FailureRecord, Slot, StoredTotals};
use super::replace::key_from_tag;
use crate::error::{Error, Result};
use crate::types::limits::{self, MAX_BODY_BYTES};
use crate::types::{
    GROUP_TAG, KEY_TAG, Micros, Payload, REASON_TAG, SLOT_TAG, SettingChange, Tags,
};

/// Leaves the counter far from overflowing.
const MAX_NUMBER: u64 = 1 << 62;

pub enum Item {
    Queue { name: String, settings: Vec<SettingChange> },
    Totals { queue: String, totals: StoredTotals },
    Message(StoredMessage),
    DedupKey { queue: String, key: Vec<u8>, expires_at: Micros },
    Row { table: String, key: Vec<u8>, value: Vec<u8> },
}

/// A message without its claim, if it had one.
pub struct StoredMessage {
    pub queue: String,
    pub slot: Slot,
    /// Whether `slot.sequence` is its place in commit order. If not, it goes last.
    pub is_numbered: bool,
    pub envelope: Envelope,
    pub body: Vec<u8>,
    pub failures: Vec<FailureRecord>,
}

impl Engine<'_, '_, '_> {
    pub fn check_is_empty(&mut self) -> Result<()> {
        if self.queue_names("")?.is_empty() && self.table_names("")?.is_empty() {
            return Ok(());
        }
        let message = "the store has queues or tables already; import into a new one, with --store";
        Err(Error::invalid(message))
    }

    /// Keeps the numbers below `next` for the messages that will be restored.
    pub fn reserve_sequences(&mut self, next: u64) -> Result<()> {
        if !(1..=MAX_NUMBER).contains(&next) {
            return Err(Error::invalid(format_args!(
                "next_sequence is not from 1 to {MAX_NUMBER}"
            )));
        }
        self.write(keys::counter(), &next);
        Ok(())
    }

    /// `reserved` is what `reserve_sequences` was given. No `max_length` applies.
    pub fn restore(&mut self, item: Item, reserved: u64) -> Result<()> {
        self.kv.needs_room();
        match item {
            Item::Queue { name, settings } => {
                limits::check_queue_name(&name)?;
                self.configure(&name, &settings)
            }
            Item::Totals { queue, totals } => {
                limits::check_queue_name(&queue)?;
                let mut queue = self.queue_or_new(&queue)?;
                *queue.totals() = totals;
                self.save(queue);
                Ok(())
            }
            Item::Message(message) => self.restore_message(message, reserved),
            Item::DedupKey { queue, key, expires_at } => {
                limits::check_queue_name(&queue).and(limits::check_dedup_key(&key))?;
                let (queue, sequence) = (self.queue_or_new(&queue)?, self.take_numbers(1)?);
                self.file_key(&queue, &key, (expires_at, sequence))?;
                self.save(queue);
                Ok(())
            }
            Item::Row { table, key, value } => {
                limits::check_table_name(&table).and(limits::check_row(&key, value.len()))?;
                self.write_row(&table, &key, Some(Payload::copy_of(&value)?))
            }
        }
    }

    fn check_stored_tags(&self, tags: &Tags) -> Result<()> {
        let mut own = Vec::new();
        for (name, value) in tags {
            match name.as_str() {
                REASON_TAG => limits::check_tag(name, value)?,
                GROUP_TAG | SLOT_TAG => {
                    limits::check_group(value).and(self.kv.require_extensible("group"))?
                }
                KEY_TAG => limits::check_dedup_key(&key_from_tag(value))?,
                _ => own.push((name.as_str(), value.as_str())),
            }
        }
        limits::check_tags(own.into_iter())
    }

    fn restore_message(&mut self, message: StoredMessage, reserved: u64) -> Result<()> {
        let StoredMessage { queue, mut slot, is_numbered, mut envelope, body, mut failures } =
            message;
        limits::check_queue_name(&queue)?;
        limits::check_size("the body", body.len(), MAX_BODY_BYTES, "bytes")?;
        self.check_stored_tags(&envelope.tags)?;
        if !self.kv.is_extensible() {
            envelope.tags.remove(KEY_TAG);
        }
        let given = slot.sequence;
        if !is_numbered {
            slot.sequence = self.take_numbers(1)?;
        } else if given >= reserved || self.kv.get(&keys::content(given))?.is_some() {
            return Err(Error::invalid(format_args!(
                "the sequence {given} is another message's, or not below next_sequence; leave it out"
            )));
        }
        failures.iter_mut().for_each(|it| it.cause = limits::clip_cause(&it.cause));
        slot.was_claimed |= self.write_failures(slot.sequence, &failures);
        let mut queue = self.queue_or_new(&queue)?;
        self.write_with_payload(
            keys::content(slot.sequence),
            &envelope,
            Body::InMemory(Payload::copy_of(&body)?),
        )?;
        self.place(&mut queue, &slot, &envelope.tags)?;
        self.save(queue);
        Ok(())
    }
}
