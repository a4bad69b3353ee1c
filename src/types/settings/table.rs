//! The one table of settings. A new row reaches every language, `lq`, the tree, remote stores and
//! exports. It is stored by name, as a feature of format 2 that has the same name.

use std::borrow::Cow;
use std::time::Duration;

use super::value::{SettingKind, SettingValue};
use crate::error::{Error, Result};
use crate::types::{DEFAULT_MAX_BACKOFF, JOB_BACKOFF, JOB_MAX_ATTEMPTS};

pub const DEFAULT_MAX_ATTEMPTS: u32 = 20;
pub const DEFAULT_DEDUP_WINDOW: Duration = Duration::from_secs(24 * 3600);

pub const DROP_OLDEST: &str = "drop_oldest";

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
        help: "Attempts before a message moves to QUEUE.dead (for workers, 5)",
    },
    SettingSpec {
        name: "backoff",
        kind: SettingKind::Duration,
        default: SettingValue::Duration(Duration::ZERO),
        help: "The pause after a first failure, which doubles (for workers, 1s)",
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
    SettingSpec {
        name: "group_limit",
        kind: SettingKind::Count { max: u64::MAX },
        default: SettingValue::Count(1),
        help: "The most claims at once in one group",
    },
    SettingSpec {
        name: "max_claimed",
        kind: SettingKind::Count { max: u64::MAX },
        default: SettingValue::Count(0),
        help: "The most claims at once in the queue, over all processes",
    },
    SettingSpec {
        name: "rate",
        kind: SettingKind::Rate,
        default: SettingValue::Text(Cow::Borrowed("off")),
        help: "The most claims in any window of time, such as 5/s or 100/10m",
    },
    SettingSpec {
        name: "overflow",
        kind: SettingKind::Choice(&["reject", DROP_OLDEST]),
        default: SettingValue::Text(Cow::Borrowed("reject")),
        help: "At max_length, reject the enqueue, or drop_oldest ready message",
    },
    SettingSpec {
        name: "copy_to",
        kind: SettingKind::Queues,
        default: SettingValue::Queues(Vec::new()),
        help: "Queues that each get a copy of every enqueue, such as audit,search",
    },
    SettingSpec {
        name: "worker_max_attempts",
        kind: SettingKind::Count { max: u32::MAX as u64 },
        default: SettingValue::Count(JOB_MAX_ATTEMPTS as u64),
        help: "What max_attempts is for a worker's failed job",
    },
    SettingSpec {
        name: "worker_backoff",
        kind: SettingKind::Duration,
        default: SettingValue::Duration(JOB_BACKOFF),
        help: "What backoff is for a worker's failed job",
    },
];

impl SettingSpec {
    pub fn find(name: &str) -> Option<&'static Self> {
        SETTINGS.iter().find(|spec| spec.name == name)
    }

    /// If this row only reports what another setting is for workers, the name of that one.
    pub fn reports_on(&self) -> Option<&'static str> {
        self.name.strip_prefix("worker_")
    }

    /// Those that can be set.
    pub fn settable() -> impl Iterator<Item = &'static Self> {
        SETTINGS.iter().filter(|spec| spec.reports_on().is_none())
    }

    /// Finds a setting by its name as somebody typed it.
    pub fn named(name: &str) -> Result<&'static Self> {
        let name = name.trim().to_lowercase().replace('-', "_");
        Self::find(&name).ok_or_else(|| {
            let names: Vec<&str> = Self::settable().map(|spec| spec.name).collect();
            let names = names.join(", ");
            Error::invalid(format_args!("there is no setting {name:?}; a queue has {names}"))
        })
    }
}
