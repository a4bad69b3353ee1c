//! The steps that wait: for a time, a signal or another run. A worker parks the run meanwhile.

use std::time::Duration;

use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use super::cancel::{self, cancel_if_unfinished};
use super::layout::{
    self, Cause, GroupInQueue, JOURNAL, Phase, RunRecord, Signal, StepCall, StepKind, StepRecord,
    StepState, Wait,
};
use super::lifecycle::Start;
use super::message::{self, Turn};
use super::options::{RunOptions, TASK_DIGEST};
use super::run::{Entry, Run};
use super::value::{Encoding, Outcome, Value};
use crate::Transaction;
use crate::engine::LOOK_AT_THE_CALENDAR;
use crate::error::{Error, ErrorKind, Result};
use crate::types::limits::check_journal_name;
use crate::types::{FenceAction, Micros, Stop, micros};

/// Even a worker sits out a wait this short, which costs less than a replay.
const BRIEF: Micros = 50_000;
/// But not once it has had the run for this long, and others are waiting.
const TURN: Duration = Duration::from_millis(100);

impl Run {
    /// Waits until `time` after the run first came here, on the wall clock.
    ///
    /// In a worker, this and the other waits fail with `Parked`, and the run is replayed on waking.
    pub fn sleep(&mut self, time: Duration) -> Result<()> {
        let call = self.call(StepKind::Sleep, "", 0)?;
        self.wait(call, &Cause::Time, time).map(drop)
    }

    /// The oldest signal `name` that the run has not yet received, or `None` after `timeout`, which
    /// can be [`FOREVER`](crate::FOREVER). A replay gets the same answer.
    pub fn receive(&mut self, name: &str, timeout: Duration) -> Result<Option<Value>> {
        check_journal_name("signal", name)?;
        let call = self.call(StepKind::Receive, name, 0)?;
        Ok(match self.wait(call, &Cause::Signal(name.into()), timeout)? {
            Outcome::Done(value) => Some(value),
            Outcome::Failed(_) => None,
        })
    }

    /// Starts a run once, however often this one is replayed, and returns its id: `id`, or else
    /// this step's [`idempotency_key`](Self::idempotency_key). Cancelling this run cancels it.
    pub fn start(&mut self, workflow: &str, id: Option<&str>, input: &Value) -> Result<String> {
        self.start_with(workflow, input, &RunOptions::with_id(id))
    }

    /// Like [`start`](Self::start), with all the options. A child cannot be in an ancestor's group.
    pub fn start_with(
        &mut self,
        workflow: &str,
        input: &Value,
        options: &RunOptions,
    ) -> Result<String> {
        let own_id = || {
            let key = self.idempotency_key();
            let fits = check_journal_name("run", &key).is_ok();
            Ok(if fits { key } else { format!("{:032x}", xxh3_128(key.as_bytes())) })
        };
        let parent = Some((self.id.clone(), self.groups_for_a_child(options)?));
        let start = Start { parent, ..Start::new(workflow, input, options, own_id)? };
        if !self.is_extensible
            && options.placement(self.store().backend().now()) != Default::default()
        {
            self.store().require_extensible("the options of runs")?;
        }
        let (child, chosen) = (start.id.as_str(), options.id.as_deref().unwrap_or(""));
        let digest = start.input_digest ^ xxh3_128_with_seed(chosen.as_bytes(), u64::MAX);
        let call = self.call(StepKind::StartChild, workflow, digest)?;
        let outcome = self.guarded(|run| {
            if let Entry::Finished(outcome) = run.look_up(&call)? {
                return Ok(outcome);
            }
            loop {
                let mut txn = run.ownership.sibling();
                run.read_record()?;
                run.deliver_cancellation()?;
                txn.require_unchanged(run.record.1.clone());
                let outcome = match start.add_to(&mut txn) {
                    Err(error) if error.kind() == ErrorKind::Conflict => Outcome::failure(error),
                    added => {
                        if added?.is_some() {
                            let link = [&run.journal.children(), child.as_bytes()].concat();
                            let is_cleanup: &[u8] =
                                if run.knows_of_cancellation { &[1] } else { &[] };
                            layout::table(&mut txn, JOURNAL)?.put(link, is_cleanup)?;
                        }
                        Outcome::Done(Value::new(Encoding::Bytes, child))
                    }
                };
                run.write_finished(&mut txn, run.new_step(call.clone()), Some(&outcome))?;
                if run.try_commit(txn, FenceAction::Keep)? {
                    run.number += 1;
                    return Ok(outcome);
                }
            }
        })?;
        let text = String::from_utf8_lossy(&outcome.value().bytes).into_owned();
        if outcome.is_failure() { Err(Error::new(ErrorKind::Conflict, text)) } else { Ok(text) }
    }

    /// The groups that a child's ancestors are in.
    fn groups_for_a_child(&self, options: &RunOptions) -> Result<Vec<GroupInQueue>> {
        let own = &self.record.0.placement;
        let mut above = own.groups_above.clone();
        above.extend(own.group.clone().map(|group| (own.queue.clone(), group)));
        let wanted = options.placement(0);
        match wanted.group {
            Some(group) if above.contains(&(wanted.queue, group.clone())) => {
                Err(Error::invalid(format_args!(
                    "a child cannot be in the group {group:?}, which an ancestor holds: it would wait for ever; \
                 give it another group or queue"
                )))
            }
            _ => Ok(above),
        }
    }

    /// Waits for the run `id` to finish. One that was cancelled or does not exist has failed.
    pub fn result(&mut self, id: &str) -> Result<Outcome> {
        check_journal_name("run", id)?;
        if id == self.id {
            return Err(Error::invalid(format_args!("run {id:?} cannot wait for itself")));
        }
        let call = self.call(StepKind::ChildResult, id, 0)?;
        self.wait(call, &Cause::Run(id.into()), Duration::MAX)
    }

    fn wait(&mut self, call: StepCall, cause: &Cause, limit: Duration) -> Result<Outcome> {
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
            run.wait_out(&step, cause)
        })
    }

    /// Waits for a pending step, and finishes it, unless it is an activity between attempts.
    pub(super) fn wait_out(&mut self, step: &StepRecord, cause: &Cause) -> Result<Outcome> {
        let StepState::Pending { until } = step.state else { unreachable!("it is pending") };
        self.save_deferred()?;
        let is_task = step.call.digest == TASK_DIGEST && step.call.kind == StepKind::Activity;
        // Each attempt of a task counts towards its queue's rate, and so needs a claim of its own.
        let must_queue = is_task
            && self.has_worker()
            && self.owns_mark
            && self.store().run_settings(self.record.0.queue())?.rate != "off";
        loop {
            self.read_record()?;
            if !self.record.0.is_finished() && cancel::is_requested(self.store(), &self.record.0)? {
                cancel_if_unfinished(self.store(), &self.id)?;
                self.read_record()?;
            }
            self.deliver_cancellation()?;
            let (mut record, seen) = self.record.clone();
            let mut txn = self.ownership.sibling();
            let left = until.map(|until| until.saturating_sub(self.store().backend().now()));
            let ending = match cause {
                Cause::Time => (left == Some(0)).then(|| Outcome::Done(Value::default())),
                Cause::Signal(name) => {
                    (self.take_signal(&mut txn, name, until)?.map(Outcome::Done))
                        .or_else(|| (left == Some(0)).then(|| Outcome::failure("timed out")))
                }
                Cause::Run(id) => self.outcome_or_subscribe(&mut txn, id)?,
            };
            let is_activity = step.call.kind == StepKind::Activity;
            let ending = ending.filter(|_| !must_queue);
            // A commit here would also forgive the deaths before it.
            if let (true, None, Some(outcome)) = (is_activity, &record.wait, &ending) {
                return Ok(outcome.clone());
            }
            let is_in_place = ending.is_none() && !must_queue && self.waits_in_place(left)?;
            let wait = ending.is_none().then(|| Wait { cause: cause.clone(), until, is_in_place });
            if is_in_place && wait.is_some() && record.wait == wait && !txn.has_writes() {
                let deadline = record.placement.deadline.filter(|_| !record.is_finished());
                let to_deadline =
                    deadline.map(|at| at.saturating_sub(self.store().backend().now()));
                let pause =
                    left.into_iter().chain(to_deadline).fold(LOOK_AT_THE_CALENDAR, Micros::min);
                let pause = Duration::from_micros(pause);
                txn.interruptibly(|stop| txn.store().backend().await_row(&seen, pause, stop))?;
                continue;
            }

            txn.require_unchanged(seen);
            record.wait = wait;
            match &ending {
                _ if is_activity => {}
                Some(outcome) => self.write_finished(&mut txn, step.clone(), Some(outcome))?,
                None => layout::put(&mut txn, &self.journal.step(self.number), step)?,
            }
            if ending.is_some() || is_in_place {
                record.write(&mut txn, &self.id)?;
                if let (true, Some(outcome)) = (self.try_commit(txn, FenceAction::Keep)?, ending) {
                    self.number += u64::from(!is_activity);
                    return Ok(outcome);
                }
            } else {
                let turn = if is_task { Turn::NextAttempt } else { Turn::Waking };
                let due_at = Some(message::due_time(&self.id, until));
                let is_newer = self.has_newer_rules || record.has_newer_options();
                message::send_as(&mut txn, &self.id, &mut record, due_at, turn, is_newer)?;
                if self.try_commit(txn, FenceAction::Consume)? {
                    let message = format_args!("run {:?} is parked at {}", self.id, step.call);
                    return Err(Error::new(ErrorKind::Parked, message));
                }
            }
        }
    }

    fn waits_in_place(&self, left: Option<Micros>) -> Result<bool> {
        let Some((queues, began)) = &self.turn else { return Ok(true) };
        if left.is_none_or(|left| left > BRIEF) || self.check_is_not_stopping().is_err() {
            return Ok(false);
        }
        let queues = Vec::from_iter(queues.iter().map(String::as_str));
        Ok(began.elapsed() < TURN
            || !self.store().backend().await_readiness(&queues, None, Stop::NEVER)?)
    }

    /// One that was sent after the wait's end is left for the next, however late the run wakes.
    fn take_signal(
        &self,
        txn: &mut Transaction,
        name: &str,
        until: Option<Micros>,
    ) -> Result<Option<Value>> {
        let oldest = layout::table(txn, JOURNAL)?.scan(self.journal.signals(name), None, 1)?.pop();
        let Some((key, row)) = oldest else { return Ok(None) };
        let Signal { sent_at, stored } = layout::decode(&row)?;
        if until.is_some_and(|until| sent_at > until) {
            return Ok(None);
        }
        stored.delete(txn, &key)?;
        layout::table(txn, JOURNAL)?.delete(&key)?;
        stored.load_value(self.store(), &key).map(Some)
    }

    fn outcome_or_subscribe(&self, txn: &mut Transaction, id: &str) -> Result<Option<Outcome>> {
        let Some(awaited) = RunRecord::find(txn, id)? else {
            return Ok(Some(Outcome::failure(format_args!("there is no run {id:?}"))));
        };
        let key = awaited.journal.outcome();
        match awaited.phase {
            Phase::Done | Phase::Failed => {
                layout::peek_stored(self.store(), &key)?.load(self.store(), &key).map(Some)
            }
            Phase::Cancelled => Ok(Some(Outcome::failure(awaited.cancellation(id)))),
            _ => {
                let link = [&awaited.journal.waiters(), self.id.as_bytes()].concat();
                if layout::table(txn, JOURNAL)?.get(&link)?.is_none() {
                    layout::put(txn, &link, &())?;
                }
                Ok(None)
            }
        }
    }
}
