//! State of which each process has its own, for a handle that a forked child may go on using.

use std::mem::ManuallyDrop;

use once_cell::race::OnceBox;

use crate::error::Result;
use crate::sys::fork::Birthplace;

/// A process's state, and that of a child that it forked.
///
/// The parent's other threads may have been in the middle of anything, so a child never touches
/// inherited state, not even to drop it. It makes its own, and hangs it here without a lock.
pub struct Lineage<T> {
    birthplace: Birthplace,
    state: ManuallyDrop<T>,
    child: OnceBox<Self>,
}

impl<T> Lineage<T> {
    pub fn new(state: T) -> Self {
        let state = ManuallyDrop::new(state);
        Self { birthplace: Birthplace::here(), state, child: OnceBox::new() }
    }

    /// The state of the process that opened the handle, which may be an ancestor.
    pub fn first(&self) -> &T {
        &self.state
    }

    pub fn ours(&self, make: impl Fn() -> Result<T>) -> Result<&T> {
        let mut lineage = self;
        while !lineage.birthplace.is_here() {
            lineage = lineage.child.get_or_try_init(|| make().map(Self::new).map(Box::new))?;
        }
        Ok(&lineage.state)
    }
}

impl<T> Drop for Lineage<T> {
    fn drop(&mut self) {
        if self.birthplace.is_here() {
            // SAFETY: this is the only place that drops it, and nothing uses it afterwards.
            unsafe { ManuallyDrop::drop(&mut self.state) };
        }
    }
}
