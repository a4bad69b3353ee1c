//! `lq work`: the core's worker, with a thread for each job that may run, and a command to run.

mod process;
mod program;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::thread;
use std::time::Duration;

use clap::Args;

use self::process::Process;
use self::program::Program;
use super::Location;
use super::args::parse_positive;
use super::signals::{Latch, on_signals};
use super::terminal::{Progress, note};
use crate::error::IoContext;
use crate::runtime::{Interruption, TIME_TO_HEED, Terms};
use crate::types::parse_duration;
use crate::worker::Consumer;
use crate::{Error, ErrorKind, Job, JobOutcome, Result, Store, WorkOptions};

/// A service manager signals every process in turn, so a job may die before we hear of the stop.
const SIGNAL_LAG: Duration = Duration::from_millis(100);

/// Run a command for each message, with the body on its stdin
#[derive(Args)]
#[command(after_help = "\
Exit 0 commits the job, and 65 sends it to QUEUE.dead at once. Anything else retries it with \
backoff: 5 attempts, unless the queue says otherwise. The command finds LQ_ID, LQ_QUEUE, \
LQ_ATTEMPT, LQ_GROUP, LQ_TAGS and an LQ_TAG_<KEY> for each tag in its environment. The first Ctrl-C lets \
running jobs finish, and the second gives them back.

Example:
  seq 5 | lq enqueue jobs --lines
  lq work jobs --to results --jobs 4 --until-empty -- sha256sum")]
pub struct Work {
    /// The queue of jobs, or several in order of preference
    #[arg(value_name = "QUEUE", required = true)]
    queues: Vec<String>,
    /// Enqueue each job's output here, with the job's tags, as the job is committed
    #[arg(long, value_name = "QUEUE")]
    to: Option<String>,
    /// How many jobs to run at a time
    #[arg(long, short, value_name = "N", default_value = "1")]
    jobs: NonZeroUsize,
    /// Exit once nothing is ready, claimed or awaiting a retry
    #[arg(long)]
    until_empty: bool,
    /// Lose a job if lq cannot renew its claim for this long [default: the queue's, else 10m if remote]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive)]
    lease: Option<Duration>,
    /// Fail a job that takes longer: it gets SIGTERM, and SIGKILL 3s later
    #[arg(long, value_name = "DURATION", value_parser = parse_positive)]
    timeout: Option<Duration>,
    /// After SIGTERM or Ctrl-C, give back the jobs that have not finished within this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    grace: Option<Duration>,
    /// The command and its arguments, run with no shell
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Work {
    pub fn run(self, store: &Store, location: &Location) -> Result<()> {
        let queues = Vec::from_iter(self.queues.iter().map(String::as_str));
        let shares_the_screen = self.to.is_none() && io::stdout().is_terminal();
        let crew = Crew {
            program: Program::find(&self.command, location)?,
            consumer: store.consumer(&queues, &self.options())?,
            first_signal: Latch::new()?,
            second_signal: Latch::new()?,
            progress: match shares_the_screen {
                true => Progress::default(),
                false => Progress::counting("done", None),
            },
            flags: &self,
        };
        crew.catch_signals()?;
        crew.run()
    }

    fn options(&self) -> WorkOptions {
        let mut options = WorkOptions::new();
        options.until_empty(self.until_empty).log(|line| note(line));
        self.to.as_ref().map(|queue| options.to(queue));
        self.timeout.map(|timeout| options.timeout(timeout));
        options.terms = Terms { lease: self.lease, is_for_a_command: true };
        options.runtime.grace = self.grace;
        options
    }
}

/// What the threads share.
struct Crew<'a> {
    flags: &'a Work,
    program: Program<'a>,
    consumer: Consumer,
    first_signal: Latch,
    second_signal: Latch,
    progress: Progress,
}

impl Crew<'_> {
    fn catch_signals(&self) -> Result<()> {
        let (first, second) = (self.first_signal.clone(), self.second_signal.clone());
        let (stopper, giver) = (self.consumer.control(), self.consumer.control());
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
        ])
    }

    /// Once one of the threads fails, the others take no more jobs.
    fn run(&self) -> Result<()> {
        let stop = || self.consumer.control().stop();
        let work = || self.work().inspect_err(|_| stop());
        thread::scope(|scope| {
            let start = |_| thread::Builder::new().spawn_scoped(scope, work);
            let others: io::Result<Vec<_>> = (1..self.flags.jobs.get()).map(start).collect();
            let others = others.inspect_err(|_| stop()).cannot("start a thread")?;
            let outcomes = others.into_iter().map(|other| other.join().expect("a worker panicked"));
            outcomes.fold(work(), Result::and)
        })
    }

    fn work(&self) -> Result<()> {
        let is_a_stop = |error: &Error| error.kind() == ErrorKind::Interrupted;
        loop {
            let job = match self.consumer.next() {
                Ok(Some(job)) => job,
                Err(error) if !is_a_stop(&error) => return Err(error),
                _ => return Ok(()),
            };
            match self.see_through(job) {
                Err(error) if is_a_stop(&error) => {
                    let given_back = Error::new(error.kind(), "gave the running jobs back");
                    // The end of the grace is as planned, and no failure.
                    if self.second_signal.is_set() {
                        return Err(given_back);
                    }
                    note(given_back);
                }
                was_consumed => self.progress.advance(was_consumed?.into()),
            }
        }
    }

    /// Leaving early kills the command, and gives the job back with no attempt counted.
    fn see_through(&self, mut job: Job) -> Result<bool> {
        let (message, has_rung) = (job.take_message(), Latch::new()?);
        let (command, latch) = (self.program.command_for(&message), has_rung.clone());
        job.alarm().on_ring(move || latch.set());
        let mut process = Process::start(command, message.body, self.flags.to.is_some())
            .cannot(format_args!("run {:?}", self.flags.command[0]))?;
        let outcome = match (process.attend(&has_rung)?, job.alarm().end_with_reason()) {
            (Some(outcome), _) => {
                if process.was_told_to_stop() {
                    self.first_signal.is_set_within(SIGNAL_LAG)?;
                }
                outcome
            }
            (None, Some(late @ Interruption::Timeout(_))) => {
                process.terminate(TIME_TO_HEED)?;
                JobOutcome::Failed(process.with_stderr(&Error::from(late).to_string()))
            }
            (None, Some(lost @ Interruption::Lost)) => {
                JobOutcome::Failed(Error::from(lost).to_string())
            }
            (None, _) => return Err(Interruption::Stopping.into()),
        };
        drop(process);
        job.finish(outcome)
    }
}
