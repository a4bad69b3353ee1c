//! One run of the command. It knows nothing of queues.
//!
//! Stdin is a file in memory, not a pipe. So the command can read it late or never, and cannot
//! mistake our death for the end of its input.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use crate::cli::signals::{Latch, await_readable};
use crate::cli::{input, terminal, text};
use crate::error::IoContext;
use crate::sys::poll::{PIPE_BUF, bytes_waiting, has_room};
use crate::sys::process::{Tether, exit_descriptor, kill_group, memory_file};
use crate::types::limits::MAX_BODY_BYTES;
use crate::{Error, ErrorKind, Result};

/// `EX_DATAERR` of sysexits.h: no retry would help.
const BAD_INPUT: i32 = 65;
/// What fits in a tag after our cause and the core's own preamble.
const REASON_BYTES: usize = 190;
/// How much of the end of stderr a failure keeps.
const TAIL_BYTES: usize = 16 << 10;
const BACKPRESSURE_INTERVAL: Duration = Duration::from_millis(10);

pub enum JobOutcome {
    /// With the output, if that was captured.
    Done(Vec<u8>),
    Rejected(Failure),
    Failed(Failure),
}

pub struct Failure {
    pub cause: String,
    stderr_tail: Vec<u8>,
}

impl Failure {
    /// Its first paragraph is for the dead letter's tag, and has the very end of stderr.
    pub fn reason(&self) -> String {
        let tail = String::from_utf8_lossy(&self.stderr_tail).replace('\u{fffd}', "?");
        let end = tail[tail.ceil_char_boundary(tail.len().saturating_sub(REASON_BYTES))..].trim();
        match tail.trim() {
            "" => self.cause.clone(),
            whole if whole == end => format!("{}: {end}", self.cause),
            whole => format!("{}: {}\n\nstderr:\n{whole}", self.cause, end.replace("\n\n", "\n")),
        }
    }
}

/// A running command. Dropping it kills the command and all that it started.
pub struct Job {
    child: Child,
    /// Cut once the job is over, and then the child has been reaped.
    tether: Option<Tether>,
    /// Each of these three is `None` once it has no more to tell.
    exit: Option<OwnedFd>,
    stdout: Option<File>,
    stderr: Option<File>,
    output: Vec<u8>,
    stderr_tail: Vec<u8>,
}

impl Job {
    pub fn start(mut command: Command, body: Vec<u8>, capture: bool) -> io::Result<Self> {
        command.stdin(memory_file(&body)?).stderr(Stdio::piped());
        command.stdout(if capture { Stdio::piped() } else { Stdio::inherit() });
        drop(body);
        let (mut child, tether) = Tether::spawn(command)?;
        let mut job = Self {
            stdout: child.stdout.take().map(|pipe| OwnedFd::from(pipe).into()),
            stderr: child.stderr.take().map(|pipe| OwnedFd::from(pipe).into()),
            child,
            tether: Some(tether),
            exit: None,
            output: Vec::new(),
            stderr_tail: Vec::new(),
        };
        job.exit = Some(exit_descriptor(&job.child)?);
        Ok(job)
    }

    /// Serves the job's pipes for at most `time`, and gives the verdict if the job ended.
    ///
    /// As with the shell's `$(...)`, it ends when the command has exited and its output has closed.
    pub fn attend(&mut self, time: Duration, abandon: &Latch) -> Result<Option<JobOutcome>> {
        let deadline = Instant::now() + time;
        let mut is_held_up = false;
        while self.exit.is_some() || self.stdout.is_some() {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return Ok(None);
            };
            let descriptors = [
                Some(abandon.as_fd()),
                self.exit.as_ref().map(AsFd::as_fd),
                self.stdout.as_ref().map(AsFd::as_fd),
                self.stderr.as_ref().map(AsFd::as_fd).filter(|_| !is_held_up),
            ];
            let timeout = if is_held_up { left.min(BACKPRESSURE_INTERVAL) } else { left };
            let [abandoned, exited, stdout, stderr] = await_readable(descriptors, Some(timeout))?;
            if abandoned {
                return Err(Error::new(ErrorKind::Interrupted, "the job was abandoned"));
            }
            self.exit.take_if(|_| exited);
            if stdout {
                read_waiting(&mut self.stdout, &mut self.output, usize::MAX)?;
                if self.output.len() > MAX_BODY_BYTES {
                    let cause = input::too_long("the output").to_string();
                    return Ok(Some(JobOutcome::Failed(Failure {
                        cause,
                        stderr_tail: Vec::new(),
                    })));
                }
            }
            // A stalled reader of our stderr should hold up the command, and not its lease.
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
        self.tether.take().map_or(Ok(()), Tether::cut).cannot("let go of the command")?;
        let status = self.child.wait().cannot("wait for the command")?;
        let mut failure =
            || Failure { cause: describe(status), stderr_tail: self.stderr_tail.split_off(0) };
        Ok(match status.code() {
            Some(0) => JobOutcome::Done(std::mem::take(&mut self.output)),
            Some(BAD_INPUT) => JobOutcome::Rejected(failure()),
            _ => JobOutcome::Failed(failure()),
        })
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.tether.is_some() {
            // Not yet reaped, so the number cannot have passed to another group.
            kill_group(&self.child);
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

fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal().and_then(signal_hook::low_level::signal_name)) {
        (Some(code), _) => format!("exit status {code}"),
        (None, Some(signal)) => format!("killed by {signal}"),
        (None, None) => format!("killed by signal {}", status.signal().unwrap_or(0)),
    }
}
