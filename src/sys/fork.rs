//! Noticing a `fork`, and keeping descriptors from the child.

use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Once};

use crate::mutex::lock;

static FORK_DEPTH: AtomicU32 = AtomicU32::new(0);
/// The descriptors of every `Uninherited` that this copy of the library has open.
static UNINHERITED: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

thread_local! {
    /// Holds `UNINHERITED` across a fork, so that the child gets the whole list.
    static FORKING: Cell<Option<MutexGuard<'static, Vec<RawFd>>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    let _ = FORKING.try_with(|forking| forking.set(Some(lock(&UNINHERITED))));
}

extern "C" fn after_fork_in_parent() {
    let _ = FORKING.try_with(Cell::take);
}

extern "C" fn after_fork_in_child() {
    FORK_DEPTH.fetch_add(1, Relaxed);
    if let Ok(Some(mut descriptors)) = FORKING.try_with(Cell::take) {
        for descriptor in descriptors.drain(..) {
            // SAFETY: its `Uninherited` sees the new fork depth, and never uses it again.
            unsafe { rustix::io::close(descriptor) };
        }
    }
}

/// Tells the process that made a value from the children that inherit it, with no system call.
#[derive(Clone, Copy, Debug)]
pub struct ForkEpoch(u32);

impl ForkEpoch {
    pub fn current() -> Self {
        Self(FORK_DEPTH.load(Relaxed))
    }

    pub fn is_current(self) -> bool {
        self.0 == FORK_DEPTH.load(Relaxed)
    }
}

/// A descriptor that a forked child closes at once, so that it can neither use nor keep alive
/// what the descriptor stands for.
pub struct Uninherited<T: AsRawFd> {
    owner: ManuallyDrop<T>,
    epoch: ForkEpoch,
}

impl<T: AsRawFd> Uninherited<T> {
    /// No thread can fork while `open` runs.
    pub fn new(open: impl FnOnce() -> io::Result<T>) -> io::Result<Self> {
        static HANDLERS: Once = Once::new();
        // SAFETY: the handlers do not unwind, and the C library forgets them at `dlclose`.
        HANDLERS.call_once(|| unsafe {
            libc::pthread_atfork(
                Some(before_fork),
                Some(after_fork_in_parent),
                Some(after_fork_in_child),
            );
        });
        let mut descriptors = lock(&UNINHERITED);
        let owner = ManuallyDrop::new(open()?);
        descriptors.push(owner.as_raw_fd());
        Ok(Self { owner, epoch: ForkEpoch::current() })
    }

    pub fn get(&self) -> io::Result<&T> {
        match self.epoch.is_current() {
            true => Ok(&self.owner),
            false => Err(io::Error::from_raw_os_error(libc::EBADF)),
        }
    }
}

impl<T: AsRawFd> Drop for Uninherited<T> {
    fn drop(&mut self) {
        if self.epoch.is_current() {
            let mut descriptors = lock(&UNINHERITED);
            descriptors.retain(|&other| other != self.owner.as_raw_fd());
            // SAFETY: nothing uses it afterwards, and it is off the list that a child closes.
            unsafe { ManuallyDrop::drop(&mut self.owner) };
        }
    }
}
