//! Working on messages
//!
//!     static lq_status shout(lq_job *job, void *context)
//!     {
//!         size_t length;
//!         const void *body = lq_message_body(lq_job_message(job), &length);
//!         return length ? lq_job_succeed(job, body, length) : lq_job_reject(job, "it is empty");
//!     }

use std::ffi::c_void;

use super::abi::{Draft, New, Shared, Text, body_at, boundary, duration, names_at, required};
use super::message::lq_message;
use super::status::{LQ_FAILED, LQ_INTERRUPTED, LQ_OK, lq_error, lq_status};
use super::store::{lq_store, opened};
use crate::types::limits::MAX_WAITED_QUEUES;
use crate::worker::unless_stopped;
use crate::{Job, JobOutcome, WorkOptions};

/// A message that a worker holds. It lasts until the function that was given it returns.
pub struct lq_job {
    job: Job,
    message: lq_message,
    outcome: JobOutcome,
}

/// How to work on messages. By default, results are dropped and jobs have no time limit.
pub type lq_work_options = Draft<WorkOptions>;

/// Does one job. LQ_OK consumes it. LQ_INTERRUPTED gives it back with no attempt counted, and ends
/// the work. Any other status is a failure, as from lq_job_fail().
pub type lq_work_function =
    Option<extern "C" fn(job: &mut lq_job, context: *mut c_void) -> lq_status>;

/// Calls `function` for each message of `count` queues, which are in order of preference, until
/// lq_interrupt(). A job that fails after that goes back with no attempt counted.
///
/// It renews leases, and waits out a lost server, a busy store and a full disk. It reports failures
/// on stderr, fires schedules, and has two threads of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_work(
    store: Shared<lq_store>,
    queues: *const Text,
    count: usize,
    options: Option<&lq_work_options>,
    function: lq_work_function,
    context: *mut c_void,
    error: New<lq_error>,
) -> lq_status {
    let work = |options: &_| {
        // SAFETY: the header's contract.
        let queues = unsafe { names_at(queues, count, "queues", MAX_WAITED_QUEUES) }?;
        let function = required(function, "function")?;
        let consumer = opened(store)?.consumer(&queues, options)?;
        while let Some(mut job) = consumer.next()? {
            let mut held =
                lq_job { message: job.take_message().into(), job, outcome: JobOutcome::Done(None) };
            let outcome = match (function(&mut held, context), held.outcome) {
                (LQ_INTERRUPTED, _) => break,
                (status, JobOutcome::Done(_)) if status != LQ_OK => {
                    JobOutcome::Failed(format!("its function returned {status}"))
                }
                (_, outcome) => outcome,
            };
            held.job.finish(outcome)?;
        }
        Ok(())
    };
    boundary(error, || Draft::apply(options, work).or_else(unless_stopped).map(|()| LQ_OK))
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_job_message(job: Option<&lq_job>) -> Option<&lq_message> {
    job.map(|job| &job.message)
}

/// Whether to give up, because its time is up or its claim has been lost.
#[unsafe(no_mangle)]
pub extern "C" fn lq_job_should_stop(job: Option<&lq_job>) -> bool {
    job.is_some_and(|job| job.job.should_stop())
}

/// Copies the job's result, which is enqueued as the job is consumed. Return what this returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_job_succeed(
    job: Option<&mut lq_job>,
    result: *const c_void,
    length: usize,
) -> lq_status {
    // SAFETY: the header's contract.
    match unsafe { body_at(result, length, "result") } {
        Ok(result) => conclude(job, JobOutcome::Done(Some(result.to_vec()))),
        Err(error) => conclude(job, JobOutcome::Failed(error.to_string())),
    }
}

/// The job is retried with backoff, 5 times unless its queue says otherwise. Return what this returns.
#[unsafe(no_mangle)]
pub extern "C" fn lq_job_fail(job: Option<&mut lq_job>, cause: Text) -> lq_status {
    conclude(
        job,
        JobOutcome::Failed(String::from_utf8_lossy(cause.bytes().unwrap_or_default()).into()),
    )
}

/// The job goes to the dead queue at once. Return what this returns.
#[unsafe(no_mangle)]
pub extern "C" fn lq_job_reject(job: Option<&mut lq_job>, reason: Text) -> lq_status {
    conclude(
        job,
        JobOutcome::Rejected(String::from_utf8_lossy(reason.bytes().unwrap_or_default()).into()),
    )
}

fn conclude(job: Option<&mut lq_job>, outcome: JobOutcome) -> lq_status {
    let Some(job) = job else { return LQ_FAILED };
    job.outcome = outcome;
    if let JobOutcome::Done(_) = job.outcome { LQ_OK } else { LQ_FAILED }
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_work_options_new() -> Box<lq_work_options> {
    Box::default()
}

/// Enqueues each job's result here, with the job's tags. If that queue is full, the job waits.
#[unsafe(no_mangle)]
pub extern "C" fn lq_work_options_set_to(options: Option<&mut lq_work_options>, queue: Text) {
    Draft::edit(options, |it| Ok(it.to(queue.get("queue")?)));
}

/// Loses a job that takes longer. Unlike the queue's own lease, it is not renewed.
#[unsafe(no_mangle)]
pub extern "C" fn lq_work_options_set_lease_ms(
    options: Option<&mut lq_work_options>,
    lease_ms: i64,
) {
    Draft::edit(options, |it| Ok(it.lease(duration(lease_ms, "lease_ms")?)));
}

/// A job that takes longer has failed. See lq_job_should_stop().
#[unsafe(no_mangle)]
pub extern "C" fn lq_work_options_set_timeout_ms(
    options: Option<&mut lq_work_options>,
    timeout_ms: i64,
) {
    Draft::edit(options, |it| Ok(it.timeout(duration(timeout_ms, "timeout_ms")?)));
}

/// Returns once nothing is ready, claimed or awaiting a retry.
#[unsafe(no_mangle)]
pub extern "C" fn lq_work_options_set_until_empty(
    options: Option<&mut lq_work_options>,
    until_empty: bool,
) {
    Draft::edit(options, |it| Ok(it.until_empty(until_empty)));
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_work_options_free(options: Option<Box<lq_work_options>>) {
    drop(options);
}
