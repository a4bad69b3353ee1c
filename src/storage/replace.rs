//! Filling a new `data.mdb`, and putting it in the place of the present one.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::base::{Base, GENERATION_KEY, Generation, WriteSize};
use super::directory::{DATA, REPAGED_DATA};
use super::locked::Locked;
use super::snapshot::Snapshot;
use super::{Key, Storage, successor};
use crate::error::{Error, IoContext, Result};

/// What one hold of the lock reads, and what one LMDB transaction writes.
pub const SLICE_BYTES: usize = 256 << 10;
const BATCH_BYTES: usize = 8 << 20;
/// Roughly what an entry costs beside its key and value.
const ENTRY_BYTES: usize = 64;

/// The file that is being filled.
pub struct Target<'s> {
    storage: &'s Storage,
    base: Base,
    batch: BTreeMap<Key, Option<Vec<u8>>>,
    pub bytes: usize,
}

impl<'s> Target<'s> {
    pub fn new(storage: &'s Storage, base: Base) -> Self {
        Self { storage, base, batch: BTreeMap::new(), bytes: 0 }
    }

    pub fn take(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.bytes += ENTRY_BYTES + key.len() + value.map_or(0, <[u8]>::len);
        self.batch.insert(key.into(), value.map(<[u8]>::to_vec));
    }

    /// Takes one slice's worth of the entries from `from` through `last`, and says where to go on.
    pub fn take_range(
        &mut self,
        base: &Snapshot,
        mut from: Key,
        last: &[u8],
    ) -> Result<Option<Key>> {
        let enough = self.bytes + SLICE_BYTES;
        while self.bytes < enough {
            let Some((key, value)) = base.seek(&from)?.filter(|(key, _)| *key <= last) else {
                return Ok(None);
            };
            self.take(key, Some(value));
            from = successor(key);
        }
        Ok(Some(from))
    }

    pub fn write_if_full(&mut self) -> Result<()> {
        if self.bytes < BATCH_BYTES { Ok(()) } else { self.write(None) }
    }

    pub fn write(&mut self, generation: Option<Generation>) -> Result<()> {
        let size_bound =
            WriteSize { keys: self.batch.len(), bytes: std::mem::take(&mut self.bytes) };
        let (puts, deletes): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.batch).into_iter().partition(|(_, value)| value.is_some());
        let updates = (deletes.into_iter().chain(puts))
            .map(|(key, value)| Ok((key.into_vec().into(), value.map(Cow::Owned))));
        self.base.write(&*self.storage.host, updates, size_bound, generation)
    }

    /// An old copy of a page can pass for the page, and then only the count shows what is missing.
    pub fn check_count(&mut self, expected: usize) -> Result<()> {
        match self.base.entry_count()? {
            found if found == expected => Ok(()),
            found => Err(Error::corrupt(format_args!(
                "its data.mdb yields {found} of its {expected} entries"
            ))),
        }
    }

    pub fn finish(mut self) -> Result<()> {
        self.base.secure_room(&*self.storage.host, 0).map(drop)
    }
}

impl Locked<'_> {
    /// Replaces `data.mdb` with a file that has the same entries on pages of our own size. It holds
    /// the lock throughout, which costs little, since nobody can write until it is done.
    pub(super) fn repage(&mut self) -> Result<()> {
        let Storage { directory, host, .. } = self.storage;
        let mut copy = || {
            let base = Base::create(directory, REPAGED_DATA, &**host, Generation::first()?)?;
            let mut target = Target::new(self.storage, base);
            let snapshot = self.private.base.snapshot()?;
            let (mut from, last) = (Some(successor(GENERATION_KEY)), snapshot.last_key()?);
            while let Some(start) = from {
                from = target.take_range(&snapshot, start, last)?;
                target.write_if_full()?;
            }
            self.finish_copy(target, &directory.join(REPAGED_DATA))
        };
        copy().inspect_err(|_| drop(fs::remove_file(directory.join(REPAGED_DATA))))
    }

    /// Puts `target`, which is at `path` and has taken every entry, in the place of `data.mdb`.
    pub(super) fn finish_copy(&mut self, mut target: Target, path: &Path) -> Result<()> {
        target.write(Some(self.generation()?))?;
        target.check_count(self.private.base.entry_count()?)?;
        target.finish()?;
        self.replace_base(path)
    }

    /// Whether or not this is cut short, every handle opens whichever file has the name.
    pub(super) fn replace_base(&mut self, with: &Path) -> Result<()> {
        self.check_files()?;
        let Storage { directory, host, shared, .. } = self.storage;
        let old = directory.open(DATA)?;
        directory.copy_ownership(&File::open(with).cannot("open the new data.mdb")?)?;
        let replacements = &shared.header().copy.replacements;
        replacements.set(replacements.get().wrapping_add(1));
        fs::rename(with, directory.join(DATA)).cannot("replace data.mdb")?;
        directory.sync(&**host)?;
        // Idle handles would keep its space taken. They never touch it again.
        if old.metadata().is_ok_and(|old| old.nlink() == 0) {
            old.set_len(0).cannot("empty the old data.mdb")?;
        }
        // Until now there may have been no room for the new file's reserve.
        self.follow_replacement()?;
        self.top_up_reserve();
        Ok(())
    }
}
