//! Reading and changing a queue's settings.

use std::time::Duration;

use super::keys::{self, Compose};
use super::queue::Queue;
use super::records::StoredSettings;
use super::{Engine, decode};
use crate::error::{Error, Result};
use crate::types::limits::DEAD_SUFFIX;
use crate::types::{
    DEFAULT_DEDUP_WINDOW, DEFAULT_MAX_ATTEMPTS, DEFAULT_MAX_BACKOFF, JOB_BACKOFF, JOB_MAX_ATTEMPTS,
    Micros, Setting, SettingChange, Settings, micros,
};

impl StoredSettings {
    fn apply(&mut self, setting: Setting) {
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
        let time = |settings: Option<Micros>| settings.map(Duration::from_micros);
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
        let time = |settings: Option<Micros>| settings.map(Duration::from_micros);
        let max_attempts = self.max_attempts.unwrap_or(DEFAULT_MAX_ATTEMPTS);
        Settings {
            max_attempts: if is_dead_queue { 0 } else { max_attempts },
            backoff: time(self.backoff).unwrap_or_default(),
            max_backoff: time(self.max_backoff).unwrap_or(DEFAULT_MAX_BACKOFF),
            lease: time(self.lease).unwrap_or_default(),
            max_length: self.max_length.unwrap_or(0),
            dedup_window: Duration::from_micros(self.dedup_window()),
            paused: self.paused,
            others: Vec::new(),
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

/// Reads the value under one of `keys::settings`, whose key ends in `name`.
pub(super) fn decode_setting(name: &[u8], value: &[u8]) -> Result<SettingChange> {
    let (text, _): (String, _) = decode(value)?;
    SettingChange::parse(&String::from_utf8_lossy(name), &text).map_err(Error::corrupt)
}

impl Engine<'_, '_, '_> {
    pub fn settings(&mut self, name: &str) -> Result<Settings> {
        self.kv.depend_on_all_commits();
        let Some(queue) = self.queue(name)? else { return Ok(default_settings(name)) };
        let mut settings = queue.record.settings.in_force(queue.is_dead_queue());
        let prefix = keys::settings(queue.record.id);
        for key in self.keys_from(&prefix, &prefix, usize::MAX)? {
            let stored = self.kv.get(&key)?.ok_or_else(super::missing_record)?;
            let SettingChange { spec, value } = decode_setting(&key[prefix.len()..], stored)?;
            settings.others.extend(value.map(|value| (spec.name, value)));
        }
        Ok(settings)
    }

    pub fn configure(&mut self, name: &str, changes: &[SettingChange]) -> Result<()> {
        let mut queue = self.queue_or_new(name)?;
        for change in changes {
            match change.to_setting() {
                Some(Setting::MaxAttempts(Some(1..))) if queue.is_dead_queue() => {
                    return Err(Error::invalid(format_args!(
                        "{name:?} is a dead queue, which has no max_attempts"
                    )));
                }
                Some(setting) => queue.record.settings.apply(setting),
                None => self.write_setting(&queue, change)?,
            }
        }
        self.save(queue);
        self.announce_everything(name);
        self.kv.make_durable();
        Ok(())
    }

    /// A default is not stored, so the output of `lq config` can be written back to any format.
    fn write_setting(&mut self, queue: &Queue, change: &SettingChange) -> Result<()> {
        let key = keys::settings(queue.record.id).bytes(change.spec.name.as_bytes());
        if change.is_default() {
            self.kv.delete(key);
        } else {
            self.kv.use_feature(change.spec.name)?;
            self.write(key, &change.text());
        }
        Ok(())
    }

    pub(super) fn delete_settings(&mut self, queue: &Queue) -> Result<()> {
        let prefix = keys::settings(queue.record.id);
        self.keys_from(&prefix, &prefix, usize::MAX)?
            .into_iter()
            .for_each(|key| self.kv.delete(key));
        Ok(())
    }
}

/// The settings of a queue that does not exist.
pub fn default_settings(queue: &str) -> Settings {
    StoredSettings::default().in_force(queue.ends_with(DEAD_SUFFIX))
}
