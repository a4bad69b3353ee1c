//! What libqueue needs of Linux beyond the standard library, as safe functions. Knows nothing of
//! stores.
//!
//! Calls go through `rustix` where it has them, and through `libc` where it does not. Elsewhere in
//! the crate, `libc` supplies only the constants that 9P and FUSE put on the wire.

pub mod child;
pub mod clock;
#[cfg(feature = "cli")]
pub mod family;
pub mod fork;
pub mod fs;
pub mod futex;
#[cfg(feature = "cli")]
pub mod latch;
pub mod lock_file;
pub mod memory;
pub mod mounts;
#[cfg(feature = "cli")]
pub mod net;
#[cfg(feature = "cli")]
pub mod pipe;
pub mod poll;
#[cfg(feature = "cli")]
pub mod process;
mod random;
pub mod signal;

use std::io;
use std::os::fd::RawFd;

use libc::c_int;
pub use random::random;

/// For the commands of `fcntl` that take an integer.
fn fcntl(descriptor: RawFd, command: c_int, argument: c_int) -> io::Result<()> {
    // SAFETY: every command that `sys` passes takes an integer, and so touches no memory.
    check(unsafe { libc::fcntl(descriptor, command, argument) })
}

/// From fcntl.h. The libc crate lacks it.
const F_SETSIG: c_int = 10;

fn check(status: c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The name of this machine, or of the container.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}
