//! Starting processes that end when we do, and ending this one.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};

use rustix::process;

use super::{F_SETSIG, fcntl};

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

/// Keeps `descriptor` open in the program that `command` starts, and in no other.
pub fn pass_on(command: &mut Command, descriptor: BorrowedFd) {
    let descriptor = descriptor.as_raw_fd();
    // SAFETY: `fcntl` is async-signal-safe, and changes only the child's copy.
    unsafe { command.pre_exec(move || fcntl(descriptor, libc::F_SETFD, 0)) };
}

/// Ends the process without running exit handlers, which may wait for the thread that is stuck.
pub fn exit_at_once(status: i32) -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Such as "exit status 3" or "killed by SIGSEGV".
pub fn describe(status: ExitStatus) -> String {
    let signal = status.signal().unwrap_or(0);
    match (status.code(), signal_hook::low_level::signal_name(signal)) {
        (Some(code), _) => format!("exit status {code}"),
        (None, Some(name)) => format!("killed by {name}"),
        (None, None) => format!("killed by signal {signal}"),
    }
}
