//! A lock in shared memory that survives its holder's death.
//!
//! The word names the holder by its token. Taking a free lock is one instruction. A waiter that
//! has slept for a while asks the kernel whether that token still lives, and takes over if not.

use std::sync::atomic::{AtomicU64, Ordering::*};
use std::time::{Duration, Instant};

use super::liveness::Liveness;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::futex::{ANYONE, Futex};

const FREE: u64 = 0;
/// Set beside the holder's token when somebody may be asleep on the word.
const AWAITED: u64 = 1;
/// About as long as an ordinary operation holds the lock.
const SPINS: u32 = 200;
const YIELDS: u32 = 30;
/// After this long a waiter asks newcomers to let it go first. Strict turns would make every
/// handover a context switch, and no turns at all would starve the sleepers.
const STARVING_AFTER: Duration = Duration::from_millis(2);
const SHORTEST_SLEEP: Duration = Duration::from_millis(4);
const LONGEST_SLEEP: Duration = Duration::from_millis(25);

#[repr(C, align(64))]
pub struct SharedLock {
    word: AtomicU64,
    starving: AtomicU64,
}

impl SharedLock {
    pub fn try_acquire(&self, me: &Liveness) -> bool {
        self.is_free() && self.replace(FREE, me.identity() << 1)
    }

    pub fn acquire(&self, me: &Liveness, timeout: Duration) -> Result<()> {
        let may_go_first = || self.starving.load(Relaxed) == 0;
        if may_go_first() && self.spin(me) {
            return Ok(());
        }
        let start = Instant::now();
        // The holder has probably lost its core to a process that a sync woke. Once waiters sleep,
        // every handover costs a wake-up, and the rest pile up behind them.
        for _ in 0..YIELDS {
            if !may_go_first() || start.elapsed() > STARVING_AFTER {
                break;
            }
            std::thread::yield_now();
            if self.try_acquire(me) {
                return Ok(());
            }
        }
        if !may_go_first() {
            self.sleep_on(self.word.load(Relaxed), Duration::from_millis(1));
        }
        // Others may still be asleep, so our own release has to wake one.
        while !self.replace(FREE, me.identity() << 1 | AWAITED) {
            let waited = start.elapsed();
            if waited > STARVING_AFTER {
                if self.take_from_the_dead(me)? {
                    break;
                }
                if waited > timeout {
                    return Err(busy(timeout));
                }
                self.starving.store(1, Relaxed);
            }
            self.sleep_while_held((waited / 4).clamp(SHORTEST_SLEEP, LONGEST_SLEEP));
        }
        self.starving.store(0, Relaxed);
        Ok(())
    }

    /// Takes the lock if its holder has died.
    pub fn take_from_the_dead(&self, me: &Liveness) -> Result<bool> {
        let seen = self.word.load(Relaxed);
        Ok(seen != FREE
            && me.alive_until(seen >> 1)?.is_none()
            && self.replace(seen, me.identity() << 1 | AWAITED))
    }

    pub fn is_free(&self) -> bool {
        self.word.load(SeqCst) == FREE
    }

    fn spin(&self, me: &Liveness) -> bool {
        (0..SPINS).any(|_| {
            self.try_acquire(me) || {
                std::hint::spin_loop();
                false
            }
        })
    }

    fn sleep_while_held(&self, timeout: Duration) {
        let seen = self.word.load(Relaxed);
        if seen != FREE {
            self.sleep_on(seen, timeout);
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.word.load(Relaxed) & AWAITED != 0
    }

    pub fn release(&self) {
        if self.word.swap(FREE, SeqCst) & AWAITED != 0 {
            self.word.wake(1, ANYONE);
        }
    }

    fn sleep_on(&self, seen: u64, timeout: Duration) {
        let marked = if seen == FREE { FREE } else { seen | AWAITED };
        if marked == seen || self.replace(seen, marked) {
            self.word.sleep(marked as u32, ANYONE, timeout);
        }
    }

    fn replace(&self, old: u64, new: u64) -> bool {
        self.word.compare_exchange(old, new, Acquire, Relaxed).is_ok()
    }
}

pub fn busy(waited: Duration) -> Error {
    Error::new(
        ErrorKind::Busy,
        format_args!(
            "another process has held the store's lock for {waited:?}; \
             if it is stopped, resume or kill it"
        ),
    )
}
