//! `lq work`: workers that each claim a message, run the command on it, and settle it.
//!
//! Idle workers wait in a dequeue with a `Stop` of their own. `Store::interrupt` would also end the
//! wait of a finished job for room for its result.

mod job;
mod program;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::time::Duration;
use std::{mem, slice, thread};

use clap::Args;

use self::job::{Job, JobOutcome};
use self::program::Program;
use super::Location;
use super::args::parse_positive;
use super::outage::{DurableClaims, commit_or_keep, is_outage, lease_for, persist};
use super::signals::{Latch, on_signals};
use super::terminal::{Progress, note};
use crate::backend::Backoff;
use crate::error::IoContext;
use crate::types::Stop;
use crate::types::limits::{DEAD_SUFFIX, check_users_queue};
use crate::{
    DequeueOptions, EnqueueOptions, Error, ErrorKind, FOREVER, Message, Result, Store, Transaction,
};

/// Nothing announces that another process has finished the last job.
const EMPTINESS_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A job that is over sooner never has to look up its lease.
const FIRST_RENEWAL: Duration = Duration::from_millis(10);
/// Renewing is also how a job learns that its claim is lost, so even a long lease is renewed often.
const LONGEST_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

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
    /// The command and its arguments, run with no shell
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Work {
    pub fn run(self, store: &Store, location: &Location) -> Result<()> {
        self.queues.iter().chain(&self.to).try_for_each(|queue| check_users_queue(queue))?;
        let shares_the_screen = self.to.is_none() && io::stdout().is_terminal();
        let crew = Crew {
            program: Program::find(&self.command, location)?,
            winding_down: Latch::new()?,
            abandoning: Latch::new()?,
            progress: match shares_the_screen {
                true => Progress::default(),
                false => Progress::counting("done", None),
            },
            store,
            flags: &self,
        };
        crew.catch_signals()?;
        crew.run()
    }
}

fn wind_down(winding_down: &Latch, store: &Store) {
    winding_down.set();
    store.backend().wake_waiters();
}

/// A dead queue has none of its own, so a job that keeps failing stays in it for ever.
fn has_no_way_out(queue: &str) -> bool {
    queue.ends_with(DEAD_SUFFIX)
}

/// What the workers share.
struct Crew<'a> {
    store: &'a Store,
    flags: &'a Work,
    program: Program<'a>,
    /// Set when no more jobs are to be started.
    winding_down: Latch,
    /// Set when the running jobs are to be given back.
    abandoning: Latch,
    progress: Progress,
}

impl Crew<'_> {
    fn catch_signals(&self) -> Result<()> {
        let (winding_down, abandoning) = (self.winding_down.clone(), self.abandoning.clone());
        let (store, waker) = (self.store.clone(), self.store.clone());
        on_signals(vec![
            Box::new(move || {
                wind_down(&winding_down, &waker);
                note("finishing the running jobs; signal again to give them back");
            }),
            Box::new(move || {
                abandoning.set();
                store.interrupt();
            }),
        ])
    }

    /// Runs the workers. Once one of them ends, for any reason, the others take no more jobs.
    fn run(&self) -> Result<()> {
        let work = || {
            let outcome = self.work();
            wind_down(&self.winding_down, self.store);
            outcome
        };
        thread::scope(|scope| {
            let start = |_| thread::Builder::new().spawn_scoped(scope, work);
            let others: io::Result<Vec<_>> = (1..self.flags.jobs.get()).map(start).collect();
            let others = others
                .inspect_err(|_| wind_down(&self.winding_down, self.store))
                .cannot("start a thread")?;
            let outcomes = others.into_iter().map(|other| other.join().expect("a worker panicked"));
            outcomes.fold(work(), Result::and)
        })
    }

    fn work(&self) -> Result<()> {
        loop {
            match persist(self.store, &self.winding_down, || self.next_job()) {
                Ok(Some((txn, message))) => self.attempt(txn, message)?,
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => return Ok(()),
            }
        }
    }

    /// Waits for a job, and claims it. `None` means that it is time to stop.
    fn next_job(&self) -> Result<Option<(Transaction, Message)>> {
        let Work { queues, lease, until_empty, .. } = self.flags;
        let (names, is_over) =
            (Vec::from_iter(queues.iter().map(String::as_str)), || self.winding_down.is_set());
        let mut wait = if *until_empty { Duration::ZERO } else { FOREVER };
        while !is_over() {
            let (mut txn, mut options) = (self.store.begin(), DequeueOptions::new());
            if let Some(lease) = lease_for(self.store, queues, *lease)? {
                options.lease(lease);
            }
            let found = txn.dequeue_batch(&names, (1, 1), options.wait(wait), Stop::when(&is_over));
            if let Some(message) = found?.pop() {
                return Ok(Some((txn, message)));
            } else if self.is_empty()? {
                break;
            }
            wait = EMPTINESS_CHECK_INTERVAL;
        }
        Ok(None)
    }

    /// The earlier queues are counted again, since a job of a later one may have fed them meanwhile.
    fn is_empty(&self) -> Result<bool> {
        let queues = &self.flags.queues;
        for queue in queues.iter().chain(&queues[..queues.len() - 1]) {
            let stats = self.store.stats(queue)?;
            let retrying = if has_no_way_out(queue) { 0 } else { stats.retrying };
            if stats.ready + stats.claimed + retrying > 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Sees one job through. An error is lq's own, and costs the job no attempt.
    fn attempt(&self, txn: Transaction, mut message: Message) -> Result<()> {
        let settled = DurableClaims::new(txn, &self.abandoning).and_then(|mut claims| {
            message.claim = claims.txn.claims().pop();
            let outcome = self.execute(&mut claims.txn, &mut message)?;
            self.settle(claims, &message, outcome)
        });
        settled.or_else(|error| match error.kind() {
            ErrorKind::Lost => {
                note(format_args!("job {} was abandoned: {error}", message.id));
                Ok(())
            }
            ErrorKind::Interrupted => Err(Error::new(error.kind(), "gave the running jobs back")),
            _ => Err(error),
        })
    }

    /// Runs the command to its end. Leaving early drops the job, which kills it.
    fn execute(&self, txn: &mut Transaction, message: &mut Message) -> Result<JobOutcome> {
        let command = self.program.command_for(message);
        let mut job = Job::start(command, mem::take(&mut message.body), self.flags.to.is_some())
            .cannot(format_args!("run {:?}", self.flags.command[0]))?;
        let mut interval = FIRST_RENEWAL.min(self.flags.lease.unwrap_or(FOREVER) / 3);
        let mut backoff = Backoff::default();
        loop {
            if let Some(outcome) = job.attend(interval, &self.abandoning)? {
                return Ok(outcome);
            }
            interval = match self.renew(txn, &message.queue) {
                // Another process is holding the store up, which is no reason to kill the job.
                Err(error) if error.kind() == ErrorKind::Busy => interval,
                Err(error) if is_outage(self.store, &error) => backoff.next_pause(),
                renewed => renewed.inspect(|_| backoff = Backoff::default())?,
            };
        }
    }

    /// Renews the claim, and says when to do so again.
    fn renew(&self, txn: &mut Transaction, queue: &String) -> Result<Duration> {
        let lease = lease_for(self.store, slice::from_ref(queue), self.flags.lease)?;
        txn.extend(lease)?;
        Ok(LONGEST_RENEWAL_INTERVAL.min(lease.unwrap_or(FOREVER) / 3))
    }

    fn settle(&self, claims: DurableClaims, message: &Message, outcome: JobOutcome) -> Result<()> {
        let Message { id, attempt, .. } = message;
        match outcome {
            JobOutcome::Done(output) => {
                let mut options = EnqueueOptions::new();
                options.inherit_tags(&message.tags).wait(FOREVER);
                claims.settle(|mut txn| {
                    if let Some(results) = &self.flags.to {
                        txn.enqueue(results, &output, &options)?;
                    }
                    commit_or_keep(txn)
                })?;
                self.progress.advance(1);
            }
            JobOutcome::Rejected(failure) if !has_no_way_out(&message.queue) => {
                claims.settle(|mut txn| {
                    txn.reject(message, &failure.reason()).and_then(|()| txn.commit())
                })?;
                note(format_args!("job {id} was rejected: {}", failure.cause));
            }
            JobOutcome::Rejected(failure) | JobOutcome::Failed(failure) => {
                note(format_args!("job {id} failed on attempt {attempt}: {}", failure.cause));
                claims.settle(|mut txn| txn.fail(message, &failure.reason()))?;
            }
        }
        Ok(())
    }
}
