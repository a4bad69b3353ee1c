//! Looking at runs, which decodes none of their values.

use std::str::FromStr;
use std::time::{Duration, Instant, SystemTime};

use super::layout::{self, Cause, Phase, RUNS, RunRecord, StepKind, StepRecord, StepState};
use super::message::{self, DEAD_QUEUE, QUEUE, RUN_TAG};
use super::replay::Replay;
use super::run::cancelled;
use super::value::Outcome;
use crate::error::{Error, ErrorKind, Result};
use crate::types::limits::{check_journal_name, check_key};
use crate::types::{KeyRange, Micros, Place, REASON_TAG, system_time};
use crate::{Filter, Store};

/// Running out of attempts changes no record.
const LOOK_AT_THE_DEAD: Duration = Duration::from_secs(1);

/// Where a run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RunState {
    /// It can go on, and has no owner.
    Ready,
    /// It has an owner.
    Running,
    /// It waits for a time, a signal or another run.
    Waiting,
    /// It has diverged, is out of attempts, or has a step that could not be recorded.
    Blocked,
    /// It returned.
    Done,
    /// It raised.
    Failed,
    /// It was cancelled.
    Cancelled,
}

impl RunState {
    const ALL: [Self; 7] = {
        use RunState::*;
        [Ready, Running, Waiting, Blocked, Done, Failed, Cancelled]
    };

    /// Its name in every language, such as `"waiting"`, which it also parses from.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Blocked => "blocked",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

impl FromStr for RunState {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL
            .into_iter()
            .find(|state| state.name().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| {
                let names = Self::ALL.map(Self::name).join(", ");
                Error::invalid(format_args!(
                    "{text:?} is not the state of a run, which is one of {names}"
                ))
            })
    }
}

/// A run, as it stood.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunInfo {
    /// Its id.
    pub id: String,
    /// The name of its workflow.
    pub workflow: String,
    /// Where it stands.
    pub state: RunState,
    /// The run that started it.
    pub parent: Option<String>,
    /// The preview of its input.
    pub input: String,
    /// The preview of its result or failure, or why it is blocked.
    pub outcome: Option<String>,
    /// The signal that it waits for.
    pub signal: Option<String>,
    /// When its wait ends at the latest.
    pub due_at: Option<SystemTime>,
    /// When it was started.
    pub started_at: SystemTime,
    /// When it finished.
    pub finished_at: Option<SystemTime>,
}

/// A step, as the journal has it. An activity's first attempt is not there until it ends.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepInfo {
    /// From 1.
    pub number: u64,
    /// Such as `charge()`, `sleep` or `receive approved`.
    pub name: String,
    /// `Waiting`, `Done`, `Failed`, `Cancelled`, or `Blocked` if it could not be recorded.
    pub state: RunState,
    /// How often its activity has run to an end. Other steps have none.
    pub attempts: u32,
    /// The preview of its result, or of its latest failure.
    pub outcome: Option<String>,
    /// When its wait ends at the latest, or its next attempt begins.
    pub due_at: Option<SystemTime>,
    /// When it began.
    pub started_at: SystemTime,
    /// When it ended.
    pub finished_at: Option<SystemTime>,
}

/// Conditions on a run, all of which must hold.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunFilter {
    /// It is in this state.
    pub state: Option<RunState>,
    /// It is of this workflow.
    pub workflow: Option<String>,
    /// It waits for this signal.
    pub signal: Option<String>,
}

impl Store {
    /// Describes the run `id`.
    pub fn run_info(&self, id: &str) -> Result<RunInfo> {
        check_journal_name("run", id)?;
        self.describe(id, RunRecord::peek(self, id)?.0)
    }

    /// The first `limit` runs that pass `filter`, in the order of their ids. For the next page, pass
    /// the last id as `after`.
    pub fn runs(
        &self,
        filter: &RunFilter,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<RunInfo>> {
        let after = after.map(str::as_bytes);
        after.map_or(Ok(()), check_key)?;
        let (mut unread, mut found) = (KeyRange::under(&[], after), Vec::new());
        while let page @ [_, ..] = &layout::next_page(self, RUNS, &mut unread)?[..] {
            for (id, row) in page {
                let record: RunRecord = layout::decode(row)?;
                if found.len() == limit {
                    return Ok(found);
                } else if !filter.may_accept(&record) {
                    continue;
                }
                match self.describe(&String::from_utf8_lossy(id), record) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    info => found.extend(Some(info?).filter(|info| filter.accepts(info))),
                }
            }
        }
        Ok(found)
    }

    /// At most `limit` steps of the run `id`, from the one after number `after` on.
    pub fn steps(&self, id: &str, after: u64, limit: usize) -> Result<Vec<StepInfo>> {
        check_journal_name("run", id)?;
        let first = after.saturating_add(1);
        let record = RunRecord::peek(self, id)?.0;
        let cancelled_at = record.finished_at.filter(|_| record.phase == Phase::Cancelled);
        let mut replay = Replay::from(record.journal, first);
        let mut steps = Vec::new();
        while steps.len() < limit
            && let Some(step) = replay.take(self)?
        {
            steps.push(describe_step(first + steps.len() as u64, step, cancelled_at));
        }
        Ok(steps)
    }

    /// How the run `id` ended, waiting up to `timeout` for that. Otherwise it fails with `Timeout`,
    /// `Cancelled`, or as soon as the run cannot go on, `Diverged` or `Blocked`.
    pub fn result(&self, id: &str, timeout: Duration) -> Result<Outcome> {
        check_journal_name("run", id)?;
        let (waiting, began) = (self.begin(), Instant::now());
        loop {
            let (record, seen) = RunRecord::peek(self, id)?;
            let key = record.journal.outcome();
            let info = match record.phase {
                Phase::Done | Phase::Failed => {
                    return layout::peek_stored(self, &key)?.load(self, &key);
                }
                Phase::Cancelled => return Err(cancelled(id)),
                Phase::Diverged(reason) => return Err(Error::new(ErrorKind::Diverged, reason)),
                _ => self.describe(id, record)?,
            };
            if info.state == RunState::Blocked {
                return Err(Error::new(ErrorKind::Blocked, info.outcome.unwrap_or_default()));
            }
            let Some(left) = timeout.checked_sub(began.elapsed()) else {
                let message =
                    format_args!("run {id:?} has not finished: it is {}", info.state.name());
                return Err(Error::new(ErrorKind::Timeout, message));
            };
            let pause = left.min(LOOK_AT_THE_DEAD);
            waiting.interruptibly(|stop| self.backend().await_row(&seen, pause, stop))?;
        }
    }

    fn describe(&self, id: &str, record: RunRecord) -> Result<RunInfo> {
        let preview = |key: Vec<u8>| layout::peek_stored(self, &key).map(|stored| stored.preview);
        let (state, outcome) = match &record.phase {
            Phase::Active => self.state_of_message(id, &record)?,
            Phase::Diverged(reason) | Phase::Blocked(reason) => {
                (RunState::Blocked, Some(reason.clone()))
            }
            Phase::Done => (RunState::Done, Some(preview(record.journal.outcome())?)),
            Phase::Failed => (RunState::Failed, Some(preview(record.journal.outcome())?)),
            Phase::Cancelled => (RunState::Cancelled, None),
        };
        let wait = record.wait.filter(|_| state == RunState::Waiting);
        Ok(RunInfo {
            id: id.into(),
            workflow: record.workflow,
            state,
            parent: record.parent,
            input: preview(record.journal.input())?,
            outcome,
            due_at: wait.as_ref().and_then(|wait| wait.until).map(message::calendar_time),
            signal: wait.and_then(|wait| {
                if let Cause::Signal(name) = wait.cause { Some(name) } else { None }
            }),
            started_at: system_time(record.created_at),
            finished_at: record.finished_at.map(system_time),
        })
    }

    fn state_of_message(&self, id: &str, record: &RunRecord) -> Result<(RunState, Option<String>)> {
        let place = self.backend().locate(&message::address(QUEUE, id, record))?;
        if place.is_none()
            && let Some(dead) =
                self.peek(DEAD_QUEUE, Filter::new().matching(RUN_TAG, id), None, 1)?.messages.pop()
        {
            let cause = dead.tags.get(REASON_TAG).map_or("", String::as_str);
            let reason = format!(
                "run {id:?} keeps stopping before its next step, and has reached {cause}; \
                 remove the cause, then `lq runs retry` it"
            );
            return Ok((RunState::Blocked, Some(reason)));
        }
        let state = match (place, &record.wait) {
            (Some(Place::Delayed), Some(_)) => RunState::Waiting,
            (Some(_), _) => RunState::Ready,
            (None, Some(wait)) if wait.is_in_place => RunState::Waiting,
            (None, _) => RunState::Running,
        };
        Ok((state, None))
    }
}

impl RunFilter {
    /// What the record alone can tell, which saves describing most of the others.
    fn may_accept(&self, record: &RunRecord) -> bool {
        use RunState::{Cancelled, Done, Failed};
        self.workflow.as_ref().is_none_or(|workflow| *workflow == record.workflow)
            && self.state.is_none_or(|state| {
                matches!(state, Done | Failed | Cancelled) == record.is_finished()
            })
            && (self.signal.is_none() || record.wait.is_some())
    }

    fn accepts(&self, info: &RunInfo) -> bool {
        self.state.is_none_or(|state| state == info.state)
            && (self.signal.is_none() || self.signal == info.signal)
    }
}

fn describe_step(number: u64, step: StepRecord, cancelled_at: Option<Micros>) -> StepInfo {
    // A wait that times out has not failed.
    let has_failed = step.call.kind != StepKind::Receive
        && step.stored.as_ref().is_some_and(|stored| stored.is_failure);
    let (state, due_at, finished_at) = match step.state {
        // The journal learns of it only when an owner unwinds the run. Later waits are its cleanup.
        StepState::Pending { .. } if cancelled_at.is_some_and(|at| step.started_at <= at) => {
            (RunState::Cancelled, None, cancelled_at)
        }
        StepState::Pending { until } => (RunState::Waiting, until, None),
        StepState::Unrecorded { at } => (RunState::Blocked, None, Some(at)),
        StepState::Finished { at } if step.call.kind == StepKind::Cancellation => {
            (RunState::Cancelled, None, Some(at))
        }
        StepState::Finished { at } if has_failed => (RunState::Failed, None, Some(at)),
        StepState::Finished { at } => (RunState::Done, None, Some(at)),
    };
    StepInfo {
        number,
        name: step.call.to_string(),
        state,
        attempts: step.attempts,
        outcome: step.stored.map(|stored| stored.preview),
        due_at: due_at.map(message::calendar_time),
        started_at: system_time(step.started_at),
        finished_at: finished_at.map(system_time),
    }
}
