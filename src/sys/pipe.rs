//! Lending a pipe's bytes to a reader, so as to learn exactly how many it takes.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use super::fcntl;
use super::latch::Latch;
use super::poll::{await_readable, bytes_waiting};

/// A pipe that holds one page, and so has room only when it is empty.
pub fn narrow_pipe() -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    fcntl(writer.as_raw_fd(), libc::F_SETPIPE_SZ, 1).map(|()| (reader, writer))
}

/// Copies the pipe `source` to a [`narrow_pipe`] until `done` is set, and takes from it only what has
/// been read there. Gives that count, and whether `source` came to its end.
pub fn lend(source: &File, narrow: PipeWriter, done: &Latch) -> io::Result<(u64, bool)> {
    let mut total = 0;
    while let [false, _] = await_readable([Some(done.as_fd()), Some(source.as_fd())], None)? {
        let (from, to) = (source.as_raw_fd(), narrow.as_raw_fd());
        // SAFETY: it takes no pointers.
        let lent = match unsafe { libc::tee(from, to, usize::MAX, libc::SPLICE_F_NONBLOCK) } {
            0 => return Ok((total, true)),
            lent @ 1.. => lent as u64,
            _ => match io::Error::last_os_error() {
                // Another reader of `source` was quicker.
                error if error.kind() == io::ErrorKind::WouldBlock => continue,
                error => return Err(error),
            },
        };
        let mut watched = [PollFd::new(done, PollFlags::IN), PollFd::new(&narrow, PollFlags::OUT)];
        retry_on_intr(|| poll(&mut watched, None))?;
        total += io::copy(&mut source.take(lent - bytes_waiting(&narrow)?), &mut io::sink())?;
    }
    Ok((total, false))
}
