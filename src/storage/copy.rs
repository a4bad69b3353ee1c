//! Copying the store while writers go on, for a backup or to replace `data.mdb` with a smaller file.
//!
//! LMDB runs without its table of readers, so no snapshot outlives the lock. The copy is therefore
//! made in slices, each of which sees another state. Meanwhile every checkpoint notes the keys that
//! it changes (`notes`), and those are copied again, the last of them without letting go of the lock.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, Instant};

use super::base::{Base, GENERATION_KEY, Generation, WriteSize};
use super::checkpoint::updates;
use super::directory::{DATA, Directory, IMPORT, NEW_DATA, NOTES};
use super::locked::Locked;
use super::log::LogFile;
use super::notes::{GIVEN_UP, noted_keys};
use super::snapshot::Snapshot;
use super::{Key, Storage, Txn, successor};
use crate::error::{Error, ErrorKind, IoContext, Result};

/// What one hold of the lock reads, and what one LMDB transaction writes.
const SLICE_BYTES: usize = 256 << 10;
const BATCH_BYTES: usize = 8 << 20;
/// Roughly what an entry costs beside its key and value.
const ENTRY_BYTES: usize = 64;
/// So few notes are followed under the lock.
const FEW_NOTES_BYTES: u64 = 16 << 10;

/// The sole right to the store's scratch files, which go with it.
struct Copier<'s> {
    storage: &'s Storage,
    token: u64,
    notes: File,
    /// How much of the notes has been followed.
    followed: u64,
}

impl<'s> Copier<'s> {
    fn begin(storage: &'s Storage) -> Result<Self> {
        let (locked, header) = (storage.lock()?, &storage.shared.header().copy);
        locked.check_files()?;
        if storage.liveness.alive_until(header.copier.get())?.is_some() {
            let message = "a backup, a compaction or an import is under way; try again later";
            return Err(Error::new(ErrorKind::Busy, message));
        }
        storage.directory.remove_scratch();
        let (token, notes) = (storage.liveness.new_token()?, storage.directory.create(NOTES)?);
        storage.directory.copy_ownership(&notes)?;
        header.noted.set(0);
        header.copier.set(token);
        Ok(Self { storage, token, notes, followed: 0 })
    }

    /// Makes `target` equal to `data.mdb` once its batch is written, and returns holding the lock.
    fn copy_to(&mut self, target: &mut Target) -> Result<Locked<'s>> {
        // Keys that are added later are in the notes.
        let last = self.storage.lock()?.private.base.snapshot()?.last_key()?.to_vec();
        let mut from = Some(successor(GENERATION_KEY));
        while let Some(start) = from.take() {
            from = self.slice(target, |_, base, target| target.take_range(base, start, &last))?;
        }
        let mut behind_before = u64::MAX;
        loop {
            let end = self.noted()?;
            let behind = end - self.followed;
            // Writers that outrun the copy have to wait for it.
            if behind < FEW_NOTES_BYTES || behind > behind_before / 4 * 3 {
                break;
            }
            while self.followed < end {
                self.slice(target, Self::follow_notes)?;
            }
            behind_before = behind;
        }
        target.write(None)?;
        let mut locked = self.storage.lock()?;
        while self.followed < self.noted()? {
            self.follow_notes(&locked.private.base.snapshot()?, target)?;
            target.write_if_full()?;
        }
        locked.generation().map(|_| locked)
    }

    fn slice<T>(
        &mut self,
        target: &mut Target,
        read: impl FnOnce(&mut Self, &Snapshot, &mut Target) -> Result<T>,
    ) -> Result<T> {
        let mut locked = self.storage.lock()?;
        let began = Instant::now();
        let answer = read(self, &locked.private.base.snapshot()?, target)?;
        let held_others_up = self.storage.shared.header().lock.is_awaited();
        drop(locked);
        if held_others_up {
            std::thread::sleep(began.elapsed().min(Duration::from_millis(50)));
        }
        target.write_if_full().map(|()| answer)
    }

    fn noted(&self) -> Result<u64> {
        let noted = self.storage.shared.header().copy.noted.get();
        if noted == GIVEN_UP {
            let message = "a writer could not note its changes for the copy; is the disk full?";
            return Err(Error::new(ErrorKind::Io, message));
        }
        Ok(noted)
    }

    fn follow_notes(&mut self, base: &Snapshot, target: &mut Target) -> Result<()> {
        let mut notes = vec![0; (self.noted()? - self.followed).min(FEW_NOTES_BYTES) as usize];
        self.notes.read_exact_at(&mut notes, self.followed).cannot("read the notes of changes")?;
        let enough = target.bytes + SLICE_BYTES;
        for (key, length) in noted_keys(&notes) {
            target.take(key, base.get(key)?);
            self.followed += length as u64;
            if target.bytes >= enough {
                break;
            }
        }
        Ok(())
    }
}

impl Drop for Copier<'_> {
    fn drop(&mut self) {
        // Nobody else makes these files until the token has ended.
        if self.storage.check_in_place().is_ok() {
            self.storage.directory.remove_scratch();
        }
        self.storage.liveness.disown(self.token);
    }
}

/// The file that is being filled.
struct Target<'s> {
    storage: &'s Storage,
    base: Base,
    batch: BTreeMap<Key, Option<Vec<u8>>>,
    bytes: usize,
}

impl<'s> Target<'s> {
    fn create(
        storage: &'s Storage,
        directory: &Directory,
        name: &str,
        first: Generation,
    ) -> Result<Self> {
        let base = Base::create(directory, name, &*storage.host, first)?;
        Ok(Self { storage, base, batch: BTreeMap::new(), bytes: 0 })
    }

    fn take(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.bytes += ENTRY_BYTES + key.len() + value.map_or(0, <[u8]>::len);
        self.batch.insert(key.into(), value.map(<[u8]>::to_vec));
    }

    /// Takes one slice's worth of the entries from `from` through `last`, and says where to go on.
    fn take_range(&mut self, base: &Snapshot, mut from: Key, last: &[u8]) -> Result<Option<Key>> {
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

    fn write_if_full(&mut self) -> Result<()> {
        if self.bytes < BATCH_BYTES { Ok(()) } else { self.write(None) }
    }

    fn write(&mut self, generation: Option<Generation>) -> Result<()> {
        let size_bound =
            WriteSize { keys: self.batch.len(), bytes: std::mem::take(&mut self.bytes) };
        let (puts, deletes): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.batch).into_iter().partition(|(_, value)| value.is_some());
        let updates = (deletes.into_iter().chain(puts))
            .map(|(key, value)| Ok((key.into_vec().into(), value.map(Cow::Owned))));
        self.base.write(&*self.storage.host, updates, size_bound, generation)
    }

    /// An old copy of a page can pass for the page, and then only the count shows what is missing.
    fn check_count(&mut self, expected: usize) -> Result<()> {
        match self.base.entry_count()? {
            found if found == expected => Ok(()),
            found => Err(Error::corrupt(format_args!(
                "its data.mdb yields {found} of its {expected} entries"
            ))),
        }
    }

    fn finish(mut self) -> Result<()> {
        self.base.secure_room(&*self.storage.host, 0).map(drop)
    }
}

impl Storage {
    /// Makes a store in the empty directory `path` that is as this one was at one moment.
    pub fn copy_into(&self, path: &Path) -> Result<()> {
        let (directory, mut copier) = (Directory::prepare(path)?, Copier::begin(self)?);
        directory
            .create_once(&*self.host, self.format()?, || {
                let first = Generation::first()?;
                LogFile::create(&directory, &*self.host, first)?;
                let mut target = Target::create(self, &directory, DATA, first)?;
                let mut locked = copier.copy_to(&mut target)?;
                let count = locked.private.base.entry_count()?;
                let logged: Vec<_> = updates(&locked.index, &locked.log)
                    .map(|it| it.map(|(key, value)| (key.into_owned(), value.map(Cow::into_owned))))
                    .collect::<Result<_>>()?;
                drop(locked);
                target.write(None)?;
                target.check_count(count)?;
                logged.iter().for_each(|(key, value)| target.take(key, value.as_deref()));
                target.write(None)?;
                // Damage can make LMDB's previous state pass for its newest. Elsewhere the generation
                // tells them apart. Here they are made equal.
                target.write(Some(first))?;
                target.finish()
            })
            .map(drop)
    }

    /// Replaces `data.mdb` with a file that has the same entries, and no free pages.
    pub fn compact(&self) -> Result<()> {
        let mut copier = Copier::begin(self)?;
        self.lock()?.checkpoint()?;
        let mut target = Target::create(self, &self.directory, NEW_DATA, Generation::first()?)?;
        let mut locked = copier.copy_to(&mut target)?;
        target.write(Some(locked.generation()?))?;
        target.check_count(locked.private.base.entry_count()?)?;
        target.finish()?;
        locked.replace_base(&self.directory.join(NEW_DATA))
    }

    /// Replaces all that is in the store, at once, with what `fill` puts in another. `may_replace`
    /// is asked first, and again at that moment.
    pub fn replace_contents(
        &self,
        may_replace: impl Fn(&mut Txn) -> Result<()>,
        fill: impl FnOnce(&Storage) -> Result<()>,
    ) -> Result<()> {
        self.transact(&may_replace)?;
        let (_copier, path) = (Copier::begin(self)?, self.directory.join(IMPORT));
        let other = Storage::open_or_create(&path, self.format()?, false, self.host.clone())?;
        fill(&other)?;
        let mut filled = other.lock()?;
        filled.checkpoint()?;

        let mut locked = self.lock()?;
        may_replace(&mut locked.begin()?)?;
        // Under the next generation, the present log counts for nothing.
        let next = locked.generation()?.next()?;
        filled.private.base.write(
            &*self.host,
            std::iter::empty(),
            WriteSize::default(),
            Some(next),
        )?;
        locked.mark_dirty();
        locked.replace_base(&path.join(DATA))
    }
}

impl Locked<'_> {
    /// Whether or not this is cut short, every handle opens whichever file has the name.
    fn replace_base(&mut self, with: &Path) -> Result<()> {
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
