//! Copying the store while writers go on, for a backup or to replace `data.mdb` with a smaller file.
//!
//! LMDB runs without its table of readers, so no snapshot outlives the lock. The copy is therefore
//! made in slices, each of which sees another state. Meanwhile every checkpoint notes the keys that
//! it changes (`notes`), and those are copied again, the last of them without letting go of the lock.

use std::borrow::Cow;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::base::{Base, GENERATION_KEY, Generation};
use super::checkpoint::updates;
use super::directory::{DATA, Directory, NEW_DATA, NOTES, REPAGED_DATA};
use super::locked::Locked;
use super::log::LogFile;
use super::notes::{GIVEN_UP, noted_keys};
use super::replace::{SLICE_BYTES, Target};
use super::snapshot::Snapshot;
use super::{Storage, successor};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::types::Stop;
#[cfg(feature = "cli")]
use {
    super::{Image, Txn, base::WriteSize, directory::IMPORT},
    crate::sys::fs::path_of,
};

/// So few notes are followed under the lock.
const FEW_NOTES_BYTES: u64 = 16 << 10;

/// The sole right to the store's scratch files, which go with it.
struct Copier<'s> {
    storage: &'s Storage,
    stop: Stop<'s>,
    token: u64,
    notes: File,
    /// How much of the notes has been followed.
    followed: u64,
}

impl<'s> Copier<'s> {
    fn begin(storage: &'s Storage, stop: Stop<'s>) -> Result<Self> {
        let (locked, header) = (storage.lock()?, &storage.shared.header().copy);
        locked.check_files()?;
        if storage.liveness.alive_until(header.copier.get())?.is_some() {
            let message = "a backup, a compaction or an import is under way; try again later";
            return Err(Error::new(ErrorKind::Busy, message));
        }
        storage.directory.remove_scratch();
        let _ = fs::remove_file(storage.directory.join(REPAGED_DATA));
        let (token, notes) = (storage.liveness.new_token()?, storage.directory.create(NOTES)?);
        storage.directory.copy_ownership(&notes)?;
        header.noted.set(0);
        header.copier.set(token);
        Ok(Self { storage, stop, token, notes, followed: 0 })
    }

    /// Makes `target` hold all that the store did at one moment, the log's changes too.
    fn copy_with_log(&mut self, target: &mut Target) -> Result<()> {
        let mut locked = self.copy_to(target)?;
        let count = locked.private.base.entry_count()?;
        let logged: Vec<_> = updates(&locked.index, &locked.log)
            .map(|it| it.map(|(key, value)| (key.into_owned(), value.map(Cow::into_owned))))
            .collect::<Result<_>>()?;
        drop(locked);
        target.write(None)?;
        target.check_count(count)?;
        logged.iter().for_each(|(key, value)| target.take(key, value.as_deref()));
        target.write(None)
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
        if (self.stop.is_wanted)() {
            return Err(Error::new(ErrorKind::Interrupted, "the copy was interrupted"));
        }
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

impl Storage {
    /// Makes a store in the empty directory `path` that is as this one was at one moment.
    pub(super) fn copy_into(&self, path: &Path, stop: Stop) -> Result<()> {
        let (directory, mut copier) = (Directory::prepare(path)?, Copier::begin(self, stop)?);
        let fill = || {
            let first = Generation::first()?;
            LogFile::create(&directory, &*self.host, first)?;
            let mut target = Target::new(self, Base::create(&directory, DATA, &*self.host, first)?);
            copier.copy_with_log(&mut target)?;
            // Damage can make LMDB's previous state pass for its newest. Elsewhere the generation
            // tells them apart. Here they are made equal.
            target.write(Some(first))?;
            target.finish()
        };
        directory.create_once(&*self.host, self.format()?, fill).map(drop)
    }

    /// Copies the store as it was at one moment to an empty `file`, which needs no name, and reads that.
    #[cfg(feature = "cli")]
    pub fn image_in(&self, file: File, stop: Stop) -> Result<Image> {
        let theirs = file.try_clone().cannot("open the copy")?;
        let base = Base::create_in(theirs, path_of(&file), &*self.host, Generation::first()?)?;
        Copier::begin(self, stop)?.copy_with_log(&mut Target::new(self, base))?;
        Ok(Image::of_pages(file))
    }

    /// Replaces `data.mdb` with a file that has the same entries, and no free pages.
    pub fn compact(&self, stop: Stop) -> Result<()> {
        let mut copier = Copier::begin(self, stop)?;
        self.lock()?.checkpoint()?;
        let base = Base::create(&self.directory, NEW_DATA, &*self.host, Generation::first()?)?;
        let mut target = Target::new(self, base);
        copier.copy_to(&mut target)?.finish_copy(target, &self.directory.join(NEW_DATA))
    }

    /// Replaces all that is in the store, at once, with what `fill` puts in another. `may_replace`
    /// is asked first, and again at that moment.
    #[cfg(feature = "cli")]
    pub fn replace_contents(
        &self,
        may_replace: impl Fn(&mut Txn) -> Result<()>,
        fill: impl FnOnce(&Storage) -> Result<()>,
    ) -> Result<()> {
        self.transact(&may_replace)?;
        let (_copier, path) = (Copier::begin(self, Stop::NEVER)?, self.directory.join(IMPORT));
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
        // While the other store has the file open, it bears that store's mark.
        drop(filled);
        drop(other);
        locked.mark_dirty();
        locked.replace_base(&path.join(DATA))
    }
}
