//! This process, and the children that it runs.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::OwnedFd;
use std::process::Child;

use rustix::fs::{MemfdFlags, memfd_create};
pub use rustix::process::Signal;
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit};

/// The real user and group.
pub fn user_and_group() -> (u32, u32) {
    (process::getuid().as_raw(), process::getgid().as_raw())
}

pub fn effective_user() -> u32 {
    process::geteuid().as_raw()
}

/// Lets this process open as many files as its hard limit allows, if it can.
pub fn raise_descriptor_limit() {
    let Rlimit { maximum, .. } = process::getrlimit(Resource::Nofile);
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// A descriptor that becomes readable when `child` exits.
pub fn exit_descriptor(child: &Child) -> io::Result<OwnedFd> {
    Ok(process::pidfd_open(Pid::from_child(child), PidfdFlags::empty())?)
}

/// Signals the group that `leader` leads. Once that has been reaped, the number may be another's.
pub fn signal_group(leader: &Child, signal: Signal) {
    let _ = process::kill_process_group(Pid::from_child(leader), signal);
}

/// A file in memory that holds `bytes`, ready to be read.
pub fn memory_file(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("body", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}
