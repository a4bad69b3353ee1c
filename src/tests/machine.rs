//! A machine whose clocks move only when told to, and whose disk can fail or lose power.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tempfile::TempDir;

use crate::backend::{Create, Local};
use crate::storage::{BootId, Format, Host, RealHost, Storage};
use crate::types::{Micros, micros};
use crate::{Result, Store};

type Hook = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Faults {
    pub log_writes: AtomicBool,
    pub syncs: AtomicBool,
    /// How many of the next LMDB commits fail, and with which errno.
    pub checkpoints: Mutex<(u64, i32)>,
    pub allocations: AtomicBool,
    /// Runs inside the next write, under the store's lock.
    pub before_write: Mutex<Option<Hook>>,
    pub before_sync: Mutex<Option<Hook>>,
}

pub struct Machine {
    scratch: TempDir,
    pub wall: AtomicU64,
    pub uptime: AtomicU64,
    /// How far the wall clock moves each time that it is read.
    pub tick: AtomicU64,
    boots: AtomicU64,
    /// From the handles that are opened meanwhile.
    pub hides_boot_id: AtomicBool,
    pub faults: Faults,
    pub syncs: AtomicU64,
    pub checkpoints: AtomicU64,
    pub patience: Mutex<Duration>,
    /// The log as of its last sync, once `track_the_disk` has been called.
    log_on_disk: Mutex<Option<Vec<u8>>>,
}

impl Machine {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            scratch: tempfile::tempdir().unwrap(),
            wall: AtomicU64::new(1_800_000_000_000_000),
            uptime: AtomicU64::new(1_000_000_000),
            tick: AtomicU64::new(0),
            boots: AtomicU64::new(1),
            hides_boot_id: AtomicBool::new(false),
            faults: Faults::default(),
            syncs: AtomicU64::new(0),
            checkpoints: AtomicU64::new(0),
            patience: Mutex::new(RealHost.lock_timeout()),
            log_on_disk: Mutex::new(None),
        })
    }

    pub fn with_format_1() -> Arc<Self> {
        let machine = Self::new();
        Storage::open_or_create(&machine.file(""), Format::One, true, machine.clone()).unwrap();
        machine
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn try_open(self: &Arc<Self>, sync: bool) -> Result<Store> {
        Ok(Store::on(
            Box::new(Local::open(self.scratch.path(), sync, Create::AtOnce, self.clone())?),
            None,
        ))
    }

    pub fn open(self: &Arc<Self>) -> Store {
        self.try_open(true).unwrap()
    }

    pub fn open_unsynced(self: &Arc<Self>) -> Store {
        self.try_open(false).unwrap()
    }

    pub fn advance(&self, time: Duration) {
        self.wall.fetch_add(micros(time), SeqCst);
        self.uptime.fetch_add(micros(time), SeqCst);
    }

    /// Every handle must be closed first.
    pub fn reboot(&self) {
        self.boots.fetch_add(1, SeqCst);
        self.uptime.store(1_000_000, SeqCst);
    }

    pub fn track_the_disk(&self) {
        *self.log_on_disk.lock().unwrap() = Some(fs::read(self.file("log")).unwrap());
    }

    /// Reboots with only those unsynced sectors of the log for which `survives` says so.
    pub fn cut_power(&self, mut survives: impl FnMut() -> bool) {
        let mut disk = self.log_on_disk.lock().unwrap();
        let disk = disk.as_mut().expect("track_the_disk was called");
        let cached = fs::read(self.file("log")).unwrap();
        for (on_disk, cached) in disk.chunks_mut(512).zip(cached.chunks(512)) {
            if on_disk != cached && survives() {
                on_disk.copy_from_slice(cached);
            }
        }
        self.overwrite("log", 0, disk);
        self.reboot();
    }

    pub fn overwrite(&self, name: &str, offset: usize, bytes: &[u8]) {
        let file = File::options().write(true).open(self.file(name)).unwrap();
        file.write_all_at(bytes, offset as u64).unwrap();
    }

    /// Flips a bit in every place where `marker` stands in a file.
    pub fn damage(&self, name: &str, marker: &[u8]) {
        let bytes = fs::read(self.file(name)).unwrap();
        let places: Vec<usize> =
            (0..bytes.len()).filter(|&at| bytes[at..].starts_with(marker)).collect();
        assert!(!places.is_empty(), "{name} does not hold the marker");
        for at in places {
            self.overwrite(name, at, &[marker[0] ^ 1]);
        }
    }

    fn is_log(&self, file: &File) -> bool {
        fs::metadata(self.file("log")).is_ok_and(|log| log.ino() == file.metadata().unwrap().ino())
    }
}

fn fail_if(fault: &AtomicBool, errno: i32) -> io::Result<()> {
    if fault.load(SeqCst) { Err(io::Error::from_raw_os_error(errno)) } else { Ok(()) }
}

fn run(hook: &Mutex<Option<Hook>>) {
    let hook = hook.lock().unwrap().take();
    hook.into_iter().for_each(|hook| hook());
}

impl Host for Machine {
    fn wall_clock(&self) -> Micros {
        self.wall.fetch_add(self.tick.load(SeqCst), SeqCst)
    }

    fn boot_clock(&self) -> Micros {
        self.uptime.load(SeqCst)
    }

    fn boot_id(&self) -> BootId {
        if self.hides_boot_id.load(SeqCst) {
            BootId::Hidden
        } else {
            BootId::Machine(self.boots.load(SeqCst))
        }
    }

    fn lock_timeout(&self) -> Duration {
        *self.patience.lock().unwrap()
    }

    fn write(&self, file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        run(&self.faults.before_write);
        // A failed write may still have landed.
        RealHost.write(file, bytes, offset)?;
        fail_if(&self.faults.log_writes, libc::EIO)
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        if file.metadata()?.is_dir() {
            return Ok(());
        }
        run(&self.faults.before_sync);
        self.syncs.fetch_add(1, SeqCst);
        fail_if(&self.faults.syncs, libc::EIO)?;
        if let Some(disk) = self.log_on_disk.lock().unwrap().as_mut().filter(|_| self.is_log(file))
        {
            file.read_exact_at(disk, 0)?;
        }
        Ok(())
    }

    fn allocate(&self, file: &File, range: Range<u64>) -> io::Result<()> {
        fail_if(&self.faults.allocations, libc::ENOSPC)?;
        RealHost.allocate(file, range)
    }

    fn commit_lmdb(&self, commit: Box<dyn FnOnce() -> lmdb::Result<()> + '_>) -> lmdb::Result<()> {
        if let (left @ 1.., errno) = &mut *self.faults.checkpoints.lock().unwrap() {
            *left -= 1;
            return Err(lmdb::Error::Other(*errno));
        }
        self.checkpoints.fetch_add(1, SeqCst);
        commit()
    }
}
