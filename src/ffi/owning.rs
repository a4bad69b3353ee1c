//! Executing a run
//!
//! Take a run, execute its workflow from the top with the calls of the next chapter, and finish
//! it. A run has one owner at a time. If that dies, the next owner starts from the top again.
//!
//! A failure that a replay would not meet again HALTS the run: LQ_PARKED, LQ_DIVERGED, LQ_BLOCKED,
//! LQ_LOST, LQ_INTERRUPTED, or a fault of the store. You then no longer own it, and every later
//! call on it fails in the same way. Return from the workflow, and free it.

use std::ffi::c_char;

use super::abi::{
    CText, Draft, New, Shared, Text, boundary, close, duration, lend_text, names_at, required,
};
use super::run_options::lq_run_options;
use super::status::{LQ_OK, lq_error, lq_status};
use super::store::{lq_store, opened};
use super::value::{done, failed, given, lq_value};
use crate::{Result, Run, Taken, Worker, WorkerOptions};

/// A run that this process owns. It may move between threads, and takes one call at a time.
pub struct lq_run {
    pub(super) run: Run,
    id: CText,
    workflow: CText,
    input: lq_value,
    pub(super) idempotency_key: CText,
}

/// Takes the runs of some workflows as they become ready. Threads may share it. It renews leases,
/// waits out a lost server, a busy store and a full disk, fires schedules, and has two threads.
pub struct lq_worker(Worker);

/// How to work on runs. The default is all queues, in turn.
pub type lq_worker_options = Draft<WorkerOptions>;

impl From<Run> for lq_run {
    fn from(run: Run) -> Self {
        let (id, workflow) = (CText::new(run.id()), CText::new(run.workflow()));
        Self {
            id,
            workflow,
            input: run.input().clone().into(),
            idempotency_key: CText::new(""),
            run,
        }
    }
}

pub fn owned(run: Option<&mut lq_run>) -> Result<&mut Run> {
    Ok(&mut required(run, "run")?.run)
}

/// Starts the run `id` as lq_start() does, unless it exists, and takes it to execute here, even if
/// it is parked or blocked. The run's waits then block the thread. If it has finished, returns
/// LQ_EMPTY: see lq_get_result().
///
/// With a NULL `workflow` and `input`, it takes whichever run has that id. A new run's workflow is
/// by default its id.
///
/// If it has another owner, this waits up to `timeout_ms` for that one to finish, park or die.
///
/// Ownership: end `*run` with lq_run_finish(), lq_run_fail() or lq_run_free().
/// Errors: LQ_CONFLICT, LQ_CANCELLED, LQ_TIMEOUT, LQ_INTERRUPTED.
#[unsafe(no_mangle)]
pub extern "C" fn lq_take_run(
    store: Shared<lq_store>,
    workflow: Text,
    id: Text,
    input: Option<&lq_value>,
    timeout_ms: i64,
    run: New<lq_run>,
    error: New<lq_error>,
) -> lq_status {
    lq_take_run_with(store, workflow, id, input, None, timeout_ms, run, error)
}

/// Is lq_take_run(), with the options of a new run, whose own id is not used. It waits, within
/// `timeout_ms`, until the run is due and the limits of its queue allow it.
#[unsafe(no_mangle)]
pub extern "C" fn lq_take_run_with(
    store: Shared<lq_store>,
    workflow: Text,
    id: Text,
    input: Option<&lq_value>,
    options: Option<&lq_run_options>,
    timeout_ms: i64,
    run: New<lq_run>,
    error: New<lq_error>,
) -> lq_status {
    let take = |options: &_| {
        let (store, timeout) = (opened(store)?, duration(timeout_ms, "timeout_ms")?);
        let input = input.map(|input| given(Some(input))).transpose()?;
        let taken = store.take_run_by_id(
            id.get("id")?,
            workflow.optional("workflow")?,
            input,
            options,
            timeout,
        )?;
        Ok(if let Taken::Owned(run) = taken { Some(run.into()) } else { None })
    };
    boundary(error, || run.find("run", || Draft::apply(options, take)))
}

/// Makes a worker for the runs of `count` workflows. Those that have diverged become ready again,
/// since this program may be the right one.
///
/// Ownership: release `*worker` with lq_worker_free().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_open_worker(
    store: Shared<lq_store>,
    workflows: *const Text,
    count: usize,
    worker: New<lq_worker>,
    error: New<lq_error>,
) -> lq_status {
    let open = || {
        // SAFETY: the header's contract.
        let workflows = unsafe { names_at(workflows, count, "workflows", u32::MAX as usize) }?;
        opened(store)?.worker(&workflows).map(lq_worker)
    };
    boundary(error, || worker.make("worker", open))
}

/// Is lq_open_worker(), with options. It reports failed attempts, deaths and outages on stderr.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_open_worker_with(
    store: Shared<lq_store>,
    workflows: *const Text,
    count: usize,
    options: Option<&lq_worker_options>,
    worker: New<lq_worker>,
    error: New<lq_error>,
) -> lq_status {
    let open = |options: &_| {
        // SAFETY: the header's contract.
        let workflows = unsafe { names_at(workflows, count, "workflows", u32::MAX as usize) }?;
        opened(store)?.worker_with(&workflows, options).map(lq_worker)
    };
    boundary(error, || worker.make("worker", || Draft::apply(options, open)))
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_worker_options_new() -> Box<lq_worker_options> {
    Box::default()
}

/// Serves this queue of runs, after those that were added before it, and no others.
#[unsafe(no_mangle)]
pub extern "C" fn lq_worker_options_add_queue(
    options: Option<&mut lq_worker_options>,
    queue: Text,
) {
    Draft::edit(options, |it| Ok(it.queue(queue.get("queue")?)));
}

/// Makes lq_worker_next() return LQ_EMPTY once no run is ready. It still waits for those that only
/// the limits of their queue hold back.
#[unsafe(no_mangle)]
pub extern "C" fn lq_worker_options_set_until_idle(
    options: Option<&mut lq_worker_options>,
    until_idle: bool,
) {
    Draft::edit(options, |it| Ok(it.until_idle(until_idle)));
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_worker_options_free(options: Option<Box<lq_worker_options>>) {
    drop(options);
}

/// Takes the next ready run, a dead owner's included, or returns LQ_EMPTY after `wait_ms`. Where
/// that run would wait, it is put aside with LQ_PARKED, and comes up again when it can go on.
///
/// Ownership: as for lq_take_run().
/// Errors: LQ_INTERRUPTED, from lq_interrupt() on, even if runs are ready.
#[unsafe(no_mangle)]
pub extern "C" fn lq_worker_next(
    worker: Option<&lq_worker>,
    wait_ms: i64,
    run: New<lq_run>,
    error: New<lq_error>,
) -> lq_status {
    let next = || required(worker, "worker")?.0.next(duration(wait_ms, "wait_ms")?);
    boundary(error, || run.find("run", || Ok(next()?.map(lq_run::from))))
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_worker_free(worker: Option<Box<lq_worker>>) {
    close(worker);
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_run_id(run: Option<&lq_run>) -> *const c_char {
    lend_text(run.map(|run| &run.id))
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_run_workflow(run: Option<&lq_run>) -> *const c_char {
    lend_text(run.map(|run| &run.workflow))
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_run_input(run: Option<&lq_run>) -> Option<&lq_value> {
    run.map(|run| &run.input)
}

/// Whether a failure has halted the run. Any other failure is the workflow's to handle.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_has_halted(run: Option<&lq_run>) -> bool {
    run.is_some_and(|run| run.run.halted().is_some())
}

/// Ends the run with `result`. One that is too large, or is not the JSON it claims, blocks the run.
///
/// Ownership: frees `run`, whatever it returns.
/// Errors: what has halted it, LQ_DIVERGED if recorded steps are left over, LQ_CANCELLED.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_finish(
    run: Option<Box<lq_run>>,
    result: Option<&lq_value>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || required(run, "run")?.run.finish(&done(result)?).map(|()| LQ_OK))
}

/// Is lq_run_finish(), for a run that ends in a failure. `description` is for people: one line
/// that sums it up, and then any traceback. `details` are for lq_error_details().
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_fail(
    run: Option<Box<lq_run>>,
    description: Text,
    details: Option<&lq_value>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        required(run, "run")?.run.finish(&failed(description, details)?).map(|()| LQ_OK)
    })
}

/// Halts the run with LQ_BLOCKED, which this returns, until somebody acts on `reason`. A step in
/// progress is taken to have had its effect, and runs again only after lq_retry().
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_block(
    run: Option<&mut lq_run>,
    reason: Text,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || Err(owned(run)?.block(reason.get("reason")?)))
}

/// Gives the run up. Unless it has halted, it is ready again as if its owner had died.
#[unsafe(no_mangle)]
pub extern "C" fn lq_run_free(run: Option<Box<lq_run>>) {
    close(run);
}
