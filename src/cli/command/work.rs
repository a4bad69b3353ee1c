//! `lq runs work`: the core's worker of runs, with a thread for each command that may run.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use clap::Args;

use super::COMMAND;
use super::execution::{Executor, Fate};
use crate::cli::args::parse_positive;
use crate::cli::crew::{Crew, is_a_stop};
use crate::cli::terminal::{Progress, note};
use crate::runtime::Terms;
use crate::types::parse_duration;
use crate::{ErrorKind, FOREVER, Result, Run, Store, Worker, WorkerOptions};

/// How often a thread that has found nothing looks again, while the others may yet make work.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// Execute the commands that are submitted
#[derive(Args)]
#[command(after_help = "\
Whoever can write to the store can then run any command here, as you.

The first Ctrl-C lets running commands finish, and the second gives them back.

Example:
  lq submit -- echo hello
  lq runs work --jobs 4 --until-idle")]
pub struct Work {
    /// How many commands to run at a time
    #[arg(long, short, value_name = "N", default_value = "1")]
    jobs: NonZeroUsize,
    /// Serve only these queues, in order of preference [default: all, in turn]
    #[arg(long, value_name = "QUEUE,...", value_delimiter = ',')]
    queues: Vec<String>,
    /// Exit once no command is ready or running here
    #[arg(long)]
    until_idle: bool,
    /// Lose a command if lq cannot renew its claim for this long [default: the queue's, else 30s if remote]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive)]
    lease: Option<Duration>,
    /// After SIGTERM or Ctrl-C, give back the commands that have not finished within this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    grace: Option<Duration>,
}

impl Work {
    pub fn run(self, store: &Store) -> Result<()> {
        store.require_extensible("commands")?;
        let worker = store.worker_with(&[COMMAND], &self.options())?;
        let (crew, progress) = (Crew::new(worker.control())?, Progress::counting("ended", None));
        let executor = Executor { store, stop: &crew.stopping, is_in_place: false };
        let busy = AtomicUsize::new(self.jobs.get());
        crew.run(self.jobs, |slot| {
            while let Some(run) = next(&worker, &busy, &crew)? {
                let id = run.id().to_owned();
                match executor.execute(run, slot) {
                    Ok(Fate::Ended(report)) if report.is_a_success() => progress.advance(1),
                    Ok(Fate::Ended(report)) => {
                        note(format_args!("run {id:?} failed: {}", report.cause()));
                        progress.advance(1);
                    }
                    Ok(Fate::Died(how)) => note(format_args!("run {id:?} goes back, since {how}")),
                    Ok(Fate::Parked) => {}
                    Err(error) if is_a_stop(&error) => crew.gave_back()?,
                    Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::Corrupt) => {
                        return Err(error);
                    }
                    Err(error) if error.to_string().contains(&format!("run {id:?}")) => note(error),
                    Err(error) => note(format_args!("run {id:?}: {error}")),
                }
            }
            Ok(())
        })
    }

    fn options(&self) -> WorkerOptions {
        let mut options = WorkerOptions::new();
        self.queues.iter().for_each(|queue| _ = options.queue(queue.trim()));
        options.until_idle(self.until_idle).log(|line| note(line));
        (options.terms, options.runtime.grace) = (Terms::for_a_command(self.lease), self.grace);
        options
    }
}

/// `None` after a stop, or once no thread is `busy`: one is until it has looked and found nothing.
fn next(worker: &Worker, busy: &AtomicUsize, crew: &Crew) -> Result<Option<Run>> {
    loop {
        match worker.next(FOREVER) {
            Err(error) if is_a_stop(&error) => return Ok(None),
            Ok(None) => {}
            found => return found,
        }
        if busy.fetch_sub(1, SeqCst) == 1 || crew.stopping.is_set_within(LOOK_AGAIN)? {
            return Ok(None);
        }
        busy.fetch_add(1, SeqCst);
    }
}
