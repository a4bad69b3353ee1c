//! The items of an export, which are independent of the format, and restoring them to a store.

use super::Engine;
use super::keys;
use super::payload::Body;
use super::records::{Envelope, FailureRecord, Slot, StoredTotals};
use crate::error::{Error, Result};
use crate::types::limits::{self, MAX_BODY_BYTES};
use crate::types::refusals::{sequence_is_taken, store_is_not_empty};
use crate::types::{
    GROUP_TAG, KEY_TAG, Micros, Payload, REASON_TAG, SLOT_TAG, SettingChange, Tags, key_from_tag,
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

/// `next` is the number that an export says no message of it has reached.
pub fn check_next_sequence(next: u64) -> Result<()> {
    if (1..=MAX_NUMBER).contains(&next) {
        return Ok(());
    }
    Err(Error::invalid(format_args!("next_sequence is not from 1 to {MAX_NUMBER}")))
}

impl Item {
    /// Refuses what no store could hold.
    pub fn check(&self, next_sequence: u64) -> Result<()> {
        match self {
            Self::Queue { name: queue, .. } | Self::Totals { queue, .. } => {
                limits::check_queue_name(queue)
            }
            Self::DedupKey { queue, key, .. } => {
                limits::check_queue_name(queue).and(limits::check_dedup_key(key))
            }
            Self::Row { table, key, value } => {
                limits::check_table_name(table).and(limits::check_row(key, value.len())).map(drop)
            }
            Self::Message(StoredMessage { queue, slot, is_numbered, envelope, body, .. }) => {
                limits::check_queue_name(queue)?;
                limits::check_size("the body", body.len(), MAX_BODY_BYTES, "bytes")?;
                check_stored_tags(&envelope.tags)?;
                let is_out_of_range = *is_numbered && slot.sequence >= next_sequence;
                if is_out_of_range { Err(sequence_is_taken(slot.sequence)) } else { Ok(()) }
            }
        }
    }
}

fn check_stored_tags(tags: &Tags) -> Result<()> {
    let mut own = Vec::new();
    for (name, value) in tags {
        match name.as_str() {
            REASON_TAG => limits::check_tag(name, value)?,
            GROUP_TAG | SLOT_TAG => limits::check_group(value)?,
            KEY_TAG => limits::check_dedup_key(&key_from_tag(value))?,
            _ => own.push((name.as_str(), value.as_str())),
        }
    }
    limits::check_tags(own.into_iter())
}

impl Engine<'_, '_, '_> {
    pub fn check_is_empty(&mut self) -> Result<()> {
        let is_empty = self.queue_names("")?.is_empty() && self.table_names("")?.is_empty();
        if is_empty { Ok(()) } else { Err(store_is_not_empty()) }
    }

    /// Keeps the numbers below `next` for the messages that will be restored.
    pub fn reserve_sequences(&mut self, next: u64) {
        self.write(keys::counter(), &next);
    }

    /// The item has been checked. No `max_length` applies.
    pub fn restore(&mut self, item: Item) -> Result<()> {
        self.kv.needs_room();
        match item {
            Item::Queue { name, settings } => self.configure(&name, &settings),
            Item::Totals { queue, totals } => {
                let mut queue = self.queue_or_new(&queue)?;
                *queue.totals() = totals;
                self.save(queue);
                Ok(())
            }
            Item::Message(message) => self.restore_message(message),
            Item::DedupKey { queue, key, expires_at } => {
                let (queue, sequence) = (self.queue_or_new(&queue)?, self.take_numbers(1)?);
                self.file_key(&queue, &key, (expires_at, sequence))?;
                self.save(queue);
                Ok(())
            }
            Item::Row { table, key, value } => {
                self.write_row(&table, &key, Some(Payload::copy_of(&value)?))
            }
        }
    }

    fn restore_message(&mut self, message: StoredMessage) -> Result<()> {
        let StoredMessage { queue, mut slot, is_numbered, mut envelope, body, mut failures } =
            message;
        if [GROUP_TAG, SLOT_TAG].iter().any(|tag| envelope.tags.contains_key(*tag)) {
            self.kv.require_extensible("group")?;
        }
        if !self.kv.is_extensible() {
            envelope.tags.remove(KEY_TAG);
        }
        if !is_numbered {
            slot.sequence = self.take_numbers(1)?;
        } else if self.kv.get(&keys::content(slot.sequence))?.is_some() {
            return Err(sequence_is_taken(slot.sequence));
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
