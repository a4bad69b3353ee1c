//! A file descriptor that follows the state of some queues, for `poll` and event loops.
//!
//! A futex cannot be polled, so a thread sleeps on the store and mirrors it in an eventfd.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

use super::Store;
use crate::backend::Backoff;
use crate::error::{IoContext, Result};
use crate::sys::fork::ForkEpoch;
use crate::sys::poll::event_counter;
use crate::sys::signal::with_signals_blocked;
use crate::types::Stop;

/// A file descriptor that is readable while one of some queues has a ready message.
///
/// Poll it, and then dequeue without waiting. Never read from it. It follows the queues a moment
/// late, and another consumer may be quicker, so the dequeue can find nothing. It is also readable
/// while the store is failing, so that the dequeue can say why. It does not work in a forked child.
#[derive(Debug)]
pub struct Watch {
    mirror: Arc<Mirror>,
    epoch: ForkEpoch,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug)]
struct Mirror {
    store: Store,
    counter: File,
    is_closing: AtomicBool,
}

impl Watch {
    pub(super) fn start(store: Store, queues: &[&str]) -> Result<Self> {
        let ready = store.backend().await_readiness(queues, None, Stop::NEVER)?;
        let counter = event_counter().cannot("make a watch")?;
        let mirror = Arc::new(Mirror { store, counter, is_closing: AtomicBool::new(false) });
        mirror.show(ready);
        let (shared, queues) = (mirror.clone(), queues.iter().map(|&queue| queue.into()).collect());
        let builder = thread::Builder::new().name("libqueue watch".into());
        let thread = with_signals_blocked(|| builder.spawn(move || shared.follow(queues, ready)));
        Ok(Self {
            mirror,
            epoch: ForkEpoch::current(),
            thread: Some(thread.cannot("make a watch")?),
        })
    }
}

impl Mirror {
    fn follow(&self, queues: Vec<String>, ready: bool) {
        let queues: Vec<&str> = queues.iter().map(String::as_str).collect();
        let (mut known, is_closing) = (Some(ready), || self.is_closing.load(SeqCst));
        let mut backoff = Backoff::default();
        while !is_closing() {
            known =
                self.store.backend().await_readiness(&queues, known, Stop::when(&is_closing)).ok();
            self.show(known.unwrap_or(true));
            match known {
                Some(_) => backoff = Backoff::default(),
                None => thread::park_timeout(backoff.next_pause()),
            }
        }
        // Whoever polls a duplicate of the descriptor must not be left waiting for ever.
        self.show(true);
    }

    fn show(&self, ready: bool) {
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
        if !self.epoch.is_current() {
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
