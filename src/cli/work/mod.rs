//! `lq work`: the core's worker, with a thread for each job that may run, and a command to run.

mod job;
mod program;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::time::Duration;

use clap::Args;

use self::job::RunningJob;
use self::program::Program;
use super::Location;
use super::args::parse_positive;
use super::crew::{Crew, is_a_stop};
use super::process::{Slot, is_stopping};
use super::signals::Latch;
use super::terminal::{Progress, note};
use crate::runtime::{Interruption, Terms};
use crate::types::parse_duration;
use crate::{Error, Job, JobOutcome, Result, Store, WorkOptions};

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
        let program = Program::find(&self.command, location)?;
        let consumer = store.consumer(&queues, &self.options())?;
        let crew = Crew::new(consumer.control())?;
        let progress =
            if shares_the_screen { Progress::default() } else { Progress::counting("done", None) };
        crew.run(self.jobs, |slot| {
            loop {
                let job = match consumer.next() {
                    Ok(Some(job)) => job,
                    Err(error) if !is_a_stop(&error) => return Err(error),
                    _ => return Ok(()),
                };
                match self.see_through(job, &program, slot, &crew) {
                    Err(error) if is_a_stop(&error) => crew.gave_back()?,
                    was_consumed => progress.advance(was_consumed?.into()),
                }
            }
        })
    }

    fn options(&self) -> WorkOptions {
        let mut options = WorkOptions::new();
        options.until_empty(self.until_empty).log(|line| note(line));
        self.to.as_ref().map(|queue| options.to(queue));
        self.timeout.map(|timeout| options.timeout(timeout));
        options.terms = Terms::for_a_message(self.lease);
        options.runtime.grace = self.grace;
        options
    }

    /// Leaving early kills the command, and gives the job back with no attempt counted.
    fn see_through(
        &self,
        mut job: Job,
        program: &Program,
        slot: &mut Slot,
        crew: &Crew,
    ) -> Result<bool> {
        let (message, has_rung) = (job.take_message(), Latch::new()?);
        let (launch, latch) = (program.launch_for(&message), has_rung.clone());
        job.alarm().on_ring(move || latch.set());
        let mut running = RunningJob::start(slot, launch, message.body, self.to.is_some())?;
        let outcome = match (running.attend(&has_rung)?, job.alarm().end_with_reason()) {
            (true, _) => {
                is_stopping(&crew.stopping, running.status())?;
                running.finish(&self.command[0])?
            }
            (false, Some(late @ Interruption::Timeout(_))) => {
                JobOutcome::Failed(running.terminate(&Error::from(late).to_string())?)
            }
            (false, Some(lost @ Interruption::Lost)) => {
                drop(running);
                JobOutcome::Failed(Error::from(lost).to_string())
            }
            (false, _) => return Err(Interruption::Stopping.into()),
        };
        job.finish(outcome)
    }
}
