//! Keeping signals from threads and programs that should not get them.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{mem, ptr};

/// Runs `start` with signals blocked. A thread made there never takes the host program's signals.
pub fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: zero is a valid `sigset_t`, and both sets outlive the calls that use them.
    unsafe {
        let (mut all, mut before) = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let started = start();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        started
    }
}

/// Keeps the terminal's Ctrl-C from `command`, which can still ask there for a password.
pub fn shield_from_ctrl_c(command: &mut Command) -> &mut Command {
    // SAFETY: `signal` is async-signal-safe, and installs no handler here.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_IGN);
            Ok(())
        })
    }
}

#[cfg(feature = "cli")]
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
