//! What it takes to hold work for long: renewed leases, time limits, outages, and stopping.
//!
//! A `Runtime` belongs to one worker, or to one run that is executed in place. Each piece of work
//! that it holds is an `Assignment`, and each call of the user's code for it has an `Alarm`. One
//! thread, the watchdog, looks after all of them. It never runs the user's code, so nothing that
//! such code does can hold it up.

mod alarm;
mod assignment;
pub mod outage;
mod watchdog;

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

pub use alarm::{Alarm, Interruption};
pub use assignment::{Assignment, Subject, Terms};
pub use watchdog::TIME_TO_HEED;

use self::watchdog::{Watchdog, Watchlist};
use crate::error::{Error, ErrorKind, Result};
use crate::mutex::lock;
use crate::{Store, Transaction};

/// Takes a worker's reports, a line each. It may be called on any thread.
#[derive(Clone)]
pub struct Logger(pub Arc<dyn Fn(&str) + Send + Sync>);

impl Logger {
    pub fn silent() -> Self {
        Self(Arc::new(|_| {}))
    }
}

impl Default for Logger {
    fn default() -> Self {
        Self(Arc::new(|line| {
            // Ids and causes are users' text, which must not steer a terminal.
            let line = line.replace(char::is_control, " ");
            let _ = io::stderr().write_all(format!("libqueue: {line}\n").as_bytes());
        }))
    }
}

impl fmt::Debug for Logger {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Logger")
    }
}

#[derive(Clone, Debug, Default)]
pub struct RuntimeOptions {
    /// How long work may go on after a stop. With one, a run also stops at its next step.
    pub grace: Option<Duration>,
    pub log: Logger,
    /// Whether a supervisor replaces this process, which can therefore exit to end a stuck call.
    pub is_supervised: bool,
}

/// Clones share it. The watchdog ends with the last of them.
#[derive(Clone)]
pub struct Runtime(Arc<Watchdog>);

/// The state of a worker that its threads share, and the means to stop it from any of them.
pub struct Control {
    /// Stays open, so that no interrupt falls between two pieces of work.
    pub(crate) idle: Transaction,
    pub(crate) is_worker: bool,
    options: RuntimeOptions,
    has_been_stopped: AtomicBool,
    /// Its process is about to be replaced.
    is_retiring: AtomicBool,
    watchlist: Mutex<Watchlist>,
    bell: Condvar,
}

impl Runtime {
    pub fn for_worker(store: &Store, options: RuntimeOptions) -> Self {
        Self::new(store, true, options)
    }

    /// It only watches the clock. Errors are left to whoever executes the run.
    pub fn in_place(store: &Store) -> Self {
        Self::new(store, false, RuntimeOptions { log: Logger::silent(), ..Default::default() })
    }

    fn new(store: &Store, is_worker: bool, options: RuntimeOptions) -> Self {
        let (has_been_stopped, is_retiring, watchlist, bell) = Default::default();
        let idle = store.begin();
        Self(Arc::new(Watchdog::new(Control {
            idle,
            is_worker,
            options,
            has_been_stopped,
            is_retiring,
            watchlist,
            bell,
        })))
    }
}

impl Deref for Runtime {
    type Target = Arc<Control>;

    fn deref(&self) -> &Arc<Control> {
        &self.0.control
    }
}

impl Control {
    /// Takes no more work, and lets what it holds finish, within the grace if there is one.
    pub fn stop(&self) {
        self.stop_within(self.options.grace);
    }

    /// Interrupts what it holds, and gives that back with no attempt counted.
    pub fn give_back(&self) {
        self.stop_within(Some(Duration::ZERO));
        self.store().interrupt();
    }

    fn stop_within(&self, grace: Option<Duration>) {
        self.has_been_stopped.store(true, SeqCst);
        self.store().backend().wake_waiters();
        if let Some(at) = grace.and_then(|grace| Instant::now().checked_add(grace)) {
            let mut list = lock(&self.watchlist);
            list.give_back_at = Some(list.give_back_at.map_or(at, |earlier| earlier.min(at)));
            self.look_by(&mut list, at);
        }
    }

    pub(crate) fn is_supervised(&self) -> bool {
        self.options.is_supervised
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.is_worker && (self.has_been_stopped.load(SeqCst) || self.idle.is_interrupted())
    }

    pub(crate) fn stops_at_the_next_step(&self) -> bool {
        self.is_stopping()
            && (self.is_retiring.load(SeqCst) || lock(&self.watchlist).give_back_at.is_some())
    }

    pub(crate) fn check_is_not_stopping(&self) -> Result<()> {
        if self.is_stopping() { Err(stopping()) } else { Ok(()) }
    }

    pub(crate) fn store(&self) -> &Store {
        self.idle.store()
    }

    pub(crate) fn log(&self, line: impl Display) {
        (self.options.log.0)(&line.to_string());
    }

    /// Whether `error` is one that this waits out.
    pub(crate) fn waits_out(&self, error: &Error) -> bool {
        self.is_worker && outage::will_pass(self.store(), error)
    }

    /// Repeats `attempt` through an outage. Only an interrupt ends that, and a stop does not.
    pub(crate) fn persist<T>(&self, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        self.persist_unless(&|| false, attempt)
    }

    pub(crate) fn persist_unless<T>(
        &self,
        gives_up: &dyn Fn() -> bool,
        attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let gives_up = || gives_up() || self.idle.interruptibly(|stop| (stop.is_wanted)());
        outage::persist(|error| self.waits_out(error), gives_up, &*self.options.log.0, attempt)
    }
}

pub fn stopping() -> Error {
    Error::new(ErrorKind::Interrupted, "the worker was interrupted")
}
