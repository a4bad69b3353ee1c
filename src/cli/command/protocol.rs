//! What `lq step` and the execution of its script say to each other. A connection is one step.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::spec::Policy;

/// It has the socket's name, in the abstract namespace.
pub const SOCKET_VARIABLE: &str = "LQ_STEP_SOCKET";
/// Its value for the command of a step, whose own steps are parts of that one.
pub const INSIDE_A_STEP: &str = "none";

#[derive(Serialize, Deserialize)]
pub enum Request {
    Command {
        name: String,
        arguments: ByteBuf,
        policy: Policy,
        /// The files that the script has truncated for it.
        truncated: Vec<OsString>,
    },
    Sleep(Duration),
    Receive {
        name: String,
        timeout: Duration,
    },
    /// Follows `Execute`.
    Ended {
        transcript: ByteBuf,
        preview: String,
        verdict: Verdict,
    },
    /// Follows `Replay`, once what belongs in the log has been printed.
    Replayed,
    /// Follows either, if the step cannot be kept or given back as it was. It blocks the run.
    GiveUp(String),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Succeeded,
    Failed,
    /// No other attempt should follow.
    FailedForGood,
    TimedOut {
        limit: Duration,
        may_retry: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Execute {
        attempt: u32,
        idempotency_key: String,
        script: ScriptFiles,
    },
    Replay {
        transcript: ByteBuf,
        script: ScriptFiles,
    },
    /// Its value is JSON, or else bytes.
    Signal {
        value: ByteBuf,
        is_json: bool,
    },
    NoSignal,
    /// The step is in the journal, and another may begin.
    Over,
    Invalid(String),
}

/// What a step needs to know of its script's files.
#[derive(Clone, Serialize, Deserialize)]
pub struct ScriptFiles {
    /// The pipes to the log, by which a step can tell whether it has been redirected.
    pub log: [FileId; 2],
    /// Whether its stdout goes on from there to a file or a program, which needs all of it.
    pub is_stdout_used: bool,
    /// The latest that it has truncated for its steps.
    pub truncated: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FileId(Option<(u64, u64)>);

impl FileId {
    pub fn of(file: impl AsFd) -> Self {
        let metadata = file.as_fd().try_clone_to_owned().and_then(|it| File::from(it).metadata());
        Self(metadata.ok().map(|it| (it.dev(), it.ino())))
    }
}
