//! A queue's settings. `table` defines them, and everything else reads and writes them by name.
//!
//! The seven of format 1 also have a field in `Settings` and a case in `Setting`. Later ones do not.

mod rate;
mod table;
mod value;

use std::str::FromStr;
use std::time::Duration;

pub use rate::Rate;
use serde::{Deserialize, Serialize};
pub use table::{DEFAULT_DEDUP_WINDOW, DEFAULT_MAX_ATTEMPTS, DROP_OLDEST, SETTINGS, SettingSpec};
pub use value::{SettingKind, SettingValue};

use super::limits::DEAD_SUFFIX;
use crate::error::{Error, Result};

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
    /// The `max_attempts` of a worker's failed job, which is 5 unless that is set.
    #[serde(default)]
    pub worker_max_attempts: u32,
    /// The `backoff` of a worker's failed job, which is 1 s unless that is set.
    #[serde(default)]
    pub worker_backoff: Duration,
    /// Those that have no field, where they are not at their default.
    #[serde(skip)]
    pub(crate) others: Vec<(&'static str, SettingValue)>,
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

/// A change to any setting, whose value is of the setting's kind. `None` restores the default.
#[derive(Clone)]
pub struct SettingChange {
    pub spec: &'static SettingSpec,
    pub value: Option<SettingValue>,
}

impl Settings {
    /// Every setting by name, in the order of `lq config`.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, SettingValue)> {
        SETTINGS.iter().map(|spec| (spec.name, self.value_of(spec)))
    }

    pub(crate) fn value_of(&self, spec: &SettingSpec) -> SettingValue {
        match spec.name {
            "max_attempts" => SettingValue::Count(self.max_attempts.into()),
            "backoff" => SettingValue::Duration(self.backoff),
            "max_backoff" => SettingValue::Duration(self.max_backoff),
            "lease" => SettingValue::Duration(self.lease),
            "max_length" => SettingValue::Count(self.max_length),
            "dedup_window" => SettingValue::Duration(self.dedup_window),
            "paused" => SettingValue::Switch(self.paused),
            "worker_max_attempts" => SettingValue::Count(self.worker_max_attempts.into()),
            "worker_backoff" => SettingValue::Duration(self.worker_backoff),
            name => {
                let chosen = self.others.iter().find(|(other, _)| *other == name);
                chosen.map_or(&spec.default, |(_, value)| value).clone()
            }
        }
    }

    /// A line for each, which parses back as a `SettingChange` that changes nothing. Only a list
    /// can have a space in it, so a shell can pass the lines on as words.
    #[cfg(feature = "cli")]
    pub(crate) fn to_lines(&self) -> String {
        let line = |spec: &SettingSpec| {
            let (name, value) = (spec.name, self.value_of(spec));
            let of_workers = SETTINGS.iter().find(|other| other.reports_on() == Some(name));
            match of_workers.map(|it| self.value_of(it)).filter(|theirs| *theirs != value) {
                Some(theirs) => format!("{name}=default:{value},workers:{theirs}\n"),
                None => format!("{name}={value}\n"),
            }
        };
        SettingSpec::settable().map(line).collect()
    }
}

impl SettingChange {
    /// Reads a name and a value as people type them.
    pub fn parse(name: &str, value: &str) -> Result<Self> {
        let spec = SettingSpec::named(name)?;
        let value = spec.kind.parse(value).map_err(|error| error.during(spec.name))?;
        Ok(Self { spec, value })
    }

    pub fn new(spec: &'static SettingSpec, value: Option<SettingValue>) -> Result<Self> {
        if let Some(SettingValue::Text(text)) = &value {
            return Self::parse(spec.name, text);
        }
        let checked = value.as_ref().map_or(Ok(()), |value| spec.kind.check(value));
        checked.map(|()| Self { spec, value }).map_err(|error| error.during(spec.name))
    }

    /// Lets settings that were read be written back, whole or one by one. A workers' value cannot
    /// be set, but if both it and the setting that it reports on are at their defaults, that one
    /// was not set.
    pub fn without_reports(changes: &[Self]) -> Vec<Self> {
        let (mut kept, reports): (Vec<_>, Vec<_>) =
            changes.iter().cloned().partition(|change| change.spec.reports_on().is_none());
        for report in reports.iter().filter(|report| report.is_default()) {
            let source = report.spec.reports_on();
            let change = kept.iter_mut().find(|change| Some(change.spec.name) == source);
            if let Some(change) = change.filter(|change| change.is_default()) {
                change.value = None;
            }
        }
        kept
    }

    /// Refuses what makes no sense for this one queue.
    pub fn check_for(&self, queue: &str) -> Result<()> {
        match (self.spec.name, &self.value) {
            ("max_attempts", Some(SettingValue::Count(1..))) if queue.ends_with(DEAD_SUFFIX) => {
                Err(Error::invalid(format_args!(
                    "{queue:?} is a dead queue, which has no max_attempts"
                )))
            }
            ("copy_to", Some(SettingValue::Queues(names)))
                if names.iter().any(|it| it == queue) =>
            {
                Err(Error::invalid(format_args!("copy_to: {queue:?} cannot copy to itself")))
            }
            _ => Ok(()),
        }
    }

    pub fn is_default(&self) -> bool {
        self.value.as_ref().is_none_or(|value| *value == self.spec.default)
    }

    /// The value, as `parse` takes it.
    pub fn text(&self) -> String {
        self.value.as_ref().map_or("default".into(), SettingValue::to_string)
    }

    /// The same change, if it is to one of the settings of format 1.
    pub fn to_setting(&self) -> Option<Setting> {
        let count = self.value.as_ref().and_then(SettingValue::as_count);
        let time = self.value.as_ref().and_then(SettingValue::as_duration);
        Some(match self.spec.name {
            "max_attempts" => Setting::MaxAttempts(count.map(|count| count as u32)),
            "backoff" => Setting::Backoff(time),
            "max_backoff" => Setting::MaxBackoff(time),
            "lease" => Setting::Lease(time),
            "max_length" => Setting::MaxLength(count),
            "dedup_window" => Setting::DedupWindow(time),
            "paused" => Setting::Paused(self.value == Some(SettingValue::Switch(true))),
            _ => return None,
        })
    }
}

impl From<Setting> for SettingChange {
    fn from(setting: Setting) -> Self {
        use SettingValue::{Count, Duration, Switch};
        let (name, value) = match setting {
            Setting::MaxAttempts(count) => ("max_attempts", count.map(u64::from).map(Count)),
            Setting::Backoff(time) => ("backoff", time.map(Duration)),
            Setting::MaxBackoff(time) => ("max_backoff", time.map(Duration)),
            Setting::Lease(time) => ("lease", time.map(Duration)),
            Setting::MaxLength(count) => ("max_length", count.map(Count)),
            Setting::DedupWindow(time) => ("dedup_window", time.map(Duration)),
            Setting::Paused(paused) => ("paused", paused.then_some(Switch(true))),
        };
        Self { spec: SettingSpec::find(name).expect("the table has format 1's settings"), value }
    }
}

impl FromStr for SettingChange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, value) = text.split_once('=').ok_or_else(|| {
            Error::invalid(format_args!(
                "{text:?} is not a setting; write NAME=VALUE, such as max_attempts=5"
            ))
        })?;
        let change = Self::parse(name, value)?;
        match change.spec.reports_on() {
            Some(source) => Err(Error::invalid(format_args!("{name} follows {source}; set that"))),
            None => Ok(change),
        }
    }
}

impl FromStr for Setting {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let change: SettingChange = text.parse()?;
        change.to_setting().ok_or_else(|| {
            Error::invalid(format_args!("set {} with `configure_by_name`", change.spec.name))
        })
    }
}
