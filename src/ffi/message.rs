//! Messages
//!
//! A message is a copy. It outlives its transaction and its store, and freeing it does nothing to
//! its claim.

use std::ffi::{c_char, c_void};
use std::sync::OnceLock;

use super::abi::{CText, Out, Text, lend_bytes, lend_text, unix_milliseconds};
use crate::{Failure, Message};

/// A message that was dequeued or peeked at.
pub struct lq_message {
    pub(super) message: Message,
    /// Made on first use, since many consumers want only the body.
    texts: OnceLock<Texts>,
}

/// Messages in order. The list owns them.
pub struct lq_message_list(Vec<lq_message>);

/// An attempt that counted against a message, or its rejection. The message owns it.
pub struct lq_failure {
    at_ms: i64,
    host: CText,
    pid: u32,
    cause: CText,
}

struct Texts {
    id: CText,
    queue: CText,
    tags: Vec<(CText, CText)>,
    group: Option<CText>,
    failures: Vec<lq_failure>,
}

impl lq_message {
    fn texts(&self) -> &Texts {
        let Message { id, queue, tags, group, failures, .. } = &self.message;
        let failure = |Failure { at, host, pid, cause }: &Failure| lq_failure {
            at_ms: unix_milliseconds(*at),
            host: CText::new(host),
            pid: *pid,
            cause: CText::new(cause),
        };
        self.texts.get_or_init(|| Texts {
            id: CText::new(id),
            queue: CText::new(queue),
            tags: tags.iter().map(|(key, value)| (CText::new(key), CText::new(value))).collect(),
            group: group.as_ref().map(CText::new),
            failures: failures.iter().map(failure).collect(),
        })
    }
}

impl From<Message> for lq_message {
    fn from(message: Message) -> Self {
        Self { message, texts: OnceLock::new() }
    }
}

impl From<Vec<Message>> for lq_message_list {
    fn from(messages: Vec<Message>) -> Self {
        Self(messages.into_iter().map(lq_message::from).collect())
    }
}

/// The bytes that were enqueued, with no NUL added. Sets `*length`, unless `length` is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn lq_message_body(
    message: Option<&lq_message>,
    length: Out<usize>,
) -> *const c_void {
    lend_bytes(message.map(|it| &*it.message.body), length)
}

/// Its UUIDv7, in 36 characters. It keeps this id when it is moved or dies.
#[unsafe(no_mangle)]
pub extern "C" fn lq_message_id(message: Option<&lq_message>) -> *const c_char {
    lend_text(message.map(|it| &it.texts().id))
}

/// The queue that it was found in.
#[unsafe(no_mangle)]
pub extern "C" fn lq_message_queue(message: Option<&lq_message>) -> *const c_char {
    lend_text(message.map(|it| &it.texts().queue))
}

/// The group that it was enqueued in, or NULL.
#[unsafe(no_mangle)]
pub extern "C" fn lq_message_group(message: Option<&lq_message>) -> *const c_char {
    lend_text(message.and_then(|it| it.texts().group.as_ref()))
}

/// Higher leaves first.
#[unsafe(no_mangle)]
pub extern "C" fn lq_message_priority(message: Option<&lq_message>) -> i32 {
    message.map_or(0, |it| it.message.priority)
}

/// 1 the first time that it is dequeued.
#[unsafe(no_mangle)]
pub extern "C" fn lq_message_attempt(message: Option<&lq_message>) -> u32 {
    message.map_or(0, |it| it.message.attempt)
}

/// When it entered its queue.
#[unsafe(no_mangle)]
pub extern "C" fn lq_message_enqueued_at_ms(message: Option<&lq_message>) -> i64 {
    message.map_or(0, |it| unix_milliseconds(it.message.enqueued_at))
}

/// When it will be ready, if lq_peek() found it delayed, or else 0.
#[unsafe(no_mangle)]
pub extern "C" fn lq_message_due_at_ms(message: Option<&lq_message>) -> i64 {
    message.and_then(|it| it.message.due_at).map_or(0, unix_milliseconds)
}

/// The value of the tag `key`, or NULL if it has none. A dead letter has the tag "lq.reason".
#[unsafe(no_mangle)]
pub extern "C" fn lq_message_tag(message: Option<&lq_message>, key: Text) -> *const c_char {
    let position = message
        .zip(key.bytes())
        .and_then(|(it, wanted)| it.message.tags.keys().position(|key| key.as_bytes() == wanted));
    position.map_or(lend_text(None), |index| lq_message_tag_value_at(message, index))
}

/// How many tags it has. They are numbered from 0, in the order of their keys.
#[unsafe(no_mangle)]
pub extern "C" fn lq_message_tag_count(message: Option<&lq_message>) -> usize {
    message.map_or(0, |it| it.message.tags.len())
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_message_tag_key_at(
    message: Option<&lq_message>,
    index: usize,
) -> *const c_char {
    lend_text(message.and_then(|it| it.texts().tags.get(index)).map(|(key, _)| key))
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_message_tag_value_at(
    message: Option<&lq_message>,
    index: usize,
) -> *const c_char {
    lend_text(message.and_then(|it| it.texts().tags.get(index)).map(|(_, value)| value))
}

/// How many of its failures it keeps: the last five, the oldest first.
#[unsafe(no_mangle)]
pub extern "C" fn lq_message_failure_count(message: Option<&lq_message>) -> usize {
    message.map_or(0, |it| it.message.failures.len())
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_message_failure_at(
    message: Option<&lq_message>,
    index: usize,
) -> Option<&lq_failure> {
    message?.texts().failures.get(index)
}

/// When the attempt ended.
#[unsafe(no_mangle)]
pub extern "C" fn lq_failure_at_ms(failure: Option<&lq_failure>) -> i64 {
    failure.map_or(0, |it| it.at_ms)
}

/// The machine of the process that had claimed the message.
#[unsafe(no_mangle)]
pub extern "C" fn lq_failure_host(failure: Option<&lq_failure>) -> *const c_char {
    lend_text(failure.map(|it| &it.host))
}

/// The id of that process.
#[unsafe(no_mangle)]
pub extern "C" fn lq_failure_pid(failure: Option<&lq_failure>) -> u32 {
    failure.map_or(0, |it| it.pid)
}

/// Why it failed, up to 64 KiB.
#[unsafe(no_mangle)]
pub extern "C" fn lq_failure_cause(failure: Option<&lq_failure>) -> *const c_char {
    lend_text(failure.map(|it| &it.cause))
}

/// Frees a message from lq_dequeue(). One in a list is freed with the list.
#[unsafe(no_mangle)]
pub extern "C" fn lq_message_free(message: Option<Box<lq_message>>) {
    drop(message);
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_message_list_count(list: Option<&lq_message_list>) -> usize {
    list.map_or(0, |list| list.0.len())
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_message_list_at(
    list: Option<&lq_message_list>,
    index: usize,
) -> Option<&lq_message> {
    list?.0.get(index)
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_message_list_free(list: Option<Box<lq_message_list>>) {
    drop(list);
}
