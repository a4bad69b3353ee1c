//! What can go wrong with a statement, and what that means to a caller.

use std::error::Error as _;
use std::io;

use serde::Deserialize;
use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::error::{Error, ErrorKind};
use crate::types::refusals::{self, Overflow};

/// What `lq.refuse` raises.
const REFUSED: &str = "LQ000";

pub enum Fault {
    /// The connection is of no more use, and the statement may or may not have been committed.
    Broken(String),
    /// It met a deadlock, or could not be serialized. Nothing happened.
    TryAgain(Error),
    Refused(Refusal),
    /// Nothing happened.
    Failed(Error),
}

/// The names and facts that the SQL passes to `lq.refuse`.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    Lost {},
    Conflict(String),
    Full(Overflow),
    BatchTooLarge(String, usize, usize),
    NoQueue(String),
    Claimed(String, u64),
    InUse(String),
    NoSession {},
    OtherStore {},
    NotEmpty {},
    SequenceTaken(u64),
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Lost {} => refusals::lost(),
            Refusal::Conflict(table) => refusals::table_has_changed(&table),
            Refusal::Full(overflow) => overflow.to_error(),
            Refusal::BatchTooLarge(queue, at_least, most) => {
                refusals::batch_is_too_large(&queue, at_least, most)
            }
            Refusal::NoQueue(queue) => refusals::no_such_queue(&queue),
            Refusal::Claimed(queue, count) => refusals::queue_has_claims(&queue, count),
            Refusal::InUse(queue) => refusals::queue_is_in_use(&queue),
            Refusal::NoSession {} => {
                disconnected("the session that holds this handle's claims has ended")
            }
            Refusal::OtherStore {} => {
                Error::invalid("the connection is to another database than the store's")
            }
            Refusal::NotEmpty {} => refusals::store_is_not_empty(),
            Refusal::SequenceTaken(sequence) => refusals::sequence_is_taken(sequence),
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Broken(cause) => disconnected(&cause),
            Fault::Refused(refusal) => refusal.into(),
            Fault::TryAgain(error) | Fault::Failed(error) => error,
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Self {
        Self::Broken(cause.to_string())
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(said) = error.as_db_error() else { return Self::Broken(describe(&error)) };
        let failure = |kind| Error::new(kind, format_args!("PostgreSQL says: {}", said.message()));
        let is_fatal = matches!(said.parsed_severity(), Some(Severity::Fatal | Severity::Panic));
        match said.code().code() {
            REFUSED => match serde_json::from_str(said.detail().unwrap_or_default()) {
                Ok(refusal) => Self::Refused(refusal),
                Err(_) => Self::Failed(failure(ErrorKind::Version)),
            },
            "40001" | "40P01" => Self::TryAgain(failure(ErrorKind::Busy)),
            // The primary has become a standby, or a pooler has lost it.
            code if is_fatal || code == "25006" || code.starts_with("08") => {
                Self::Broken(said.message().into())
            }
            _ if *said.code() == SqlState::LOCK_NOT_AVAILABLE => Self::Failed(Error::new(
                ErrorKind::Busy,
                "another transaction in PostgreSQL has held a lock of the store for 30 s; \
                 pg_stat_activity shows which",
            )),
            _ => Self::Failed(failure(kind_of(said))),
        }
    }
}

/// By the classes and codes in the appendix of PostgreSQL's manual.
pub fn kind_of(said: &DbError) -> ErrorKind {
    let code = said.code().code();
    match (code.get(..2).unwrap_or_default(), code) {
        ("28", _) | (_, "42501") => ErrorKind::Denied,
        ("3D", _) => ErrorKind::NotFound,
        (_, "53100") => ErrorKind::Full,
        ("54", _) => ErrorKind::TooLarge,
        ("22", _) => ErrorKind::Invalid,
        ("57", _) => ErrorKind::Busy,
        (_, "XX001" | "XX002") => ErrorKind::Corrupt,
        _ => ErrorKind::Io,
    }
}

pub fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(said), _) => said.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

fn disconnected(cause: &str) -> Error {
    Error::new(ErrorKind::Disconnected, format_args!("lost the connection to PostgreSQL: {cause}"))
}
