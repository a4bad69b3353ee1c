//! The steps that wait: for a time, a signal or another run. A worker parks the run meanwhile.

use std::time::Duration;

use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use super::layout::{
    self, Cause, JOURNAL, Phase, RunRecord, Signal, StepCall, StepKind, StepRecord, StepState, Wait,
};
use super::lifecycle::Start;
use super::message;
use super::run::{Entry, Run, cancelled};
use super::value::{Encoding, Outcome, Value};
use crate::Transaction;
use crate::engine::LOOK_AT_THE_CALENDAR;
use crate::error::{Error, ErrorKind, Result};
use crate::types::limits::check_journal_name;
use crate::types::{FenceAction, Micros, micros};

/// Even a worker sits out a wait this short, which costs less than a replay.
const BRIEF: Micros = 50_000;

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
        let own_id = Some(self.idempotency_key())
            .filter(|key| check_journal_name("run", key).is_ok())
            .unwrap_or_else(|| format!("{:032x}", xxh3_128(self.idempotency_key().as_bytes())));
        let (parent, child) = (self.id.clone(), id.unwrap_or(&own_id));
        let start = Start { parent: Some(&parent), ..Start::new(workflow, child, input)? };
        let digest = start.input_digest ^ xxh3_128_with_seed(id.unwrap_or("").as_bytes(), u64::MAX);
        let call = self.call(StepKind::StartChild, workflow, digest)?;
        let outcome = self.guarded(|run| {
            if let Entry::Finished(outcome) = run.look_up(&call)? {
                return Ok(outcome);
            }
            loop {
                let mut txn = run.ownership.sibling();
                run.deliver_cancellation(&RunRecord::read(&mut txn, &run.id)?)?;
                let outcome = match start.add_to(&mut txn) {
                    Err(error) if error.kind() == ErrorKind::Conflict => Outcome::failure(error),
                    added => {
                        if added?.is_some() {
                            let link = [&run.journal.children(), child.as_bytes()].concat();
                            layout::put(&mut txn, &link, &())?;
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
        loop {
            let (mut record, seen) = RunRecord::peek(self.store(), &self.id)?;
            self.deliver_cancellation(&record)?;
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
            let is_in_place = self.waits_in_place || left.is_some_and(|left| left <= BRIEF);
            let wait = ending.is_none().then(|| Wait { cause: cause.clone(), until, is_in_place });
            if is_in_place && wait.is_some() && record.wait == wait && !txn.has_writes() {
                let pause =
                    Duration::from_micros(left.unwrap_or(Micros::MAX).min(LOOK_AT_THE_CALENDAR));
                txn.interruptibly(|stop| txn.store().backend().await_row(&seen, pause, stop))?;
                continue;
            }

            txn.require_unchanged(seen);
            record.wait = wait;
            match &ending {
                Some(_) if step.call.kind == StepKind::Activity => {}
                Some(outcome) => self.write_finished(&mut txn, step.clone(), Some(outcome))?,
                None => layout::put(&mut txn, &self.journal.step(self.number), step)?,
            }
            if ending.is_some() || is_in_place {
                record.write(&mut txn, &self.id)?;
                if let (true, Some(outcome)) = (self.try_commit(txn, FenceAction::Keep)?, ending) {
                    self.number += u64::from(step.call.kind != StepKind::Activity);
                    return Ok(outcome);
                }
            } else {
                message::send(
                    &mut txn,
                    &self.id,
                    &mut record,
                    Some(message::due_time(&self.id, until)),
                )?;
                if self.try_commit(txn, FenceAction::Consume)? {
                    let message = format_args!("run {:?} is parked at {}", self.id, step.call);
                    return Err(Error::new(ErrorKind::Parked, message));
                }
            }
        }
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
            Phase::Cancelled => Ok(Some(Outcome::failure(cancelled(id)))),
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
