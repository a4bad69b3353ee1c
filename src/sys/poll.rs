//! Waiting for descriptors.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

/// A descriptor that `poll` finds readable while its count is above zero.
pub fn event_counter() -> io::Result<File> {
    Ok(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?.into())
}

/// Whether the other end of `socket` has closed it, even if bytes are still to be read.
pub fn has_hung_up(socket: impl AsFd) -> bool {
    poll(&mut [PollFd::new(&socket, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
}

/// As much as a pipe that `has_room` is sure to take.
#[cfg(feature = "cli")]
pub const PIPE_BUF: usize = libc::PIPE_BUF;

/// Whether a write of `PIPE_BUF` bytes would return at once.
#[cfg(feature = "cli")]
pub fn has_room(stream: impl AsFd) -> bool {
    poll(&mut [PollFd::new(&stream, PollFlags::OUT)], Some(&Timespec::default())) != Ok(0)
}

/// Whether every writer has closed `pipe`, even if bytes are still to be read.
#[cfg(feature = "cli")]
pub fn has_no_writer(pipe: impl AsFd) -> bool {
    poll(&mut [PollFd::new(&pipe, PollFlags::empty())], Some(&Timespec::default())) == Ok(1)
}

/// How many bytes can be read without blocking.
#[cfg(feature = "cli")]
pub fn bytes_waiting(pipe: impl AsFd) -> io::Result<u64> {
    Ok(rustix::io::ioctl_fionread(pipe)?)
}

/// Sleeps until one of `descriptors` can be read, or `timeout` has passed, and says which can.
#[cfg(feature = "cli")]
pub fn await_readable<const N: usize>(
    descriptors: [Option<BorrowedFd>; N],
    timeout: Option<Duration>,
) -> io::Result<[bool; N]> {
    let watched: Vec<BorrowedFd> = descriptors.iter().flatten().copied().collect();
    let mut answers = await_any(&watched, timeout)?.into_iter();
    Ok(descriptors.map(|fd| fd.and_then(|_| answers.next()).unwrap_or(false)))
}

/// The same, for any number.
pub fn await_any(descriptors: &[BorrowedFd], timeout: Option<Duration>) -> io::Result<Vec<bool>> {
    let mut watched = Vec::from_iter(descriptors.iter().map(|fd| PollFd::new(fd, PollFlags::IN)));
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    rustix::io::retry_on_intr(|| poll(&mut watched, timeout.as_ref()))?;
    Ok(watched.iter().map(|fd| !fd.revents().is_empty()).collect())
}

/// Sleeps until `socket` can be read, `or_written`, or `timeout` has passed. A signal ends it too.
/// Says whether the socket is why.
#[cfg(feature = "postgres")]
pub fn await_socket(socket: impl AsFd, or_written: bool, timeout: Duration) -> io::Result<bool> {
    let wanted = if or_written { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
    let timeout = Timespec::try_from(timeout).ok();
    match poll(&mut [PollFd::new(&socket, wanted)], timeout.as_ref()) {
        Err(rustix::io::Errno::INTR) => Ok(false),
        count => Ok(count? > 0),
    }
}
