//! The one error type, whose kinds have the same names in every language.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// The result of every fallible call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to act on. More kinds may be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is wrong, or the call makes no sense in this state.
    Invalid,
    /// The thing named does not exist.
    NotFound,
    /// A claim has ended, so nothing of its transaction happened.
    Lost,
    /// What the transaction read has changed, or somebody else is in the way.
    Conflict,
    /// A queue is at its `max_length`, or the disk is full.
    Full,
    /// A size is past a fixed limit.
    TooLarge,
    /// A stopped process holds the store's lock. Nothing changed; try again.
    Busy,
    /// A workflow no longer makes the calls that its journal recorded.
    Diverged,
    /// The store's files are damaged.
    Corrupt,
    /// The store was written by a newer libqueue, or the call needs a newer format or server.
    Version,
    /// Permission was refused.
    Denied,
    /// The operating system reported a failure.
    Io,
    /// The connection to a remote store ended.
    Disconnected,
    /// The commit may or may not have happened. A retry is safe if its enqueues have a `key`.
    UnknownOutcome,
    /// [`Store::interrupt`](crate::Store::interrupt) ended a wait.
    Interrupted,
    /// An answer did not come in time.
    Timeout,
    /// A bug in libqueue.
    Internal,
    /// The run has been put aside until what it waits for happens. Unwind, and take the next one.
    Parked,
    /// The run cannot go on until somebody acts.
    Blocked,
    /// The run was cancelled.
    Cancelled,
    /// A step or a run ended in a failure.
    Failed,
}

impl ErrorKind {
    /// The kind's name in every language, such as `"too_large"`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::NotFound => "not_found",
            Self::Lost => "lost",
            Self::Conflict => "conflict",
            Self::Full => "full",
            Self::TooLarge => "too_large",
            Self::Busy => "busy",
            Self::Diverged => "diverged",
            Self::Corrupt => "corrupt",
            Self::Version => "version",
            Self::Denied => "denied",
            Self::Io => "io",
            Self::Disconnected => "disconnected",
            Self::UnknownOutcome => "unknown_outcome",
            Self::Interrupted => "interrupted",
            Self::Timeout => "timeout",
            Self::Internal => "internal",
            Self::Parked => "parked",
            Self::Blocked => "blocked",
            Self::Cancelled => "cancelled",
            Self::Failed => "failed",
        }
    }
}

/// How the message of a `Full` begins if a queue is the cause. Only kinds and messages reach a client.
pub(crate) const QUEUE_IS_FULL: &str = "cannot enqueue";

/// A failure: a kind for programs, and a message that tells people the cause and the remedy.
#[derive(Clone, thiserror::Error, Serialize, Deserialize)]
#[error("{}", .0.message)]
pub struct Error(Box<Details>);

/// Boxed, so that a `Result` is small. Nearly every call returns one.
#[derive(Clone, Serialize, Deserialize)]
struct Details {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Box::new(Details { kind, message: message.to_string() }))
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn corrupt(what: impl fmt::Display) -> Self {
        Self::new(
            ErrorKind::Corrupt,
            format_args!("the store is damaged: {what}; restore it from a backup"),
        )
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        self.kind() == ErrorKind::Full && !self.0.message.starts_with(QUEUE_IS_FULL)
    }

    /// Puts what was being attempted in front of the cause.
    pub(crate) fn during(self, attempt: impl fmt::Display) -> Self {
        Self::new(self.kind(), format_args!("{attempt}: {self}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Details { kind, message } = &*self.0;
        formatter.debug_struct("Error").field("kind", kind).field("message", message).finish()
    }
}

/// Turns an operating system's error into ours.
pub(crate) trait IoContext<T> {
    /// `action` completes "cannot ...".
    fn cannot(self, action: impl fmt::Display) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn cannot(self, action: impl fmt::Display) -> Result<T> {
        use io::ErrorKind as Os;
        self.map_err(|cause| {
            let kind = match cause.kind() {
                Os::StorageFull | Os::QuotaExceeded | Os::FileTooLarge => ErrorKind::Full,
                Os::PermissionDenied | Os::ReadOnlyFilesystem => ErrorKind::Denied,
                Os::NotADirectory | Os::InvalidFilename | Os::InvalidInput => ErrorKind::Invalid,
                _ => ErrorKind::Io,
            };
            Error::new(kind, format_args!("cannot {action}: {cause}"))
        })
    }
}
