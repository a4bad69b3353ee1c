//! The machine's clocks, and which boot this is.

use std::fs::File;
use std::io::Read;
use std::time::{Duration, SystemTime};

use rustix::fs::{PROC_SUPER_MAGIC, fstatfs};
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

/// Bytes that differ from each boot to the next, and whether they are the kernel's own. LXC and
/// systemd-nspawn bind a container's id over the kernel's, and a sandbox may hide the file.
pub fn boot_id() -> Option<(Vec<u8>, bool)> {
    let (mut file, mut id) = (File::open("/proc/sys/kernel/random/boot_id").ok()?, Vec::new());
    file.read_to_end(&mut id).ok().filter(|&length| length > 0)?;
    Some((id, fstatfs(&file).ok()?.f_type == PROC_SUPER_MAGIC))
}
