//! The seam between a store and its machine: every clock, write and sync passes through here.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use crate::sys::{self, clock};
use crate::types::{Micros, micros};

/// A machine. The provided methods are the real one; tests override them to bend time and disks.
pub trait Host: Send + Sync {
    fn wall_clock(&self) -> Micros {
        micros(clock::wall_clock())
    }

    fn boot_clock(&self) -> Micros {
        micros(clock::boot_clock())
    }

    fn boot_id(&self) -> io::Result<u64> {
        clock::boot_id().map(|id| xxhash_rust::xxh3::xxh3_64(&id))
    }

    /// How long to wait for a lock whose holder is alive.
    fn lock_timeout(&self) -> Duration {
        Duration::from_secs(30)
    }

    /// A handle that does not sync writes the log through memory instead.
    fn write(&self, file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        file.sync_data()
    }

    fn allocate(&self, file: &File, range: Range<u64>) -> io::Result<()> {
        sys::fs::allocate(file, range)
    }

    /// Runs `commit`, in which LMDB does its own writes and syncs.
    fn commit_lmdb(&self, commit: Box<dyn FnOnce() -> lmdb::Result<()> + '_>) -> lmdb::Result<()> {
        commit()
    }
}

/// The machine as it is.
pub struct RealHost;

impl Host for RealHost {}
