//! A message, as every command shows one.

use serde::{Serialize, Serializer};

use super::json::{BytesField, Timestamp};
use super::output::{Cell, Row, cell, optional_cell};
use super::text;
use crate::{Message, MessageId, Tags};

#[derive(Serialize)]
pub struct MessageRow {
    #[serde(serialize_with = "as_text")]
    id: MessageId,
    queue: String,
    priority: i32,
    attempt: u32,
    enqueued_at: Timestamp,
    due_at: Option<Timestamp>,
    tags: Tags,
    #[serde(flatten)]
    body: BytesField,
}

fn as_text<S: Serializer>(id: &MessageId, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(id)
}

impl From<Message> for MessageRow {
    fn from(message: Message) -> Self {
        Self {
            id: message.id,
            queue: message.queue,
            priority: message.priority,
            attempt: message.attempt,
            enqueued_at: Timestamp(message.enqueued_at),
            due_at: message.due_at.map(Timestamp),
            tags: message.tags,
            body: BytesField("body", message.body),
        }
    }
}

impl Row for MessageRow {
    const HEADINGS: &[&str] =
        &["ID", "QUEUE", "PRIORITY", "ATTEMPT", "AGE", "DUE", "BYTES", "TAGS", "BODY"];

    fn cells(&self) -> Vec<Cell<'_>> {
        vec![
            cell(self.id),
            cell(&self.queue),
            cell(self.priority),
            cell(self.attempt),
            cell(text::roughly(self.enqueued_at.age())),
            optional_cell(self.due_at.as_ref().map(Timestamp::time_left).map(text::roughly)),
            cell(self.body.1.len()),
            optional_cell((!self.tags.is_empty()).then(|| text::tags(&self.tags))),
            text::preview(&self.body.1),
        ]
    }
}
