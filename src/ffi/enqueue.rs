//! Enqueueing

use std::ffi::{c_char, c_void};

use super::abi::{
    Draft, New, Shared, Text, body_at, boundary, duration, key_at, required, time, write_text,
};
use super::message::lq_message;
use super::status::{LQ_OK, lq_error, lq_status};
use super::store::{lq_store, opened};
use super::transaction::{begun, lq_txn};
use crate::EnqueueOptions;

/// The room that a message's id needs, with its NUL.
pub const LQ_ID_SIZE: usize = 37;

/// How to enqueue a message.
pub type lq_enqueue_options = Draft<EnqueueOptions>;

/// Adds a message to `queue` at the commit. Until then nobody sees it, not even this transaction.
/// A queue exists from its first use. `id` is NULL, or LQ_ID_SIZE bytes for the message's id.
///
/// Errors: LQ_TOO_LARGE (the body, a tag, the key or the transaction).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_enqueue(
    txn: Option<&mut lq_txn>,
    queue: Text,
    body: *const c_void,
    length: usize,
    options: Option<&lq_enqueue_options>,
    id: *mut c_char,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let (txn, queue) = (begun(txn)?, queue.get("queue")?);
        // SAFETY: the header's contract.
        let body = unsafe { body_at(body, length, "body") }?;
        let given = Draft::apply(options, |it| txn.enqueue(queue, body, it))?;
        // SAFETY: the contract above.
        unsafe { write_text(id, LQ_ID_SIZE, given) };
        Ok(LQ_OK)
    })
}

/// Enqueues one message in a transaction of its own.
///
/// Errors: those of lq_enqueue() and lq_commit().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_enqueue_now(
    store: Shared<lq_store>,
    queue: Text,
    body: *const c_void,
    length: usize,
    options: Option<&lq_enqueue_options>,
    id: *mut c_char,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let (store, queue) = (opened(store)?, queue.get("queue")?);
        // SAFETY: the header's contract.
        let body = unsafe { body_at(body, length, "body") }?;
        let given = Draft::apply(options, |it| store.enqueue(queue, body, it))?;
        // SAFETY: the contract of lq_enqueue().
        unsafe { write_text(id, LQ_ID_SIZE, given) };
        Ok(LQ_OK)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_enqueue_options_new() -> Box<lq_enqueue_options> {
    Box::default()
}

/// Adds a tag, or replaces its value.
#[unsafe(no_mangle)]
pub extern "C" fn lq_enqueue_options_set_tag(
    options: Option<&mut lq_enqueue_options>,
    key: Text,
    value: Text,
) {
    Draft::edit(options, |it| Ok(it.tag(key.get("key")?, value.get("value")?)));
}

/// Adds the tags of `message`, except those that libqueue gave it.
#[unsafe(no_mangle)]
pub extern "C" fn lq_enqueue_options_inherit_tags(
    options: Option<&mut lq_enqueue_options>,
    message: Option<&lq_message>,
) {
    Draft::edit(options, |it| Ok(it.inherit_tags(&required(message, "message")?.message.tags)));
}

/// Higher leaves first, and equals leave in the order of their commits. The default is 0.
#[unsafe(no_mangle)]
pub extern "C" fn lq_enqueue_options_set_priority(
    options: Option<&mut lq_enqueue_options>,
    priority: i32,
) {
    Draft::edit(options, |it| Ok(it.priority(priority)));
}

/// Keeps the message from being ready until this long after the commit.
#[unsafe(no_mangle)]
pub extern "C" fn lq_enqueue_options_set_delay_ms(
    options: Option<&mut lq_enqueue_options>,
    delay_ms: i64,
) {
    Draft::edit(options, |it| Ok(it.delay(duration(delay_ms, "delay_ms")?)));
}

/// Keeps the message from being ready before this instant. It cannot have a delay too.
#[unsafe(no_mangle)]
pub extern "C" fn lq_enqueue_options_set_at_ms(
    options: Option<&mut lq_enqueue_options>,
    at_ms: i64,
) {
    Draft::edit(options, |it| Ok(it.at(time(at_ms, "at_ms")?)));
}

/// Puts the message in a group, whose messages leave in the order of their commits, group_limit at
/// a time. One that is delayed or awaits a retry holds back the rest. Groups take turns.
#[unsafe(no_mangle)]
pub extern "C" fn lq_enqueue_options_set_group(
    options: Option<&mut lq_enqueue_options>,
    group: Text,
) {
    Draft::edit(options, |it| Ok(it.group(group.get("group")?)));
}

/// Sends the message to the dead queue if it is unclaimed this long after the commit, or later.
#[unsafe(no_mangle)]
pub extern "C" fn lq_enqueue_options_set_ttl_ms(
    options: Option<&mut lq_enqueue_options>,
    ttl_ms: i64,
) {
    Draft::edit(options, |it| Ok(it.ttl(duration(ttl_ms, "ttl_ms")?)));
}

/// Drops the message if one with this key was enqueued on the queue within its dedup_window, even
/// one that has since been consumed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_enqueue_options_set_key(
    options: Option<&mut lq_enqueue_options>,
    key: *const c_void,
    length: usize,
) {
    // SAFETY: the header's contract.
    let key = unsafe { key_at(key, length, "key") };
    Draft::edit(options, |it| Ok(it.key(key?)));
}

/// Makes the message take the place of the unclaimed one that has its key, if there is one. It is
/// then never dropped as a duplicate.
#[unsafe(no_mangle)]
pub extern "C" fn lq_enqueue_options_set_replace(
    options: Option<&mut lq_enqueue_options>,
    replace: bool,
) {
    Draft::edit(options, |it| Ok(it.replace(replace)));
}

/// Lets the commit wait this long for room in a queue that is at its max_length.
#[unsafe(no_mangle)]
pub extern "C" fn lq_enqueue_options_set_wait_ms(
    options: Option<&mut lq_enqueue_options>,
    wait_ms: i64,
) {
    Draft::edit(options, |it| Ok(it.wait(duration(wait_ms, "wait_ms")?)));
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_enqueue_options_free(options: Option<Box<lq_enqueue_options>>) {
    drop(options);
}
