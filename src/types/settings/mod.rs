//! A queue's settings: their defaults, and their text form.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::parse_duration;
use crate::error::{Error, Result};

pub const DEFAULT_MAX_ATTEMPTS: u32 = 20;
pub const DEFAULT_DEDUP_WINDOW: Duration = Duration::from_secs(24 * 3600);

/// The settings in force for a queue. Zero turns a setting off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Settings {
    /// After this many attempts a message moves to the dead queue. Default 20.
    pub max_attempts: u32,
    /// The pause after a first failed attempt. It doubles with each further one, and is then
    /// shortened at random by up to half. Off by default.
    pub backoff: Duration,
    /// The longest that `backoff` grows to. Default one hour.
    pub max_backoff: Duration,
    /// The lease of a claim whose dequeue names none. Off by default.
    pub lease: Duration,
    /// The most messages that the queue holds, in any state. Off by default.
    pub max_length: u64,
    /// How long an enqueue's `key` is remembered. Default 24 hours.
    pub dedup_window: Duration,
    /// Whether dequeues find nothing. Enqueues go on.
    pub paused: bool,
}

/// A change to one of a queue's [`Settings`]. `None` restores the default.
///
/// It parses from text such as `max_attempts=5`, `backoff=1m30s`, `paused=yes` and `lease=default`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Setting {
    /// See [`Settings::max_attempts`].
    MaxAttempts(Option<u32>),
    /// See [`Settings::backoff`].
    Backoff(Option<Duration>),
    /// See [`Settings::max_backoff`].
    MaxBackoff(Option<Duration>),
    /// See [`Settings::lease`].
    Lease(Option<Duration>),
    /// See [`Settings::max_length`].
    MaxLength(Option<u64>),
    /// See [`Settings::dedup_window`].
    DedupWindow(Option<Duration>),
    /// See [`Settings::paused`].
    Paused(bool),
}

#[cfg(feature = "cli")]
impl Settings {
    /// A line for each, which parses back as a `Setting`.
    pub(crate) fn to_lines(&self) -> String {
        let Self { max_attempts, max_length, paused, .. } = self;
        let [backoff, max_backoff, lease, dedup_window] =
            [self.backoff, self.max_backoff, self.lease, self.dedup_window].map(super::exactly);
        format!(
            "max_attempts={max_attempts}\nbackoff={backoff}\nmax_backoff={max_backoff}\nlease={lease}\n\
             max_length={max_length}\ndedup_window={dedup_window}\npaused={paused}\n"
        )
    }
}

impl FromStr for Setting {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((name, value)) = text.split_once('=') else {
            return Err(Error::invalid(format_args!(
                "{text:?} is not a setting; write NAME=VALUE, such as max_attempts=5"
            )));
        };
        let (name, value) = (name.trim().to_lowercase().replace('-', "_"), value.trim());
        let setting = match name.as_str() {
            "max_attempts" => optional(value, parse_count).map(Self::MaxAttempts),
            "backoff" => optional(value, parse_duration).map(Self::Backoff),
            "max_backoff" => optional(value, parse_duration).map(Self::MaxBackoff),
            "lease" => optional(value, parse_duration).map(Self::Lease),
            "max_length" => optional(value, parse_count).map(Self::MaxLength),
            "dedup_window" => optional(value, parse_duration).map(Self::DedupWindow),
            "paused" => optional(value, parse_switch).map(|on| Self::Paused(on.unwrap_or(false))),
            _ => {
                return Err(Error::invalid(format_args!(
                    "there is no setting {name:?}; a queue has max_attempts, backoff, \
                     max_backoff, lease, max_length, dedup_window and paused"
                )));
            }
        };
        setting.map_err(|error| error.during(name))
    }
}

fn optional<T>(value: &str, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
    match value.to_lowercase().as_str() {
        "default" => Ok(None),
        "none" | "off" => parse("0").map(Some),
        _ => parse(value).map(Some),
    }
}

fn parse_count<T: FromStr<Err = std::num::ParseIntError>>(text: &str) -> Result<T> {
    text.parse().map_err(|cause| {
        Error::invalid(format_args!(
            "{text:?} is not a count such as 5, or 0 for no limit: {cause}"
        ))
    })
}

fn parse_switch(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "0" => Ok(false),
        _ => Err(Error::invalid(format_args!("{text:?} is neither true nor false"))),
    }
}
