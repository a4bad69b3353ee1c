//! This process, and the children that it runs.

use std::env;
use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use rustix::fs::{MemfdFlags, memfd_create};
pub use rustix::process::Signal;
use rustix::process::{self, Pid, Resource, Rlimit};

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

/// Gives this process the name that `ps` and `pkill` go by.
pub fn set_name(name: &CStr) {
    let _ = rustix::thread::set_name(name);
}

/// A command that starts this very program, even if its file has been replaced since.
pub fn this_program() -> Command {
    let (name, link) = (env::args_os().next().unwrap_or_default(), Path::new("/proc/self/exe"));
    let mut command = Command::new(if link.exists() { link.as_os_str() } else { &name });
    command.arg0(name);
    command
}

/// Signals `child`, which must not have been reaped.
pub fn signal_child(child: &Child, signal: i32) {
    let _ =
        Signal::from_named_raw(signal).map(|it| process::kill_process(Pid::from_child(child), it));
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
