//! Making sure that the files that a handle has open are still the store's.
//!
//! Handles find the files by name, and then know each other only through the lock file and the
//! index. If one of those were removed or replaced, later handles would form a second group, and
//! both groups would write the log. Two rules prevent that:
//!
//! 1. Before it touches a file, a handle marks it with a shared lock on one byte, whose offset
//!    stands for the lock file, index and log that it has. It goes no further if the file has a
//!    mark at another offset. So no file is ever written by two groups.
//! 2. A handle fails while a name no longer leads to the file that it has. It looks several times
//!    a second, and before it relies on a name or on another handle's checkpoint.

use std::fs::File;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::directory::{Directory, INDEX, LOCK, LOG};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::sys::fs::FileId;
use crate::sys::lock_file;

const MARKS: Range<u64> = 0..1 << 62;

/// The files that a group of handles shares for as long as it lasts. `data.mdb` is not one of
/// them, since a compaction replaces that.
pub struct Identity {
    lock: FileId,
    index: FileId,
    log: FileId,
}

impl Identity {
    /// Joins the group that has these files, or begins it.
    pub fn join(lock: FileId, index: &File, log: &File) -> Result<Self> {
        let id = |file: &File| file.metadata().map(|it| FileId::of(&it)).cannot("read its files");
        let identity = Self { lock, index: id(index)?, log: id(log)? };
        identity.mark(log)?;
        identity.mark(index).map(|()| identity)
    }

    /// Marks `file` as this group's for as long as it is open or mapped.
    pub fn mark(&self, file: &File) -> Result<()> {
        // Containers may see one device under different numbers.
        let inodes = [self.lock, self.index, self.log].map(|id| id.inode.to_le_bytes());
        let ours = MARKS.start + 1 + xxh3_64(inodes.as_flattened()) % (MARKS.end - MARKS.start - 2);
        let has_strangers = || {
            lock_file::share(file, ours..ours + 1)?;
            Ok(lock_file::is_locked(file, MARKS.start..ours)?
                || lock_file::is_locked(file, ours + 1..MARKS.end)?)
        };
        if has_strangers().cannot("lock the store's files")? { Err(split()) } else { Ok(()) }
    }

    pub fn check(&self, directory: &Directory) -> Result<()> {
        directory.check_still_has(LOCK, self.lock)?;
        directory.check_still_has(INDEX, self.index)?;
        directory.check_still_has(LOG, self.log)?;
        directory.check_still_a_store()
    }
}

/// For a handle that would begin a second group.
pub fn split() -> Error {
    Error::new(
        ErrorKind::Conflict,
        format_args!(
            "one of its files {LOCK}, {INDEX} and {LOG} was removed or replaced while it was in \
             use; stop every process that has it open, and try again"
        ),
    )
}
