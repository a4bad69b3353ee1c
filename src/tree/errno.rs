//! A file system can say no more of a failure than its number. The rest goes to the log.

use std::{fmt, io};

use crate::{Error, ErrorKind};

pub type Result<T> = std::result::Result<T, Errno>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Errno(pub i32);

pub const MISSING: Errno = Errno(libc::ENOENT);
/// It was there, and has been finished, replaced or left to expire.
pub const STALE: Errno = Errno(libc::ESTALE);

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        if error.kind() != ErrorKind::Interrupted {
            tracing::warn!("{error}");
        }
        Self(match error.kind() {
            ErrorKind::Invalid => libc::EINVAL,
            ErrorKind::NotFound => libc::ENOENT,
            ErrorKind::Lost => libc::ESTALE,
            ErrorKind::Conflict => libc::EAGAIN,
            ErrorKind::Full => libc::ENOSPC,
            ErrorKind::TooLarge => libc::EFBIG,
            ErrorKind::Busy => libc::EBUSY,
            ErrorKind::Denied => libc::EACCES,
            ErrorKind::Disconnected => libc::ENOTCONN,
            ErrorKind::Interrupted => libc::EINTR,
            _ => libc::EIO,
        })
    }
}

/// Exactly as `strerror` has it, which is how 9P2000 clients recognise it.
impl fmt::Display for Errno {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let text = io::Error::from_raw_os_error(self.0).to_string();
        formatter.write_str(text.split(" (os error").next().unwrap_or_default())
    }
}
