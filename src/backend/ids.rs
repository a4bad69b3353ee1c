//! Ids count up from a random start: unique between processes, and in order within one.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::error::Result;
use crate::sys::random;
use crate::types::{MessageId, Micros};

pub struct Ids {
    first: u128,
    given: AtomicU64,
}

impl Ids {
    pub fn new() -> Result<Self> {
        let first = u128::from(random()?) << 64 | u128::from(random()?);
        Ok(Self { first, given: AtomicU64::new(0) })
    }

    pub fn next(&self, now: Micros) -> MessageId {
        MessageId::new(now, self.first.wrapping_add(self.given.fetch_add(1, Relaxed).into()))
    }
}
