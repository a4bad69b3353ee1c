//! `lq runs wait`.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use clap::Args;

use super::flags::Conditions;
use crate::cli::args::parse_wait;
use crate::cli::outage::persist_for;
use crate::cli::terminal::{Progress, note};
use crate::cli::text;
use crate::{Error, ErrorKind, Outcome, Result, Store};

/// Of those that did not succeed, so many are named.
const NAMED_RUNS: u64 = 20;
/// For the progress, the others are looked at when one has taken this long, or this many times as
/// long as that look did.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const PAUSE_AFTER_A_LOOK: u32 = 10;

/// Wait for some runs, or for all that match now, and fail if any does not succeed
#[derive(Args)]
#[command(after_help = "\
A run that is blocked has not succeeded.

Example:
  seq 3 | lq submit --lines --tag batch=b1 -- echo
  lq runs work --until-idle
  lq runs wait --match batch=b1")]
pub struct Wait {
    /// The runs, unless flags say which
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    #[command(flatten)]
    conditions: Conditions,
    /// Give up after this long, with status 75
    #[arg(long, value_name = "DURATION", value_parser = parse_wait, default_value = "forever")]
    timeout: Duration,
}

impl Wait {
    pub fn run(self, store: &Store) -> Result<()> {
        let (began, mut unfinished) = (Instant::now(), self.runs(store)?);
        let left = || self.timeout.saturating_sub(began.elapsed());
        let (total, mut failures) = (unfinished.len() as u64, 0);
        let (progress, is_shown) =
            (Progress::counting("finished", Some(total)), io::stderr().is_terminal());
        let mut has_ended = |id: &str, wait: Duration| {
            let failure = match persist_for(store, left(), || store.result(id, wait.min(left()))) {
                Ok(Outcome::Done(_)) => None,
                Ok(Outcome::Failed(failure)) => Some(format!(
                    "run {id:?} has failed: {}",
                    failure.preview.lines().next().unwrap_or_default()
                )),
                Err(error) => match error.kind() {
                    ErrorKind::Timeout => return Ok(false),
                    ErrorKind::Cancelled | ErrorKind::Blocked | ErrorKind::Diverged => {
                        Some(error.to_string())
                    }
                    _ => return Err(error),
                },
            };
            failures += u64::from(failure.is_some());
            failure.filter(|_| failures <= NAMED_RUNS).into_iter().for_each(note);
            progress.advance(1);
            Ok(true)
        };
        let mut pause = if is_shown { SHORTEST_PAUSE } else { Duration::MAX };
        while let Some(first) = unfinished.front() {
            if has_ended(first, pause)? {
                unfinished.pop_front();
                continue;
            }
            let look = Instant::now();
            for id in std::mem::take(&mut unfinished) {
                unfinished.extend((!has_ended(&id, Duration::ZERO)?).then_some(id));
            }
            pause = SHORTEST_PAUSE.max(look.elapsed() * PAUSE_AFTER_A_LOOK);
            if left().is_zero() && !unfinished.is_empty() {
                let message = format!(
                    "{} of {} had not finished in time",
                    unfinished.len(),
                    text::counted(total, "run")
                );
                return Err(Error::new(ErrorKind::Timeout, message));
            }
        }
        let message = format_args!("{failures} of {} did not succeed", text::counted(total, "run"));
        if failures == 0 { Ok(()) } else { Err(Error::new(ErrorKind::Failed, message)) }
    }

    fn runs(&self, store: &Store) -> Result<VecDeque<String>> {
        if self.conditions.yield_to_ids(!self.ids.is_empty())? {
            return self.ids.iter().map(|id| store.run_info(id).map(|run| run.id)).collect();
        }
        let filter = self.conditions.to_filter()?;
        let ids: VecDeque<_> =
            store.each_run(&filter, None)?.map(|run| Ok(run?.id)).collect::<Result<_>>()?;
        // A mistyped tag must not look like success.
        if ids.is_empty() {
            Err(Error::new(ErrorKind::NotFound, "no run matches"))
        } else {
            Ok(ids)
        }
    }
}
