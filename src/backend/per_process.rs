//! State of which each process has its own, for a handle that a forked child may go on using.

use std::mem::ManuallyDrop;

use once_cell::race::OnceBox;

use crate::error::Result;
use crate::sys::fork::ForkEpoch;

/// A process's state, and that of a child that it forked.
///
/// The parent's other threads may have been in the middle of anything, so a child never touches
/// inherited state, not even to drop it. It makes its own, and hangs it here without a lock.
pub struct PerProcess<T> {
    epoch: ForkEpoch,
    state: ManuallyDrop<T>,
    child: OnceBox<Self>,
}

impl<T> PerProcess<T> {
    pub fn new(state: T) -> Self {
        let state = ManuallyDrop::new(state);
        Self { epoch: ForkEpoch::current(), state, child: OnceBox::new() }
    }

    /// The state of the process that opened the handle, which may be an ancestor.
    pub fn first(&self) -> &T {
        &self.state
    }

    pub fn ours(&self, make: impl Fn() -> Result<T>) -> Result<&T> {
        let mut link = self;
        while !link.epoch.is_current() {
            link = link.child.get_or_try_init(|| make().map(Self::new).map(Box::new))?;
        }
        Ok(&link.state)
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.epoch.is_current() {
            // SAFETY: this is the only place that drops it, and nothing uses it afterwards.
            unsafe { ManuallyDrop::drop(&mut self.state) };
        }
    }
}
