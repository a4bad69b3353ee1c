//! The store as the holder of its lock has it, and the way a transaction is committed.
//!
//! A writer marks the shared file dirty before it changes anything, and clean when the log and the
//! index agree again. If it dies or fails in between, the next holder rebuilds the index.

use std::sync::MutexGuard;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Duration;

use super::Storage;
use super::base::{Base, WriteSize};
use super::format::Format;
use super::index::{Index, ValueRef};
use super::log::{FIRST_RECORD, LOG_BYTES, Log, Position};
use super::record::{self, Tail};
use super::shared::LogState;
use super::snapshot::Snapshot;
use super::txn::{Changes, Txn};
use crate::error::{Error, ErrorKind, Result};
use crate::mutex::lock;
use crate::types::Micros;

/// What a handle keeps to itself.
pub struct Private {
    pub base: Base,
    /// The count of replacements as of which `base` is the store's file.
    pub replacements: Option<u64>,
    pub format: Format,
    /// When the handle must check the store again, on the boot clock. See `Locked::repair`.
    pub checked_until: Micros,
    /// The salt of the generation that was checked.
    pub checked_salt: u64,
    /// The buffer that records are encoded in.
    pub record: Vec<u8>,
}

impl Private {
    pub fn new(base: Base, format: Format) -> Self {
        Self {
            base,
            replacements: None,
            format,
            checked_until: 0,
            checked_salt: 0,
            record: Vec::new(),
        }
    }
}

pub struct Locked<'a> {
    pub(super) storage: &'a Storage,
    pub(super) state: &'a LogState,
    pub(super) log: Log<'a>,
    pub(super) index: Index<'a>,
    pub(super) private: MutexGuard<'a, Private>,
    /// When the lock was taken, on the boot clock.
    pub(super) since: Micros,
    /// Last, so that it is dropped last.
    _unlock: Unlock<'a>,
}

struct Unlock<'a>(&'a Storage);

impl Drop for Unlock<'_> {
    fn drop(&mut self) {
        let header = self.0.shared.header();
        if std::thread::panicking() {
            header.log.dirty.set(1);
        }
        header.lock.release();
    }
}

impl<'a> Locked<'a> {
    /// Takes the lock, and leaves the shared file as it finds it.
    pub fn acquire(storage: &'a Storage, timeout: Duration) -> Result<Self> {
        let header = storage.shared.header();
        header.lock.acquire(&storage.liveness, timeout)?;
        // SAFETY: the lock is ours until `_unlock` is dropped, after these, and is not reentrant.
        let (log, arena) = unsafe { (storage.log.contents(), storage.shared.arena()) };
        let mut locked = Self {
            storage,
            state: &header.log,
            log,
            index: Index::over(arena),
            private: lock(&storage.private),
            since: storage.host.boot_clock(),
            _unlock: Unlock(storage),
        };
        locked.follow_replacement().map(|()| locked)
    }

    pub fn begin(&mut self) -> Result<Txn<'_, 'a>> {
        Ok(Txn {
            began_at: self.since,
            format: self.private.format,
            header: self.storage.shared.header(),
            waitlist: self.storage.shared.waitlist(),
            log: &self.log,
            index: &mut self.index,
            base: self.private.base.snapshot()?,
            changes: Changes::default(),
            depends_on: Position::default(),
        })
    }

    /// Makes `changes` visible to everyone. They are durable once `state.written` is confirmed.
    pub fn commit(&mut self, changes: Changes) -> Result<()> {
        let (mut size_bound, mut charge) = (WriteSize { keys: 0, bytes: record::HEADER_BYTES }, 0);
        for change in changes.iter() {
            size_bound.keys += 1;
            size_bound.bytes += record::change_bytes(change);
            charge += Index::charge_for(change.0);
        }
        let fits = |locked: &Self| {
            !changes.needs_checkpoint
                && locked.tail().offset + size_bound.bytes <= LOG_BYTES
                && locked.index.can_afford(charge)
        };
        let is_poisoned = self.state.is_poisoned(self.state.written());
        if is_poisoned || (!fits(self) && self.tail().offset > FIRST_RECORD) {
            self.checkpoint()?;
        }
        let is_oversized = !fits(self);
        if changes.needs_room && (is_oversized || self.state.short_of_space.get() != 0) {
            self.require_room(if is_oversized {
                size_bound.bytes + size_bound.bytes / 2
            } else {
                0
            })?;
        }

        self.mark_dirty();
        // Before the write: should we die after it, the listeners are already at the lock.
        self.storage.shared.header().notifier.notify(&changes.topics);
        self.storage.shared.waitlist().notify(&changes.topics);
        if is_oversized {
            return self.write_as_checkpoint(changes, size_bound);
        }
        let in_doubt = |cause| Error::new(ErrorKind::UnknownOutcome, cause);
        match self.append(&changes) {
            Ok(after) => self.enter(after, changes.is_durable).map_err(in_doubt),
            // The record may or may not be in the log. A new generation makes that moot.
            Err(cause) => {
                self.checkpoint().map_err(|_| in_doubt(cause))?;
                self.write_as_checkpoint(changes, size_bound)
            }
        }
    }

    fn append(&mut self, changes: &Changes) -> Result<Tail> {
        let (host, before) = (&*self.storage.host, self.tail());
        let synced = Position(self.state.synced.get()).offset();
        let record = &mut self.private.record;
        let after = before.encode(changes.iter(), synced, record);
        self.log.write(host, record, before.offset).map(|()| after)
    }

    fn enter(&mut self, after: Tail, is_durable: bool) -> Result<()> {
        let before = self.tail();
        let base = self.private.base.snapshot()?;
        index_record(&mut self.index, &base, self.log.bytes(), before, after)?;
        self.publish(self.state.written().generation(), after, is_durable);
        Ok(())
    }

    fn require_room(&mut self, bytes: usize) -> Result<()> {
        let host = &*self.storage.host;
        let mut has_room = self.private.base.secure_room(host, bytes)?;
        // What has been deleted keeps its pages until a checkpoint.
        if !has_room && self.index.tombstones().next().is_some() {
            self.checkpoint()?;
            has_room = self.private.base.secure_room(host, bytes)?;
        }
        if !has_room {
            return Err(Error::new(
                ErrorKind::Full,
                "the store's disk is full; consume some messages, or free some space",
            ));
        }
        self.state.short_of_space.set(0);
        Ok(())
    }

    pub(super) fn tail(&self) -> Tail {
        let LogState { salt, chain, .. } = self.state;
        Tail { salt: salt.get(), offset: self.state.written().offset(), chain: chain.get() }
    }

    pub(super) fn mark_dirty(&self) {
        self.state.dirty.set(1);
        fence(SeqCst);
    }

    /// Declares that the index covers the log up to `tail`.
    pub(super) fn publish(&self, generation: u64, tail: Tail, is_durable: bool) {
        let position = Position::new(generation, tail.offset);
        self.state.salt.set(tail.salt);
        self.state.chain.set(tail.chain);
        self.state.written.set(position.0);
        if is_durable {
            self.state.last_durable.set(position.0);
        }
        self.state.dirty.set(0);
    }
}

/// Enters the record between two tails in the index.
pub fn index_record(
    index: &mut Index,
    base: &Snapshot,
    log: &[u8],
    before: Tail,
    after: Tail,
) -> Result<()> {
    for ((key, value), offset) in record::changes(log, before.offset, after.offset) {
        if let Some(value) = value {
            let checksum = record::entry_checksum(key, value);
            index.put(key, ValueRef { offset, length: value.len(), checksum });
        } else if !index.remove(key) || base.contains(key)? {
            index.add_tombstone(key);
        }
    }
    Ok(())
}
