//! The threads of a worker, one for each job that may run, and the signals that stop them.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::{io, thread};

use super::process::Slot;
use super::signals::{Latch, on_signals};
use super::terminal::note;
use crate::error::IoContext;
use crate::runtime::Control;
use crate::{Error, ErrorKind, Result};

pub struct Crew {
    control: Arc<Control>,
    /// Set at the first signal.
    pub stopping: Latch,
    second_signal: Latch,
}

impl Crew {
    /// Catches signals from now on.
    pub fn new(control: Arc<Control>) -> Result<Self> {
        let (stopping, second_signal) = (Latch::new()?, Latch::new()?);
        let (first, second) = (stopping.clone(), second_signal.clone());
        let (stopper, giver) = (control.clone(), control.clone());
        on_signals(vec![
            Box::new(move || {
                stopper.stop();
                first.set();
                note("finishing the running jobs; signal again to give them back");
            }),
            Box::new(move || {
                second.set();
                giver.give_back();
            }),
        ])?;
        Ok(Self { control, stopping, second_signal })
    }

    /// Calls `work` on each of `jobs` threads. Once one fails, the others take no more jobs.
    pub fn run(
        &self,
        jobs: NonZeroUsize,
        work: impl Fn(&mut Slot) -> Result<()> + Sync,
    ) -> Result<()> {
        let stop = || {
            self.control.stop();
            self.stopping.set();
        };
        let work = || work(&mut Slot::in_the_background(&stop)).inspect_err(|_| stop());
        thread::scope(|scope| {
            let start = |_| thread::Builder::new().spawn_scoped(scope, work);
            let others: io::Result<Vec<_>> = (1..jobs.get()).map(start).collect();
            let others = others.inspect_err(|_| stop()).cannot("start a thread")?;
            let outcomes = others.into_iter().map(|other| other.join().expect("a worker panicked"));
            outcomes.fold(work(), Result::and)
        })
    }

    /// Tells that a job was given back. That is a failure only after a second signal: the end of the
    /// grace is as planned.
    pub fn gave_back(&self) -> Result<()> {
        let given_back = Error::new(ErrorKind::Interrupted, "gave the running jobs back");
        if self.second_signal.is_set() {
            return Err(given_back);
        }
        note(given_back);
        Ok(())
    }
}

pub fn is_a_stop(error: &Error) -> bool {
    error.kind() == ErrorKind::Interrupted
}
