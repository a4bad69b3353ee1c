//! Reading and changing a queue's settings.

use std::time::Duration;

use super::Engine;
use super::queue::Queue;
use super::records::{Flow, StoredSettings};
use crate::error::{Error, Result};
use crate::types::limits::DEAD_SUFFIX;
use crate::types::{
    DEFAULT_DEDUP_WINDOW, DEFAULT_MAX_ATTEMPTS, DEFAULT_MAX_BACKOFF, DROP_OLDEST, JOB_BACKOFF,
    JOB_MAX_ATTEMPTS, Micros, Rate, Setting, SettingChange, SettingValue, Settings, micros,
};

/// The settings of flow control, in the form that the engine uses.
pub struct Limits {
    pub group_limit: Option<u64>,
    pub max_claimed: Option<u64>,
    pub rate: Option<Rate>,
    pub drops_oldest: bool,
    pub copy_to: Vec<String>,
}

impl Limits {
    pub fn of(flow: &Flow) -> Result<Self> {
        let mut limits = Self {
            group_limit: Some(1),
            max_claimed: None,
            rate: None,
            drops_oldest: false,
            copy_to: Vec::new(),
        };
        let limit = |count| (count > 0).then_some(count);
        for setting in flow.chosen_settings() {
            let SettingChange { spec, value } = setting?;
            match (spec.name, value) {
                ("group_limit", Some(SettingValue::Count(n))) => limits.group_limit = limit(n),
                ("max_claimed", Some(SettingValue::Count(n))) => limits.max_claimed = limit(n),
                ("rate", Some(SettingValue::Text(rate))) => limits.rate = rate.parse().ok(),
                ("overflow", Some(SettingValue::Text(rule))) => {
                    limits.drops_oldest = rule == DROP_OLDEST
                }
                ("copy_to", Some(SettingValue::Queues(names))) => limits.copy_to = names,
                _ => {}
            }
        }
        Ok(limits)
    }

    /// Whether a claim can leave the queue with ready messages that may not be taken.
    pub fn throttles(&self) -> bool {
        self.max_claimed.is_some() || self.rate.is_some()
    }
}

impl Flow {
    pub fn chosen_settings(&self) -> impl Iterator<Item = Result<SettingChange>> {
        let parse = |(name, text): &(String, String)| SettingChange::parse(name, text);
        self.settings.iter().map(move |setting| parse(setting).map_err(Error::corrupt))
    }

    fn choose(&mut self, change: &SettingChange) {
        self.settings.retain(|(name, _)| name != change.spec.name);
        if !change.is_default() {
            self.settings.push((change.spec.name.into(), change.text()));
            self.settings.sort();
        }
    }
}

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
        let attempts =
            |default| if is_dead_queue { 0 } else { self.max_attempts.unwrap_or(default) };
        Settings {
            max_attempts: attempts(DEFAULT_MAX_ATTEMPTS),
            worker_max_attempts: attempts(JOB_MAX_ATTEMPTS),
            backoff: time(self.backoff).unwrap_or_default(),
            worker_backoff: time(self.backoff).unwrap_or(JOB_BACKOFF),
            max_backoff: time(self.max_backoff).unwrap_or(DEFAULT_MAX_BACKOFF),
            lease: time(self.lease).unwrap_or_default(),
            max_length: self.max_length.unwrap_or(0),
            dedup_window: Duration::from_micros(self.dedup_window()),
            paused: self.paused,
            others: Vec::new(),
        }
    }
}

impl Engine<'_, '_, '_> {
    pub fn settings(&mut self, name: &str) -> Result<Settings> {
        self.kv.depend_on_all_commits();
        let Some(queue) = self.queue(name)? else { return Ok(settings_in_force(name, &[])) };
        let mut settings = queue.record.settings.in_force(queue.is_dead_queue());
        for setting in queue.record.flow.chosen_settings() {
            let SettingChange { spec, value } = setting?;
            settings.others.extend(value.map(|value| (spec.name, value)));
        }
        Ok(settings)
    }

    pub fn configure(&mut self, name: &str, changes: &[SettingChange]) -> Result<()> {
        changes.iter().try_for_each(|change| change.check_for(name))?;
        let mut queue = self.queue_or_new(name)?;
        changes.iter().try_for_each(|change| self.change_setting(&mut queue, change))?;
        let limits = Limits::of(&queue.record.flow)?;
        if limits.group_limit != queue.limits.group_limit && queue.length() > 0 {
            queue.record.flow.regroup_from = Some(String::new());
        }
        queue.record.flow.readied += 1;
        self.save(queue);
        self.announce_everything(name);
        self.kv.make_durable();
        Ok(())
    }

    /// A value that is in force by default is not stored, so writing back what `lq config` shows
    /// changes nothing, in any format.
    fn change_setting(&mut self, queue: &mut Queue, change: &SettingChange) -> Result<()> {
        let (spec, is_dead_queue) = (change.spec, queue.is_dead_queue());
        let default = SettingChange { spec, value: None };
        match (change.to_setting(), default.to_setting()) {
            (Some(setting), Some(default)) => {
                let mut unset = queue.record.settings.clone();
                unset.apply(default);
                queue.record.settings.apply(setting);
                if queue.record.settings.in_force(is_dead_queue) == unset.in_force(is_dead_queue) {
                    queue.record.settings = unset;
                }
            }
            _ => {
                if !change.is_default() {
                    self.kv.use_feature(spec.name)?;
                }
                queue.record.flow.choose(change);
            }
        }
        Ok(())
    }
}

/// The settings of a queue of which these have been `chosen`.
pub fn settings_in_force(queue: &str, chosen: &[SettingChange]) -> Settings {
    let mut stored = StoredSettings::default();
    chosen.iter().filter_map(SettingChange::to_setting).for_each(|setting| stored.apply(setting));
    let later = chosen.iter().filter(|change| change.to_setting().is_none());
    let others = later.filter_map(|it| Some((it.spec.name, it.value.clone()?))).collect();
    Settings { others, ..stored.in_force(queue.ends_with(DEAD_SUFFIX)) }
}
