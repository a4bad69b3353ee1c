//! Stopping in good order: signals become latches, which threads can test or sleep on.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::error::IoContext;
use crate::sys::poll;
use crate::sys::signal::is_ignored;
use crate::{Error, ErrorKind, Result, Store};

/// A flag that is set once, and is from then on a readable descriptor. Clones share it.
#[derive(Clone)]
pub struct Latch(Arc<(AtomicBool, File)>);

impl Latch {
    pub fn new() -> Result<Self> {
        let counter = poll::event_counter().cannot("make an eventfd")?;
        Ok(Self(Arc::new((AtomicBool::new(false), counter))))
    }

    pub fn set(&self) {
        let (flag, counter) = &*self.0;
        flag.store(true, SeqCst);
        (&*counter).write_all(&1u64.to_ne_bytes()).expect("the counter is far from full");
    }

    pub fn is_set(&self) -> bool {
        self.0.0.load(SeqCst)
    }

    /// Fails with `Interrupted` once it is set.
    pub fn check(&self) -> Result<()> {
        if self.is_set() { Err(Error::new(ErrorKind::Interrupted, "interrupted")) } else { Ok(()) }
    }

    pub fn is_set_within(&self, time: Duration) -> Result<bool> {
        await_readable([Some(self.as_fd())], Some(time)).map(|[is_set]| is_set)
    }

    pub fn wait(&self) -> Result<()> {
        await_readable([Some(self.as_fd())], None).map(drop)
    }
}

impl AsFd for Latch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.1.as_fd()
    }
}

/// Calls `steps` in turn, one for each SIGINT or SIGTERM. A signal after the last kills us.
pub fn on_signals(steps: Vec<Box<dyn FnOnce() + Send>>) -> Result<()> {
    on_these(&[SIGINT, SIGTERM], steps)
}

/// A latch that SIGINT or SIGTERM sets, and so does the closing of the terminal, but for `nohup`.
pub fn stop_on_signal_or_hang_up() -> Result<Latch> {
    let stop = Latch::new()?;
    let (latch, mut signals) = (stop.clone(), vec![SIGINT, SIGTERM]);
    signals.extend((!is_ignored(SIGHUP)).then_some(SIGHUP));
    on_these(&signals, vec![Box::new(move || latch.set())]).map(|()| stop)
}

fn on_these(signals: &[i32], steps: Vec<Box<dyn FnOnce() + Send>>) -> Result<()> {
    let mut signals = Signals::new(signals).cannot("catch signals")?;
    let mut steps = steps.into_iter();
    let listen = move || {
        for signal in signals.forever() {
            match steps.next() {
                Some(step) => step(),
                None => drop(emulate_default_handler(signal)),
            }
        }
    };
    thread::Builder::new().spawn(listen).map(drop).cannot("start a thread")
}

/// A latch that the first signal sets, as it ends the waits of `store`.
///
/// An interrupt reaches only open transactions, so test the latch *after* beginning one.
pub fn stop_on_signal(store: &Store) -> Result<Latch> {
    let stop = Latch::new()?;
    let (latch, store) = (stop.clone(), store.clone());
    on_signals(vec![Box::new(move || {
        latch.set();
        store.interrupt();
    })])?;
    Ok(stop)
}

/// Sleeps until one of `descriptors` can be read, or `timeout` has passed, and says which can.
pub fn await_readable<const N: usize>(
    descriptors: [Option<BorrowedFd>; N],
    timeout: Option<Duration>,
) -> Result<[bool; N]> {
    poll::await_readable(descriptors, timeout).cannot("poll")
}
