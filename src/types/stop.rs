//! How a caller ends a wait early.

use std::time::Duration;

/// A reason to give up sleeping, asked about beforehand, after a signal and after a `wake_waiters`.
#[derive(Clone, Copy)]
pub struct Stop<'s> {
    pub is_wanted: &'s dyn Fn() -> bool,
    /// For a reason that can arise without a `wake_waiters`.
    pub ask_every: Duration,
}

impl<'s> Stop<'s> {
    pub const NEVER: Self = Self::when(&|| false);

    pub const fn when(is_wanted: &'s dyn Fn() -> bool) -> Self {
        Self { is_wanted, ask_every: Duration::MAX }
    }
}
