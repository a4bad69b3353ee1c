//! The machine's clocks, and which boot this is.

use std::time::{Duration, SystemTime};
use std::{fs, io};

use rustix::time::{ClockId, clock_gettime};

/// Time since 1970, which an operator can step either way.
pub fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Time since boot, including suspension. It never steps.
pub fn boot_clock() -> Duration {
    let time = clock_gettime(ClockId::Boottime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Bytes that differ from each boot to the next.
pub fn boot_id() -> io::Result<Vec<u8>> {
    fs::read("/proc/sys/kernel/random/boot_id")
}
