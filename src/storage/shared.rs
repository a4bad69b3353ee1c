//! The shared file: the locks, the state of the log, the notifier, room for the index, and the
//! waitlist, which release 0.1.0 does not have.
//!
//! It is only a cache, and is never synced. Its layout is part of the store's format.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use memmap2::MmapRaw;

use super::host::Host;
use super::identity::split;
use super::lock::SharedLock;
use super::log::Position;
use super::notes::CopyState;
use super::notifier::Notifier;
use super::sync::Rounds;
use super::waitlist::Waitlist;
use crate::error::{IoContext, Result};

const HEADER_BYTES: usize = 20 << 10;
const ARENA_BYTES: usize = 2 << 20;
const WAITLIST_OFFSET: usize = HEADER_BYTES + ARENA_BYTES;
const FILE_BYTES: u64 = (WAITLIST_OFFSET + size_of::<Waitlist>()) as u64;
const _: () = assert!(size_of::<Header>() <= HEADER_BYTES);

/// A number that any process may read at any time.
#[repr(transparent)]
pub struct Word(AtomicU64);

impl Word {
    pub fn get(&self) -> u64 {
        self.0.load(SeqCst)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, SeqCst);
    }

    pub fn raise_to(&self, value: u64) {
        self.0.fetch_max(value, SeqCst);
    }
}

#[repr(C)]
pub struct Header {
    /// Orders all operations.
    pub lock: SharedLock,
    /// Held by the one process that is syncing the log for all.
    pub sync_lock: SharedLock,
    pub log: LogState,
    pub rounds: Rounds,
    /// A digest of `log` and the index, left by a handle that closes for the next that opens.
    pub seal: Word,
    /// When dead holders' claims were last swept up, on the boot clock.
    pub swept_at: Word,
    pub copy: CopyState,
    pub notifier: Notifier,
}

#[repr(C, align(64))]
pub struct LogState {
    /// Set before a writer changes anything and cleared after. Found set, nothing here is trusted.
    pub dirty: Word,
    pub salt: Word,
    /// The checksum of the last record.
    pub chain: Word,
    /// The `Position` after the last record.
    pub written: Word,
    /// The `Position` after the last record that must survive a power cut.
    pub last_durable: Word,
    /// The `Position` up to which everything is on disk.
    pub synced: Word,
    /// The newest generation whose log must not be written or synced again.
    pub poisoned: Word,
    /// Set while the disk cannot supply the reserve that draining needs.
    pub short_of_space: Word,
}

impl LogState {
    pub fn words(&self) -> [&Word; 8] {
        let Self { dirty, salt, chain, written, last_durable, synced, poisoned, short_of_space } =
            self;
        [dirty, salt, chain, written, last_durable, synced, poisoned, short_of_space]
    }

    pub fn written(&self) -> Position {
        Position(self.written.get())
    }

    pub fn is_poisoned(&self, position: Position) -> bool {
        self.poisoned.get() >= position.generation()
    }

    /// After a failed sync, only a checkpoint can make this log durable.
    pub fn poison_log(&self) {
        self.poisoned.raise_to(self.written().generation());
    }
}

pub struct SharedFile(MmapRaw);

impl SharedFile {
    pub fn map(file: File, host: &dyn Host, is_alone: bool) -> Result<Self> {
        let length = file.metadata().cannot("read the index")?.len();
        if !is_alone && length < WAITLIST_OFFSET as u64 {
            // It was removed from under processes that are too old to mark their files.
            return Err(split());
        } else if is_alone || length < FILE_BYTES {
            // Touching a hole in a mapping on a full disk would be SIGBUS.
            let start = if is_alone { 0 } else { length };
            host.allocate(&file, start..FILE_BYTES).cannot("allocate the index")?;
        }
        MmapRaw::map_raw(&file).map(Self).cannot("map the index")
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the mapping is page-aligned and long enough, and a `Header` is all atomics, for
        // which any bytes and any concurrent access are valid.
        unsafe { &*self.0.as_ptr().cast() }
    }

    pub fn waitlist(&self) -> &Waitlist {
        // SAFETY: as for the header. The offset is a whole number of 4 KiB pages.
        unsafe { &*self.0.as_ptr().add(WAITLIST_OFFSET).cast() }
    }

    /// The bytes that hold the index.
    ///
    /// # Safety
    /// The caller holds the store's lock for as long as it keeps the slice, and keeps only one.
    #[allow(clippy::mut_from_ref, reason = "the lock makes it exclusive")]
    pub unsafe fn arena(&self) -> &mut [u8] {
        // SAFETY: the range is inside the mapping, and the lock keeps everyone else out of it.
        unsafe {
            std::slice::from_raw_parts_mut(self.0.as_mut_ptr().add(HEADER_BYTES), ARENA_BYTES)
        }
    }
}
