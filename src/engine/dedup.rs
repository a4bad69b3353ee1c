//! Dedup keys: remembered for a window after their enqueue, whatever becomes of its message.

use super::keys::{self, Compose};
use super::queue::Queue;
use super::{Engine, missing_record};
use crate::error::Result;
use crate::storage::Key;
use crate::types::Micros;

/// When a key's window ends, and the sequence number that makes its expiry entry unique.
pub type Window = (Micros, u64);

pub fn expiry_key((ends_at, sequence): Window) -> Key {
    keys::dedup_expiries().number(ends_at).number(sequence)
}

impl Engine<'_, '_, '_> {
    pub(super) fn is_duplicate(&self, queue: &Queue, key: &[u8]) -> Result<bool> {
        if queue.record.settings.dedup_window() == 0 {
            return Ok(false);
        }
        let window: Option<Window> = self.read(&keys::dedup(queue.record.id, key))?;
        Ok(window.is_some_and(|(ends_at, _)| self.now.wall < ends_at))
    }

    pub(super) fn remember_key(&mut self, queue: &Queue, key: &[u8], sequence: u64) -> Result<()> {
        // Forgetting faster than we remember keeps up even where nothing ever dequeues.
        self.forget_expired_keys(2)?;
        let Some(ends_at) = self.after(queue.record.settings.dedup_window()) else { return Ok(()) };
        self.file_key(queue, key, (ends_at, sequence))
    }

    pub(super) fn file_key(&mut self, queue: &Queue, key: &[u8], window: Window) -> Result<()> {
        let key = keys::dedup(queue.record.id, key);
        if let Some(expired) = self.read(&key)? {
            self.kv.delete(expiry_key(expired));
        }
        self.kv.put(expiry_key(window), key.to_vec());
        self.write(key, &window);
        Ok(())
    }

    pub(super) fn forget_expired_keys(&mut self, at_most: usize) -> Result<()> {
        let expiries = keys::dedup_expiries();
        for _ in 0..at_most {
            let first = self.kv.seek(&expiries, &expiries)?;
            let is_over = |entry: &Key| keys::last_two_numbers(entry).0 <= self.now.wall;
            let Some(entry) = first.filter(is_over) else { break };
            let key = Key::from_slice(self.kv.get(&entry)?.ok_or_else(missing_record)?);
            self.kv.delete(key);
            self.kv.delete(entry);
        }
        Ok(())
    }
}
