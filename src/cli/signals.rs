//! Stopping in good order: signals become latches, which threads can test or sleep on.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::error::IoContext;
pub use crate::sys::latch::Latch;
use crate::sys::poll;
use crate::sys::signal::is_ignored;
use crate::{Result, Store};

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

/// Runs `work`, which has files to remove if it is cut short. A signal that would have killed us
/// sets the latch instead, and kills us once `work` has returned. A second one does so at once.
pub fn cleaning_up<T>(work: impl FnOnce(&Latch) -> Result<T>) -> Result<T> {
    const WORKING: i32 = 0;
    const DONE: i32 = -1;
    let fatal = [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&signal| !is_ignored(signal));
    let mut signals = Signals::new(fatal).cannot("catch signals")?;
    // One of those two, or the signal that came.
    let (state, latch) = (Arc::new(AtomicI32::new(WORKING)), Latch::new()?);
    let (their_state, their_latch) = (state.clone(), latch.clone());
    let listen = move || {
        for signal in signals.forever() {
            match their_state.compare_exchange(WORKING, signal, SeqCst, SeqCst) {
                Ok(_) => their_latch.set(),
                Err(_) => drop(emulate_default_handler(signal)),
            }
        }
    };
    thread::Builder::new().spawn(listen).cannot("start a thread")?;
    let outcome = work(&latch);
    if let signal @ 1.. = state.swap(DONE, SeqCst) {
        let _ = emulate_default_handler(signal);
    }
    outcome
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
