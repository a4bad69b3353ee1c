//! A message, as every command shows one.

use serde::{Serialize, Serializer};

use super::json::{BytesField, Timestamp};
use super::output::{Cell, Row, cell, optional_cell};
use super::text;
use crate::types::GROUP_TAG;
use crate::{Failure, Message, MessageId, Tags};

#[derive(Serialize)]
pub struct MessageRow {
    #[serde(serialize_with = "as_text")]
    id: MessageId,
    queue: String,
    priority: i32,
    attempt: u32,
    enqueued_at: Timestamp,
    due_at: Option<Timestamp>,
    group: Option<String>,
    tags: Tags,
    failures: Vec<FailureRow>,
    #[serde(flatten)]
    pub body: BytesField,
}

#[derive(Serialize)]
struct FailureRow {
    at: Timestamp,
    host: String,
    pid: u32,
    cause: String,
}

/// A message's failures in full, for a person.
pub fn describe_failures(message: &Message) -> String {
    let describe = |Failure { at, host, pid, cause }: &Failure| {
        let (at, host) = (humantime::format_rfc3339_seconds(*at), text::escape(host));
        let lines: String =
            text::escape_lines(cause).lines().map(|line| format!("    {line}\n")).collect();
        format!("\nFailed at {at} on {host}, pid {pid}:\n{lines}")
    };
    message.failures.iter().map(describe).collect()
}

fn as_text<S: Serializer>(id: &MessageId, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(id)
}

impl From<Message> for MessageRow {
    fn from(message: Message) -> Self {
        let failure =
            |Failure { at, host, pid, cause }| FailureRow { at: Timestamp(at), host, pid, cause };
        Self {
            id: message.id,
            queue: message.queue,
            priority: message.priority,
            attempt: message.attempt,
            enqueued_at: Timestamp(message.enqueued_at),
            due_at: message.due_at.map(Timestamp),
            group: message.group,
            tags: message.tags,
            failures: message.failures.into_iter().map(failure).collect(),
            body: BytesField("body", message.body),
        }
    }
}

impl Row for MessageRow {
    const HEADINGS: &[&str] =
        &["ID", "QUEUE", "PRIORITY", "ATTEMPT", "AGE", "DUE", "BYTES", "TAGS", "BODY"];

    fn cells(&self) -> Vec<Cell<'_>> {
        // Shown as the tag that --match takes for it.
        let mut tags = self.tags.clone();
        tags.extend(self.group.clone().map(|group| (GROUP_TAG.into(), group)));
        vec![
            cell(self.id),
            cell(&self.queue),
            cell(self.priority),
            cell(self.attempt),
            cell(text::roughly(self.enqueued_at.age())),
            optional_cell(self.due_at.as_ref().map(Timestamp::time_left).map(text::roughly)),
            cell(self.body.1.len()),
            optional_cell((!tags.is_empty()).then(|| text::tags(&tags))),
            text::preview(&self.body.1),
        ]
    }
}
