//! Starting and steering runs
//!
//! A run is one execution of a workflow. It has an id, the workflow's name, an input, and a journal
//! of the steps that it has taken. These calls work on the runs of every language, and fail with
//! LQ_NOT_FOUND for an id that there is not.

use std::ffi::{c_char, c_void};

use super::abi::{
    New, Out, Shared, Text, boundary, detailed_boundary, duration, key_at, write_text,
};
use super::status::{LQ_OK, lq_error, lq_status};
use super::store::{lq_store, opened};
use super::transaction::{begun, lq_txn};
use super::value::{delivered, given, lq_value};

/// The room that a run's id needs, with its NUL.
pub const LQ_RUN_ID_SIZE: usize = 201;

/// Starts a run of `workflow` at the commit, for a worker to take. A NULL `id` means a new UUID.
/// `started` is NULL, or LQ_RUN_ID_SIZE bytes that receive the id. Starting it again does nothing.
///
/// Errors: LQ_CONFLICT (the id has another workflow or input), LQ_TOO_LARGE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_start(
    txn: Option<&mut lq_txn>,
    workflow: Text,
    id: Text,
    input: Option<&lq_value>,
    started: *mut c_char,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let id = begun(txn)?.start(workflow.get("workflow")?, id.optional("id")?, given(input)?)?;
        // SAFETY: the contract above.
        unsafe { write_text(started, LQ_RUN_ID_SIZE, id) };
        Ok(LQ_OK)
    })
}

/// Is lq_start() in a transaction of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_start_now(
    store: Shared<lq_store>,
    workflow: Text,
    id: Text,
    input: Option<&lq_value>,
    started: *mut c_char,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let (store, workflow) = (opened(store)?, workflow.get("workflow")?);
        let id = store.start(workflow, id.optional("id")?, given(input)?)?;
        // SAFETY: the contract of `lq_start`.
        unsafe { write_text(started, LQ_RUN_ID_SIZE, id) };
        Ok(LQ_OK)
    })
}

/// Sends the signal `name` to an unfinished run at the commit. The run receives those of one name
/// in order. One with a `key`, unless that is NULL, is dropped if the run has had that key under
/// that name. The commit fails with LQ_CONFLICT if the run parks or is signalled meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_signal(
    txn: Option<&mut lq_txn>,
    id: Text,
    name: Text,
    value: Option<&lq_value>,
    key: *const c_void,
    key_length: usize,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        // SAFETY: the header's contract.
        let key = (!key.is_null()).then(|| unsafe { key_at(key, key_length, "key") });
        begun(txn)?.signal(id.get("id")?, name.get("name")?, given(value)?, key.transpose()?)?;
        Ok(LQ_OK)
    })
}

/// Is lq_signal() in a transaction of its own, which never conflicts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_signal_now(
    store: Shared<lq_store>,
    id: Text,
    name: Text,
    value: Option<&lq_value>,
    key: *const c_void,
    key_length: usize,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        // SAFETY: the header's contract.
        let key = (!key.is_null()).then(|| unsafe { key_at(key, key_length, "key") });
        opened(store)?.signal(id.get("id")?, name.get("name")?, given(value)?, key.transpose()?)?;
        Ok(LQ_OK)
    })
}

/// Gets the result of a run, waiting up to `timeout_ms` for it to finish.
///
/// Ownership: release `*result` with lq_value_free().
/// Errors: LQ_FAILED (its message is the failure's description), LQ_CANCELLED, LQ_TIMEOUT,
/// LQ_INTERRUPTED, and as soon as the run cannot go on, LQ_DIVERGED or LQ_BLOCKED.
#[unsafe(no_mangle)]
pub extern "C" fn lq_get_result(
    store: Shared<lq_store>,
    id: Text,
    timeout_ms: i64,
    result: New<lq_value>,
    error: New<lq_error>,
) -> lq_status {
    detailed_boundary(error, || {
        let place = result.cleared("result")?;
        let outcome = opened(store)?.result(id.get("id")?, duration(timeout_ms, "timeout_ms")?)?;
        *place = Some(delivered(outcome)?.into());
        Ok(LQ_OK)
    })
}

/// Cancels a run and its children, unless it is done or has failed. A step that has a timeout is
/// told to stop. Its next step fails with LQ_CANCELLED, and any steps after that are its cleanup.
#[unsafe(no_mangle)]
pub extern "C" fn lq_cancel(store: Shared<lq_store>, id: Text, error: New<lq_error>) -> lq_status {
    boundary(error, || opened(store)?.cancel(id.get("id")?).map(|()| LQ_OK))
}

/// Is lq_cancel(), and tells any step that a worker is executing for them to stop, but for cleanup.
#[unsafe(no_mangle)]
pub extern "C" fn lq_force_cancel(
    store: Shared<lq_store>,
    id: Text,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || opened(store)?.force_cancel(id.get("id")?).map(|()| LQ_OK))
}

/// Makes a blocked, failed or cancelled run ready, to make the call that ended it again: the one
/// that lq_run_blame() named, or else the last if that failed. No earlier step is repeated. That
/// one and those after it go to the run's history.
#[unsafe(no_mangle)]
pub extern "C" fn lq_retry(store: Shared<lq_store>, id: Text, error: New<lq_error>) -> lq_status {
    boundary(error, || opened(store)?.retry(id.get("id")?).map(|()| LQ_OK))
}

/// Is lq_retry(), from the step of this number.
#[unsafe(no_mangle)]
pub extern "C" fn lq_retry_from(
    store: Shared<lq_store>,
    id: Text,
    step: u64,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || opened(store)?.retry_from(id.get("id")?, step).map(|()| LQ_OK))
}

/// Starts a copy of a run that has its input and the steps before number `step`. `new_id` and
/// `started` are as `id` and `started` in lq_start().
///
/// Errors: LQ_CONFLICT (`new_id` is in use).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_fork(
    store: Shared<lq_store>,
    id: Text,
    step: u64,
    new_id: Text,
    started: *mut c_char,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let id = opened(store)?.fork(id.get("id")?, step, new_id.optional("new_id")?)?;
        // SAFETY: the contract above.
        unsafe { write_text(started, LQ_RUN_ID_SIZE, id) };
        Ok(LQ_OK)
    })
}

/// Deletes the runs that finished at least `older_than_ms` ago, which frees their ids. A child
/// stays while its parent is unfinished. `count` is NULL, or receives their number.
#[unsafe(no_mangle)]
pub extern "C" fn lq_prune(
    store: Shared<lq_store>,
    older_than_ms: i64,
    count: Out<u64>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        count.set(opened(store)?.prune(duration(older_than_ms, "older_than_ms")?)?);
        Ok(LQ_OK)
    })
}
