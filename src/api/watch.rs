//! A file descriptor that follows the state of some queues, for `poll` and event loops.
//!
//! A futex cannot be polled, so a thread sleeps on the store and mirrors it in an eventfd.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};

use super::Store;
use crate::backend::Backoff;
use crate::error::{ErrorKind, IoContext, Result};
use crate::sys::fork::ForkEpoch;
use crate::sys::poll::event_counter;
use crate::sys::signal::with_signals_blocked;
use crate::types::Stop;

/// A file descriptor that is readable while one of some queues has a ready message.
///
/// Poll it, and then dequeue without waiting. Never read from it. It follows the queues a moment
/// late, and another consumer may be quicker, so the dequeue can find nothing; if that was on the
/// same handle, the watch has then caught up. It is also readable while the store is failing, so
/// that the dequeue can say why. It does not work in a forked child.
#[derive(Debug)]
pub struct Watch {
    mirror: Arc<Mirror>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug)]
struct Mirror {
    store: Store,
    queues: Vec<String>,
    counter: File,
    epoch: ForkEpoch,
    is_readable: AtomicBool,
    /// Set when somebody else has written to the counter, so the thread must look again.
    is_stale: AtomicBool,
    is_closing: AtomicBool,
}

/// The watches of one handle.
#[derive(Default)]
pub struct Watches(Mutex<Vec<Weak<Mirror>>>);

impl Watches {
    /// A poll loop would spin until the thread had noticed, so its empty dequeue does the noticing.
    pub fn found_nothing_in(&self, queues: &[&str]) {
        // Never waits: a fork may have left the lock taken, and this is only to save time.
        let Ok(all) = self.0.try_lock() else { return };
        let is_affected = |mirror: &Arc<Mirror>| {
            mirror.is_readable.load(SeqCst)
                && mirror.epoch.is_current()
                && mirror.queues.iter().any(|queue| queues.contains(&queue.as_str()))
        };
        let affected: Vec<_> = all.iter().filter_map(Weak::upgrade).filter(is_affected).collect();
        drop(all);
        affected.iter().for_each(|mirror| mirror.catch_up());
    }

    fn add(&self, mirror: &Arc<Mirror>) {
        if let Ok(mut all) = self.0.try_lock() {
            all.retain(|other| other.strong_count() > 0);
            all.push(Arc::downgrade(mirror));
        }
    }
}

impl Watch {
    pub(super) fn start(store: Store, queues: &[&str]) -> Result<Self> {
        let ready = store.backend().await_readiness(queues, None, Stop::NEVER)?;
        let (is_readable, is_stale, is_closing) = Default::default();
        let mirror = Arc::new(Mirror {
            store,
            queues: queues.iter().map(|&queue| queue.into()).collect(),
            counter: event_counter().cannot("make a watch")?,
            epoch: ForkEpoch::current(),
            is_readable,
            is_stale,
            is_closing,
        });
        mirror.show(ready);
        mirror.store.watches().add(&mirror);
        let (shared, builder) =
            (mirror.clone(), thread::Builder::new().name("libqueue watch".into()));
        let thread = with_signals_blocked(|| builder.spawn(move || shared.follow(ready)));
        Ok(Self { mirror, thread: Some(thread.cannot("make a watch")?) })
    }
}

impl Mirror {
    fn follow(&self, ready: bool) {
        let (mut known, mut backoff) = (Some(ready), Backoff::default());
        let is_outdated = || self.is_closing.load(SeqCst) || self.is_stale.load(SeqCst);
        while !self.is_closing.load(SeqCst) {
            if self.is_stale.swap(false, SeqCst) {
                known = None;
            }
            match self.await_readiness(known, Stop::when(&is_outdated)) {
                Ok(ready) => {
                    self.show(ready);
                    (known, backoff) = (Some(ready), Backoff::default());
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => known = None,
                Err(_) => {
                    self.show(true);
                    known = None;
                    thread::park_timeout(backoff.next_pause());
                }
            }
        }
        // Whoever polls a duplicate of the descriptor must not be left waiting for ever.
        self.show(true);
    }

    /// What it finds may be out of date by the time that it shows it, so the thread looks again.
    fn catch_up(&self) {
        if let Ok(false) = self.await_readiness(None, Stop::NEVER) {
            self.show(false);
            self.is_stale.store(true, SeqCst);
            self.store.backend().wake_waiters();
            if self.is_closing.load(SeqCst) {
                self.show(true);
            }
        }
    }

    fn await_readiness(&self, known: Option<bool>, stop: Stop) -> Result<bool> {
        let queues: Vec<&str> = self.queues.iter().map(String::as_str).collect();
        self.store.backend().await_readiness(&queues, known, stop)
    }

    fn show(&self, ready: bool) {
        self.is_readable.store(ready, SeqCst);
        // Reading a counter that is already zero fails, harmlessly.
        let _ = match ready {
            true => (&self.counter).write_all(&1u64.to_ne_bytes()),
            false => (&self.counter).read_exact(&mut [0; 8]),
        };
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if !self.mirror.epoch.is_current() {
            // The thread stayed behind in the parent.
            return std::mem::forget(thread);
        }
        self.mirror.is_closing.store(true, SeqCst);
        self.mirror.store.backend().wake_waiters();
        thread.thread().unpark();
        let _ = thread.join();
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.mirror.counter.as_fd()
    }
}

impl AsRawFd for Watch {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
