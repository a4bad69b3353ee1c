//! The pauses between attempts to reach what is failing. They double up to a bound, and are
//! shortened at random, so that those who failed together do not come back together.

use std::time::Duration;

use crate::sys::random;
use crate::types::pause_after;

#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(50);
    const LONGEST: Duration = Duration::from_secs(5);

    pub fn next_pause(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        let noise = random().unwrap_or_default();
        Duration::from_micros(pause_after(self.failures, Self::FIRST, Self::LONGEST, noise))
    }
}
