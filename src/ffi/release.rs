//! Holding and giving back

use super::abi::{Draft, New, Text, boundary, duration, duration_or_default, required};
use super::message::lq_message;
use super::status::{LQ_OK, lq_error, lq_status};
use super::transaction::{begun, lq_txn};
use crate::ReleaseOptions;

/// How to give a message back. By default the attempt counts, and the queue's backoff applies.
pub type lq_release_options = Draft<ReleaseOptions>;

/// Restarts the lease of every claim of `txn`: for `lease_ms`, or with LQ_DEFAULT each for its own
/// length.
///
/// Errors: LQ_LOST if one has ended, and then none is renewed.
#[unsafe(no_mangle)]
pub extern "C" fn lq_extend(
    txn: Option<&mut lq_txn>,
    lease_ms: i64,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        begun(txn)?.extend(duration_or_default(lease_ms, "lease_ms")?)?;
        Ok(LQ_OK)
    })
}

/// Gives `message` back now, to its old place. The rest of the transaction stays open.
///
/// Ownership: here, as in lq_fail() and lq_reject(), `message` is still the caller's to free.
/// Errors: LQ_INVALID if `txn` does not hold it.
#[unsafe(no_mangle)]
pub extern "C" fn lq_release(
    txn: Option<&mut lq_txn>,
    message: Option<&lq_message>,
    options: Option<&lq_release_options>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let (txn, message) = (begun(txn)?, &required(message, "message")?.message);
        Draft::apply(options, |options| txn.release(message, options))?;
        Ok(LQ_OK)
    })
}

/// Gives `message` back now as a job that failed, with `cause` for its dead letter if this was the
/// last attempt. Where its queue sets nothing else, a job has 5 attempts and a backoff of 1 s.
#[unsafe(no_mangle)]
pub extern "C" fn lq_fail(
    txn: Option<&mut lq_txn>,
    message: Option<&lq_message>,
    cause: Text,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        begun(txn)?.fail(&required(message, "message")?.message, cause.get("cause")?)?;
        Ok(LQ_OK)
    })
}

/// Makes the commit send `message` to the dead queue, with `reason`, cut to 255 bytes, as its tag
/// "lq.reason".
#[unsafe(no_mangle)]
pub extern "C" fn lq_reject(
    txn: Option<&mut lq_txn>,
    message: Option<&lq_message>,
    reason: Text,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        begun(txn)?.reject(&required(message, "message")?.message, reason.get("reason")?)?;
        Ok(LQ_OK)
    })
}

/// Is lq_rollback(), but gives each message back as `options` say. If they hold a bad value, the
/// messages go back with no attempt counted.
///
/// Ownership: frees `txn`, whatever it returns.
#[unsafe(no_mangle)]
pub extern "C" fn lq_rollback_with(
    txn: Option<Box<lq_txn>>,
    options: Option<&lq_release_options>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let Some(txn) = txn else { return Ok(LQ_OK) };
        match Draft::apply(options, |options| Ok(options.clone())) {
            Ok(options) => txn.0.rollback_with(&options).map(|()| LQ_OK),
            Err(error) => Err(txn.abandon(error)),
        }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_release_options_new() -> Box<lq_release_options> {
    Box::default()
}

/// Keeps the message back for this long, in place of the queue's backoff.
#[unsafe(no_mangle)]
pub extern "C" fn lq_release_options_set_delay_ms(
    options: Option<&mut lq_release_options>,
    delay_ms: i64,
) {
    Draft::edit(options, |it| Ok(it.delay(duration(delay_ms, "delay_ms")?)));
}

/// Whether the attempt counts towards max_attempts. One that does not has no backoff.
#[unsafe(no_mangle)]
pub extern "C" fn lq_release_options_set_count_attempt(
    options: Option<&mut lq_release_options>,
    count_attempt: bool,
) {
    Draft::edit(options, |it| Ok(it.count_attempt(count_attempt)));
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_release_options_free(options: Option<Box<lq_release_options>>) {
    drop(options);
}
