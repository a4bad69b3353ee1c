//! The kinds of setting, and their values as text.

use std::fmt;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::types::{exactly, parse_duration};

/// The value of a setting. It displays as `lq config` shows it, which is text that sets it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum SettingValue {
    /// A number of things. Zero means no limit.
    Count(u64),
    /// A length of time. Zero means off.
    Duration(Duration),
    /// On or off.
    Switch(bool),
}

impl SettingValue {
    pub(crate) fn as_count(&self) -> Option<u64> {
        if let Self::Count(count) = self { Some(*count) } else { None }
    }

    pub(crate) fn as_duration(&self) -> Option<Duration> {
        if let Self::Duration(time) = self { Some(*time) } else { None }
    }
}

impl fmt::Display for SettingValue {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Count(count) => count.fmt(formatter),
            Self::Duration(time) => exactly(*time).fmt(formatter),
            Self::Switch(is_on) => is_on.fmt(formatter),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum SettingKind {
    Count { max: u64 },
    Duration,
    Switch,
}

impl SettingKind {
    /// `None` stands for the default.
    pub(super) fn parse(self, text: &str) -> Result<Option<SettingValue>> {
        let text = text.trim();
        let word = text.to_lowercase();
        let value = match (self, word.as_str()) {
            (_, "default") => return Ok(None),
            (_, "none" | "off") => return self.parse("0"),
            (Self::Count { .. }, _) => SettingValue::Count(text.parse().map_err(|cause| {
                Error::invalid(format_args!(
                    "{text:?} is not a count such as 5, or 0 for no limit: {cause}"
                ))
            })?),
            (Self::Duration, "forever") => SettingValue::Duration(Duration::MAX),
            (Self::Duration, _) => SettingValue::Duration(parse_duration(text)?),
            (Self::Switch, "true" | "yes" | "on" | "1") => SettingValue::Switch(true),
            (Self::Switch, "false" | "no" | "0") => SettingValue::Switch(false),
            (Self::Switch, _) => {
                return Err(Error::invalid(format_args!("{text:?} is neither true nor false")));
            }
        };
        self.check(&value).map(|()| Some(value))
    }

    pub(super) fn check(self, value: &SettingValue) -> Result<()> {
        match (self, value) {
            (Self::Count { max }, &SettingValue::Count(count)) if count > max => {
                Err(Error::invalid(format_args!("{count} is too large; the most is {max}")))
            }
            (Self::Count { .. }, SettingValue::Count(_))
            | (Self::Duration, SettingValue::Duration(_))
            | (Self::Switch, SettingValue::Switch(_)) => Ok(()),
            _ => Err(Error::invalid(format_args!("{value} is not a {}", self.name()))),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Count { .. } => "count",
            Self::Duration => "duration",
            Self::Switch => "switch",
        }
    }
}
