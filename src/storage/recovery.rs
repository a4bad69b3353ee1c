//! Rebuilding the shared file from LMDB and the log, and deciding when that is needed.
//!
//! While any handle is open the shared file is kept right, or marked dirty. Once the last has gone,
//! anything may happen to the files. So a handle that closes seals the shared file with a digest,
//! and the first to open trusts it only if the digest, the boot, the log and LMDB all still agree.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::base::Generation;
use super::directory::DATA;
use super::format::{FEATURES_KEY, check_features};
use super::host::BootId;
use super::locked::{Locked, index_record};
use super::log::{Position, damaged_at, first_tail};
use crate::error::{Error, Result};
use crate::types::Micros;

/// Files may be removed at any time. And the kernel may drop an idle page, and read it again from
/// a disk that has damaged it since.
const CHECKS_HOLD_FOR: Micros = 100_000;

impl Locked<'_> {
    /// Rebuilds the index if its last writer did not finish. Then, after a checkpoint, and from
    /// time to time, it checks the store's files and features, and lets old checks of pages lapse.
    pub fn repair(&mut self) -> Result<()> {
        let is_dirty = self.state.dirty.get() != 0;
        let is_checked = self.since < self.private.checked_until
            && self.state.salt.get() == self.private.checked_salt;
        if is_checked && !is_dirty {
            return Ok(());
        }
        self.check_files()?;
        self.private.base.forget_checks();
        self.check_features()?;
        if is_dirty {
            self.rebuild()?;
        }
        self.private.checked_salt = self.generation()?.salt;
        self.private.checked_until = self.since + CHECKS_HOLD_FOR;
        Ok(())
    }

    pub(super) fn check_files(&self) -> Result<()> {
        self.storage.check_in_place()?;
        self.storage.directory.check_still_has(DATA, self.private.base.file_id()?)
    }

    fn check_features(&mut self) -> Result<()> {
        check_features(self.private.base.snapshot()?.get(FEATURES_KEY)?)
    }

    /// LMDB's, which must be the log's too: a damaged meta page can pass an older tree for the newest.
    pub(super) fn generation(&mut self) -> Result<Generation> {
        Some(self.private.base.snapshot()?.generation()?)
            .filter(|generation| generation.salt == self.state.salt.get())
            .ok_or_else(|| Error::corrupt("its data.mdb is not as the last checkpoint left it"))
    }

    /// For the first handle: takes over a shared file that nobody has been looking after.
    pub fn take_over(&mut self) -> Result<()> {
        self.check_features()?;
        if !self.is_as_sealed().unwrap_or(false) {
            self.state.words().iter().for_each(|word| word.set(0));
            self.mark_dirty();
        }
        self.repair()
    }

    fn is_as_sealed(&mut self) -> Result<bool> {
        let generation = self.private.base.snapshot()?.generation()?;
        self.log.check_belongs_to(generation)?;
        Ok(Some(self.storage.shared.header().seal.get()) == self.digest()
            && self.state.dirty.get() == 0
            && self.state.written().generation() == generation.number
            && first_tail(generation.salt).after_all_records(self.log.bytes()) == self.tail())
    }

    pub fn seal(&self) {
        self.storage.shared.header().seal.set(self.digest().unwrap_or_default());
    }

    /// `None` if we could not tell a seal from before a power cut.
    fn digest(&self) -> Option<u64> {
        let (BootId::Machine(boot) | BootId::Container(boot)) = self.storage.boot_id else {
            return None;
        };
        let state = self.state.words().map(|word| word.get().to_le_bytes());
        let circumstances = boot ^ self.storage.log.identity;
        Some(xxh3_64_with_seed(
            self.index.bytes(),
            xxh3_64_with_seed(state.as_flattened(), circumstances),
        ))
    }

    fn rebuild(&mut self) -> Result<()> {
        self.storage.shared.header().notifier.notify_everyone();
        self.storage.shared.waitlist().notify_everyone();
        let base = self.private.base.snapshot()?;
        let generation = base.generation()?;
        self.log.check_belongs_to(generation)?;
        // We cannot know how much of either file is on disk, or what lies beyond the log's tail.
        // A checkpoint settles both, and the next writer has to begin with one.
        self.state.poisoned.raise_to(generation.number);

        self.index.clear();
        let (log, mut tail) = (self.log.bytes(), first_tail(generation.salt));
        while let Some(after) = tail.after_record(log) {
            index_record(&mut self.index, &base, log, tail, after)?;
            tail = after;
        }
        let lost_a_published_record =
            Position::new(generation.number, tail.offset) < self.state.written();
        if lost_a_published_record || tail.was_synced_past(log) {
            return Err(damaged_at(tail.offset));
        }
        self.publish(generation.number, tail, true);
        Ok(())
    }
}
