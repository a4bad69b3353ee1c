//! Durable transactions on ordered keys, shared between processes. Knows nothing of queues.
//!
//! LMDB is the store of record, and a short log stands in front of it:
//!
//! 1. One lock orders all transactions, normally for microseconds (`lock`, `locked`).
//! 2. A commit appends one record to the log (`record`, `log`) and enters it in a shared `index`.
//! 3. It drops the lock, and then waits for a sync that it shares with everyone else (`sync`).
//! 4. A full log is folded into LMDB (`checkpoint`, `base`), and a new generation begins.
//!
//! A process may die at any instruction, and the machine may lose power at any write. `recovery`
//! then finds every confirmed commit, and no part of any other without the rest.

mod backup;
mod base;
mod checkpoint;
mod copy;
mod directory;
mod format;
mod host;
mod identity;
#[cfg(feature = "cli")]
mod image;
mod index;
mod key;
mod layout;
mod liveness;
mod lock;
mod locked;
mod log;
mod notes;
mod notifier;
#[cfg(feature = "cli")]
mod pages;
pub mod record;
mod recovery;
mod replace;
mod shared;
mod snapshot;
mod sync;
mod txn;
mod waitlist;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use directory::would_be_new;
pub use format::Format;
pub use host::{BootId, Host, ManualClock, RealHost};
pub use key::{Key, successor};
pub use liveness::{Liveness, TOKENS};
pub use log::Position;
pub use notifier::Topic;
pub use txn::{Listener, Txn};
pub use waitlist::Ticket;
#[cfg(feature = "cli")]
pub use {
    directory::{check_exists, is_store},
    image::{Image, Leftovers, is_in_use},
};

use crate::error::Result;
use crate::sys;
use crate::types::{Stop, micros};
use base::{Base, Generation};
use directory::{DATA, Directory, INDEX, LOCK, LOG};
use identity::Identity;
use liveness::Gate;
use locked::{Locked, Private};
use log::LogFile;
use shared::SharedFile;

/// One handle on a store, for any number of threads of the process that opened it.
pub struct Storage {
    pub host: Arc<dyn Host>,
    pub boot_id: BootId,
    pub liveness: Liveness,
    directory: Directory,
    identity: Identity,
    syncs: bool,
    log: LogFile,
    shared: SharedFile,
    private: Mutex<Private>,
}

/// The result of a transaction that others can already see.
pub struct Finished<T> {
    pub answer: T,
    /// To be confirmed before the answer is given to anyone.
    pub depends_on: Position,
    /// Whether somebody had to sleep waiting for the lock.
    pub held_others_up: bool,
}

impl Storage {
    /// Opens the store in `path`, or creates one of the newest format.
    pub fn open(path: &Path, syncs: bool, host: Arc<dyn Host>) -> Result<Self> {
        Self::open_or_create(path, Format::NEWEST, syncs, host)
    }

    /// Opens the store in `path`, whatever its format, or creates one of `new_format`.
    pub fn open_or_create(
        path: &Path,
        new_format: Format,
        syncs: bool,
        host: Arc<dyn Host>,
    ) -> Result<Self> {
        base::check_lmdb_version()?;
        let _plugs = sys::fs::plug_closed_streams();
        let (directory, timeout) = (Directory::prepare(path)?, host.lock_timeout());
        let gate = Gate::close(&directory.join(LOCK), timeout)?;
        let liveness = Liveness::enter(&directory.join(LOCK), &gate)?;
        let is_alone = !liveness.has_company()?;
        let format = directory.create_once(&*host, new_format, || {
            let first = Generation::first()?;
            LogFile::create(&directory, &*host, first)?;
            Base::create(&directory, DATA, &*host, first).map(drop)
        })?;
        let (log, index) = (directory.open(LOG)?, directory.open_or_create(INDEX)?);
        let identity = Identity::join(liveness.file_id, &index, &log)?;
        let storage = Self {
            boot_id: host.boot_id(),
            log: LogFile::map(log, &directory, &*host, syncs, is_alone)?,
            private: Mutex::new(Private::new(Base::open(&directory)?, format)),
            shared: SharedFile::map(index, &*host, is_alone)?,
            directory,
            identity,
            liveness,
            syncs,
            host,
        };
        if is_alone {
            Locked::acquire(&storage, timeout)?.take_over()?;
        }
        drop(gate);
        // Opens LMDB, so that the first operation neither pays for that nor finds it damaged.
        storage.lock()?.begin()?;
        Ok(storage)
    }

    /// Fails if the store's path no longer leads to this store. Takes no lock, so a forked child
    /// can ask it of an inherited handle.
    pub fn check_in_place(&self) -> Result<()> {
        self.identity.check(&self.directory)
    }

    /// Runs `body` alone in the store, and commits its changes if it succeeds.
    pub fn transact<T>(&self, body: impl FnOnce(&mut Txn) -> Result<T>) -> Result<Finished<T>> {
        let mut locked = self.lock()?;
        let mut txn = locked.begin()?;
        let answer = body(&mut txn)?;
        let (changes, mut depends_on) = txn.finish();
        if !changes.is_empty() {
            let is_durable = changes.is_durable;
            locked.commit(changes)?;
            if is_durable {
                depends_on = locked.state.written();
            }
        }
        let held_others_up = self.shared.header().lock.is_awaited();
        Ok(Finished { answer, depends_on, held_others_up })
    }

    /// Sleeps until a notice or the timeout. Returns false if `stop` ended the sleep instead.
    pub fn sleep(&self, listener: &Listener, timeout: Duration, stop: Stop) -> bool {
        match listener {
            Listener::Subscribed(on) => self.shared.header().notifier.sleep(on, timeout, stop),
            Listener::Seated(ticket) => self.shared.waitlist().sleep(*ticket, timeout, stop),
        }
    }

    /// For a waiter that will sleep no more: wakes one that wants the same, to take its place.
    pub fn hand_over(&self, listener: &Listener) {
        if let Listener::Seated(ticket) = listener {
            self.shared.waitlist().wake_next(ticket.class);
        }
    }

    pub fn wake(&self, ticket: Ticket) {
        self.shared.waitlist().wake(ticket);
    }

    /// Makes every sleeper of this process ask its `stop` again. Safe in a signal handler.
    pub fn wake_waiters(&self) {
        self.shared.header().notifier.wake_waiters();
        self.shared.waitlist().wake_waiters();
    }

    /// Whether it is time to sweep. Says yes about once each `interval`, to whichever process asks first.
    pub fn take_sweep_turn(&self, interval: Duration) -> bool {
        let (now, last) = (self.host.boot_clock(), &self.shared.header().swept_at);
        let is_due = now.abs_diff(last.get()) >= micros(interval);
        if is_due {
            last.set(now);
        }
        is_due
    }

    fn lock(&self) -> Result<Locked<'_>> {
        let mut locked = Locked::acquire(self, self.host.lock_timeout())?;
        locked.repair()?;
        Ok(locked)
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        // Only saves the next handle a rebuild, and a busy lock means that we are not the last.
        if let Ok(locked) = Locked::acquire(self, Duration::ZERO) {
            locked.seal();
        }
    }
}
