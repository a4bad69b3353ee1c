//! Settings
//!
//! Settings belong to a queue, last as long as it does, and bind every process. Zero turns a
//! setting off, and LQ_DEFAULT restores its default. lq_settings_set() and lq_settings_get() reach
//! every setting by name, and some settings also have functions of their own.

use std::collections::BTreeMap;
use std::ffi::c_char;

use once_cell::race::OnceBox;

use super::abi::{CText, New, Shared, Text, boundary, duration, lend_text, milliseconds, required};
use super::status::{LQ_DEFAULT, LQ_FOREVER, LQ_OK, lq_error, lq_status};
use super::store::{lq_store, opened};
use crate::types::{SETTINGS, SettingChange, SettingKind, SettingSpec, SettingValue, micros};
use crate::{Error, Result};

/// A queue's settings, or changes to them. A getter returns what was last set in the object, else
/// what lq_get_settings() read, else LQ_DEFAULT (or false).
#[derive(Default)]
pub struct lq_settings {
    entries: BTreeMap<&'static str, Entry>,
    /// A call of lq_settings_set() that named no setting.
    mistake: Option<Error>,
}

struct Entry {
    /// For the setting's own getter.
    number: i64,
    text: CText,
    /// `None` if it was only read.
    change: Option<Result<SettingChange>>,
}

impl Entry {
    fn showing(value: Option<&SettingValue>) -> Self {
        let (number, text) = match value {
            None => (LQ_DEFAULT, "default".into()),
            Some(&SettingValue::Count(count)) => {
                (count.try_into().unwrap_or(i64::MAX), count.to_string())
            }
            Some(&SettingValue::Switch(is_on)) => (is_on.into(), is_on.to_string()),
            Some(&SettingValue::Duration(time)) => match milliseconds(time) {
                LQ_FOREVER => (LQ_FOREVER, "forever".into()),
                rounded => (rounded, (micros(time) as f64 / 1e6).to_string()),
            },
            Some(other) => (LQ_DEFAULT, other.to_string()),
        };
        Self { number, text: CText::new(text), change: None }
    }

    fn changing(change: Result<SettingChange>) -> Self {
        let shown = Self::showing(change.as_ref().ok().and_then(|change| change.value.as_ref()));
        Self { change: Some(change), ..shown }
    }
}

/// Counts are as they are, durations in milliseconds, and switches 0 or 1.
fn from_number(spec: &'static SettingSpec, number: i64) -> Result<SettingChange> {
    let name = spec.name;
    let value = match spec.kind {
        _ if number == LQ_DEFAULT => return SettingChange::new(spec, None),
        SettingKind::Duration => SettingValue::Duration(duration(number, &format!("{name}_ms"))?),
        SettingKind::Switch => SettingValue::Switch(number != 0),
        _ => SettingValue::Count(number.try_into().map_err(|_| {
            Error::invalid(format_args!(
                "{name} cannot be {number}; give a count, or 0 for no limit"
            ))
        })?),
    };
    SettingChange::new(spec, Some(value))
}

fn set_number(settings: Option<&mut lq_settings>, name: &str, number: i64) {
    if let (Some(settings), Some(spec)) = (settings, SettingSpec::find(name)) {
        let entry = Entry { number, ..Entry::changing(from_number(spec, number)) };
        settings.entries.insert(spec.name, entry);
    }
}

fn number(settings: Option<&lq_settings>, name: &str) -> i64 {
    settings.and_then(|it| it.entries.get(name)).map_or(LQ_DEFAULT, |entry| entry.number)
}

/// The name and the kind of each setting, to lend for ever.
fn descriptions() -> &'static [(CText, CText)] {
    // Unlike a `OnceLock`, it cannot be left locked by a fork.
    static ALL: OnceBox<Vec<(CText, CText)>> = OnceBox::new();
    let describe = |spec: &SettingSpec| (CText::new(spec.name), CText::new(spec.kind.name()));
    ALL.get_or_init(|| Box::new(SETTINGS.iter().map(describe).collect()))
}

/// Applies the changes that setters made to `settings`, all or none, and leaves the queue's other
/// settings as they are. Creates the queue if need be.
#[unsafe(no_mangle)]
pub extern "C" fn lq_configure(
    store: Shared<lq_store>,
    queue: Text,
    settings: Option<&lq_settings>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let lq_settings { entries, mistake } = required(settings, "settings")?;
        mistake.clone().map_or(Ok(()), Err)?;
        let changes = entries.values().filter_map(|entry| entry.change.clone());
        let changes = changes.collect::<Result<Vec<_>>>()?;
        opened(store)?.change_settings(queue.get("queue")?, &changes)?;
        Ok(LQ_OK)
    })
}

/// Reads the settings in force for `queue`. One that does not exist has the defaults.
///
/// Ownership: release `*settings` with lq_settings_free().
#[unsafe(no_mangle)]
pub extern "C" fn lq_get_settings(
    store: Shared<lq_store>,
    queue: Text,
    settings: New<lq_settings>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        settings.make("settings", || {
            let in_force = opened(store)?.settings(queue.get("queue")?)?;
            let entries = in_force.iter().map(|(name, value)| (name, Entry::showing(Some(&value))));
            Ok(lq_settings { entries: entries.collect(), mistake: None })
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_settings_new() -> Box<lq_settings> {
    Box::default()
}

/// The name of each setting that there is, for `index` from 0, and then NULL. It is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn lq_setting_name(index: usize) -> *const c_char {
    lend_text(descriptions().get(index).map(|(name, _)| name))
}

/// The kind of that setting: "count", "duration", "switch", "rate", "choice" or "list". More kinds
/// may be added.
#[unsafe(no_mangle)]
pub extern "C" fn lq_setting_kind(index: usize) -> *const c_char {
    lend_text(descriptions().get(index).map(|(_, kind)| kind))
}

/// Changes any setting, to a `value` as `lq config` takes it: "5", "1m30s", "true", "5/s",
/// "audit,search" or "default". The settings of flow control are group_limit, max_claimed, rate,
/// overflow and copy_to. lq_configure() reports a name or a value that is wrong.
#[unsafe(no_mangle)]
pub extern "C" fn lq_settings_set(settings: Option<&mut lq_settings>, name: Text, value: Text) {
    let Some(settings) = settings else { return };
    match name.get("name").and_then(SettingSpec::named) {
        Ok(spec) => {
            let change =
                value.get("value").and_then(|value| SettingChange::parse(spec.name, value));
            settings.entries.insert(spec.name, Entry::changing(change));
        }
        Err(mistake) => settings.mistake = Some(mistake),
    }
}

/// The value of any setting: a number, which for a duration is in seconds; "forever"; "true" or
/// "false"; "default"; or other text as lq_settings_set() takes it. NULL if the object has no value
/// of that name. worker_max_attempts and worker_backoff say what lq_fail() uses.
///
/// Ownership: it lasts until that setting is changed in `settings`, or `settings` is freed.
#[unsafe(no_mangle)]
pub extern "C" fn lq_settings_get(settings: Option<&lq_settings>, name: Text) -> *const c_char {
    let spec = name.get("name").and_then(SettingSpec::named).ok();
    let entry = settings.zip(spec).and_then(|(settings, spec)| settings.entries.get(spec.name));
    lend_text(entry.map(|entry| &entry.text))
}

/// After this many attempts a message moves to the dead queue. Default 20.
#[unsafe(no_mangle)]
pub extern "C" fn lq_settings_set_max_attempts(
    settings: Option<&mut lq_settings>,
    max_attempts: i64,
) {
    set_number(settings, "max_attempts", max_attempts);
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_settings_max_attempts(settings: Option<&lq_settings>) -> i64 {
    number(settings, "max_attempts")
}

/// The pause after a first failed attempt. It doubles with each further one, and is then shortened
/// at random by up to half. Off by default.
#[unsafe(no_mangle)]
pub extern "C" fn lq_settings_set_backoff_ms(settings: Option<&mut lq_settings>, backoff_ms: i64) {
    set_number(settings, "backoff", backoff_ms);
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_settings_backoff_ms(settings: Option<&lq_settings>) -> i64 {
    number(settings, "backoff")
}

/// The longest that the backoff grows to. Default one hour.
#[unsafe(no_mangle)]
pub extern "C" fn lq_settings_set_max_backoff_ms(
    settings: Option<&mut lq_settings>,
    max_backoff_ms: i64,
) {
    set_number(settings, "max_backoff", max_backoff_ms);
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_settings_max_backoff_ms(settings: Option<&lq_settings>) -> i64 {
    number(settings, "max_backoff")
}

/// The lease of a claim whose dequeue names none. Off by default.
#[unsafe(no_mangle)]
pub extern "C" fn lq_settings_set_lease_ms(settings: Option<&mut lq_settings>, lease_ms: i64) {
    set_number(settings, "lease", lease_ms);
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_settings_lease_ms(settings: Option<&lq_settings>) -> i64 {
    number(settings, "lease")
}

/// The most messages that the queue holds, in any state. Off by default.
#[unsafe(no_mangle)]
pub extern "C" fn lq_settings_set_max_length(settings: Option<&mut lq_settings>, max_length: i64) {
    set_number(settings, "max_length", max_length);
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_settings_max_length(settings: Option<&lq_settings>) -> i64 {
    number(settings, "max_length")
}

/// How long an enqueue's key is remembered. Default 24 hours.
#[unsafe(no_mangle)]
pub extern "C" fn lq_settings_set_dedup_window_ms(
    settings: Option<&mut lq_settings>,
    dedup_window_ms: i64,
) {
    set_number(settings, "dedup_window", dedup_window_ms);
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_settings_dedup_window_ms(settings: Option<&lq_settings>) -> i64 {
    number(settings, "dedup_window")
}

/// Whether dequeues find nothing. Enqueues go on.
#[unsafe(no_mangle)]
pub extern "C" fn lq_settings_set_paused(settings: Option<&mut lq_settings>, paused: bool) {
    set_number(settings, "paused", paused.into());
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_settings_paused(settings: Option<&lq_settings>) -> bool {
    number(settings, "paused") == 1
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_settings_free(settings: Option<Box<lq_settings>>) {
    drop(settings);
}
