//! Looking at runs
//!
//! These calls decode no value. They give previews, which are text for people: the first 200 bytes
//! of a value, or 16 KiB of a failure's description. What does not apply is NULL or 0.

use std::ffi::c_char;

use super::abi::{Draft, New, Shared, Text, boundary, time};
use super::record::lq_record;
use super::status::{lq_error, lq_status};
use super::store::{lq_store, opened};
use crate::{Result, RunFilter};

/// A run, as it stood.
pub struct lq_run_info(lq_record);

/// Runs in order. The list owns them.
pub struct lq_run_list(Vec<lq_run_info>);

/// Conditions on a run, all of which must hold, and the order to list them in.
pub type lq_run_filter = Draft<RunFilter>;

/// A step, as the journal has it. A first attempt is not there until it ends.
pub struct lq_step_info(lq_record);

/// Steps in order. The list owns them.
pub struct lq_step_list(Vec<lq_step_info>);

/// Describes the run `id`.
///
/// Ownership: release `*info` with lq_run_info_free().
/// Errors: LQ_NOT_FOUND.
#[unsafe(no_mangle)]
pub extern "C" fn lq_get_run_info(
    store: Shared<lq_store>,
    id: Text,
    info: New<lq_run_info>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        info.make("info", || {
            Ok(lq_run_info(lq_record::new(opened(store)?.run_info(id.get("id")?)?)))
        })
    })
}

/// Frees what lq_get_run_info() gave. One in a list is freed with the list.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_info_free(info: Option<Box<lq_run_info>>) {
    drop(info);
}

/// Lists up to `limit` runs that are in `state`, are of `workflow`, wait for `signal`, and have an
/// id past `after`. Each of the four may be NULL. For the next page, pass the last id as `after`.
///
/// Ownership: release `*runs` with lq_run_list_free().
#[unsafe(no_mangle)]
pub extern "C" fn lq_list_runs(
    store: Shared<lq_store>,
    state: Text,
    workflow: Text,
    signal: Text,
    after: Text,
    limit: usize,
    runs: New<lq_run_list>,
    error: New<lq_error>,
) -> lq_status {
    let list = || {
        let filter = RunFilter {
            state: state.optional("state")?.map(str::parse).transpose()?,
            workflow: workflow.optional("workflow")?.map(Into::into),
            signal: signal.optional("signal")?.map(Into::into),
            ..RunFilter::default()
        };
        find(store, &filter, after, limit)
    };
    boundary(error, || runs.make("runs", list))
}

/// Is lq_list_runs(), for the runs that pass `filter`.
#[unsafe(no_mangle)]
pub extern "C" fn lq_find_runs(
    store: Shared<lq_store>,
    filter: Option<&lq_run_filter>,
    after: Text,
    limit: usize,
    runs: New<lq_run_list>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        runs.make("runs", || Draft::apply(filter, |filter| find(store, filter, after, limit)))
    })
}

fn find(
    store: Shared<lq_store>,
    filter: &RunFilter,
    after: Text,
    limit: usize,
) -> Result<lq_run_list> {
    let runs = opened(store)?.runs(filter, after.optional("after")?, limit)?;
    Ok(lq_run_list(runs.into_iter().map(lq_record::new).map(lq_run_info).collect()))
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_run_filter_new() -> Box<lq_run_filter> {
    Box::default()
}

/// As lq_run_info_state() names it. NULL is any, here and in the next three.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_filter_set_state(filter: Option<&mut lq_run_filter>, state: Text) {
    Draft::edit(filter, |it| {
        it.state = state.optional("state")?.map(str::parse).transpose()?;
        Ok(it)
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_run_filter_set_workflow(filter: Option<&mut lq_run_filter>, workflow: Text) {
    Draft::edit(filter, |it| {
        it.workflow = workflow.optional("workflow")?.map(Into::into);
        Ok(it)
    });
}

/// The signal that it waits for.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_filter_set_signal(filter: Option<&mut lq_run_filter>, signal: Text) {
    Draft::edit(filter, |it| {
        it.signal = signal.optional("signal")?.map(Into::into);
        Ok(it)
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_run_filter_set_queue(filter: Option<&mut lq_run_filter>, queue: Text) {
    Draft::edit(filter, |it| {
        it.queue = queue.optional("queue")?.map(Into::into);
        Ok(it)
    });
}

/// It has this tag, as well as those of other keys that have been set.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_filter_set_tag(
    filter: Option<&mut lq_run_filter>,
    key: Text,
    value: Text,
) {
    Draft::edit(filter, |it| {
        it.tags.insert(key.get("key")?.into(), value.get("value")?.into());
        Ok(it)
    });
}

/// It was started at this time or later.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_filter_set_since_ms(filter: Option<&mut lq_run_filter>, since_ms: i64) {
    Draft::edit(filter, |it| {
        it.since = Some(time(since_ms, "since_ms")?);
        Ok(it)
    });
}

/// Lists by falling time of starting, and not by id.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_filter_set_newest_first(
    filter: Option<&mut lq_run_filter>,
    newest_first: bool,
) {
    Draft::edit(filter, |it| {
        it.newest_first = newest_first;
        Ok(it)
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_run_filter_free(filter: Option<Box<lq_run_filter>>) {
    drop(filter);
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_run_list_count(list: Option<&lq_run_list>) -> usize {
    list.map_or(0, |list| list.0.len())
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_run_list_at(list: Option<&lq_run_list>, index: usize) -> Option<&lq_run_info> {
    list?.0.get(index)
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_run_list_free(list: Option<Box<lq_run_list>>) {
    drop(list);
}

/// All its fields: those below, and queue, priority, group, tags, deadline, step (the one in
/// flight) and needs_worker (it is ready, and no living worker can execute it).
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_info_record(info: Option<&lq_run_info>) -> Option<&lq_record> {
    info.map(|it| &it.0)
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_run_info_id(info: Option<&lq_run_info>) -> *const c_char {
    lq_record::text(info.map(|it| &it.0), b"id")
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_run_info_workflow(info: Option<&lq_run_info>) -> *const c_char {
    lq_record::text(info.map(|it| &it.0), b"workflow")
}

/// "ready", "running", "waiting", "blocked", "done", "failed" or "cancelled".
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_info_state(info: Option<&lq_run_info>) -> *const c_char {
    lq_record::text(info.map(|it| &it.0), b"state")
}

/// The run that started it.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_info_parent(info: Option<&lq_run_info>) -> *const c_char {
    lq_record::text(info.map(|it| &it.0), b"parent")
}

/// The preview of its input.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_info_input(info: Option<&lq_run_info>) -> *const c_char {
    lq_record::text(info.map(|it| &it.0), b"input")
}

/// The preview of its result or failure, or why it is blocked.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_info_outcome(info: Option<&lq_run_info>) -> *const c_char {
    lq_record::text(info.map(|it| &it.0), b"outcome")
}

/// The signal that it waits for.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_info_signal(info: Option<&lq_run_info>) -> *const c_char {
    lq_record::text(info.map(|it| &it.0), b"signal")
}

/// When its wait ends at the latest.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_info_due_at_ms(info: Option<&lq_run_info>) -> i64 {
    lq_record::number(info.map(|it| &it.0), b"due_at")
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_run_info_started_at_ms(info: Option<&lq_run_info>) -> i64 {
    lq_record::number(info.map(|it| &it.0), b"started_at")
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_run_info_finished_at_ms(info: Option<&lq_run_info>) -> i64 {
    lq_record::number(info.map(|it| &it.0), b"finished_at")
}

/// Lists up to `limit` steps of the run `id`, from the one after number `after` on.
///
/// Ownership: release `*steps` with lq_step_list_free().
/// Errors: LQ_NOT_FOUND.
#[unsafe(no_mangle)]
pub extern "C" fn lq_list_steps(
    store: Shared<lq_store>,
    id: Text,
    after: u64,
    limit: usize,
    steps: New<lq_step_list>,
    error: New<lq_error>,
) -> lq_status {
    let list = || {
        let steps = opened(store)?.steps(id.get("id")?, after, limit)?;
        Ok(lq_step_list(steps.into_iter().map(lq_record::new).map(lq_step_info).collect()))
    };
    boundary(error, || steps.make("steps", list))
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_step_list_count(list: Option<&lq_step_list>) -> usize {
    list.map_or(0, |list| list.0.len())
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_step_list_at(
    list: Option<&lq_step_list>,
    index: usize,
) -> Option<&lq_step_info> {
    list?.0.get(index)
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_step_list_free(list: Option<Box<lq_step_list>>) {
    drop(list);
}

/// From 1.
#[unsafe(no_mangle)]
pub extern "C" fn lq_step_info_number(info: Option<&lq_step_info>) -> u64 {
    lq_record::number(info.map(|it| &it.0), b"number") as u64
}

/// Such as "charge()", "sleep" or "receive approved".
#[unsafe(no_mangle)]
pub extern "C" fn lq_step_info_name(info: Option<&lq_step_info>) -> *const c_char {
    lq_record::text(info.map(|it| &it.0), b"name")
}

/// "waiting", "done", "failed", "cancelled", or "blocked" if it could not be recorded.
#[unsafe(no_mangle)]
pub extern "C" fn lq_step_info_state(info: Option<&lq_step_info>) -> *const c_char {
    lq_record::text(info.map(|it| &it.0), b"state")
}

/// How often it has run to an end. Only those of lq_run_step() have attempts.
#[unsafe(no_mangle)]
pub extern "C" fn lq_step_info_attempts(info: Option<&lq_step_info>) -> u32 {
    lq_record::number(info.map(|it| &it.0), b"attempts") as u32
}

/// The branch of a Python workflow that took it. The workflow's own is 0.
#[unsafe(no_mangle)]
pub extern "C" fn lq_step_info_branch(info: Option<&lq_step_info>) -> u64 {
    lq_record::number(info.map(|it| &it.0), b"branch") as u64
}

/// The preview of its result, or of its latest failure.
#[unsafe(no_mangle)]
pub extern "C" fn lq_step_info_outcome(info: Option<&lq_step_info>) -> *const c_char {
    lq_record::text(info.map(|it| &it.0), b"outcome")
}

/// When its wait ends at the latest, or its next attempt begins.
#[unsafe(no_mangle)]
pub extern "C" fn lq_step_info_due_at_ms(info: Option<&lq_step_info>) -> i64 {
    lq_record::number(info.map(|it| &it.0), b"due_at")
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_step_info_started_at_ms(info: Option<&lq_step_info>) -> i64 {
    lq_record::number(info.map(|it| &it.0), b"started_at")
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_step_info_finished_at_ms(info: Option<&lq_step_info>) -> i64 {
    lq_record::number(info.map(|it| &it.0), b"finished_at")
}
