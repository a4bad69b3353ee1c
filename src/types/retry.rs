//! Giving a message back, and the pause before its next attempt.

use std::time::Duration;

use super::{Micros, micros};

pub const DEFAULT_MAX_BACKOFF: Duration = Duration::from_secs(3600);
/// What a worker's failed job gets where its queue says nothing.
pub const JOB_MAX_ATTEMPTS: u32 = 5;
pub const JOB_BACKOFF: Duration = Duration::from_secs(1);

/// How a message goes back to its queue.
#[derive(Clone, Copy)]
pub struct Release<'r> {
    pub retry: Retry,
    /// Replaces the backoff.
    pub delay: Option<Micros>,
    /// Goes on the dead letter, if this was the last attempt.
    pub cause: &'r str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Retry {
    /// As if it had never been claimed.
    Uncounted,
    /// The attempt counts, with the queue's backoff.
    Counted,
    /// The attempt counts, with a worker's defaults where the queue says nothing.
    FailedJob,
}

impl Release<'static> {
    pub const UNCOUNTED: Self = Self { retry: Retry::Uncounted, delay: None, cause: "" };
    pub const ROLLED_BACK: Self = Self { retry: Retry::Counted, delay: None, cause: "rolled back" };

    /// For a claim that is taken from its holder: the message is ready again at once.
    pub const fn revoked(cause: &'static str) -> Self {
        Self { retry: Retry::Counted, delay: Some(0), cause }
    }
}

/// The pause after `failures` attempts. `noise` is any well-mixed number.
pub fn pause_after(failures: u32, backoff: Duration, cap: Duration, noise: u64) -> Micros {
    let doubled = micros(backoff).saturating_mul(1 << failures.saturating_sub(1).min(63));
    let full = if cap.is_zero() { doubled } else { doubled.min(micros(cap)) };
    full - noise % (full / 2 + 1)
}
