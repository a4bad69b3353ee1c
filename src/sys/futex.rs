//! Sleeping on a word of memory, which may be shared between processes.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use rustix::thread::futex::{Flags, Timespec, wait_bitset, wake_bitset};
use rustix::time::{ClockId, clock_gettime};

/// The mask that every sleeper matches.
pub const ANYONE: u32 = u32::MAX;
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// A word that processes can sleep on. The kernel compares its low 32 bits.
pub trait Futex {
    /// Only for the kernel to look at.
    fn low_bits(&self) -> &AtomicU32;

    /// Sleeps while the word is `expected`, until a wake whose mask shares a bit with `mask`.
    /// May return early for no reason.
    fn sleep(&self, expected: u32, mask: u32, timeout: Duration) {
        let timeout = Timespec::try_from(timeout.min(LONGEST_SLEEP)).expect("an hour fits");
        let until = clock_gettime(ClockId::Monotonic) + timeout;
        if let Some(mask) = NonZeroU32::new(mask) {
            let _ = wait_bitset(self.low_bits(), Flags::empty(), expected, Some(&until), mask);
        }
    }

    /// Wakes at most `count` sleepers, and says how many there were. Safe in a signal handler.
    fn wake(&self, count: i32, mask: u32) -> usize {
        let wake = |mask| wake_bitset(self.low_bits(), Flags::empty(), count as u32, mask).ok();
        NonZeroU32::new(mask).and_then(wake).unwrap_or(0)
    }
}

/// Wakes the sleepers of `mask`, and changes the word for whoever is just about to sleep.
/// Says whether anybody was asleep.
pub fn ring(bell: &AtomicU32, mask: u32) -> bool {
    bell.fetch_add(1, SeqCst);
    bell.wake(i32::MAX, mask) > 0
}

impl Futex for AtomicU32 {
    fn low_bits(&self) -> &AtomicU32 {
        self
    }
}

impl Futex for AtomicU64 {
    fn low_bits(&self) -> &AtomicU32 {
        let half = usize::from(cfg!(target_endian = "big"));
        // SAFETY: either half is aligned and lives as long as `self`. Only its address is used,
        // so no access of another size races with those to the whole word.
        unsafe { AtomicU32::from_ptr(self.as_ptr().cast::<u32>().add(half)) }
    }
}
