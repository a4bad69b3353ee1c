//! The steps that wait: for a time, for signals or for other runs. A worker parks the run meanwhile.

use std::collections::HashSet;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_128;

use super::awaited::Awaited;
use super::cancel::{self, cancel_if_unfinished};
use super::layout::{self, Cause, StepCall, StepKind, StepRecord, StepState, Wait};
use super::message::{self, Turn};
use super::options::TASK_DIGEST;
use super::run::{Entry, Run, not_yet};
use super::value::{Outcome, Value};
use crate::Transaction;
use crate::engine::LOOK_AT_THE_CALENDAR;
use crate::error::{Error, ErrorKind, Result};
use crate::types::limits::{check_journal_name, check_size};
use crate::types::{FenceAction, Micros, Stop, micros};

/// Even a worker sits out a wait this short, which costs less than a replay.
const BRIEF: Micros = 50_000;
/// But not once it has had the run for this long, and others are waiting.
const TURN: Duration = Duration::from_millis(100);
const MAX_AWAITED_SIGNALS: usize = 256;
const MAX_AWAITED_RUNS: usize = 10_000;

/// What a run that cannot go on is waiting for.
pub(super) struct Standstill<'s> {
    pub cause: Cause,
    pub until: Option<Micros>,
    /// The one step that waits, unless several branches do.
    pub step: Option<&'s StepRecord>,
    /// Whether it has to park, however brief the wait.
    pub must_queue: bool,
    /// The longest that one wait in place may last.
    pub patience: Micros,
}

impl Run {
    /// Waits until `time` after the run first came here, on the wall clock.
    ///
    /// In a worker, this and the other waits fail with `Parked`, and the run is replayed on waking.
    pub fn sleep(&mut self, time: Duration) -> Result<()> {
        let call = self.call(StepKind::Sleep, "", 0)?;
        self.wait_for(call, &Awaited::Time, time).map(drop)
    }

    /// The oldest signal `name` that the run has not yet received, or `None` after `timeout`, which
    /// can be [`FOREVER`](crate::FOREVER). A replay gets the same answer.
    pub fn receive(&mut self, name: &str, timeout: Duration) -> Result<Option<Value>> {
        check_journal_name("signal", name)?;
        let call = self.call(StepKind::Receive, name, 0)?;
        Ok(match self.wait_for(call, &Awaited::Signal(name.into()), timeout)? {
            Outcome::Done(value) => Some(value),
            Outcome::Failed(_) => None,
        })
    }

    /// Like [`receive`](Self::receive), for the oldest signal of any of up to 256 `names`. Gives
    /// the index of its name too. It needs format 2.
    pub fn receive_any(
        &mut self,
        names: &[&str],
        timeout: Duration,
    ) -> Result<Option<(usize, Value)>> {
        let call = self.call_on(StepKind::ReceiveAny, ("signal", names), MAX_AWAITED_SIGNALS, 1)?;
        let awaited = Awaited::AnySignal(names.iter().map(|&name| name.into()).collect());
        match self.wait_for(call, &awaited, timeout)? {
            Outcome::Done(value) => Awaited::unpack_signal(value).map(Some),
            Outcome::Failed(_) => Ok(None),
        }
    }

    /// Waits for the run `id` to finish. One that was cancelled or does not exist has failed.
    pub fn result(&mut self, id: &str) -> Result<Outcome> {
        check_journal_name("run", id)?;
        self.check_is_another(id)?;
        let call = self.call(StepKind::ChildResult, id, 0)?;
        self.wait_for(call, &Awaited::Run(id.into()), Duration::MAX)
    }

    /// Waits until `count` of up to 10,000 runs have finished, in whatever way, and gives their
    /// indexes, the earliest first. After `timeout` there are fewer. It needs format 2.
    pub fn wait(&mut self, ids: &[&str], count: usize, timeout: Duration) -> Result<Vec<usize>> {
        ids.iter().try_for_each(|id| self.check_is_another(id))?;
        let call = self.call_on(StepKind::Wait, ("run", ids), MAX_AWAITED_RUNS, count)?;
        let awaited = Awaited::Runs { ids: ids.iter().map(|&id| id.into()).collect(), count };
        layout::decode(&self.wait_for(call, &awaited, timeout)?.value().bytes)
    }

    fn check_is_another(&self, id: &str) -> Result<()> {
        match id == self.id {
            true => Err(Error::invalid(format_args!("run {id:?} cannot wait for itself"))),
            false => Ok(()),
        }
    }

    /// Names a wait for `count` of several signals or runs.
    fn call_on(
        &mut self,
        kind: StepKind,
        (noun, names): (&str, &[&str]),
        limit: usize,
        count: usize,
    ) -> Result<StepCall> {
        check_size("the list", names.len(), limit, &format!("{noun}s"))?;
        names.iter().try_for_each(|name| check_journal_name(noun, name))?;
        let mut seen = HashSet::new();
        if let Some(name) = names.iter().find(|&name| !seen.insert(name)) {
            return Err(Error::invalid(format_args!("the {noun} {name:?} is listed twice")));
        } else if !(1..=names.len()).contains(&count) {
            let listed = names.len();
            return Err(Error::invalid(format_args!(
                "cannot wait for {count} of {listed} {noun}s"
            )));
        }
        self.use_concurrency("a wait for one of several")?;
        let name = match kind {
            StepKind::Wait => format!("{count} of {}", names.len()),
            _ => names.join(" or "),
        };
        self.call(kind, &name, xxh3_128(&layout::encode(&names)))
    }

    fn wait_for(&mut self, call: StepCall, awaited: &Awaited, limit: Duration) -> Result<Outcome> {
        self.guarded(|run| {
            let step = match run.look_up(&call)? {
                Entry::Finished(outcome) => return Ok(outcome),
                Entry::Pending(step) => step,
                Entry::New => {
                    let step = run.new_step(call);
                    let until = step.started_at.checked_add(micros(limit));
                    StepRecord { state: StepState::Pending { until }, ..step }
                }
            };
            run.wait_out(&step, awaited)
        })
    }

    /// Waits for a pending step, and finishes it, unless it is an activity between attempts.
    pub(super) fn wait_out(&mut self, step: &StepRecord, awaited: &Awaited) -> Result<Outcome> {
        let StepState::Pending { until } = step.state else { unreachable!("it is pending") };
        if self.branches.ticket().is_some() {
            return self.finish_or_put_off(step, awaited, until);
        }
        self.save_deferred()?;
        let is_activity = step.call.kind == StepKind::Activity;
        // Each attempt of a task counts towards its queue's rate, and so needs a claim of its own.
        let must_queue = step.is_task()
            && self.has_worker()
            && self.owns_mark
            && self.store().run_settings(self.record.0.queue())?.rate != "off";
        loop {
            self.heed_cancellation()?;
            let mut txn = self.ownership.sibling();
            let ending = self.ending_of(&mut txn, awaited, until)?.filter(|_| !must_queue);
            let Some(outcome) = ending else {
                if !self.subscribe(&mut txn, awaited)? {
                    let (cause, step, patience) = (awaited.cause(), Some(step), Micros::MAX);
                    self.stand_still(txn, Standstill { cause, until, step, must_queue, patience })?;
                }
                continue;
            };
            // A commit here would also forgive the deaths before it.
            if is_activity && self.record.0.wait.is_none() {
                return Ok(outcome);
            } else if !is_activity {
                self.write_finished(&mut txn, step.clone(), Some(&outcome))?;
            }
            if self.commit_wait(txn, None)? {
                self.number += u64::from(!is_activity);
                return Ok(outcome);
            }
        }
    }

    /// Reads the run's record, and fails with `Cancelled` if the workflow has yet to hear of that.
    pub(super) fn heed_cancellation(&mut self) -> Result<()> {
        self.read_record()?;
        if !self.record.0.is_finished() && cancel::is_requested(self.store(), &self.record.0)? {
            cancel_if_unfinished(self.store(), &self.id)?;
            self.read_record()?;
        }
        self.deliver_cancellation()
    }

    /// Parks the run, or waits in place until its record, as it was last read, may have changed.
    pub(super) fn stand_still(&mut self, mut txn: Transaction, still: Standstill) -> Result<()> {
        let Standstill { cause, until, step, must_queue, patience } = still;
        let ((mut record, seen), now) = (self.record.clone(), self.store().backend().now());
        let left = until.map(|until| until.saturating_sub(now));
        let is_in_place = !must_queue && self.waits_in_place(left)?;
        let wait = Some(Wait { cause, until, is_in_place });
        if is_in_place && record.wait == wait && !txn.has_writes() {
            let deadline = record.placement.deadline.filter(|_| !record.is_finished());
            let limits =
                [left, deadline.map(|at| at.saturating_sub(now)), Some(patience), self.patience];
            let pause = limits.into_iter().flatten().fold(LOOK_AT_THE_CALENDAR, Micros::min);
            if self.patience != Some(0) {
                let pause = Duration::from_micros(pause);
                txn.interruptibly(|stop| txn.store().backend().await_row(&seen, pause, stop))?;
            }
            if self.patience.is_none() {
                return Ok(());
            }
            step.into_iter().for_each(|step| self.put_back(step.clone()));
            return Err(not_yet());
        }
        if let Some(step) = step.filter(|step| step.call.kind != StepKind::Activity) {
            step.write(&mut txn, &self.journal.step(self.number))?;
        }
        if is_in_place {
            return self.commit_wait(txn, wait).map(drop);
        }
        txn.require_unchanged(seen);
        record.wait = wait;
        let turn =
            if step.is_some_and(StepRecord::is_task) { Turn::NextAttempt } else { Turn::Waking };
        let due_at = Some(message::due_time(&self.id, until));
        let is_newer = self.has_newer_rules || record.has_newer_options();
        message::send_as(&mut txn, &self.id, &mut record, due_at, turn, is_newer)?;
        if !self.try_commit(txn, FenceAction::Consume)? {
            return Ok(());
        }
        let place = step.map(|step| format!(" at {}", step.call)).unwrap_or_default();
        Err(Error::new(ErrorKind::Parked, format_args!("run {:?} is parked{place}", self.id)))
    }

    /// Commits `txn` with the run's `wait`. False if its record has changed since it was last read.
    pub(super) fn commit_wait(&mut self, mut txn: Transaction, wait: Option<Wait>) -> Result<bool> {
        let (mut record, seen) = self.record.clone();
        txn.require_unchanged(seen);
        record.wait = wait;
        record.write(&mut txn, &self.id)?;
        self.try_commit(txn, FenceAction::Keep)
    }

    fn waits_in_place(&self, left: Option<Micros>) -> Result<bool> {
        let Some((queues, began)) = &self.turn else { return Ok(true) };
        if self.branches.has_attempts() {
            return Ok(true);
        } else if left.is_none_or(|left| left > BRIEF)
            || self.check_is_not_stopping().is_err()
            || self.store().has_manual_clock()
        {
            return Ok(false);
        }
        let queues = Vec::from_iter(queues.iter().map(String::as_str));
        Ok(began.elapsed() < TURN
            || !self.store().backend().await_readiness(&queues, None, Stop::NEVER)?)
    }
}

impl StepRecord {
    pub(super) fn is_task(&self) -> bool {
        self.call.digest == TASK_DIGEST && self.call.kind == StepKind::Activity
    }
}
