//! Locks on ranges of bytes, which belong to an open file description and not to a process.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;

use super::check;
use super::fork::Uninherited;

/// One open description of a file, whose byte locks last until it is dropped or the process ends.
/// A forked child can neither end the locks nor keep them alive.
pub struct LockFile(Uninherited<File>);

impl LockFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        Uninherited::new(|| File::options().read(true).write(true).open(path)).map(Self)
    }

    /// Locks `bytes`, unless another description holds one of them.
    pub fn try_lock(&self, bytes: Range<u64>) -> io::Result<bool> {
        match self.request(libc::F_OFD_SETLK, libc::F_WRLCK, bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    pub fn unlock(&self, bytes: Range<u64>) -> io::Result<()> {
        self.request(libc::F_OFD_SETLK, libc::F_UNLCK, bytes).map(drop)
    }

    /// The end of some lock that another description holds among `bytes`.
    pub fn end_of_lock_in(&self, bytes: Range<u64>) -> io::Result<Option<u64>> {
        let found = self.request(libc::F_OFD_GETLK, libc::F_RDLCK, bytes)?;
        let end = if found.l_len == 0 { i64::MAX } else { found.l_start + found.l_len };
        Ok((i32::from(found.l_type) != libc::F_UNLCK).then_some(end as u64))
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.0.get()?.metadata()
    }

    fn request(&self, command: i32, kind: i32, bytes: Range<u64>) -> io::Result<libc::flock> {
        request(self.0.get()?, command, kind, bytes)
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        // A child that is between fork and exec shares the description for a moment.
        let _ = self.unlock(0..0);
    }
}

/// Takes a shared lock on `bytes`, which lasts while any process has this description open or mapped.
pub fn share(file: &File, bytes: Range<u64>) -> io::Result<()> {
    request(file, libc::F_OFD_SETLK, libc::F_RDLCK, bytes).map(drop)
}

/// Whether another description has any kind of lock among `bytes`.
pub fn is_locked(file: &File, bytes: Range<u64>) -> io::Result<bool> {
    let found = request(file, libc::F_OFD_GETLK, libc::F_WRLCK, bytes)?;
    Ok(i32::from(found.l_type) != libc::F_UNLCK)
}

fn request(file: &File, command: i32, kind: i32, bytes: Range<u64>) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: bytes.start as _,
        l_len: (bytes.end - bytes.start) as _,
        l_pid: 0,
    };
    // SAFETY: `lock` is what these commands take, and is valid for reading and writing.
    check(unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) })?;
    Ok(lock)
}
