//! Schedules
//!
//! Each time of a schedule fires exactly once, in whichever worker gets to it. They need a store of
//! format 2, and a name that there is not is LQ_NOT_FOUND.

use std::ffi::{c_char, c_void};

use super::abi::{Draft, New, Shared, Text, body_at, boundary, duration, write_text};
use super::record::lq_record_list;
use super::run_options::lq_run_options;
use super::runs::LQ_RUN_ID_SIZE;
use super::status::{LQ_OK, lq_error, lq_status};
use super::store::{lq_store, opened};
use super::value::{given, lq_value};
use crate::Schedule;

/// When to fire, by a crontab line or an interval, and whether to start a run or enqueue a message.
pub type lq_schedule = Draft<Schedule>;

/// Adds a schedule, or replaces the one of that name. That keeps a pause, and its next time if its
/// times are as they were.
#[unsafe(no_mangle)]
pub extern "C" fn lq_add_schedule(
    store: Shared<lq_store>,
    name: Text,
    schedule: Option<&lq_schedule>,
    error: New<lq_error>,
) -> lq_status {
    let add = |schedule: &_| opened(store)?.add_schedule(name.get("name")?, schedule);
    boundary(error, || Draft::apply(schedule, add).map(|()| LQ_OK))
}

/// Deletes a schedule. The runs that it has started go on.
#[unsafe(no_mangle)]
pub extern "C" fn lq_remove_schedule(
    store: Shared<lq_store>,
    name: Text,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || opened(store)?.remove_schedule(name.get("name")?).map(|()| LQ_OK))
}

/// Keeps a schedule from firing. The times that pass meanwhile do not count as missed.
#[unsafe(no_mangle)]
pub extern "C" fn lq_pause_schedule(
    store: Shared<lq_store>,
    name: Text,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || opened(store)?.pause_schedule(name.get("name")?).map(|()| LQ_OK))
}

/// Lets a schedule that is paused fire again, from its next time on.
#[unsafe(no_mangle)]
pub extern "C" fn lq_resume_schedule(
    store: Shared<lq_store>,
    name: Text,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || opened(store)?.resume_schedule(name.get("name")?).map(|()| LQ_OK))
}

/// Fires a schedule now. `id` is NULL, or LQ_RUN_ID_SIZE bytes that receive the id of the run or the
/// message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_trigger_schedule(
    store: Shared<lq_store>,
    name: Text,
    id: *mut c_char,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let made = opened(store)?.trigger_schedule(name.get("name")?)?;
        // SAFETY: the contract above.
        unsafe { write_text(id, LQ_RUN_ID_SIZE, made) };
        Ok(LQ_OK)
    })
}

/// Lists the schedules by name. Their fields are name, cron, tz, every, workflow, queue, missed,
/// overlap, paused, module, last_at, last_id and next_at.
///
/// Ownership: release `*schedules` with lq_record_list_free().
#[unsafe(no_mangle)]
pub extern "C" fn lq_list_schedules(
    store: Shared<lq_store>,
    schedules: New<lq_record_list>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || schedules.make("schedules", || Ok(opened(store)?.schedules()?.into())))
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_schedule_new() -> Box<lq_schedule> {
    Box::default()
}

/// Fires at the times of a crontab line, such as "0 3 * * mon-fri" or "@daily".
#[unsafe(no_mangle)]
pub extern "C" fn lq_schedule_set_cron(schedule: Option<&mut lq_schedule>, line: Text) {
    Draft::edit(schedule, |it| Ok(it.cron(line.get("line")?)));
}

/// The zone of those times, such as "Europe/Berlin". The default is UTC.
#[unsafe(no_mangle)]
pub extern "C" fn lq_schedule_set_tz(schedule: Option<&mut lq_schedule>, zone: Text) {
    Draft::edit(schedule, |it| Ok(it.tz(zone.get("zone")?)));
}

/// Fires this often, counted from when it is added or resumed.
#[unsafe(no_mangle)]
pub extern "C" fn lq_schedule_set_every_ms(schedule: Option<&mut lq_schedule>, every_ms: i64) {
    Draft::edit(schedule, |it| Ok(it.every(duration(every_ms, "every_ms")?)));
}

/// Starts a run each time. `options` cannot have an id, a delay or a time.
#[unsafe(no_mangle)]
pub extern "C" fn lq_schedule_set_start(
    schedule: Option<&mut lq_schedule>,
    workflow: Text,
    input: Option<&lq_value>,
    options: Option<&lq_run_options>,
) {
    Draft::edit(schedule, |it| {
        Draft::apply(options, |options| {
            Ok(it.start(workflow.get("workflow")?, given(input)?, options))
        })
    });
}

/// Enqueues a message each time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_schedule_set_enqueue(
    schedule: Option<&mut lq_schedule>,
    queue: Text,
    body: *const c_void,
    length: usize,
) {
    // SAFETY: the header's contract.
    let body = unsafe { body_at(body, length, "body") };
    Draft::edit(schedule, |it| Ok(it.enqueue(queue.get("queue")?, body?)));
}

/// For the times that passed with nobody there to fire them: "one", the default, "all" or "none".
#[unsafe(no_mangle)]
pub extern "C" fn lq_schedule_set_missed(schedule: Option<&mut lq_schedule>, missed: Text) {
    Draft::edit(schedule, |it| Ok(it.missed(missed.get("missed")?.parse()?)));
}

/// At a time when the last run is unfinished: "allow", the default, or "skip".
#[unsafe(no_mangle)]
pub extern "C" fn lq_schedule_set_overlap(schedule: Option<&mut lq_schedule>, overlap: Text) {
    Draft::edit(schedule, |it| Ok(it.overlap(overlap.get("overlap")?.parse()?)));
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_schedule_free(schedule: Option<Box<lq_schedule>>) {
    drop(schedule);
}
