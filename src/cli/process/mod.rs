//! Running users' programs so that all their processes can be ended. It knows nothing of queues.

pub mod init;
pub mod keeper;
mod last_words;
pub mod link;
mod streams;

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ExitStatus, Stdio};
use std::time::{Duration, Instant};

pub use keeper::{Exit, Launch};
pub use last_words::LastWords;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::low_level::emulate_default_handler;
pub use streams::{Sink, Stream, Streams};

use self::keeper::{Order, Report};
use super::signals::{Latch, await_readable};
use crate::Result;
use crate::error::IoContext;
use crate::runtime::TIME_TO_HEED;
use crate::sys::process::this_program;

/// `EX_DATAERR` of sysexits.h: no retry would help.
pub const BAD_INPUT: i32 = 65;
/// A shell exits with this plus the number of the signal that has killed its command.
const SHELL_SIGNAL_BASE: i32 = 128;
/// A service manager signals every process in turn, so a job may die before we hear of the stop.
const SIGNAL_LAG: Duration = Duration::from_millis(100);

/// What a shell would make of `status`.
pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().unwrap_or_else(|| SHELL_SIGNAL_BASE + status.signal().unwrap_or(0)) as u8
}

/// What to add to the error for a program that was not found, if its name looks like a command line.
pub fn shell_hint(program: &OsStr) -> &'static str {
    match program.as_encoded_bytes().contains(&b' ') {
        true => "; there is no shell, so for a command line write `-- sh -c '...'`",
        false => "",
    }
}

/// Whether `stop` is set. If the job may have died of the signal that sets it, that gets time to arrive.
pub fn is_stopping(stop: &Latch, status: Option<ExitStatus>) -> Result<bool> {
    let signal = status.map(|status| i32::from(shell_status(status)) - SHELL_SIGNAL_BASE);
    match signal {
        Some(SIGINT | SIGTERM | SIGHUP) => stop.is_set_within(SIGNAL_LAG),
        _ => Ok(stop.is_set()),
    }
}

/// Runs one job after another.
pub struct Slot<'a> {
    keeper: Option<Keeper>,
    is_in_the_foreground: bool,
    /// Called if the keeper gets a signal to stop.
    stop: &'a (dyn Fn() + Sync),
}

impl<'a> Slot<'a> {
    /// Each job is a process group of its own, which cannot read the terminal or get its Ctrl-C.
    pub fn in_the_background(stop: &'a (dyn Fn() + Sync)) -> Self {
        Self { keeper: None, is_in_the_foreground: false, stop }
    }

    /// Each job is in our process group.
    pub fn in_the_foreground(stop: &'a (dyn Fn() + Sync)) -> Self {
        Self { keeper: None, is_in_the_foreground: true, stop }
    }

    /// `streams` are its stdin, stdout and stderr.
    pub fn start(&mut self, launch: Launch, streams: [BorrowedFd; 3]) -> Result<Process<'_, 'a>> {
        let is_in_the_foreground = self.is_in_the_foreground;
        self.keeper.take_if(|keeper| !matches!(keeper.child.try_wait(), Ok(None)));
        let keeper = self.keeper.take().map_or_else(|| Keeper::start(is_in_the_foreground), Ok);
        let keeper = keeper.cannot("start a keeper for the command")?;
        link::send(&keeper.socket, &Order::Start { launch, is_in_the_foreground }, &streams)
            .cannot("start the command")?;
        Ok(Process { slot: self, keeper: Some(keeper), ending: None, is_alone: false })
    }
}

/// Dropping it waits until it has killed what it keeps.
struct Keeper {
    child: Child,
    socket: UnixStream,
}

impl Keeper {
    fn start(is_in_the_foreground: bool) -> io::Result<Self> {
        let ((socket, theirs), mut command) = (UnixStream::pair()?, this_program());
        command.arg(keeper::ROLE).stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
        if !is_in_the_foreground {
            command.process_group(0);
        }
        Ok(Self { child: command.spawn()?, socket })
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Write);
        let _ = self.child.wait();
    }
}

#[derive(Clone, Copy)]
pub enum Ending {
    /// With the number of the error.
    NotStarted(i32),
    Exited(Exit),
}

impl Exit {
    pub fn status(&self) -> ExitStatus {
        ExitStatus::from_raw(self.raw_status)
    }
}

impl Ending {
    pub fn status(self) -> Option<ExitStatus> {
        if let Self::Exited(exit) = self { Some(exit.status()) } else { None }
    }
}

/// A job. Dropping it kills all its processes, and waits for that.
pub struct Process<'s, 'a> {
    slot: &'s mut Slot<'a>,
    keeper: Option<Keeper>,
    /// Of its first process.
    pub ending: Option<Ending>,
    /// Whether all the others have ended too.
    pub is_alone: bool,
}

impl Process<'_, '_> {
    /// Readable when there is something to [`hear`](Self::hear).
    pub fn news(&self) -> Option<BorrowedFd<'_>> {
        self.keeper.as_ref().filter(|_| !self.is_alone).map(|keeper| keeper.socket.as_fd())
    }

    pub fn hear(&mut self) -> Result<()> {
        let keeper = self.keeper.as_mut().expect("it is kept until the drop");
        let report = link::receive(&keeper.socket).inspect_err(|_| {
            // A signal for the job's parent was meant for lq.
            let _ = keeper.socket.shutdown(std::net::Shutdown::Write);
            if let Ok(Some(signal)) = keeper.child.wait().map(|status| status.signal()) {
                let _ = emulate_default_handler(signal);
            }
        });
        match report.cannot("hear from the command's keeper")?.0 {
            Report::NotStarted(number) => {
                (self.ending, self.is_alone) = (Some(Ending::NotStarted(number)), true);
            }
            Report::Exited { exit, is_alone } => {
                (self.ending, self.is_alone) = (Some(Ending::Exited(exit)), is_alone);
            }
            Report::Alone => self.is_alone = true,
            Report::Signalled => (self.slot.stop)(),
        }
        Ok(())
    }

    /// Reads `streams` until it `is_over`. False if `alarm` is set or `deadline` comes first.
    pub fn watch(
        &mut self,
        streams: &Streams<impl Sink>,
        (alarm, deadline): (Option<&Latch>, Option<Instant>),
        is_over: impl Fn(&Self) -> bool,
    ) -> Result<bool> {
        while !is_over(self) {
            let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            let [stdout, stderr] = Stream::BOTH.map(|stream| streams.open(stream));
            let watched = [self.news(), alarm.map(AsFd::as_fd), stdout, stderr];
            let [has_news, has_rung, stdout, stderr] = await_readable(watched, left)?;
            if stdout || stderr {
                drop(streams.drain()?);
            }
            if has_news {
                self.hear()?;
            } else if has_rung || left == Some(Duration::ZERO) {
                return Ok(is_over(self));
            }
        }
        Ok(true)
    }

    /// Sends SIGTERM to all its processes, and says until when they should be waited for.
    pub fn terminate(&self) -> Instant {
        self.order(&Order::Terminate);
        Instant::now() + TIME_TO_HEED
    }

    /// Asks all its processes to end, and reads `streams` until they have or have had their time.
    pub fn wind_up(&mut self, streams: &Streams<impl Sink>) -> Result<()> {
        let deadline = (!self.is_alone).then(|| self.terminate());
        self.watch(streams, (None, deadline), |process| process.is_alone).map(drop)
    }

    /// Lets the processes that it has left behind live on.
    pub fn leave(self) {
        if !self.is_alone {
            self.order(&Order::Leave);
        }
    }

    /// If the keeper has gone, the next `hear` says so.
    fn order(&self, order: &Order) {
        self.keeper.iter().for_each(|keeper| _ = link::send(&keeper.socket, order, &[]));
    }
}

impl Drop for Process<'_, '_> {
    fn drop(&mut self) {
        self.slot.keeper = self.keeper.take().filter(|_| self.is_alone);
    }
}
