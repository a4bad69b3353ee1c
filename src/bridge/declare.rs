//! Creates a remote queue if it is missing, and checks the type of one that exists.
//!
//! AMQP has no way to ask a queue's type but to declare it with all the arguments that it has.
//! So each refusal is read for the argument that was missing, and the declaration is repeated.

use lapin::ErrorKind::ProtocolError;
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable, ShortString};

use super::connection::BrokerConnection;
use crate::{Error, ErrorKind, Result};

const TYPE_ARGUMENT: &str = "x-queue-type";
const NOT_FOUND: u16 = 404;

pub enum QueueType {
    /// Durable, and of the quorum type.
    Quorum,
    /// The queue exists, and the broker will not say more, for this reason.
    Unknown(&'static str),
}

/// Fails with `Invalid` if `queue` is known to be of another type.
pub fn declare(broker: &BrokerConnection, queue: &ShortString) -> Result<QueueType> {
    let options = QueueDeclareOptions { durable: true, ..Default::default() };
    let mut arguments = FieldTable::default();
    arguments.insert(TYPE_ARGUMENT.into(), AMQPValue::LongString("quorum".into()));
    loop {
        let channel = broker.channel()?;
        let declared =
            broker.wait(channel.queue_declare(queue.clone(), options, arguments.clone()));
        let Err(error) = declared else { return Ok(QueueType::Quorum) };
        if error.kind() == ErrorKind::Denied && exists(broker, queue)? {
            return Ok(QueueType::Unknown("this user may not declare it"));
        }
        let refusal = error.to_string();
        let Some(name) = differing_argument(&refusal).filter(|name| is_optional(name)) else {
            return Err(unusable(queue, error));
        };
        match current_value(&refusal) {
            Some(value) if !arguments.contains_key(name) => arguments.insert(name.into(), value),
            // The broker cuts its text at 255 bytes, which long names use up.
            _ => return Ok(QueueType::Unknown("the broker does not give its arguments in full")),
        };
    }
}

/// A passive declaration needs no `configure` permission.
fn exists(broker: &BrokerConnection, queue: &ShortString) -> Result<bool> {
    let options = QueueDeclareOptions { passive: true, ..Default::default() };
    let channel = broker.channel()?;
    let is_missing = |error: &lapin::Error| match error.kind() {
        ProtocolError(refusal) => refusal.get_id() == NOT_FOUND,
        _ => false,
    };
    broker.wait(async {
        match channel.queue_declare(queue.clone(), options, FieldTable::default()).await {
            Err(error) if is_missing(&error) => Ok(false),
            found => found.map(|_| true),
        }
    })
}

fn unusable(queue: &ShortString, cause: Error) -> Error {
    cause.during(format_args!("cannot use {:?} as a quorum queue", queue.as_str()))
}

/// Whether a quorum queue can have any value for it, as it cannot for `durable` or `auto_delete`.
fn is_optional(argument: &str) -> bool {
    argument.starts_with("x-") && argument != TYPE_ARGUMENT
}

/// Reads "inequivalent arg 'x-max-length' for queue 'q' in vhost '/': ...".
fn differing_argument(refusal: &str) -> Option<&str> {
    Some(refusal.split_once("inequivalent arg '")?.1.split_once('\'')?.0)
}

/// Reads "...: received none but current is the value '10' of type 'long'".
fn current_value(refusal: &str) -> Option<AMQPValue> {
    let current = refusal.split_once("received none but current is the value '")?.1;
    Some(match current.strip_suffix('\'')?.rsplit_once("' of type '")? {
        (text, "longstr") => AMQPValue::LongString(text.into()),
        (text, "bool") => AMQPValue::Boolean(text.parse().ok()?),
        (text, _) => AMQPValue::LongLongInt(text.parse().ok()?),
    })
}
