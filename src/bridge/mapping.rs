//! A message's id, tags, group and priority as AMQP's properties, and back.

use std::collections::BTreeMap;

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use serde_json::Value as Json;
use uuid::Uuid;

use super::properties::{FrameMax, MAX_BYTES, RAW_HEADER, encode};
use crate::types::{GROUP_TAG, REASON_TAG};
use crate::{EnqueueOptions, Error, Message, MessageId, Result};

const PERSISTENT: u8 = 2;
/// Holds a priority that AMQP's one byte cannot.
const PRIORITY_HEADER: &str = "lq.priority";
/// Holds a `message_id` that is not a UUID.
const ID_TAG: &str = "message-id";
/// How the headers start in which RabbitMQ notes a message's travels.
const BROKERS_HEADERS: [&str; 5] =
    ["x-delivery-count", "x-acquired-count", "x-death", "x-first-death-", "x-last-death-"];
/// RabbitMQ takes headers of these names for lists of other queues to send copies to.
/// So each of these tags travels in the header beside it.
const RENAMED_TAGS: [(&str, &str); 2] = [("CC", "lq.tag.CC"), ("BCC", "lq.tag.BCC")];

type Get = fn(&BasicProperties) -> &Option<ShortString>;
type Set = fn(BasicProperties, ShortString) -> BasicProperties;

/// The properties that are tags of these names.
const TAGGED: [(&str, Get, Set); 4] = [
    ("content-type", BasicProperties::content_type, BasicProperties::with_content_type),
    ("content-encoding", BasicProperties::content_encoding, BasicProperties::with_content_encoding),
    ("correlation-id", BasicProperties::correlation_id, BasicProperties::with_correlation_id),
    ("reply-to", BasicProperties::reply_to, BasicProperties::with_reply_to),
];

pub fn to_properties(message: &Message) -> BasicProperties {
    let mut properties = BasicProperties::default()
        .with_delivery_mode(PERSISTENT)
        .with_message_id(message.id.to_string().into());
    let mut headers = FieldTable::default();
    for (key, value) in &message.tags {
        match TAGGED.iter().find(|(tag, ..)| tag == key) {
            Some((_, _, set)) => properties = set(properties, value.as_str().into()),
            None => _ = headers.insert(header_of(key).into(), text(value)),
        }
    }
    if let Some(group) = &message.group {
        headers.insert(GROUP_TAG.into(), text(group));
    }
    if message.priority != 0 {
        properties = properties.with_priority(message.priority.clamp(0, 255) as u8);
    }
    if u8::try_from(message.priority).is_err() {
        headers.insert(PRIORITY_HEADER.into(), AMQPValue::LongInt(message.priority));
    }
    properties.with_headers(headers)
}

/// The id that the message should keep, if it has one that can be kept, and all the rest.
pub fn from_properties(
    properties: &BasicProperties,
    frame_max: FrameMax,
) -> Result<(Option<MessageId>, EnqueueOptions)> {
    let mut options = EnqueueOptions::new();
    options.priority(properties.priority().unwrap_or(0).into());
    for (name, value) in properties.headers().iter().flatten() {
        let name = name.as_str();
        if name == REASON_TAG || BROKERS_HEADERS.iter().any(|start| name.starts_with(start)) {
            continue;
        }
        if name == RAW_HEADER {
            return Err(why_replaced(value, frame_max));
        }
        let fault = |fault| Error::invalid(format_args!("the header {name:?} is not {fault}"));
        let value = match to_json(value).ok_or_else(|| fault("UTF-8"))? {
            Json::String(text) => text,
            other => other.to_string(),
        };
        match name {
            PRIORITY_HEADER => options.priority(value.parse().map_err(|_| fault("a priority"))?),
            GROUP_TAG => options.group(value),
            _ => options.tag(tag_of(name), value),
        };
    }
    for (tag, get, _) in TAGGED {
        if let Some(value) = get(properties) {
            options.tag(tag, value.as_str());
        }
    }
    let Some(given) = properties.message_id().as_ref().filter(|id| !id.is_empty()) else {
        return Ok((None, options));
    };
    let given = given.as_str();
    let id = Uuid::try_parse(given).ok().map(MessageId::from_uuid);
    // Spelled in another way, it would not read the same as the id.
    let id = id.filter(|id| id.to_string() == given);
    if id.is_none() {
        options.tag(ID_TAG, given);
    }
    options.key(given);
    Ok((id, options))
}

fn header_of(tag: &str) -> &str {
    RENAMED_TAGS.iter().find(|(name, _)| *name == tag).map_or(tag, |(_, header)| header)
}

fn tag_of(header: &str) -> &str {
    RENAMED_TAGS.iter().find(|(_, name)| *name == header).map_or(header, |(tag, _)| tag)
}

/// Why a message arrived with `raw` in place of its properties.
fn why_replaced(raw: &AMQPValue, frame_max: FrameMax) -> Error {
    let limit = frame_max.raw_capacity(&BasicProperties::default());
    Error::invalid(match raw {
        AMQPValue::ByteArray(kept) if kept.len() == MAX_BYTES => {
            format!("its properties have {MAX_BYTES} bytes or more")
        }
        AMQPValue::ByteArray(kept) if kept.len() == limit => {
            "its properties are too large for the broker's frame_max".into()
        }
        _ => "a property, or the name of a header, is not UTF-8 or has a NUL".into(),
    })
}

/// The properties for a refused message. If `reason` does not fit beside the original ones, it
/// goes with as many of their bytes as do.
pub fn to_dead_letter(
    original: &BasicProperties,
    reason: &str,
    frame_max: FrameMax,
) -> Result<BasicProperties> {
    let letter = with_reason(original, reason);
    if frame_max.check(&letter).is_ok() {
        return Ok(letter);
    }
    let raw = match original.headers().as_ref().and_then(|all| all.inner().get(RAW_HEADER)) {
        Some(AMQPValue::ByteArray(raw)) => raw.as_slice().to_vec(),
        _ => encode(original)?,
    };
    Ok(frame_max.wrap(&raw, &with_reason(&BasicProperties::default(), reason)))
}

/// The same properties with `reason`, less those on which the broker would act a second time:
/// `expiration`, `user_id`, and the header that sends copies to other queues.
fn with_reason(original: &BasicProperties, reason: &str) -> BasicProperties {
    let mut headers: BTreeMap<_, _> =
        original.headers().clone().unwrap_or_default().inner().clone();
    headers.remove("CC");
    headers.insert(REASON_TAG.into(), text(reason));
    let mut letter =
        BasicProperties::default().with_delivery_mode(PERSISTENT).with_headers(headers.into());
    let others: [(Get, Set); 3] = [
        (BasicProperties::message_id, BasicProperties::with_message_id),
        (BasicProperties::kind, BasicProperties::with_type),
        (BasicProperties::app_id, BasicProperties::with_app_id),
    ];
    for (get, set) in TAGGED.map(|(_, get, set)| (get, set)).into_iter().chain(others) {
        if let Some(value) = get(original) {
            letter = set(letter, value.clone());
        }
    }
    if let Some(priority) = *original.priority() {
        letter = letter.with_priority(priority);
    }
    if let Some(timestamp) = *original.timestamp() {
        letter = letter.with_timestamp(timestamp);
    }
    letter
}

fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

/// None if there are bytes in it that are not text.
fn to_json(value: &AMQPValue) -> Option<Json> {
    Some(match value {
        AMQPValue::Void => Json::Null,
        AMQPValue::Boolean(value) => (*value).into(),
        AMQPValue::ShortShortInt(number) => (*number).into(),
        AMQPValue::ShortShortUInt(number) => (*number).into(),
        AMQPValue::ShortInt(number) => (*number).into(),
        AMQPValue::ShortUInt(number) => (*number).into(),
        AMQPValue::LongInt(number) => (*number).into(),
        AMQPValue::LongUInt(number) => (*number).into(),
        AMQPValue::LongLongInt(number) => (*number).into(),
        AMQPValue::Timestamp(seconds) => (*seconds).into(),
        AMQPValue::Float(number) => (*number).into(),
        AMQPValue::Double(number) => (*number).into(),
        AMQPValue::DecimalValue(decimal) => {
            (f64::from(decimal.value as i32) / 10f64.powi(decimal.scale.into())).into()
        }
        AMQPValue::ShortString(text) => text.as_str().into(),
        AMQPValue::LongString(text) => str::from_utf8(text.as_bytes()).ok()?.into(),
        AMQPValue::ByteArray(bytes) => str::from_utf8(bytes.as_slice()).ok()?.into(),
        AMQPValue::FieldArray(items) => items.into_iter().map(to_json).collect::<Option<_>>()?,
        AMQPValue::FieldTable(table) => {
            let entries = table.into_iter().map(|(key, it)| Some((key.to_string(), to_json(it)?)));
            Json::Object(entries.collect::<Option<_>>()?)
        }
    })
}
