//! Reading and changing a queue's settings.

use std::time::Duration;

use super::Engine;
use super::records::StoredSettings;
use crate::error::{Error, Result};
use crate::types::limits::DEAD_SUFFIX;
use crate::types::{
    DEFAULT_DEDUP_WINDOW, DEFAULT_MAX_ATTEMPTS, DEFAULT_MAX_BACKOFF, JOB_BACKOFF, JOB_MAX_ATTEMPTS,
    Micros, Setting, Settings, micros,
};

impl StoredSettings {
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

impl Engine<'_, '_, '_> {
    pub fn settings(&mut self, name: &str) -> Result<Settings> {
        self.kv.depend_on_all_commits();
        let settings = self.queue(name)?.map(|queue| queue.record.settings).unwrap_or_default();
        Ok(settings.in_force(name.ends_with(DEAD_SUFFIX)))
    }

    pub fn configure(&mut self, name: &str, settings: &[Setting]) -> Result<()> {
        let mut queue = self.queue_or_new(name)?;
        for &setting in settings {
            if queue.is_dead_queue() && matches!(setting, Setting::MaxAttempts(Some(1..))) {
                return Err(Error::invalid(format_args!(
                    "{name:?} is a dead queue, which has no max_attempts"
                )));
            }
            queue.record.settings.apply(setting);
        }
        self.save(queue);
        self.announce_everything(name);
        self.kv.make_durable();
        Ok(())
    }
}
