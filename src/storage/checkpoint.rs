//! Checkpoints: folding the log into LMDB, so that the log can start over.
//!
//! The LMDB transaction that raises the generation is synced before the log is touched again. So
//! the disk always holds either the old generation with its log, or the new one.

use std::borrow::Cow;

use super::base::{Generation, Update, WriteSize};
use super::index::Index;
use super::layout::admits;
use super::locked::Locked;
use super::log::{FIRST_RECORD, Log, Position, first_tail};
use super::txn::Changes;
use crate::error::{Error, ErrorKind, Result};

/// How many keys, each on a page of its own, one LMDB transaction may change: to keep the heap
/// small, and to fit in the reserve of a full disk.
const PAGES_IN_MEMORY: usize = 3000;
const PAGES_IN_RESERVE: usize = 64;

impl Locked<'_> {
    /// Makes everything written so far durable, without relying on the log's file being so.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.check_files()?;
        let next = self.generation()?.next()?;
        self.storage.note_changes(lengths(&self.index).map(|(key, _)| key));
        self.mark_dirty();
        let folded = self.repaging_if_stuck(|locked| locked.fold_as_room_allows(next));
        // Whether or not the fold happened, the store holds the same keys.
        folded.map_err(|error| match error.kind() {
            ErrorKind::UnknownOutcome => Error::new(ErrorKind::Io, error),
            _ => error,
        })?;
        self.start(next);
        Ok(())
    }

    /// Commits `changes` straight to LMDB. The log must be empty.
    pub(super) fn write_as_checkpoint(
        &mut self,
        changes: Changes,
        size_bound: WriteSize,
    ) -> Result<()> {
        self.check_files()?;
        let next = self.generation()?.next()?;
        self.storage.note_changes(changes.iter().map(|(key, _)| key));
        self.mark_dirty();
        let host = &*self.storage.host;
        if self.private.base.has_large_pages()? {
            self.repaging_if_stuck(|locked| {
                let updates =
                    changes.iter().map(|(key, value)| Ok((key.into(), value.map(Cow::from))));
                locked.private.base.write(host, updates, size_bound, Some(next))
            })?;
        } else {
            // No second try can be needed, so each value is freed as LMDB takes its copy.
            let deletes = changes.deletes.into_keys().map(|key| (key, None));
            let puts = changes.puts.into_iter().map(|(key, value)| (key, Some(Cow::Owned(value))));
            let updates =
                deletes.chain(puts).map(|(key, value)| Ok((key.into_vec().into(), value)));
            self.private.base.write(host, updates, size_bound, Some(next))?;
        }
        self.start(next);
        Ok(())
    }

    /// Repeats `write` on a new file, if LMDB cannot do it with the large pages of an older one.
    fn repaging_if_stuck(&mut self, write: impl Fn(&mut Self) -> Result<()>) -> Result<()> {
        match write(self) {
            Err(error)
                if error.kind() == ErrorKind::Internal
                    && self.private.base.has_large_pages()? =>
            {
                self.repage().and_then(|()| write(self))
            }
            written => written,
        }
    }

    fn fold_as_room_allows(&mut self, next: Generation) -> Result<()> {
        let first_try = if self.is_scattered()? && !self.state.is_poisoned(self.state.written()) {
            self.fold_in_slices(PAGES_IN_MEMORY, next)
        } else {
            self.fold(usize::MAX, next)
        };
        match first_try {
            // LMDB reports a short write on a full disk as an I/O error.
            Err(error) if matches!(error.kind(), ErrorKind::Full | ErrorKind::Io) => {
                self.fold_in_slices(PAGES_IN_RESERVE, next)
            }
            folded => folded,
        }
    }

    /// Whether the log's keys fall on more pages than we want in memory, judging by a sample.
    fn is_scattered(&mut self) -> Result<bool> {
        const ONE_IN: usize = 61;
        let keys: Vec<&[u8]> = lengths(&self.index).map(|(key, _)| key).collect();
        let (base, mut pages) = (self.private.base.snapshot()?, 0);
        for pair in keys.windows(2).step_by(ONE_IN) {
            pages += ONE_IN * usize::from(!admits(base.bounds_around(pair[0])?, pair[1]));
        }
        Ok(pages > PAGES_IN_MEMORY)
    }

    /// LMDB copies every page that it changes, to memory and then to disk, and there may be no room
    /// for all the copies at once. Small transactions reuse each other's pages. Stopping halfway is
    /// harmless once the log is on disk, since replaying it over LMDB gives the same keys either way.
    fn fold_in_slices(&mut self, keys_per_slice: usize, next: Generation) -> Result<()> {
        let tail = self.tail();
        self.log.rewrite_and_sync(&*self.storage.host, tail)?;
        self.fold(keys_per_slice, next)
    }

    fn fold(&mut self, keys_per_slice: usize, next: Generation) -> Result<()> {
        let (mut keys_left, bytes) = lengths(&self.index)
            .fold((0, 0), |(keys, bytes), (key, length)| (keys + 1, bytes + key.len() + length));
        let mut updates = updates(&self.index, &self.log);
        loop {
            let size_bound = WriteSize { keys: keys_left.min(keys_per_slice), bytes };
            keys_left -= size_bound.keys;
            let slice = updates.by_ref().take(size_bound.keys);
            let generation = (keys_left == 0).then_some(next);
            self.private.base.write(&*self.storage.host, slice, size_bound, generation)?;
            if keys_left == 0 {
                return Ok(());
            }
        }
    }

    pub(super) fn top_up_reserve(&mut self) {
        let has_room = self.private.base.secure_room(&*self.storage.host, 0).unwrap_or(false);
        self.state.short_of_space.set(u64::from(!has_room));
    }

    /// Begins a generation that LMDB has on disk. That cannot be undone, so this cannot fail.
    fn start(&mut self, generation: Generation) {
        self.top_up_reserve();
        if self.log.label(&*self.storage.host, generation).is_err() {
            self.state.poisoned.raise_to(generation.number);
        }
        self.index.clear();
        self.state.synced.raise_to(Position::new(generation.number, FIRST_RECORD).0);
        self.publish(generation.number, first_tail(generation.salt), true);
    }
}

/// Each changed key, with the length of its value.
fn lengths<'a>(index: &'a Index) -> impl Iterator<Item = (&'a [u8], usize)> {
    let deletes = index.tombstones().map(|key| (key, 0));
    deletes.chain(index.puts().map(|(key, spot)| (key, spot.length)))
}

pub(super) fn updates<'a>(
    index: &'a Index,
    log: &'a Log,
) -> impl Iterator<Item = Result<Update<'a>>> {
    let deletes = index.tombstones().map(|key| Ok((key.into(), None)));
    deletes
        .chain(index.puts().map(|(key, spot)| Ok((key.into(), Some(log.value(key, spot)?.into())))))
}
