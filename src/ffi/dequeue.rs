//! Dequeueing
//!
//! A dequeue claims its messages at once, so that nobody else gets them, and the commit consumes
//! them. A claim lasts as long as its process lives, or until its lease runs out if it has one.
//! Then the message is ready again, with the attempt counted, and the old holder's commit fails
//! with LQ_LOST. After max_attempts a message moves to the ordinary queue NAME.dead.

use super::abi::{Draft, New, Text, boundary, duration, names_at};
use super::message::{lq_message, lq_message_list};
use super::status::{lq_error, lq_status};
use super::transaction::{begun, lq_txn};
use crate::DequeueOptions;
use crate::types::limits::{MAX_JOINED_QUEUES, MAX_WAITED_QUEUES};

/// How to dequeue or join. The defaults are any message, at once, with the queue's lease.
pub type lq_dequeue_options = Draft<DequeueOptions>;

/// Claims the next ready message of `queue`, or returns LQ_EMPTY.
///
/// Ownership: release `*message` with lq_message_free().
/// Errors: LQ_INTERRUPTED.
#[unsafe(no_mangle)]
pub extern "C" fn lq_dequeue(
    txn: Option<&mut lq_txn>,
    queue: Text,
    options: Option<&lq_dequeue_options>,
    message: New<lq_message>,
    error: New<lq_error>,
) -> lq_status {
    let dequeue = |options: &_| {
        let claimed = begun(txn)?.dequeue(queue.get("queue")?, options)?;
        Ok(claimed.map(lq_message::from))
    };
    boundary(error, || message.find("message", || Draft::apply(options, dequeue)))
}

/// Claims the next ready message of the first of up to 256 `queues` that has one, or returns
/// LQ_EMPTY. One wait covers them all.
///
/// Ownership: release `*message` with lq_message_free().
/// Errors: LQ_INTERRUPTED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_dequeue_any(
    txn: Option<&mut lq_txn>,
    queues: *const Text,
    count: usize,
    options: Option<&lq_dequeue_options>,
    message: New<lq_message>,
    error: New<lq_error>,
) -> lq_status {
    let dequeue = |options: &_| {
        // SAFETY: the header's contract.
        let queues = unsafe { names_at(queues, count, "queues", MAX_WAITED_QUEUES) }?;
        Ok(begun(txn)?.dequeue_any(&queues, options)?.map(lq_message::from))
    };
    boundary(error, || message.find("message", || Draft::apply(options, dequeue)))
}

/// Claims from `at_least` to `limit` messages of `queue`, in order, or none and returns LQ_EMPTY.
/// With a wait, that is a batch or a barrier. Past `at_least` it stops early at 1 GiB of bodies.
///
/// Ownership: release `*messages` with lq_message_list_free().
/// Errors: LQ_INTERRUPTED.
#[unsafe(no_mangle)]
pub extern "C" fn lq_dequeue_many(
    txn: Option<&mut lq_txn>,
    queue: Text,
    at_least: usize,
    limit: usize,
    options: Option<&lq_dequeue_options>,
    messages: New<lq_message_list>,
    error: New<lq_error>,
) -> lq_status {
    let dequeue = |options: &_| {
        let claimed = begun(txn)?.dequeue_many(queue.get("queue")?, at_least, limit, options)?;
        Ok((!claimed.is_empty()).then(|| claimed.into()))
    };
    boundary(error, || messages.find("messages", || Draft::apply(options, dequeue)))
}

/// Claims one message from each of 2 to 32 `queues`, all with the same value for the tag `on`, or
/// none and returns LQ_EMPTY. They come in the order of `queues`. Two joiners never deadlock or
/// split a set. `options` cannot have a match, a prefix or an id.
///
/// Ownership: release `*messages` with lq_message_list_free().
/// Errors: LQ_INTERRUPTED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_join(
    txn: Option<&mut lq_txn>,
    queues: *const Text,
    count: usize,
    on: Text,
    options: Option<&lq_dequeue_options>,
    messages: New<lq_message_list>,
    error: New<lq_error>,
) -> lq_status {
    let join = |options: &_| {
        // SAFETY: the header's contract.
        let queues = unsafe { names_at(queues, count, "queues", MAX_JOINED_QUEUES) }?;
        Ok(begun(txn)?.join(&queues, on.get("on")?, options)?.map(lq_message_list::from))
    };
    boundary(error, || messages.find("messages", || Draft::apply(options, join)))
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_dequeue_options_new() -> Box<lq_dequeue_options> {
    Box::default()
}

/// Waits this long, or LQ_FOREVER, for something to claim.
#[unsafe(no_mangle)]
pub extern "C" fn lq_dequeue_options_set_wait_ms(
    options: Option<&mut lq_dequeue_options>,
    wait_ms: i64,
) {
    Draft::edit(options, |it| Ok(it.wait(duration(wait_ms, "wait_ms")?)));
}

/// Ends the claim after this long, even if its process lives, unless lq_extend() renews it.
#[unsafe(no_mangle)]
pub extern "C" fn lq_dequeue_options_set_lease_ms(
    options: Option<&mut lq_dequeue_options>,
    lease_ms: i64,
) {
    Draft::edit(options, |it| Ok(it.lease(duration(lease_ms, "lease_ms")?)));
}

/// Takes only messages whose tag `key` is exactly `value`. All conditions must hold.
#[unsafe(no_mangle)]
pub extern "C" fn lq_dequeue_options_add_match(
    options: Option<&mut lq_dequeue_options>,
    key: Text,
    value: Text,
) {
    Draft::edit(options, |it| Ok(it.matching(key.get("key")?, value.get("value")?)));
}

/// Takes only messages whose tag `key` starts with `prefix`.
#[unsafe(no_mangle)]
pub extern "C" fn lq_dequeue_options_add_prefix(
    options: Option<&mut lq_dequeue_options>,
    key: Text,
    prefix: Text,
) {
    Draft::edit(options, |it| Ok(it.prefix(key.get("key")?, prefix.get("prefix")?)));
}

/// Takes only the message with this id, once it is ready. The call searches the queue for it, and
/// fails with LQ_NOT_FOUND if it is not there.
#[unsafe(no_mangle)]
pub extern "C" fn lq_dequeue_options_set_id(options: Option<&mut lq_dequeue_options>, id: Text) {
    Draft::edit(options, |it| Ok(it.id(id.get("id")?.parse()?)));
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_dequeue_options_free(options: Option<Box<lq_dequeue_options>>) {
    drop(options);
}
