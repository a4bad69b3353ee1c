//! Stopping in good order: signals become latches, which threads can test or sleep on.

use std::os::fd::BorrowedFd;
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
