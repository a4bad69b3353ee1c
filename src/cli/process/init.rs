//! Being process 1, as in a container: every orphan becomes our child, and only we can reap it.

use std::env;
use std::process::ExitCode;

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::shell_status;
use crate::Result;
use crate::error::IoContext;
use crate::sys::family::{Reaped, reap};
use crate::sys::process::{signal_child, this_program};
use crate::sys::signal::is_ignored;

/// Runs the same command as a child, so that reaping takes no child from a thread that waits for it.
pub fn run_as_a_child() -> Result<ExitCode> {
    let passed_on = [SIGINT, SIGTERM, SIGHUP, SIGQUIT].into_iter().filter(|&it| !is_ignored(it));
    let mut signals =
        SignalsInfo::<WithRawSiginfo>::new(passed_on.chain([SIGCHLD])).cannot("catch signals")?;
    let child = this_program().args(env::args_os().skip(1)).spawn().cannot("start lq again")?;
    for signal in signals.forever() {
        // What is typed at a terminal has reached the child too.
        let is_typed = signal.si_code == libc::SI_KERNEL && signal.si_signo != SIGHUP;
        if signal.si_signo != SIGCHLD && !is_typed {
            signal_child(&child, signal.si_signo);
        }
        while let Reaped::Child { pid, status, .. } = reap() {
            if pid == child.id() {
                return Ok(shell_status(status).into());
            }
        }
    }
    unreachable!("nothing closes the signals")
}
