//! One run of the command. It knows nothing of queues.
//!
//! Stdin is a file in memory, not a pipe. So the command can read it late or never, and cannot
//! mistake our death for the end of its input.

use std::ffi::OsStr;
use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use crate::cli::process::{BAD_INPUT, Ending, LastWords, Launch, Process, Slot};
use crate::cli::signals::{Latch, await_readable};
use crate::cli::{input, terminal};
use crate::error::IoContext;
use crate::sys::child::describe;
use crate::sys::poll::{PIPE_BUF, bytes_waiting, has_room};
use crate::sys::process::memory_file;
use crate::types::limits::MAX_BODY_BYTES;
use crate::{JobOutcome, Result};

const BACKPRESSURE_INTERVAL: Duration = Duration::from_millis(10);

/// Dropping it kills the command and all that it started.
pub struct RunningJob<'s, 'a> {
    process: Process<'s, 'a>,
    /// Each of these two is `None` once it has no more to tell.
    stdout: Option<PipeReader>,
    stderr: Option<PipeReader>,
    output: Vec<u8>,
    last_words: LastWords,
}

impl<'s, 'a> RunningJob<'s, 'a> {
    pub fn start(
        slot: &'s mut Slot<'a>,
        launch: Launch,
        body: Vec<u8>,
        capture: bool,
    ) -> Result<Self> {
        let stdin = memory_file(&body).cannot("hold the job's body")?;
        let (stdout, captured) = capture.then(io::pipe).transpose().cannot("make a pipe")?.unzip();
        let ((stderr, relayed), ours) = (io::pipe().cannot("make a pipe")?, io::stdout());
        let streams =
            [stdin.as_fd(), captured.as_ref().map_or(ours.as_fd(), AsFd::as_fd), relayed.as_fd()];
        let (process, stderr) = (slot.start(launch, streams)?, Some(stderr));
        Ok(Self { process, stdout, stderr, output: Vec::new(), last_words: LastWords::default() })
    }

    /// Serves its pipes until it ends. False if `alarm` is set first.
    ///
    /// As with the shell's `$(...)`, it ends when the command has exited and its output has closed.
    pub fn attend(&mut self, alarm: &Latch) -> Result<bool> {
        self.attend_until(Some(alarm), None, |job| {
            job.process.ending.is_some() && job.stdout.is_none()
        })
    }

    /// Asks all its processes to end, and then kills them. Gives `cause` with the end of stderr.
    pub fn terminate(mut self, cause: &str) -> Result<String> {
        let deadline = self.process.terminate();
        self.attend_until(None, Some(deadline), |job| job.process.is_alone)?;
        self.relay_stderr(usize::MAX)?;
        Ok(self.last_words.after(cause))
    }

    pub fn status(&self) -> Option<ExitStatus> {
        self.process.ending?.status()
    }

    fn attend_until(
        &mut self,
        alarm: Option<&Latch>,
        deadline: Option<Instant>,
        is_over: fn(&Self) -> bool,
    ) -> Result<bool> {
        let mut is_held_up = false;
        while !is_over(self) && self.output.len() <= MAX_BODY_BYTES {
            let descriptors = [
                alarm.map(AsFd::as_fd),
                self.process.news(),
                self.stdout.as_ref().map(AsFd::as_fd),
                self.stderr.as_ref().map(AsFd::as_fd).filter(|_| !is_held_up),
            ];
            let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            let timeout = left.into_iter().chain(is_held_up.then_some(BACKPRESSURE_INTERVAL)).min();
            let [has_rung, has_news, stdout, stderr] = await_readable(descriptors, timeout)?;
            if has_rung || left == Some(Duration::ZERO) {
                return Ok(false);
            } else if has_news {
                self.process.hear()?;
            }
            if stdout {
                read_waiting(&mut self.stdout, &mut self.output, usize::MAX)?;
            }
            // A stalled reader of our stderr should hold up the command, and not its time limit.
            is_held_up = stderr && !has_room(io::stderr());
            if stderr && !is_held_up {
                self.relay_stderr(PIPE_BUF)?;
            }
        }
        Ok(true)
    }

    fn relay_stderr(&mut self, at_most: usize) -> Result<()> {
        let mut bytes = Vec::new();
        read_waiting(&mut self.stderr, &mut bytes, at_most)?;
        terminal::write(&bytes);
        self.last_words.add(&bytes);
        Ok(())
    }

    /// The outcome of a job that has ended. What it has left running lives on.
    pub fn finish(mut self, name: &OsStr) -> Result<JobOutcome> {
        let status = match self.process.ending.filter(|_| self.output.len() <= MAX_BODY_BYTES) {
            Some(Ending::Exited(exit)) => exit.status(),
            Some(Ending::NotStarted(number)) => {
                return Err(io::Error::from_raw_os_error(number))
                    .cannot(format_args!("run {name:?}"));
            }
            None => return Ok(JobOutcome::Failed(input::too_long("the output").to_string())),
        };
        self.relay_stderr(usize::MAX)?;
        self.process.leave();
        Ok(match status.code() {
            Some(0) => JobOutcome::Done(Some(self.output)),
            Some(BAD_INPUT) => JobOutcome::Rejected(self.last_words.after(&describe(status))),
            _ => JobOutcome::Failed(self.last_words.after(&describe(status))),
        })
    }
}

/// Appends what is waiting in `pipe`, without blocking. Call it when the pipe is readable or no
/// longer wanted: it is closed if nothing is waiting.
fn read_waiting(pipe: &mut Option<PipeReader>, buffer: &mut Vec<u8>, at_most: usize) -> Result<()> {
    let Some(reader) = &*pipe else { return Ok(()) };
    let mut read = || reader.take(bytes_waiting(reader)?.min(at_most as u64)).read_to_end(buffer);
    if read().cannot("read from the command")? == 0 {
        *pipe = None;
    }
    Ok(())
}
