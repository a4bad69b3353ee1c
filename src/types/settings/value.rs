//! The kinds of setting, and their values as text.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use super::Rate;
use crate::error::{Error, Result};
use crate::types::limits::{MAX_COPIES, check_size, check_users_queue};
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
    /// One of a setting's choices, or a rate such as `5/s`. A rate can be `off`.
    Text(Cow<'static, str>),
    /// Some queues. As text, their names have commas between them.
    Queues(Vec<String>),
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
            Self::Text(text) => text.fmt(formatter),
            Self::Queues(names) => {
                // A last comma keeps a queue that is called "none" from reading as that word.
                let text = names.join(",");
                let is_misread = !names.is_empty() && (is_default(&text) || is_off(&text));
                write!(formatter, "{text}{}", if is_misread { "," } else { "" })
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum SettingKind {
    Count {
        max: u64,
    },
    Duration,
    Switch,
    Rate,
    /// One of these words.
    Choice(&'static [&'static str]),
    Queues,
}

/// After a colon, `lq config` says what the default is.
fn is_default(text: &str) -> bool {
    text.split(':').next().is_some_and(|word| word.eq_ignore_ascii_case("default"))
}

fn is_off(text: &str) -> bool {
    ["none", "off", "0"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

impl SettingKind {
    /// `None` stands for the default.
    pub fn parse(self, text: &str) -> Result<Option<SettingValue>> {
        // A language gives its list with a newline after each name, so a comma is not mistaken.
        if self == Self::Queues && text.contains('\n') {
            let names = SettingValue::Queues(text.lines().map(String::from).collect());
            return self.check(&names).map(|()| Some(names));
        }
        let text = text.trim();
        if is_default(text) {
            return Ok(None);
        }
        let word = if is_off(text) { "0".into() } else { text.to_lowercase() };
        let value = match (self, word.as_str()) {
            (Self::Count { .. }, _) => SettingValue::Count(word.parse().map_err(|cause| {
                Error::invalid(format_args!(
                    "{text:?} is not a count such as 5, or 0 for no limit: {cause}"
                ))
            })?),
            (Self::Duration, "forever") => SettingValue::Duration(Duration::MAX),
            (Self::Duration, "0") => SettingValue::Duration(Duration::ZERO),
            (Self::Duration, _) => SettingValue::Duration(parse_duration(text)?),
            (Self::Switch, "true" | "yes" | "on" | "1") => SettingValue::Switch(true),
            (Self::Switch, "false" | "no" | "0") => SettingValue::Switch(false),
            (Self::Switch, _) => {
                return Err(Error::invalid(format_args!("{text:?} is neither true nor false")));
            }
            (Self::Rate, "0") => SettingValue::Text("off".into()),
            (Self::Rate, _) => SettingValue::Text(text.parse::<Rate>()?.to_string().into()),
            (Self::Choice(choices), _) => {
                let chosen = choices.iter().find(|choice| **choice == word.replace('-', "_"));
                SettingValue::Text(Cow::Borrowed(chosen.ok_or_else(|| {
                    Error::invalid(format_args!("{text:?} is not {}", choices.join(" or ")))
                })?))
            }
            (Self::Queues, "0") => SettingValue::Queues(Vec::new()),
            (Self::Queues, _) => {
                let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
                SettingValue::Queues(names.map(String::from).collect())
            }
        };
        self.check(&value).map(|()| Some(value))
    }

    /// Only `parse` checks the words of a `Text`.
    pub(super) fn check(self, value: &SettingValue) -> Result<()> {
        match (self, value) {
            (Self::Count { max }, &SettingValue::Count(count)) if count > max => {
                Err(Error::invalid(format_args!("{count} is too large; the most is {max}")))
            }
            (Self::Queues, SettingValue::Queues(names)) => check_queues(names),
            (Self::Count { .. }, SettingValue::Count(_))
            | (Self::Duration, SettingValue::Duration(_))
            | (Self::Switch, SettingValue::Switch(_))
            | (Self::Rate | Self::Choice(_), SettingValue::Text(_)) => Ok(()),
            _ => Err(Error::invalid(format_args!("{value} is not a {}", self.name()))),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Count { .. } => "count",
            Self::Duration => "duration",
            Self::Switch => "switch",
            Self::Rate => "rate",
            Self::Choice(_) => "choice",
            Self::Queues => "list",
        }
    }
}

fn check_queues(names: &[String]) -> Result<()> {
    check_size("the list", names.len(), MAX_COPIES, "queues")?;
    for (at, name) in names.iter().enumerate() {
        check_users_queue(name)?;
        if name.contains(',') || name.trim() != name {
            return Err(Error::invalid(format_args!(
                "a list cannot hold {name:?}, which has a comma, or a space at one end"
            )));
        } else if names[..at].contains(name) {
            return Err(Error::invalid(format_args!("{name:?} is in the list twice")));
        }
    }
    Ok(())
}
