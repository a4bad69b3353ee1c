//! Steps
//!
//! Whatever a workflow does that has an effect, or could come out differently next time, is a step:
//!
//!     if (lq_run_step(run, "charge", NULL, &receipt, &error) == LQ_EMPTY) {
//!         receipt = charge(lq_run_idempotency_key(run));
//!         lq_run_record(run, NULL, receipt, &error);
//!     }
//!
//! A replay must ask for the same steps in the same order, or the run is blocked with LQ_DIVERGED.
//! If the owner dies between asking and recording, the step runs again.
//!
//! Any call that begins a step can halt the run, or fail with LQ_CANCELLED, once, after which the
//! workflow may take steps to clean up. No step can begin while another is in progress.

use std::ffi::{c_char, c_void};
use std::ptr::NonNull;

use super::abi::{
    CText, Draft, New, Out, Text, body_at, boundary, detailed_boundary, duration, lend_text,
    names_at, required, write_text,
};
use super::owning::{lq_run, owned};
use super::run_options::lq_run_options;
use super::runs::LQ_RUN_ID_SIZE;
use super::status::{LQ_EMPTY, LQ_OK, lq_error, lq_status};
use super::transaction::lq_txn;
use super::value::{delivered, done, failed, given, lq_value};
use crate::{Error, FailureKind, StepOptions};

/// A failure that gets another attempt, if its step has retries left.
pub const LQ_TRANSIENT: i32 = 0;
/// A failure that gets no other attempt.
pub const LQ_PERMANENT: i32 = 1;
/// The same, and the only kind that a worker records while it is stopping, since the signal that
/// stops it may have caused any other.
pub const LQ_REJECTED: i32 = 2;

/// How to take a step. The defaults are no arguments, and one attempt.
pub type lq_step_options = Draft<StepOptions>;

/// Gets the recorded result of the next step. LQ_EMPTY means that it has none: do it, and record
/// how it ended. If the step awaits another attempt, this first waits as lq_run_sleep() does.
///
/// Ownership: release `*result` with lq_value_free().
/// Errors: LQ_FAILED if a failure was recorded. Its message is the failure's description.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_step(
    run: Option<&mut lq_run>,
    name: Text,
    options: Option<&lq_step_options>,
    result: New<lq_value>,
    error: New<lq_error>,
) -> lq_status {
    detailed_boundary(error, || {
        let place = result.cleared("result")?;
        let ask = |options: &_| owned(run)?.step(name.get("name")?, options);
        let Some(outcome) = Draft::apply(options, ask)? else { return Ok(LQ_EMPTY) };
        *place = Some(delivered(outcome)?.into());
        Ok(LQ_OK)
    })
}

/// Records the result of the step in progress. One that is too large, or is not the JSON it claims,
/// blocks the run. `txn` is NULL, or commits with the step, so that its work happens exactly once.
///
/// Ownership: frees `txn`, whatever it returns.
/// Errors: those of lq_commit(). If they come from `txn`, the step is still in progress: do it
/// again in a new transaction, or record a failure. So too after LQ_TIMEOUT, for a result that
/// comes after the step's timeout.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_record(
    run: Option<&mut lq_run>,
    txn: Option<Box<lq_txn>>,
    result: Option<&lq_value>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        match (owned(run).and_then(|run| Ok((run, done(result)?))), txn) {
            (Ok((run, outcome)), Some(txn)) => run.record_with(txn.0, &outcome)?,
            (Ok((run, outcome)), None) => _ = run.record(&outcome)?,
            (Err(fault), Some(txn)) => return Err(txn.abandon(fault)),
            (Err(fault), None) => return Err(fault),
        }
        Ok(LQ_OK)
    })
}

/// Records that the step in progress failed. The arguments are as for lq_run_fail(). LQ_EMPTY means
/// that it has attempts left, so call lq_run_step() again. With LQ_OK the failure is final.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_record_failure(
    run: Option<&mut lq_run>,
    description: Text,
    details: Option<&lq_value>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        Ok(if owned(run)?.record(&failed(description, details)?)? { LQ_OK } else { LQ_EMPTY })
    })
}

/// Is lq_run_record_failure(), for a failure whose `kind` is LQ_TRANSIENT, LQ_PERMANENT or
/// LQ_REJECTED.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_record_failure_as(
    run: Option<&mut lq_run>,
    kind: i32,
    description: Text,
    details: Option<&lq_value>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let kind = match kind {
            LQ_TRANSIENT => FailureKind::Transient,
            LQ_PERMANENT => FailureKind::Permanent,
            LQ_REJECTED => FailureKind::Rejected,
            _ => {
                return Err(Error::invalid(format_args!(
                    "{kind} is not a kind of failure, such as LQ_TRANSIENT"
                )));
            }
        };
        let is_final = owned(run)?.record_failure(failed(description, details)?.value(), kind)?;
        Ok(if is_final { LQ_OK } else { LQ_EMPTY })
    })
}

/// Whether the step in progress should end, because its time is up, its run was cancelled, or its
/// worker is giving it back. Record a failure then. It is cheap enough to ask in a loop.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_should_stop(run: Option<&lq_run>) -> bool {
    run.is_some_and(|run| run.run.should_stop())
}

/// The number, from 1, of the step in progress, or else of the next one.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_step_number(run: Option<&lq_run>) -> u64 {
    run.map_or(0, |run| run.run.step_number())
}

/// Says that the failure which the run is about to end with came from the step of this number, so
/// that lq_retry() makes that call again. Only a workflow that takes steps after it needs to.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_blame(run: Option<&mut lq_run>, step: u64) {
    if let Ok(run) = owned(run) {
        run.blame(step);
    }
}

/// Appends to the run's events. Between steps this is a step itself, and so happens once. Within
/// one, each attempt emits its own.
///
/// Errors: LQ_TOO_LARGE past 1 MiB, or 1,000,000 events.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_emit(
    run: Option<&mut lq_run>,
    name: Text,
    value: Option<&lq_value>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || owned(run)?.emit(name.get("name")?, given(value)?).map(|()| LQ_OK))
}

/// A key that is the same in every attempt at the present step, for services that deduplicate.
/// It is valid until the next call on `run`.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_idempotency_key(run: Option<&mut lq_run>) -> *const c_char {
    lend_text(run.map(|run| {
        run.idempotency_key = CText::new(run.run.idempotency_key());
        &run.idempotency_key
    }))
}

/// Says where the workflow is, such as "flow.c:12", for the messages of the calls that follow.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_set_site(run: Option<&mut lq_run>, site: Text) {
    if let Ok(run) = owned(run) {
        run.set_site(&String::from_utf8_lossy(site.bytes().unwrap_or_default()));
    }
}

/// Waits until `time_ms` after the run first came here.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_sleep(
    run: Option<&mut lq_run>,
    time_ms: i64,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || owned(run)?.sleep(duration(time_ms, "time_ms")?).map(|()| LQ_OK))
}

/// Waits for the oldest signal `name` that the run has not yet received, or returns LQ_EMPTY after
/// `timeout_ms`. A replay gets the same answer.
///
/// Ownership: release `*value` with lq_value_free().
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_receive(
    run: Option<&mut lq_run>,
    name: Text,
    timeout_ms: i64,
    value: New<lq_value>,
    error: New<lq_error>,
) -> lq_status {
    let receive = || owned(run)?.receive(name.get("name")?, duration(timeout_ms, "timeout_ms")?);
    boundary(error, || value.find("value", || Ok(receive()?.map(lq_value::from))))
}

/// Is lq_run_receive(), for the oldest signal of any of `count` names, of which there can be 256.
/// Sets `*index` to the place of its name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_run_receive_any(
    run: Option<&mut lq_run>,
    names: *const Text,
    count: usize,
    timeout_ms: i64,
    index: Out<usize>,
    value: New<lq_value>,
    error: New<lq_error>,
) -> lq_status {
    let receive = || {
        // SAFETY: the header's contract.
        let names = unsafe { names_at(names, count, "names", u32::MAX as usize) }?;
        let (index, timeout) = (index.cleared("index")?, duration(timeout_ms, "timeout_ms")?);
        let Some((at, signal)) = owned(run)?.receive_any(&names, timeout)? else { return Ok(None) };
        *index = at;
        Ok(Some(signal.into()))
    };
    boundary(error, || value.find("value", receive))
}

/// Starts a child run once, however often this one is replayed. The arguments are as for
/// lq_start(), but a NULL `id` means this step's idempotency key.
///
/// Errors: LQ_CONFLICT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_run_start(
    run: Option<&mut lq_run>,
    workflow: Text,
    id: Text,
    input: Option<&lq_value>,
    started: *mut c_char,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let id = owned(run)?.start(workflow.get("workflow")?, id.optional("id")?, given(input)?)?;
        // SAFETY: the contract of `lq_start`.
        unsafe { write_text(started, LQ_RUN_ID_SIZE, id) };
        Ok(LQ_OK)
    })
}

/// Is lq_run_start(), with all the options. A child cannot be in an ancestor's group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_run_start_with(
    run: Option<&mut lq_run>,
    workflow: Text,
    input: Option<&lq_value>,
    options: Option<&lq_run_options>,
    started: *mut c_char,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let (workflow, input) = (workflow.get("workflow")?, given(input)?);
        let id = Draft::apply(options, |options| owned(run)?.start_with(workflow, input, options))?;
        // SAFETY: the contract of `lq_start`.
        unsafe { write_text(started, LQ_RUN_ID_SIZE, id) };
        Ok(LQ_OK)
    })
}

/// Waits for the result of the run `id`, which some worker has to execute.
///
/// Ownership: release `*result` with lq_value_free().
/// Errors: LQ_FAILED if that run failed, was cancelled or does not exist.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_result(
    run: Option<&mut lq_run>,
    id: Text,
    result: New<lq_value>,
    error: New<lq_error>,
) -> lq_status {
    detailed_boundary(error, || {
        let place = result.cleared("result")?;
        *place = Some(delivered(owned(run)?.result(id.get("id")?)?)?.into());
        Ok(LQ_OK)
    })
}

/// Waits until `wanted` of `count` runs have finished, in whatever way. There can be 10,000.
/// Writes their places in `ids` to `indexes`, which has room for `wanted`, the earliest first, and
/// sets `*finished` to how many those are. After `timeout_ms` they are fewer, and this is LQ_EMPTY.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_run_wait(
    run: Option<&mut lq_run>,
    ids: *const Text,
    count: usize,
    wanted: usize,
    timeout_ms: i64,
    indexes: *mut usize,
    finished: Out<usize>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let finished = finished.cleared("finished")?;
        let indexes = required(NonNull::new(indexes), "indexes")?;
        // SAFETY: the header's contract.
        let ids = unsafe { names_at(ids, count, "ids", u32::MAX as usize) }?;
        let found = owned(run)?.wait(&ids, wanted, duration(timeout_ms, "timeout_ms")?)?;
        *finished = found.len().min(wanted);
        // SAFETY: the caller has room for `wanted`, and our own vector cannot overlap that.
        unsafe { indexes.as_ptr().copy_from_nonoverlapping(found.as_ptr(), *finished) };
        Ok(if *finished == wanted { LQ_OK } else { LQ_EMPTY })
    })
}

/// Starts the run again from its top, with `input` and an empty journal. It keeps its id, its
/// events and the signals that it has not received. If all goes well this halts it with LQ_PARKED,
/// and a caller of lq_take_run() then takes it again.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_continue_as_new(
    run: Option<&mut lq_run>,
    input: Option<&lq_value>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || Err(owned(run)?.continue_as_new(given(input)?)))
}

/// Says whether the run takes the new branch of the change `name`: true unless it has already gone
/// past this point without asking. So old and new runs can share code.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_patched(
    run: Option<&mut lq_run>,
    name: Text,
    is_patched: Out<bool>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let place = is_patched.cleared("is_patched")?;
        *place = owned(run)?.patched(name.get("name")?)?;
        Ok(LQ_OK)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_step_options_new() -> Box<lq_step_options> {
    Box::default()
}

/// The step's arguments, in any form that is the same on every replay. Others are a divergence.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_step_options_set_arguments(
    options: Option<&mut lq_step_options>,
    arguments: *const c_void,
    length: usize,
) {
    // SAFETY: the header's contract.
    Draft::edit(
        options,
        |it| Ok(it.arguments(unsafe { body_at(arguments, length, "arguments") }?)),
    );
}

/// How many more attempts a failure gets. The count survives a crash.
#[unsafe(no_mangle)]
pub extern "C" fn lq_step_options_set_retries(options: Option<&mut lq_step_options>, retries: u32) {
    Draft::edit(options, |it| Ok(it.retries(retries)));
}

/// The pause before the first retry, 1 s by default. It grows as a queue's backoff does.
#[unsafe(no_mangle)]
pub extern "C" fn lq_step_options_set_backoff_ms(
    options: Option<&mut lq_step_options>,
    backoff_ms: i64,
) {
    Draft::edit(options, |it| Ok(it.backoff(duration(backoff_ms, "backoff_ms")?)));
}

/// The longest that the pause grows to, 1 h by default.
#[unsafe(no_mangle)]
pub extern "C" fn lq_step_options_set_max_backoff_ms(
    options: Option<&mut lq_step_options>,
    max_backoff_ms: i64,
) {
    Draft::edit(options, |it| Ok(it.max_backoff(duration(max_backoff_ms, "max_backoff_ms")?)));
}

/// An attempt that takes longer has failed. See lq_run_should_stop().
#[unsafe(no_mangle)]
pub extern "C" fn lq_step_options_set_timeout_ms(
    options: Option<&mut lq_step_options>,
    timeout_ms: i64,
) {
    Draft::edit(options, |it| Ok(it.timeout(duration(timeout_ms, "timeout_ms")?)));
}

/// With false, an attempt that was cut short, and so may have had its effect, blocks the run until
/// lq_retry(). That costs a sync before each attempt.
#[unsafe(no_mangle)]
pub extern "C" fn lq_step_options_set_repeatable(
    options: Option<&mut lq_step_options>,
    is_repeatable: bool,
) {
    Draft::edit(options, |it| Ok(it.repeatable(is_repeatable)));
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_step_options_free(options: Option<Box<lq_step_options>>) {
    drop(options);
}
