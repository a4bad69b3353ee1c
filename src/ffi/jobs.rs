//! History, events, workers and queues of runs
//!
//! A store of format 1 has none of these, and only the queue "default". Release each list with
//! lq_record_list_free().

use super::abi::{CText, New, Shared, Text, boundary, duration, names_at};
use super::inspect::lq_name_list;
use super::record::{lq_record, lq_record_list};
use super::status::{LQ_OK, lq_error, lq_status};
use super::store::{lq_store, opened};

/// Far more than there are.
const MAX_SETTINGS: usize = 100;

/// Lists up to `limit` of the attempts of the run `id` that did not succeed, and of the steps that
/// retries superseded, from the one after number `after` on. Their fields are number, step, name,
/// ending (failed, timed_out, died or superseded), outcome, host, pid, started_at and finished_at.
#[unsafe(no_mangle)]
pub extern "C" fn lq_list_history(
    store: Shared<lq_store>,
    id: Text,
    after: u64,
    limit: usize,
    history: New<lq_record_list>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        history.make("history", || Ok(opened(store)?.history(id.get("id")?, after, limit)?.into()))
    })
}

/// Lists up to `limit` events of the run `id`, from the one after number `after` on. If there are
/// none, it waits up to `wait_ms` for one, or for the run to be over. Their fields are number, name,
/// value, step, attempt and at.
#[unsafe(no_mangle)]
pub extern "C" fn lq_list_events(
    store: Shared<lq_store>,
    id: Text,
    after: u64,
    limit: usize,
    wait_ms: i64,
    events: New<lq_record_list>,
    error: New<lq_error>,
) -> lq_status {
    let list = || {
        Ok(opened(store)?
            .events(id.get("id")?, after, limit, duration(wait_ms, "wait_ms")?)?
            .into())
    };
    boundary(error, || events.make("events", list))
}

/// Lists the workers that have been heard from in the last 10 s. Their fields are host, pid, queues
/// (none for all), workflows, holds, started_at and last_seen_at.
#[unsafe(no_mangle)]
pub extern "C" fn lq_list_workers(
    store: Shared<lq_store>,
    workers: New<lq_record_list>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || workers.make("workers", || Ok(opened(store)?.workers()?.into())))
}

/// Lists the names of the queues of runs, in order.
///
/// Ownership: release `*names` with lq_name_list_free().
#[unsafe(no_mangle)]
pub extern "C" fn lq_list_run_queues(
    store: Shared<lq_store>,
    names: New<lq_name_list>,
    error: New<lq_error>,
) -> lq_status {
    let list = || Ok(lq_name_list(opened(store)?.run_queues()?.iter().map(CText::new).collect()));
    boundary(error, || names.make("names", list))
}

/// Gets the settings in force for a queue of runs: max_attempts, lease, paused, group_limit,
/// max_claimed, rate and keep.
///
/// Ownership: release `*settings` with lq_record_free().
#[unsafe(no_mangle)]
pub extern "C" fn lq_get_run_settings(
    store: Shared<lq_store>,
    queue: Text,
    settings: New<lq_record>,
    error: New<lq_error>,
) -> lq_status {
    let get = || Ok(lq_record::new(opened(store)?.run_settings(queue.get("queue")?)?));
    boundary(error, || settings.make("settings", get))
}

/// Changes `count` settings of a queue of runs. Names and values are as `lq runs config` takes them,
/// such as "rate" and "5/s".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_configure_runs(
    store: Shared<lq_store>,
    queue: Text,
    names: *const Text,
    values: *const Text,
    count: usize,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        // SAFETY: the header's contract.
        let (names, values) = unsafe {
            (
                names_at(names, count, "names", MAX_SETTINGS)?,
                names_at(values, count, "values", MAX_SETTINGS)?,
            )
        };
        opened(store)?
            .configure_runs(queue.get("queue")?, &Vec::from_iter(names.into_iter().zip(values)))?;
        Ok(LQ_OK)
    })
}
