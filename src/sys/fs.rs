//! Files and descriptors.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
#[cfg(feature = "cli")]
use std::path::PathBuf;

use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::io::{Errno, retry_on_intr};

use super::fcntl;

/// Gives `range` real blocks, so that writing there cannot run out of space. Nobody else may be
/// writing there.
pub fn allocate(file: &File, range: Range<u64>) -> io::Result<()> {
    let length = range.end - range.start;
    match retry_on_intr(|| fallocate(file, FallocateFlags::empty(), range.start, length)) {
        // File systems and system call filters have several ways to say that they lack it.
        Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::PERM | Errno::INVAL) => {
            fill_holes(file, range)
        }
        allocated => Ok(allocated?),
    }
}

fn fill_holes(file: &File, Range { start: mut at, end }: Range<u64>) -> io::Result<()> {
    const ZEROS: [u8; 4096] = [0; 4096];
    let seek_or = |whence, past_the_end| match seek(file, whence) {
        Err(Errno::NXIO) => Ok(past_the_end),
        found => found,
    };
    while at < end {
        at = seek_or(SeekFrom::Hole(at), at)?;
        let hole_end = seek_or(SeekFrom::Data(at), end)?.min(end);
        while at < hole_end {
            let length = (hole_end - at).min(ZEROS.len() as u64);
            file.write_all_at(&ZEROS[..length as usize], at)?;
            at += length;
        }
    }
    Ok(())
}

/// Keeps a descriptor that somebody else opened from leaking into programs that we run.
pub fn close_on_exec(descriptor: RawFd) -> io::Result<()> {
    fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC)
}

/// Fills whichever of stdin, stdout and stderr are closed, until the result is dropped.
///
/// A file of ours would otherwise get one of their numbers, and all that the program prints.
pub fn plug_closed_streams() -> Vec<File> {
    let plugs = std::iter::from_fn(|| File::open("/dev/null").ok());
    plugs.take_while(|plug| plug.as_raw_fd() <= libc::STDERR_FILENO).collect()
}

/// Whether anybody has `file` open for writing, which is when the kernel refuses a read lease.
/// It tells only the file's owner and root.
pub fn has_writer(file: &File) -> Option<bool> {
    // A writer that comes during the lease sets off a signal, and the usual SIGIO would kill us.
    fcntl(file.as_raw_fd(), super::F_SETSIG, libc::SIGURG).ok()?;
    match fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(()) => fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_UNLCK).ok().map(|()| false),
        Err(error) => (error.kind() == io::ErrorKind::WouldBlock).then_some(true),
    }
}

/// Opens a file to read, without following a link or waiting for the writer of a FIFO.
pub fn open_no_follow(path: &Path) -> io::Result<File> {
    use rustix::fs::{Mode, OFlags, open};
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(open(path, flags, Mode::empty())?.into())
}

/// Gives `file` the first of `names` that `folder` has free and can hold, and returns it.
#[cfg(feature = "cli")]
pub fn rename_to_free_name(
    file: &Path,
    folder: &Path,
    names: impl IntoIterator<Item = PathBuf>,
) -> io::Result<PathBuf> {
    use std::{fs, io::ErrorKind as Os};

    use rustix::fs::{CWD, RenameFlags, renameat_with};

    for name in names {
        let target = folder.join(&name);
        let renamed = match renameat_with(CWD, file, CWD, &target, RenameFlags::NOREPLACE) {
            // Some file systems, such as NFS, lack the flag. A link does not replace either.
            Err(Errno::INVAL) => fs::hard_link(file, &target).and_then(|()| fs::remove_file(file)),
            renamed => renamed.map_err(Into::into),
        };
        match renamed {
            Err(error) if matches!(error.kind(), Os::AlreadyExists | Os::InvalidFilename) => {}
            renamed => return renamed.map(|()| name),
        }
    }
    Err(Os::AlreadyExists.into())
}

/// Tells a file from every other that exists at the same time.
#[derive(Clone, Copy, PartialEq)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

impl FileId {
    pub fn of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

/// A path that opens `file` again, even if it has no name.
#[cfg(feature = "cli")]
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
