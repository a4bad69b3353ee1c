//! Activities as steps: ask, run it if told to, record it.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_128;

use super::layout::{
    self, Cause, Phase, RunRecord, StepCall, StepKind, StepRecord, StepState, StoredValue,
};
use super::run::{Entry, Run};
use super::value::{Outcome, shortened};
use crate::Transaction;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::random;
use crate::types::{DEFAULT_MAX_BACKOFF, FenceAction, JOB_BACKOFF, pause_after};

const NAME_BYTES: usize = 200;
/// Deferred steps are saved once they come to this much, which bounds their memory.
const UNSAVED_BYTES: usize = 1 << 20;
/// Roughly what a step takes beside its value.
const STEP_BYTES: usize = 250;

/// How to take a step.
#[derive(Clone, Debug)]
pub struct StepOptions {
    digest: u128,
    retries: u32,
    backoff: Duration,
    is_deferred: bool,
}

impl Default for StepOptions {
    fn default() -> Self {
        Self { digest: 0, retries: 0, backoff: JOB_BACKOFF, is_deferred: false }
    }
}

impl StepOptions {
    /// The defaults: no arguments, and one attempt.
    pub fn new() -> Self {
        Self::default()
    }

    /// The call's arguments, in any form that is the same on every replay. Only a digest is kept.
    pub fn arguments(&mut self, arguments: impl AsRef<[u8]>) -> &mut Self {
        self.digest = xxh3_128(arguments.as_ref());
        self
    }

    /// How many more attempts a failure gets. The count survives a crash.
    pub fn retries(&mut self, retries: u32) -> &mut Self {
        self.retries = retries;
        self
    }

    /// The pause before the first retry, 1 s by default. It grows as a queue's `backoff` does.
    pub fn backoff(&mut self, backoff: Duration) -> &mut Self {
        self.backoff = backoff;
        self
    }

    /// For a call with no effect, such as reading the clock. Such steps share one sync, which is
    /// made before the next step of any other kind starts.
    #[doc(hidden)]
    pub fn deferred(&mut self, is_deferred: bool) -> &mut Self {
        self.is_deferred = is_deferred;
        self
    }
}

/// A step that the workflow has been told to run.
pub struct Attempt {
    pub step: StepRecord,
    options: StepOptions,
}

impl Run {
    /// The recorded outcome of the next step. With `None`, run the activity and [`record`] it.
    ///
    /// If the step awaits a retry, this waits for it as [`sleep`](Self::sleep) does.
    ///
    /// [`record`]: Self::record
    pub fn step(&mut self, name: &str, options: &StepOptions) -> Result<Option<Outcome>> {
        let call = self.call(StepKind::Activity, name, options.digest)?;
        self.guarded(|run| {
            let mut step = match run.look_up(&call)? {
                Entry::Finished(outcome) => return Ok(Some(outcome)),
                Entry::Pending(step) => {
                    run.wait_out(&step, &Cause::Time)?;
                    step
                }
                Entry::New if options.is_deferred => run.new_step(call),
                Entry::New => {
                    run.save_deferred()?;
                    run.deliver_cancellation(&RunRecord::peek(run.store(), &run.id)?.0)?;
                    run.new_step(call)
                }
            };
            step.attempts += 1;
            run.attempt = Some(Attempt { step, options: options.clone() });
            Ok(None)
        })
    }

    /// Records how the activity ended. False means that it failed and has attempts left: ask
    /// [`step`](Self::step) again. An outcome over the size limit blocks the run.
    pub fn record(&mut self, outcome: &Outcome) -> Result<bool> {
        self.check_outcome(outcome)?;
        self.guarded(|run| {
            let Attempt { step, options } = run.attempt.take().expect("checked above");
            if outcome.is_failure() && step.attempts <= options.retries {
                return run.record_retry(step, options.backoff, outcome).map(|()| false);
            }
            let mut txn = run.unsaved.take().unwrap_or_else(|| run.ownership.sibling());
            run.write_finished(&mut txn, step, Some(outcome))?;
            run.unsaved = Some(txn);
            run.unsaved_bytes += STEP_BYTES + outcome.value().bytes.len();
            if !options.is_deferred || run.unsaved_bytes > UNSAVED_BYTES {
                run.save_deferred()?;
            }
            run.number += 1;
            Ok(true)
        })
    }

    /// Records `outcome` in one commit with `txn`, whose work therefore happens exactly once.
    ///
    /// If that is refused, with `Conflict`, `Full`, or `Lost` for a claim of `txn`, the step is still
    /// in progress: do it again in a new transaction, or record a failure.
    pub fn record_with(&mut self, mut txn: Transaction, outcome: &Outcome) -> Result<()> {
        if txn.store().location() != self.store().location() {
            return Err(Error::invalid("the transaction is on another store than the run"));
        }
        self.check_outcome(outcome)?;
        let refusal = self.guarded(|run| {
            let step = run.attempt.as_ref().expect("checked above").step.clone();
            run.save_deferred()?;
            let written = run.write_finished(&mut txn, step, Some(outcome));
            let Err(error) = written.and_then(|()| run.commit(txn, FenceAction::Keep)) else {
                (run.attempt, run.number) = (None, run.number + 1);
                return Ok(None);
            };
            match error.kind() {
                ErrorKind::Conflict | ErrorKind::Full | ErrorKind::TooLarge => Ok(Some(error)),
                ErrorKind::Lost => run.ownership.extend(None).map(|()| Some(error)),
                _ => Err(error),
            }
        })?;
        refusal.map_or(Ok(()), Err)
    }

    /// Whether the run takes the new branch of the change `name`: true unless it has already gone
    /// past this point without asking. So old and new runs can share code.
    pub fn patched(&mut self, name: &str) -> Result<bool> {
        let call = self.call(StepKind::Patch, name, 0)?;
        self.guarded(|run| {
            if let Some(&answer) = run.patches.get(name) {
                return Ok(answer);
            }
            let answer = match run.replay.peek(run.ownership.store())? {
                Some(step) => {
                    step.call == call && run.replay.take(run.ownership.store())?.is_some()
                }
                None => {
                    let mut txn = run.unsaved.take().unwrap_or_else(|| run.ownership.sibling());
                    run.write_finished(&mut txn, run.new_step(call), None)?;
                    run.unsaved = Some(txn);
                    true
                }
            };
            run.number += u64::from(answer);
            run.patches.insert(name.into(), answer);
            Ok(answer)
        })
    }

    /// Names the next step, which cannot begin inside another.
    pub(super) fn call(&self, kind: StepKind, name: &str, digest: u128) -> Result<StepCall> {
        let call = StepCall { kind, name: shortened(name, NAME_BYTES), digest };
        match &self.attempt {
            Some(Attempt { step, .. }) => Err(Error::invalid(format_args!(
                "{call} cannot begin inside {}, whose outcome has not been recorded",
                step.call
            ))),
            None if name.is_empty() && kind != StepKind::Sleep => {
                Err(Error::invalid("a step's name cannot be empty"))
            }
            None => Ok(call),
        }
    }

    pub(super) fn new_step(&self, call: StepCall) -> StepRecord {
        let (started_at, state) =
            (self.store().backend().now(), StepState::Pending { until: None });
        StepRecord { call, attempts: 0, started_at, state, stored: None }
    }

    pub(super) fn write_finished(
        &self,
        txn: &mut Transaction,
        step: StepRecord,
        outcome: Option<&Outcome>,
    ) -> Result<()> {
        let state = StepState::Finished { at: self.store().backend().now() };
        self.write_step(txn, step, state, outcome).map(drop)
    }

    pub(super) fn write_step(
        &self,
        txn: &mut Transaction,
        mut step: StepRecord,
        state: StepState,
        outcome: Option<&Outcome>,
    ) -> Result<StepRecord> {
        let key = self.journal.step(self.number);
        step.stored.take().map_or(Ok(()), |earlier| earlier.delete(txn, &key))?;
        let keep = |outcome: &Outcome| {
            StoredValue::write(txn, &key, outcome.value(), outcome.is_failure())
        };
        (step.state, step.stored) = (state, outcome.map(keep).transpose()?);
        layout::put(txn, &key, &step).map(|()| step)
    }

    fn record_retry(
        &mut self,
        step: StepRecord,
        backoff: Duration,
        failure: &Outcome,
    ) -> Result<()> {
        let pause = pause_after(step.attempts, backoff, DEFAULT_MAX_BACKOFF, random()?);
        let until = Some(self.store().backend().now().saturating_add(pause));
        let mut txn = self.ownership.sibling();
        let step = self.write_step(&mut txn, step, StepState::Pending { until }, Some(failure))?;
        self.commit(txn, FenceAction::Keep)?;
        self.replay.put_back(step);
        Ok(())
    }

    /// The activity has run, so an outcome that cannot be kept blocks the run rather than repeat it.
    fn check_outcome(&mut self, outcome: &Outcome) -> Result<()> {
        self.guarded(|_| Ok(()))?;
        let Some(Attempt { step, .. }) = &self.attempt else {
            return Err(Error::invalid("there is no step to record; ask for one first"));
        };
        let Err(error) = outcome.value().check(format_args!("the result of {}", step.call)) else {
            return Ok(());
        };
        let site = self.site().map(|site| format!(" at {site}")).unwrap_or_default();
        let (id, number) = (&self.id, self.number);
        let message = format!(
            "run {id:?} cannot record step {number}{site}: {error}; then `lq runs retry` repeats the call"
        );
        self.guarded(|run| Err(run.block_with(Error::new(error.kind(), message), Phase::Blocked)))
    }
}
