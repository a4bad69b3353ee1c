//! This process, and the children that it runs.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal};

use super::{F_SETSIG, fcntl};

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

/// Kills the group that `leader` leads. Once that has been reaped, the number may be another's.
pub fn kill_group(leader: &Child) {
    let _ = process::kill_process_group(Pid::from_child(leader), Signal::KILL);
}

/// A file in memory that holds `bytes`, ready to be read.
pub fn memory_file(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("body", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

/// Makes the kernel kill a process group when this is dropped, or we die, however we die.
///
/// It is a pipe of which we hold both ends. Each asks for SIGKILL to be sent to the group when the
/// other closes. `PR_SET_PDEATHSIG` would reach only the child, and spare the child's children.
pub struct Tether(PipeReader, PipeWriter);

impl Tether {
    /// Starts `command` as a process group of its own, which the terminal's Ctrl-C does not reach.
    pub fn spawn(mut command: Command) -> io::Result<(Child, Self)> {
        let tether = io::pipe().map(|(reader, writer)| Self(reader, writer))?;
        let ends = tether.ends();
        // The child ties itself, so that there is no moment at which it runs loose.
        let tie = move || {
            for end in ends {
                fcntl(end, F_SETSIG, libc::SIGKILL)?;
                fcntl(end, libc::F_SETOWN, -process::getpid().as_raw_pid())?;
                fcntl(end, libc::F_SETFL, libc::O_ASYNC)?;
            }
            // These would stop a background group for ever, the first time it used the terminal.
            for signal in [libc::SIGTTIN, libc::SIGTTOU] {
                // SAFETY: installs no handler.
                unsafe { libc::signal(signal, libc::SIG_IGN) };
            }
            Ok(())
        };
        // SAFETY: `tie` makes only async-signal-safe calls, and does not allocate.
        let child = unsafe { command.process_group(0).pre_exec(tie) }.spawn()?;
        Ok((child, tether))
    }

    /// Lets the group live on.
    pub fn cut(self) -> io::Result<()> {
        self.ends().into_iter().try_for_each(|end| fcntl(end, libc::F_SETFL, 0))
    }

    fn ends(&self) -> [RawFd; 2] {
        [self.0.as_raw_fd(), self.1.as_raw_fd()]
    }
}
