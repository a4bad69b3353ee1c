//! Peeking, moving and deleting
//!
//! These calls leave claimed messages alone. Those that change a queue go in steps, so that other
//! processes keep working, and a failure leaves the earlier steps done. Their `count` is NULL, or
//! on success receives the number of messages.

use std::ffi::c_char;

use super::abi::{Draft, New, Out, Shared, Text, boundary, write_text};
use super::message::lq_message_list;
use super::status::{LQ_OK, lq_error, lq_status};
use super::store::{lq_store, opened};
use crate::Filter;

/// The room that a cursor needs, with its NUL.
pub const LQ_CURSOR_SIZE: usize = 64;

/// Conditions on a message. Every message passes a NULL filter.
pub type lq_filter = Draft<Filter>;

/// Reads a page of up to `limit` messages that pass `filter`, and claims nothing: first the ready,
/// in the order that they would leave, then the delayed, and then those that wait behind their
/// groups. A page is cut short at 16 MiB.
///
/// `from` is NULL or "" for the first page. `next` is NULL, or LQ_CURSOR_SIZE bytes that receive the
/// `from` of the next page, or "" after the last. They may be the same buffer.
///
/// Ownership: release `*messages` with lq_message_list_free().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lq_peek(
    store: Shared<lq_store>,
    queue: Text,
    filter: Option<&lq_filter>,
    from: Text,
    limit: usize,
    messages: New<lq_message_list>,
    next: *mut c_char,
    error: New<lq_error>,
) -> lq_status {
    let peek = |filter: &_| {
        let from = match from.bytes() {
            None | Some([]) => None,
            Some(_) => Some(from.get("from")?.parse()?),
        };
        let page = opened(store)?.peek(queue.get("queue")?, filter, from, limit)?;
        let cursor = page.next.map(|cursor| cursor.to_string()).unwrap_or_default();
        // SAFETY: the contract above. Nothing borrows `from` any more, so it may be the same buffer.
        unsafe { write_text(next, LQ_CURSOR_SIZE, cursor) };
        Ok(page.messages.into())
    };
    boundary(error, || messages.make("messages", || Draft::apply(filter, peek)))
}

/// Moves up to `limit` messages that pass `filter` (UINT64_MAX for all) to the end of `to`, in
/// order. They start again at attempt 1, and dead letters lose their "lq.reason".
///
/// Errors: LQ_FULL.
#[unsafe(no_mangle)]
pub extern "C" fn lq_move(
    store: Shared<lq_store>,
    from: Text,
    to: Text,
    filter: Option<&lq_filter>,
    limit: u64,
    count: Out<u64>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let (store, from, to) = (opened(store)?, from.get("from")?, to.get("to")?);
        let move_them = |filter: &_| store.move_messages(from, to, filter, Some(limit));
        count.set(Draft::apply(filter, move_them)?);
        Ok(LQ_OK)
    })
}

/// Deletes the messages of `queue` that pass `filter`.
#[unsafe(no_mangle)]
pub extern "C" fn lq_purge(
    store: Shared<lq_store>,
    queue: Text,
    filter: Option<&lq_filter>,
    count: Out<u64>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let (store, queue) = (opened(store)?, queue.get("queue")?);
        count.set(Draft::apply(filter, |filter| store.purge(queue, filter))?);
        Ok(LQ_OK)
    })
}

/// Deletes `queue` with its messages, settings and dedup keys. Its dead queue stays.
///
/// Errors: LQ_NOT_FOUND, LQ_CONFLICT while one of its messages is claimed.
#[unsafe(no_mangle)]
pub extern "C" fn lq_remove(
    store: Shared<lq_store>,
    queue: Text,
    count: Out<u64>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        count.set(opened(store)?.remove(queue.get("queue")?)?);
        Ok(LQ_OK)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_filter_new() -> Box<lq_filter> {
    Box::default()
}

/// Takes only messages whose tag `key` is exactly `value`. All conditions must hold.
#[unsafe(no_mangle)]
pub extern "C" fn lq_filter_add_match(filter: Option<&mut lq_filter>, key: Text, value: Text) {
    Draft::edit(filter, |it| Ok(it.matching(key.get("key")?, value.get("value")?)));
}

/// Takes only messages whose tag `key` starts with `prefix`.
#[unsafe(no_mangle)]
pub extern "C" fn lq_filter_add_prefix(filter: Option<&mut lq_filter>, key: Text, prefix: Text) {
    Draft::edit(filter, |it| Ok(it.prefix(key.get("key")?, prefix.get("prefix")?)));
}

/// Takes only the message with this id. The call searches the queue for it, and fails with
/// LQ_NOT_FOUND if it is not there, or LQ_CONFLICT if it is claimed.
#[unsafe(no_mangle)]
pub extern "C" fn lq_filter_set_id(filter: Option<&mut lq_filter>, id: Text) {
    Draft::edit(filter, |it| Ok(it.id(id.get("id")?.parse()?)));
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_filter_free(filter: Option<Box<lq_filter>>) {
    drop(filter);
}
