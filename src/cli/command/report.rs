//! How an execution of a command ended: its run's result or failure. Part of the format.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::spec::Seconds;
use crate::Value;
use crate::cli::json::Timestamp;
use crate::cli::process::{Exit, LastWords, shell_hint};
use crate::cli::text;
use crate::sys::child::describe;
use crate::sys::host_name;

/// A listing also makes one for a command that has not ended, of what is known.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub exit_status: Option<i32>,
    /// The number of the signal that killed it.
    pub signal: Option<i32>,
    /// Why it could not start, or was ended.
    pub error: Option<String>,
    pub host: Option<String>,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub duration_seconds: Option<Seconds>,
    pub cpu_seconds: Option<Seconds>,
    pub peak_memory_bytes: Option<u64>,
}

impl Report {
    pub fn new(
        exit: Option<Exit>,
        error: Option<String>,
        began: SystemTime,
        took: Duration,
    ) -> Self {
        let status = exit.map(|exit| exit.status());
        Self {
            exit_status: status.and_then(|status| status.code()),
            signal: status.and_then(|status| status.signal()),
            error,
            host: Some(host_name()),
            started_at: Some(Timestamp(began)),
            finished_at: Some(Timestamp(began + took)),
            duration_seconds: Some(Seconds(took)),
            cpu_seconds: exit.map(|exit| Seconds(exit.cpu)),
            peak_memory_bytes: exit.map(|exit| exit.peak_memory_bytes),
        }
    }

    /// Nothing is known of an outcome that is no report.
    pub fn read(outcome: &Value) -> Self {
        serde_json::from_slice(&outcome.bytes).unwrap_or_default()
    }

    pub fn is_a_success(&self) -> bool {
        self.exit_status == Some(0) && self.error.is_none()
    }

    pub fn status(&self) -> Option<ExitStatus> {
        self.exit_status.map(|code| code << 8).or(self.signal).map(ExitStatus::from_raw)
    }

    /// Such as "exit status 3".
    pub fn cause(&self) -> String {
        self.error.clone().or(self.status().map(describe)).unwrap_or_default()
    }

    pub fn to_value(&self, last_words: &LastWords) -> Value {
        let took = self.duration_seconds.filter(|_| self.error.is_none());
        let took = took.map(|it| format!(" after {}", text::briefly(it.0))).unwrap_or_default();
        let line =
            format!("{}{took} on {}", self.cause(), self.host.as_deref().unwrap_or_default());
        let preview = if self.is_a_success() { line } else { last_words.briefly_after(&line) };
        Value { preview, ..Value::json(serde_json::to_vec(self).expect("its keys are text")) }
    }
}

/// Why `program` could not be started in `directory`, given the number of the error.
pub fn why_not_started(program: &OsStr, directory: Option<&Path>, number: i32) -> String {
    let cause = io::Error::from_raw_os_error(number);
    let hint = if cause.kind() == io::ErrorKind::NotFound { shell_hint(program) } else { "" };
    match directory.filter(|directory| directory.join(".").metadata().is_err()) {
        Some(directory) => format!("cannot enter the directory {directory:?}: {cause}"),
        None => format!("cannot run {program:?}: {cause}{hint}"),
    }
}
