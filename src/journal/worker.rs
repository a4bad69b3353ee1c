//! Coming to own a run: this one, here and now, or the next that a worker knows.

use std::time::{Duration, Instant};

use super::atomically;
use super::control::revive;
use super::layout::{Phase, RunRecord};
use super::lifecycle::{Start, id_or_new};
use super::message::{self, DEAD_QUEUE, QUEUE, RUN_TAG, WORKFLOW_TAG};
use super::run::Run;
use super::value::{Outcome, Value};
use crate::engine::LOOK_FOR_DEATHS;
use crate::error::{Error, ErrorKind, Result};
use crate::types::limits::check_journal_name;
use crate::types::{ClaimRequest, Micros, Selector};
use crate::{Filter, Store, Transaction};

/// How long workers leave alone a run that its caller is about to claim.
const HEAD_START: Micros = 1_000_000;

/// What came of asking to execute a run.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "it is matched on at once, and never stored")]
pub enum Taken {
    /// It is yours to execute.
    Owned(Run),
    /// There is nothing left to do.
    Finished(Outcome),
}

impl Store {
    /// Starts a run as [`start`](Self::start) does, and takes it before any worker can, to execute
    /// it here, even if it is parked or blocked. It then waits in place, and never parks.
    ///
    /// If it has another owner, this waits for that one to finish, park or die, and fails with
    /// `Timeout` after `timeout`. A run that was cancelled, and has unwound, is `Cancelled`.
    pub fn take_run(
        &self,
        workflow: &str,
        id: Option<&str>,
        input: &Value,
        timeout: Duration,
    ) -> Result<Taken> {
        let id = id_or_new(self, id)?;
        let start = Start { due_at: Some(self.head_start()), ..Start::new(workflow, &id, input)? };
        atomically(self, |txn| start.add_to(txn))?;
        self.take_existing_run(&id, timeout)
    }

    /// [`take_run`](Self::take_run), for a program that may give only an id. With neither `workflow`
    /// nor `input`, it takes whichever run has that id. A new run's workflow is by default its id.
    #[doc(hidden)]
    pub fn take_run_by_id(
        &self,
        id: &str,
        workflow: Option<&str>,
        input: Option<&Value>,
        timeout: Duration,
    ) -> Result<Taken> {
        let workflow = match (workflow, self.run_info(id)) {
            (Some(workflow), _) => workflow.to_owned(),
            (None, Ok(_)) if input.is_none() => return self.take_existing_run(id, timeout),
            (None, Ok(existing)) => existing.workflow,
            (None, Err(error)) if error.kind() == ErrorKind::NotFound => id.to_owned(),
            (None, Err(error)) => return Err(error),
        };
        self.take_run(&workflow, Some(id), input.unwrap_or(&Value::default()), timeout)
    }

    /// [`take_run`](Self::take_run), without starting it.
    #[doc(hidden)]
    pub fn take_existing_run(&self, id: &str, timeout: Duration) -> Result<Taken> {
        check_journal_name("run", id)?;
        let (mut ownership, began) = (self.begin(), Instant::now());
        loop {
            let (record, seen) = RunRecord::peek(self, id)?;
            if !record.has_message {
                return self.result(id, Duration::ZERO).map(Taken::Finished);
            }
            if message::claim(&mut ownership, QUEUE, id, &record)?.is_some() {
                return Run::new(ownership, id, true).map(Taken::Owned);
            }
            if self.unblock(id, Some(self.head_start()), |_| true)? {
                continue;
            }
            let Some(left) = timeout.checked_sub(began.elapsed()) else {
                let message = format_args!("run {id:?} is being executed by somebody else");
                return Err(Error::new(ErrorKind::Timeout, message));
            };
            let pause = left.min(Duration::from_micros(LOOK_FOR_DEATHS));
            ownership.interruptibly(|stop| self.backend().await_row(&seen, pause, stop))?;
        }
    }

    /// Makes a worker for runs of `workflows`. Those that have diverged become ready again, since
    /// this worker's code may be right.
    pub fn worker(&self, workflows: &[&str]) -> Result<Worker> {
        if workflows.is_empty() {
            return Err(Error::invalid("a worker needs at least one workflow"));
        }
        let idle = self.begin();
        for workflow in workflows {
            check_journal_name("workflow", workflow)?;
            self.unblock_diverged(workflow)?;
        }
        Ok(Worker { idle, workflows: workflows.iter().map(|&name| name.into()).collect() })
    }

    fn unblock_diverged(&self, workflow: &str) -> Result<()> {
        // Listed first: another worker may be blocking them again as fast as they become ready.
        let (mut ids, mut from) = (Vec::new(), None);
        loop {
            let page =
                self.peek(DEAD_QUEUE, Filter::new().matching(WORKFLOW_TAG, workflow), from, 1000)?;
            ids.extend(page.messages.into_iter().filter_map(|mut dead| dead.tags.remove(RUN_TAG)));
            from = page.next;
            if from.is_none() {
                break;
            }
        }
        let has_diverged = |phase: &Phase| matches!(phase, Phase::Diverged(_));
        ids.iter().try_for_each(|id| self.unblock(id, None, has_diverged).map(drop))
    }

    /// Makes the run ready, or due at `due_at`, if it is blocked in a phase that `qualifies`.
    fn unblock(
        &self,
        id: &str,
        due_at: Option<Micros>,
        qualifies: fn(&Phase) -> bool,
    ) -> Result<bool> {
        atomically(self, |txn| {
            let Some(mut record) = RunRecord::find(txn, id)? else { return Ok(false) };
            if !qualifies(&record.phase) || message::claim(txn, DEAD_QUEUE, id, &record)?.is_none()
            {
                return Ok(false);
            }
            if record.is_finished() {
                message::send(txn, id, &mut record, due_at)?;
            } else {
                revive(txn, id, &mut record, due_at)?;
            }
            Ok(true)
        })
    }

    fn head_start(&self) -> Micros {
        self.backend().now() + HEAD_START
    }
}

/// Takes the runs of some workflows as they become ready, those of dead workers included.
#[derive(Debug)]
pub struct Worker {
    /// Stays open, so that no interrupt falls between two runs.
    idle: Transaction,
    workflows: Vec<String>,
}

impl Worker {
    /// The next ready run, or `None` after `wait`. Its waits park it.
    ///
    /// After [`Store::interrupt`], this fails with `Interrupted` for good, even if runs are ready.
    pub fn next(&self, wait: Duration) -> Result<Option<Run>> {
        if self.idle.is_interrupted() {
            return Err(Error::new(ErrorKind::Interrupted, "the worker was interrupted"));
        }
        let wanted = Selector::AnyOf { tag: WORKFLOW_TAG, values: &self.workflows };
        let mut ownership = self.idle.sibling();
        let claimed =
            ownership.claim_unchecked(&ClaimRequest::new(&[QUEUE], wanted, None), wait)?;
        claimed
            .first()
            .map(|message| Run::new(ownership, &message.tags[RUN_TAG], false))
            .transpose()
    }
}
