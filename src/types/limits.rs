//! The limits on names and sizes. Every input is checked here before it is kept anywhere.

use super::Micros;
use crate::error::{Error, ErrorKind, Result};

/// The longest body or table value, in bytes.
pub const MAX_BODY_BYTES: usize = 256 << 20;
pub const MAX_TRANSACTION_BYTES: usize = 1 << 30;
pub const MAX_OPERATIONS: usize = 1_000_000;
pub const MAX_TAG_VALUE_BYTES: usize = 255;
pub const MAX_JOINED_QUEUES: usize = 32;
pub const MAX_WAITED_QUEUES: usize = 256;
pub const MAX_COPIES: usize = 32;
const MAX_CAUSE_BYTES: usize = 64 << 10;
const MAX_NAME_BYTES: usize = 200;
const MAX_TAGS: usize = 32;
const MAX_TAG_KEY_BYTES: usize = 64;
pub const MAX_KEY_BYTES: usize = 400;

pub const DEAD_SUFFIX: &str = ".dead";
pub const RESERVED_PREFIX: &str = "lq.";

/// Refuses an `amount` of `unit` over `limit`.
pub fn check_size(what: &str, amount: usize, limit: usize, unit: &str) -> Result<()> {
    if amount <= limit {
        return Ok(());
    }
    let message = format_args!("{what} has {amount} {unit}, and the limit is {limit}");
    Err(Error::new(ErrorKind::TooLarge, message))
}

pub fn check_queue_name(name: &str) -> Result<()> {
    let stem = name.strip_suffix(DEAD_SUFFIX).unwrap_or(name);
    check_name("queue", name, stem.len())
}

/// Checks the name of a queue that a user is to change.
pub fn check_users_queue(name: &str) -> Result<()> {
    check_queue_name(name)?;
    check_not_reserved(name)
}

pub fn check_table_name(name: &str) -> Result<()> {
    check_name("table", name, name.len())
}

/// Checks the name of a run, a workflow or a signal.
pub fn check_journal_name(noun: &str, name: &str) -> Result<()> {
    check_name(noun, name, name.len())
}

fn check_name(noun: &str, name: &str, counted_bytes: usize) -> Result<()> {
    let fault = if counted_bytes > MAX_NAME_BYTES {
        return Err(Error::invalid(format_args!(
            "a {noun} name has {counted_bytes} bytes, and the limit is {MAX_NAME_BYTES}"
        )));
    } else if name.is_empty() {
        "be empty"
    } else if name == "." || name == ".." {
        "be \".\" or \"..\""
    } else if name.contains('/') {
        "contain \"/\""
    } else if name.contains(char::is_control) {
        "contain a control character"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format_args!("{name:?} is not a {noun} name, which cannot {fault}")))
}

/// Refuses to create or change a queue, table or tag whose name belongs to the library.
pub fn check_not_reserved(name: &str) -> Result<()> {
    if !name.starts_with(RESERVED_PREFIX) {
        return Ok(());
    }
    Err(Error::invalid(format_args!(
        "{name:?} is reserved: names that start with {RESERVED_PREFIX:?} are libqueue's own"
    )))
}

/// Leaves out of a listing the queues or tables that are libqueue's own, such as the journal's.
#[cfg(feature = "cli")]
pub fn users_own(mut names: Vec<String>) -> Vec<String> {
    names.retain(|name| !name.starts_with(RESERVED_PREFIX));
    names
}

/// An empty one is most likely an unset variable, and would put every message in one line.
pub fn check_group(group: &str) -> Result<()> {
    check_size("the group's name", group.len(), MAX_TAG_VALUE_BYTES, "bytes")?;
    if group.is_empty() {
        Err(Error::invalid("a group's name cannot be empty"))
    } else if group.contains('\0') {
        Err(Error::invalid(format_args!("the group {group:?} contains a NUL, and groups are text")))
    } else {
        Ok(())
    }
}

/// A cause is never grounds to refuse a call. One that is too long keeps its start and its end.
pub fn clip_cause(cause: &str) -> String {
    if cause.len() <= MAX_CAUSE_BYTES {
        return cause.into();
    }
    // Leaves room for the note, so that clipping again changes nothing.
    let half = MAX_CAUSE_BYTES / 2 - 32;
    let (start, end) =
        (cause.floor_char_boundary(half), cause.ceil_char_boundary(cause.len() - half));
    format!("{}\n[{} bytes left out]\n{}", &cause[..start], end - start, &cause[end..])
}

/// Checks a write to a table, and says how many bytes it adds to its transaction.
pub fn check_row(key: &[u8], value_bytes: usize) -> Result<usize> {
    check_size("the value", value_bytes, MAX_BODY_BYTES, "bytes")?;
    check_key(key).map(|()| key.len() + value_bytes)
}

pub fn check_transaction(operations: usize, bytes: usize) -> Result<()> {
    check_size("the transaction", operations, MAX_OPERATIONS, "operations")?;
    check_size("the transaction", bytes, MAX_TRANSACTION_BYTES, "bytes")
}

pub fn check_positive(name: &str, time: Option<Micros>) -> Result<Option<Micros>> {
    match time {
        Some(0) => Err(Error::invalid(format_args!("a {name} must be longer than zero"))),
        time => Ok(time),
    }
}

pub fn check_tags<'a>(tags: impl ExactSizeIterator<Item = (&'a str, &'a str)>) -> Result<()> {
    check_size("the list of tags", tags.len(), MAX_TAGS, "entries")?;
    tags.into_iter().try_for_each(|(key, value)| check_tag(key, value))
}

pub fn check_tag(key: &str, value: &str) -> Result<()> {
    check_size("a tag's key", key.len(), MAX_TAG_KEY_BYTES, "bytes")?;
    check_size("the value", value.len(), MAX_TAG_VALUE_BYTES, "bytes")
        .map_err(|error| error.during(format_args!("tag {key:?}")))?;
    if key.is_empty() {
        Err(Error::invalid("a tag's key cannot be empty"))
    } else if key.contains('\0') || value.contains('\0') {
        Err(Error::invalid(format_args!("tag {key:?} contains a NUL, and tags are text")))
    } else {
        Ok(())
    }
}

/// An empty one is most likely an unset variable, and would drop every message after the first.
pub fn check_dedup_key(key: &[u8]) -> Result<()> {
    if key.is_empty() { Err(Error::invalid("a dedup key cannot be empty")) } else { check_key(key) }
}

pub fn check_key(key: &[u8]) -> Result<()> {
    check_size("the key", key.len(), MAX_KEY_BYTES, "bytes")
}
