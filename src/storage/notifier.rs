//! Sleeping until something happens, across processes.
//!
//! Listening and notifying both happen under the store's lock, so no notice is missed. A topic
//! that nobody listens to costs its notifier one load. Everyone sleeps on one futex, whose bit
//! masks pick the sleepers to wake: that is what lets one sleeper listen to several topics.
//! Every listener of a topic is woken. Those of whom one would do use the `waitlist`.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::sys::futex::{ANYONE, Futex, ring};
use crate::types::Stop;

pub const TOPICS: usize = 4096;
/// The low bit of a topic's word. A notice adds one, which clears it and changes the rest.
const LISTENED_TO: u32 = 1;

/// Something to wait for. Two topics may collide, which only causes a needless wake-up.
#[derive(Clone, Copy, PartialEq)]
pub struct Topic(pub(super) usize);

impl Topic {
    pub fn from_hash(hash: u64) -> Self {
        Self(hash as usize % TOPICS)
    }

    fn mask(self) -> u32 {
        1 << (self.0 % 32)
    }
}

/// A topic, and its word as it stood when we began to listen.
pub struct Subscription(Topic, u32);

#[repr(C, align(64))]
pub struct Notifier {
    bell: AtomicU32,
    topics: [AtomicU32; TOPICS],
}

impl Notifier {
    pub fn subscribe(&self, topic: Topic) -> Subscription {
        Subscription(topic, self.topics[topic.0].fetch_or(LISTENED_TO, SeqCst) | LISTENED_TO)
    }

    pub fn has_listeners(&self, topic: Topic) -> bool {
        self.topics[topic.0].load(SeqCst) & LISTENED_TO != 0
    }

    /// Wakes the listeners of `topics`.
    pub fn notify(&self, topics: &[Topic]) {
        let mut mask = 0;
        for &topic in topics.iter().filter(|&&topic| self.has_listeners(topic)) {
            self.topics[topic.0].fetch_add(1, SeqCst);
            mask |= topic.mask();
        }
        if mask != 0 {
            ring(&self.bell, mask);
        }
    }

    pub fn notify_everyone(&self) {
        for word in &self.topics {
            word.store((word.load(SeqCst) | LISTENED_TO).wrapping_add(1), SeqCst);
        }
        self.wake_waiters();
    }

    /// Makes every sleeper ask its `stop` again. Needs no lock, and is safe in a signal handler.
    pub fn wake_waiters(&self) {
        ring(&self.bell, ANYONE);
    }

    /// Sleeps until a notice or the timeout. Returns false if `stop` ended the sleep instead.
    pub fn sleep(&self, on: &[Subscription], timeout: Duration, stop: Stop) -> bool {
        let mask = on.iter().map(|on| on.0.mask()).reduce(|a, b| a | b).unwrap_or(ANYONE);
        let has_notice = || on.iter().any(|on| self.topics[on.0.0].load(SeqCst) != on.1);
        sleep_until(has_notice, (&self.bell, mask), timeout, stop)
    }
}

/// Sleeps on a bell, under a mask. Returns false if `stop` ended the sleep.
pub fn sleep_until(
    has_notice: impl Fn() -> bool,
    (bell, mask): (&AtomicU32, u32),
    timeout: Duration,
    stop: Stop,
) -> bool {
    let start = Instant::now();
    loop {
        let rings = bell.load(SeqCst);
        if (stop.is_wanted)() {
            return false;
        }
        let left = timeout.saturating_sub(start.elapsed());
        if !left.is_zero() && !has_notice() {
            bell.sleep(rings, mask, left.min(stop.ask_every));
        }
        if left.is_zero() || has_notice() {
            return true;
        }
    }
}
