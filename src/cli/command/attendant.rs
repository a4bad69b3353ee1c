//! The thread that stays with a command's processes. It never calls the store, so the command goes
//! on, and its time limit holds, while the store is out of reach.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::log::Log;
use crate::Result;
use crate::cli::process::{Ending, Process, Streams};
use crate::cli::signals::Latch;

/// How long the output may stay open after the command has exited, as while a `tee` catches up.
const LINGER: Duration = Duration::from_secs(1);

/// What the attendant and the run's owner share.
pub struct Attendant {
    pub streams: Streams<Log>,
    /// Set once the processes have gone, and all their output is in the log.
    pub is_done: Latch,
    must_end: Latch,
    must_kill: AtomicBool,
    has_timed_out: AtomicBool,
    has_exited: AtomicBool,
    is_in_a_step: AtomicBool,
}

pub struct Attended {
    /// `None` if it had to be killed.
    pub ending: Option<Ending>,
    pub took: Duration,
}

impl Attendant {
    pub fn new(streams: Streams<Log>) -> Result<Self> {
        let (is_done, must_end) = (Latch::new()?, Latch::new()?);
        let (must_kill, has_timed_out, has_exited, is_in_a_step) = Default::default();
        Ok(Self { streams, is_done, must_end, must_kill, has_timed_out, has_exited, is_in_a_step })
    }

    /// Has the processes asked to end, and then killed.
    pub fn terminate(&self) {
        self.must_end.set();
    }

    pub fn kill(&self) {
        self.must_kill.store(true, SeqCst);
        self.must_end.set();
    }

    pub fn has_timed_out(&self) -> bool {
        self.has_timed_out.load(SeqCst)
    }

    /// Whether the command's first process has ended by itself.
    pub fn has_exited(&self) -> bool {
        self.has_exited.load(SeqCst)
    }

    pub fn set_in_a_step(&self, is_in_a_step: bool) {
        self.is_in_a_step.store(is_in_a_step, SeqCst);
    }

    /// With `spares_the_rest`, what a command leaves behind lives on, unless it is to be resumed.
    pub fn attend(
        &self,
        process: Process,
        timeout: Option<Duration>,
        spares_the_rest: bool,
    ) -> Result<Attended> {
        let attended = self.see_out(process, timeout, spares_the_rest);
        let drained = self.streams.drain().map(drop);
        self.is_done.set();
        drained.and(attended)
    }

    fn see_out(
        &self,
        mut process: Process,
        timeout: Option<Duration>,
        spares_the_rest: bool,
    ) -> Result<Attended> {
        let (streams, alarm, began) = (&self.streams, Some(&self.must_end), Instant::now());
        let deadline = timeout.and_then(|limit| began.checked_add(limit));
        let has_exited = process.watch(streams, (alarm, deadline), |it| it.ending.is_some())?;
        let took = has_exited.then(|| began.elapsed());
        self.has_exited.store(has_exited, SeqCst);
        self.has_timed_out.store(!has_exited && !self.must_end.is_set(), SeqCst);
        if has_exited {
            let until = (alarm, Some(Instant::now() + LINGER));
            process.watch(streams, until, |it| it.is_alone || streams.are_closed())?;
        }
        let is_its_own_end = has_exited && !self.must_end.is_set();
        let was_killed =
            process.ending.and_then(Ending::status).is_some_and(|it| it.code().is_none());
        if is_its_own_end && spares_the_rest && !was_killed && !self.is_in_a_step.load(SeqCst) {
            let attended = Attended { ending: process.ending, took: took.unwrap_or_default() };
            process.leave();
            return Ok(attended);
        } else if is_its_own_end && !process.is_alone {
            streams.drain()?.note("ending the processes that the command has left running");
        }
        if !self.must_kill.load(SeqCst) {
            process.wind_up(streams)?;
        }
        Ok(Attended { ending: process.ending, took: took.unwrap_or(began.elapsed()) })
    }
}
