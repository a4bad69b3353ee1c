//! The seam between a store and its machine: every clock, write and sync passes through here.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use crate::sys::{self, clock};
use crate::types::{Micros, micros};

/// What a process can tell of which boot this is.
#[derive(Clone, Copy)]
pub enum BootId {
    /// Changes exactly when the machine boots.
    Machine(u64),
    /// Changes at least then, and differs from what other processes see.
    Container(u64),
    Hidden,
}

impl BootId {
    pub fn of_machine(self) -> Option<u64> {
        if let Self::Machine(id) = self { Some(id) } else { None }
    }
}

/// A machine. The provided methods are the real one; tests override them to bend time and disks.
pub trait Host: Send + Sync {
    fn wall_clock(&self) -> Micros {
        micros(clock::wall_clock())
    }

    fn boot_clock(&self) -> Micros {
        micros(clock::boot_clock())
    }

    fn boot_id(&self) -> BootId {
        match clock::boot_id() {
            Some((id, true)) => BootId::Machine(xxh3_64(&id)),
            Some((id, false)) => BootId::Container(xxh3_64(&id)),
            None => BootId::Hidden,
        }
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

/// A machine whose time of day stands still until it is advanced, for users' tests.
#[derive(Debug)]
pub struct ManualClock {
    start: Micros,
    advanced: AtomicU64,
}

impl Default for ManualClock {
    fn default() -> Self {
        Self { start: RealHost.wall_clock(), advanced: AtomicU64::new(0) }
    }
}

impl ManualClock {
    /// The time since 1970.
    pub fn now(&self) -> Duration {
        Duration::from_micros(self.wall_clock())
    }

    /// Moves it on.
    pub fn advance(&self, time: Duration) {
        self.advanced.fetch_add(micros(time), SeqCst);
    }
}

impl Host for ManualClock {
    fn wall_clock(&self) -> Micros {
        self.start + self.advanced.load(SeqCst)
    }

    /// This one runs on, since the store's own time limits depend on it.
    fn boot_clock(&self) -> Micros {
        RealHost.boot_clock() + self.advanced.load(SeqCst)
    }
}
