//! The options of runs
//!
//! All but the id need a store of format 2, and otherwise fail with LQ_VERSION.

use std::ffi::c_char;

use super::abi::{Draft, New, Shared, Text, boundary, duration, time, write_text};
use super::runs::LQ_RUN_ID_SIZE;
use super::status::{LQ_OK, lq_error, lq_status};
use super::store::{lq_store, opened};
use super::transaction::{begun, lq_txn};
use super::value::{given, lq_value};
use crate::RunOptions;

/// How to start a run. The defaults are a new UUID, in the queue "default", and ready at once.
pub type lq_run_options = Draft<RunOptions>;

/// Is lq_start(), with all the options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_start_with(
    txn: Option<&mut lq_txn>,
    workflow: Text,
    input: Option<&lq_value>,
    options: Option<&lq_run_options>,
    started: *mut c_char,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let (workflow, input) = (workflow.get("workflow")?, given(input)?);
        let id = Draft::apply(options, |options| begun(txn)?.start_with(workflow, input, options))?;
        // SAFETY: the contract of `lq_start`.
        unsafe { write_text(started, LQ_RUN_ID_SIZE, id) };
        Ok(LQ_OK)
    })
}

/// Is lq_start_now(), with all the options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_start_now_with(
    store: Shared<lq_store>,
    workflow: Text,
    input: Option<&lq_value>,
    options: Option<&lq_run_options>,
    started: *mut c_char,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let (workflow, input) = (workflow.get("workflow")?, given(input)?);
        let id =
            Draft::apply(options, |options| opened(store)?.start_with(workflow, input, options))?;
        // SAFETY: the contract of `lq_start`.
        unsafe { write_text(started, LQ_RUN_ID_SIZE, id) };
        Ok(LQ_OK)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_run_options_new() -> Box<lq_run_options> {
    Box::default()
}

/// The run's id. Starting it again does nothing, whatever the other options.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_options_set_id(options: Option<&mut lq_run_options>, id: Text) {
    Draft::edit(options, |it| Ok(it.id(id.get("id")?)));
}

/// Queues of runs are apart from queues of messages.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_options_set_queue(options: Option<&mut lq_run_options>, queue: Text) {
    Draft::edit(options, |it| Ok(it.queue(queue.get("queue")?)));
}

/// Higher is taken first.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_options_set_priority(options: Option<&mut lq_run_options>, priority: i32) {
    Draft::edit(options, |it| Ok(it.priority(priority)));
}

/// Keeps it from beginning for this long.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_options_set_delay_ms(options: Option<&mut lq_run_options>, delay_ms: i64) {
    Draft::edit(options, |it| Ok(it.delay(duration(delay_ms, "delay_ms")?)));
}

/// Keeps it from beginning before this time. It cannot have a delay too.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_options_set_at_ms(options: Option<&mut lq_run_options>, at_ms: i64) {
    Draft::edit(options, |it| Ok(it.at(time(at_ms, "at_ms")?)));
}

/// Puts it in a group, whose runs begin in order, the queue's group_limit at a time.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_options_set_group(options: Option<&mut lq_run_options>, group: Text) {
    Draft::edit(options, |it| Ok(it.group(group.get("group")?)));
}

/// Adds a tag to find it by, or replaces its value.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_options_set_tag(
    options: Option<&mut lq_run_options>,
    key: Text,
    value: Text,
) {
    Draft::edit(options, |it| Ok(it.tag(key.get("key")?, value.get("value")?)));
}

/// Cancels it unless it has finished this long after it was due.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_options_set_deadline_ms(
    options: Option<&mut lq_run_options>,
    deadline_ms: i64,
) {
    Draft::edit(options, |it| Ok(it.deadline(duration(deadline_ms, "deadline_ms")?)));
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_run_options_free(options: Option<Box<lq_run_options>>) {
    drop(options);
}
