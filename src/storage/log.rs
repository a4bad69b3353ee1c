//! The commit log's file: preallocated, overwritten from the start in each generation.
//!
//! It opens with two labels, each in its own sector, that name the store and a generation. They show
//! when the log does not belong with the LMDB file beside it. The second has the newest generation,
//! and is not synced, so a power cut can tear it. The first is never written again.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use memmap2::{MmapOptions, MmapRaw};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::base::Generation;
use super::directory::{Directory, LOG};
use super::host::Host;
use super::index::ValueRef;
use super::record::{Tail, entry_checksum};
use crate::error::{Error, IoContext, Result};

pub const LOG_BYTES: usize = 2 << 20;
const SECTOR_BYTES: usize = 512;
pub const FIRST_RECORD: usize = 2 * SECTOR_BYTES;
const PAGE_BYTES: usize = 4096;
const OFFSET_BITS: u32 = 24;
const _: () = assert!(LOG_BYTES < 1 << OFFSET_BITS);

/// A point in the store's history: a generation, and an offset in its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(pub(super) u64);

impl Position {
    pub(super) fn new(generation: u64, offset: usize) -> Self {
        Self(generation << OFFSET_BITS | offset as u64)
    }

    pub(super) fn generation(self) -> u64 {
        self.0 >> OFFSET_BITS
    }

    pub(super) fn offset(self) -> usize {
        (self.0 & ((1 << OFFSET_BITS) - 1)) as usize
    }
}

pub struct LogFile {
    file: File,
    map: MmapRaw,
    writes_by_mapping: bool,
    /// Differs in a copy of the file.
    pub identity: u64,
}

impl LogFile {
    pub fn create(directory: &Directory, host: &dyn Host, first: Generation) -> Result<()> {
        let file = directory.create(LOG)?;
        // One big write would give the page cache big folios, and make every later sync slower.
        (0..LOG_BYTES as u64)
            .step_by(PAGE_BYTES)
            .try_for_each(|offset| host.write(&file, &[0; PAGE_BYTES], offset))
            .and_then(|()| write_label(&file, host, first))
            .and_then(|()| host.sync(&file))
            .cannot("create the log")
    }

    pub fn map(
        file: File,
        directory: &Directory,
        host: &dyn Host,
        syncs: bool,
        is_alone: bool,
    ) -> Result<Self> {
        let metadata = file.metadata().cannot("read the log")?;
        if metadata.len() != LOG_BYTES as u64 {
            let length = metadata.len();
            return Err(Error::corrupt(format_args!("its log has {length} of {LOG_BYTES} bytes")));
        }
        // A copy may have holes, and touching one through the mapping on a full disk is SIGBUS.
        if is_alone && metadata.blocks() * 512 < metadata.len() {
            host.allocate(&file, 0..metadata.len()).cannot("allocate the log")?;
        }
        // Filled in now, or each process would fault on every page while holding the lock. A sync
        // has to visit every mapping that could be written, so a handle that syncs makes none.
        let (mut options, writes_by_mapping) = (MmapOptions::new(), !syncs);
        let map = match writes_by_mapping {
            true => options.populate().map_raw(&file),
            false => File::open(directory.join(LOG))
                .and_then(|file| options.populate().map_raw_read_only(&file)),
        };
        let map = map.cannot("map the log")?;
        Ok(Self {
            file,
            map,
            writes_by_mapping,
            identity: metadata.dev().rotate_left(32) ^ metadata.ino(),
        })
    }

    pub fn sync(&self, host: &dyn Host) -> Result<()> {
        host.sync(&self.file).cannot("sync the log")
    }

    /// Gives access to the contents.
    ///
    /// # Safety
    /// The caller holds the store's lock for as long as it keeps the result, and keeps only one.
    pub unsafe fn contents(&self) -> Log<'_> {
        Log(self)
    }
}

/// The log as the holder of the store's lock has it.
pub struct Log<'a>(&'a LogFile);

impl Log<'_> {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping has this length, and only the lock's holder writes, by `&mut self`.
        unsafe { std::slice::from_raw_parts(self.0.map.as_ptr(), LOG_BYTES) }
    }

    /// The value of `key`, checked: the kernel may have dropped the page and read it again.
    pub fn value(&self, key: &[u8], spot: ValueRef) -> Result<&[u8]> {
        (self.bytes().get(spot.offset..spot.offset + spot.length))
            .filter(|value| entry_checksum(key, value) == spot.checksum)
            .ok_or_else(|| damaged_at(spot.offset))
    }

    /// A mapping saves a system call, but costs a page fault after every sync.
    pub fn write(&mut self, host: &dyn Host, record: &[u8], offset: usize) -> Result<()> {
        if !self.0.writes_by_mapping {
            return host.write(&self.0.file, record, offset as u64).cannot("write the log");
        }
        // SAFETY: as for `bytes`; it is writable; and `&mut self` shows that no slice is left.
        let log = unsafe { std::slice::from_raw_parts_mut(self.0.map.as_mut_ptr(), LOG_BYTES) };
        log[offset..][..record.len()].copy_from_slice(record);
        Ok(())
    }

    /// Puts the log on disk up to `tail` even after a failed sync, by writing it all again.
    pub fn rewrite_and_sync(&mut self, host: &dyn Host, tail: Tail) -> Result<()> {
        let copy = self.bytes()[..tail.offset].to_vec();
        let verified = first_tail(tail.salt).after_all_records(&copy);
        if verified != tail {
            return Err(damaged_at(verified.offset));
        }
        for (number, page) in copy.chunks(PAGE_BYTES).enumerate() {
            self.write(host, page, number * PAGE_BYTES)?;
        }
        self.0.sync(host)
    }

    pub fn label(&mut self, host: &dyn Host, generation: Generation) -> Result<()> {
        write_label(&self.0.file, host, generation).cannot("write the log")
    }

    /// Checks that this log goes with an LMDB file that is at `generation`.
    pub fn check_belongs_to(&self, generation: Generation) -> Result<()> {
        check_labels(self.bytes(), generation).map_err(Error::corrupt)
    }
}

pub fn check_labels(log: &[u8], generation: Generation) -> Result<(), &'static str> {
    let labelled = log[..FIRST_RECORD].chunks(SECTOR_BYTES).filter_map(|sector| {
        let number = u64::from_le_bytes(*sector.first_chunk()?);
        sector.starts_with(&label(generation.store_id, number)).then_some(number)
    });
    match labelled.max() {
        None => Err("its log is overwritten, or is another store's"),
        Some(number) if number > generation.number => Err("its log is newer than its data.mdb"),
        Some(_) => Ok(()),
    }
}

/// The tail of a generation's log before its first record.
pub fn first_tail(salt: u64) -> Tail {
    Tail { salt, offset: FIRST_RECORD, chain: salt }
}

pub fn damaged_at(offset: usize) -> Error {
    Error::corrupt(format_args!("its log fails a checksum at byte {offset}"))
}

fn label(store_id: u64, generation: u64) -> Vec<u8> {
    let number = generation.to_le_bytes();
    [number, xxh3_64_with_seed(&number, store_id).to_le_bytes()].concat()
}

fn write_label(file: &File, host: &dyn Host, generation: Generation) -> io::Result<()> {
    let offset = if generation.number == 1 { 0 } else { SECTOR_BYTES as u64 };
    host.write(file, &label(generation.store_id, generation.number), offset)
}
