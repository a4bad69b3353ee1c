//! A queue's settings: their defaults, their text form, and the retry policy that follows from them.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::storage::{Micros, micros};

const DEFAULT_MAX_ATTEMPTS: u32 = 20;
pub const DEFAULT_MAX_BACKOFF: Duration = Duration::from_secs(3600);
const DEFAULT_DEDUP_WINDOW: Duration = Duration::from_secs(24 * 3600);
/// What a worker's failed job gets where its queue says nothing.
const JOB_MAX_ATTEMPTS: u32 = 5;
pub const JOB_BACKOFF: Duration = Duration::from_secs(1);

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

/// What has been chosen for a queue, as it is stored.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Chosen {
    max_attempts: Option<u32>,
    backoff: Option<Micros>,
    max_backoff: Option<Micros>,
    lease: Option<Micros>,
    max_length: Option<u64>,
    dedup_window: Option<Micros>,
    pub paused: bool,
}

impl Chosen {
    pub fn apply(&mut self, setting: Setting) {
        match setting {
            Setting::MaxAttempts(count) => self.max_attempts = count,
            Setting::Backoff(time) => self.backoff = time.map(micros),
            Setting::MaxBackoff(time) => self.max_backoff = time.map(micros),
            Setting::Lease(time) => self.lease = time.map(micros),
            Setting::MaxLength(count) => self.max_length = count,
            Setting::DedupWindow(time) => self.dedup_window = time.map(micros),
            Setting::Paused(paused) => self.paused = paused,
        }
    }

    /// The settings that `apply` makes this of.
    #[cfg(feature = "cli")]
    pub fn settings(&self) -> Vec<Setting> {
        let time = |chosen: Option<Micros>| chosen.map(Duration::from_micros);
        vec![
            Setting::MaxAttempts(self.max_attempts),
            Setting::Backoff(time(self.backoff)),
            Setting::MaxBackoff(time(self.max_backoff)),
            Setting::Lease(time(self.lease)),
            Setting::MaxLength(self.max_length),
            Setting::DedupWindow(time(self.dedup_window)),
            Setting::Paused(self.paused),
        ]
    }

    pub fn lease(&self) -> Option<Micros> {
        self.lease.filter(|&lease| lease > 0)
    }

    pub fn max_length(&self) -> Option<u64> {
        self.max_length.filter(|&length| length > 0)
    }

    pub fn dedup_window(&self) -> Micros {
        self.dedup_window.unwrap_or(micros(DEFAULT_DEDUP_WINDOW))
    }

    pub fn in_force(&self, is_dead_queue: bool) -> Settings {
        let time = |chosen: Option<Micros>| chosen.map(Duration::from_micros);
        let max_attempts = self.max_attempts.unwrap_or(DEFAULT_MAX_ATTEMPTS);
        Settings {
            max_attempts: if is_dead_queue { 0 } else { max_attempts },
            backoff: time(self.backoff).unwrap_or_default(),
            max_backoff: time(self.max_backoff).unwrap_or(DEFAULT_MAX_BACKOFF),
            lease: time(self.lease).unwrap_or_default(),
            max_length: self.max_length.unwrap_or(0),
            dedup_window: Duration::from_micros(self.dedup_window()),
            paused: self.paused,
        }
    }

    /// The same, with a worker's stricter defaults.
    pub fn for_failed_job(&self) -> Self {
        Self {
            max_attempts: self.max_attempts.or(Some(JOB_MAX_ATTEMPTS)),
            backoff: self.backoff.or(Some(micros(JOB_BACKOFF))),
            ..self.clone()
        }
    }
}

/// The pause after `failures` attempts. `noise` is any well-mixed number.
pub fn pause_after(failures: u32, backoff: Duration, cap: Duration, noise: u64) -> Micros {
    let doubled = micros(backoff).saturating_mul(1 << failures.saturating_sub(1).min(63));
    let full = if cap.is_zero() { doubled } else { doubled.min(micros(cap)) };
    full - noise % (full / 2 + 1)
}

#[cfg(feature = "cli")]
impl Settings {
    /// A line for each, which parses back as a `Setting`.
    pub(crate) fn to_lines(&self) -> String {
        let Self { max_attempts, max_length, paused, .. } = self;
        let [backoff, max_backoff, lease, dedup_window] =
            [self.backoff, self.max_backoff, self.lease, self.dedup_window].map(exactly);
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

/// Reads a duration as people type it: `90`, `1.5`, `90s`, `1m30s`, `2 Hours`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    // Lower case also makes "5M" minutes, where humantime would take months.
    let plain = text.trim().to_lowercase();
    let seconds = plain.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.or_else(|| humantime::parse_duration(&plain).ok()).ok_or_else(|| {
        Error::invalid(format_args!("{text:?} is not a duration such as 500ms, 90s, 1m30s or 2h"))
    })
}

/// A duration in full, in a form that `parse_duration` takes back.
#[cfg(feature = "cli")]
pub fn exactly(duration: Duration) -> String {
    humantime::format_duration(duration).to_string().replace(' ', "")
}
