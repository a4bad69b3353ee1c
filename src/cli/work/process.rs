//! One run of the command. It knows nothing of queues.
//!
//! Stdin is a file in memory, not a pipe. So the command can read it late or never, and cannot
//! mistake our death for the end of its input.

use std::fs::File;
use std::io::{self, Read};
use std::mem;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::cli::signals::{Latch, await_readable};
use crate::cli::{input, terminal, text};
use crate::error::IoContext;
use crate::sys::child::{Tether, describe};
use crate::sys::poll::{PIPE_BUF, bytes_waiting, has_room};
use crate::sys::process::{exit_descriptor, memory_file, signal_group};
use crate::types::limits::MAX_BODY_BYTES;
use crate::{JobOutcome, Result};

/// `EX_DATAERR` of sysexits.h: no retry would help.
const BAD_INPUT: i32 = 65;
/// What fits in a tag after our cause and the core's own preamble.
const REASON_BYTES: usize = 190;
/// How much of the end of stderr a failure keeps.
const TAIL_BYTES: usize = 16 << 10;
const BACKPRESSURE_INTERVAL: Duration = Duration::from_millis(10);
/// A shell exits with this plus the number of the signal that has killed its command.
const SHELL_SIGNAL_BASE: i32 = 128;

/// A running command. Dropping it kills the command and all that it started.
pub struct Process {
    child: Child,
    /// Cut once the job is over, and then the child has been reaped.
    tether: Option<Tether>,
    /// Each of these three is `None` once it has no more to tell.
    exit: Option<OwnedFd>,
    stdout: Option<File>,
    stderr: Option<File>,
    output: Vec<u8>,
    stderr_tail: Vec<u8>,
    /// Whether what it has started must end with it.
    is_doomed: bool,
    status: Option<ExitStatus>,
}

impl Process {
    pub fn start(mut command: Command, body: Vec<u8>, capture: bool) -> io::Result<Self> {
        command.stdin(memory_file(&body)?).stderr(Stdio::piped());
        command.stdout(if capture { Stdio::piped() } else { Stdio::inherit() });
        drop(body);
        let (mut child, tether) = Tether::spawn(command)?;
        let mut process = Self {
            stdout: child.stdout.take().map(|pipe| OwnedFd::from(pipe).into()),
            stderr: child.stderr.take().map(|pipe| OwnedFd::from(pipe).into()),
            child,
            tether: Some(tether),
            exit: None,
            output: Vec::new(),
            stderr_tail: Vec::new(),
            is_doomed: false,
            status: None,
        };
        process.exit = Some(exit_descriptor(&process.child)?);
        Ok(process)
    }

    /// Serves its pipes until it ends, and gives its outcome. `None` if `alarm` is set first.
    pub fn attend(&mut self, alarm: &Latch) -> Result<Option<JobOutcome>> {
        self.attend_until(Some(alarm), None)
    }

    /// Asks it to end, and waits up to `patience` for that.
    pub fn terminate(&mut self, patience: Duration) -> Result<()> {
        signal_group(&self.child, Signal::TERM);
        self.is_doomed = true;
        self.attend_until(None, Some(Instant::now() + patience)).map(drop)
    }

    /// Whether it has ended by a signal of those that stop a worker.
    pub fn was_told_to_stop(&self) -> bool {
        let Some(status) = self.status else { return false };
        let signal = status.signal().or(status.code().map(|code| code - SHELL_SIGNAL_BASE));
        matches!(signal, Some(SIGINT | SIGTERM))
    }

    /// As with the shell's `$(...)`, it ends when the command has exited and its output has closed.
    fn attend_until(
        &mut self,
        alarm: Option<&Latch>,
        deadline: Option<Instant>,
    ) -> Result<Option<JobOutcome>> {
        let mut is_held_up = false;
        while self.exit.is_some() || self.stdout.is_some() {
            let descriptors = [
                alarm.map(AsFd::as_fd),
                self.exit.as_ref().map(AsFd::as_fd),
                self.stdout.as_ref().map(AsFd::as_fd),
                self.stderr.as_ref().map(AsFd::as_fd).filter(|_| !is_held_up),
            ];
            let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            let timeout = left.into_iter().chain(is_held_up.then_some(BACKPRESSURE_INTERVAL)).min();
            let [has_rung, exited, stdout, stderr] = await_readable(descriptors, timeout)?;
            if has_rung || left == Some(Duration::ZERO) {
                return Ok(None);
            }
            self.exit.take_if(|_| exited);
            if stdout {
                read_waiting(&mut self.stdout, &mut self.output, usize::MAX)?;
                if self.output.len() > MAX_BODY_BYTES {
                    return Ok(Some(JobOutcome::Failed(input::too_long("the output").to_string())));
                }
            }
            // A stalled reader of our stderr should hold up the command, and not its time limit.
            is_held_up = stderr && !has_room(io::stderr());
            if stderr && !is_held_up {
                self.relay_stderr(PIPE_BUF)?;
            }
        }
        self.finish().map(Some)
    }

    fn relay_stderr(&mut self, at_most: usize) -> Result<()> {
        let tail = &mut self.stderr_tail;
        let relayed = tail.len();
        read_waiting(&mut self.stderr, tail, at_most)?;
        terminal::write(&tail[relayed..]);
        if let Some(excess) = tail.len().checked_sub(TAIL_BYTES) {
            let cut = tail[excess..].iter().position(|&byte| !text::is_continuation(byte));
            tail.drain(..excess + cut.unwrap_or(0));
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<JobOutcome> {
        self.relay_stderr(usize::MAX)?;
        let survivors = self.tether.take().filter(|_| !self.is_doomed);
        survivors.map_or(Ok(()), Tether::cut).cannot("let go of the command")?;
        let status = *self.status.insert(self.child.wait().cannot("wait for the command")?);
        Ok(match status.code() {
            Some(0) => JobOutcome::Done(Some(mem::take(&mut self.output))),
            Some(BAD_INPUT) => JobOutcome::Rejected(self.with_stderr(&describe(status))),
            _ => JobOutcome::Failed(self.with_stderr(&describe(status))),
        })
    }

    /// Its first paragraph is for the dead letter's tag, and has the very end of stderr.
    pub fn with_stderr(&self, cause: &str) -> String {
        let tail = String::from_utf8_lossy(&self.stderr_tail).replace('\u{fffd}', "?");
        let end = tail[tail.ceil_char_boundary(tail.len().saturating_sub(REASON_BYTES))..].trim();
        match tail.trim() {
            "" => cause.into(),
            whole if whole == end => format!("{cause}: {end}"),
            whole => format!("{cause}: {}\n\nstderr:\n{whole}", end.replace("\n\n", "\n")),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.tether.is_some() {
            // Not yet reaped, so the number cannot have passed to another group.
            signal_group(&self.child, Signal::KILL);
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

/// Appends what is waiting in `pipe`, without blocking. Call it when the pipe is readable or no
/// longer wanted: it is closed if nothing is waiting.
fn read_waiting(pipe: &mut Option<File>, buffer: &mut Vec<u8>, at_most: usize) -> Result<()> {
    let Some(file) = pipe else { return Ok(()) };
    let mut read = || file.take(bytes_waiting(&*file)?.min(at_most as u64)).read_to_end(buffer);
    if read().cannot("read from the command")? == 0 {
        *pipe = None;
    }
    Ok(())
}
