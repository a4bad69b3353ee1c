//! The one table of settings. A new row reaches every language, `lq`, the tree, remote stores and
//! exports. It is stored under a key of its own, as a feature of format 2 that has its name.

use std::time::Duration;

use super::value::{SettingKind, SettingValue};
use crate::error::{Error, Result};
use crate::types::DEFAULT_MAX_BACKOFF;

pub const DEFAULT_MAX_ATTEMPTS: u32 = 20;
pub const DEFAULT_DEDUP_WINDOW: Duration = Duration::from_secs(24 * 3600);

pub struct SettingSpec {
    pub name: &'static str,
    pub kind: SettingKind,
    pub default: SettingValue,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub help: &'static str,
}

pub static SETTINGS: &[SettingSpec] = &[
    SettingSpec {
        name: "max_attempts",
        kind: SettingKind::Count { max: u32::MAX as u64 },
        default: SettingValue::Count(DEFAULT_MAX_ATTEMPTS as u64),
        help: "Attempts before a message moves to QUEUE.dead (for lq work, 5)",
    },
    SettingSpec {
        name: "backoff",
        kind: SettingKind::Duration,
        default: SettingValue::Duration(Duration::ZERO),
        help: "The pause after a first failure, which doubles (for lq work, 1s)",
    },
    SettingSpec {
        name: "max_backoff",
        kind: SettingKind::Duration,
        default: SettingValue::Duration(DEFAULT_MAX_BACKOFF),
        help: "The longest that the pause grows to",
    },
    SettingSpec {
        name: "lease",
        kind: SettingKind::Duration,
        default: SettingValue::Duration(Duration::ZERO),
        help: "How long a claim lasts unless it is extended",
    },
    SettingSpec {
        name: "max_length",
        kind: SettingKind::Count { max: u64::MAX },
        default: SettingValue::Count(0),
        help: "The most messages that the queue holds",
    },
    SettingSpec {
        name: "dedup_window",
        kind: SettingKind::Duration,
        default: SettingValue::Duration(DEFAULT_DEDUP_WINDOW),
        help: "How long the key of an enqueue is remembered",
    },
    SettingSpec {
        name: "paused",
        kind: SettingKind::Switch,
        default: SettingValue::Switch(false),
        help: "Whether dequeues find nothing",
    },
    #[cfg(test)]
    SettingSpec {
        name: "trial",
        kind: SettingKind::Count { max: 100 },
        default: SettingValue::Count(7),
        help: "Shows the unit tests that a row is all that a setting needs",
    },
];

impl SettingSpec {
    pub fn find(name: &str) -> Option<&'static Self> {
        SETTINGS.iter().find(|spec| spec.name == name)
    }

    /// Finds a setting by its name as somebody typed it.
    pub fn named(name: &str) -> Result<&'static Self> {
        let name = name.trim().to_lowercase().replace('-', "_");
        Self::find(&name).ok_or_else(|| {
            let names: Vec<&str> = SETTINGS.iter().map(|spec| spec.name).collect();
            let names = names.join(", ");
            Error::invalid(format_args!("there is no setting {name:?}; a queue has {names}"))
        })
    }
}
