//! How times, durations and settings are spelled in JSON, in an export and by `lq --json` alike.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::types::{SETTINGS, SettingKind, SettingSpec, SettingValue, Settings, parse_time_or_utc};

/// A duration in JSON. Dividing whole microseconds gives a number that prints short.
pub fn seconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e6
}

/// A time, which serializes as RFC 3339 in UTC.
pub struct Timestamp(pub SystemTime);

impl Timestamp {
    pub fn age(&self) -> Duration {
        self.0.elapsed().unwrap_or_default()
    }

    /// RFC 3339 ends with the year 9999, and a delay need not.
    pub fn printable(&self) -> SystemTime {
        self.0.min(SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799))
    }

    pub fn time_left(&self) -> Duration {
        self.0.duration_since(SystemTime::now()).unwrap_or_default()
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_micros(self.printable()))
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        parse_time_or_utc(&String::deserialize(source)?).map(Self).map_err(serde::de::Error::custom)
    }
}

/// A setting's key, which names the unit of a duration.
pub fn setting_key(spec: &SettingSpec) -> String {
    let unit = if spec.kind == SettingKind::Duration { "_seconds" } else { "" };
    [spec.name, unit].concat()
}

/// Settings as the fields of an object.
pub struct SettingFields(pub Vec<(&'static SettingSpec, SettingValue)>);

impl SettingFields {
    pub fn every(settings: &Settings) -> Self {
        Self(SETTINGS.iter().map(|spec| (spec, settings.value_of(spec))).collect())
    }
}

impl Serialize for SettingFields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(spec, value)| {
            let value = match *value {
                SettingValue::Count(count) => serde_json::Value::from(count),
                SettingValue::Duration(time) => seconds(time).into(),
                SettingValue::Switch(is_on) => is_on.into(),
                SettingValue::Text(ref text) => text.as_ref().into(),
                SettingValue::Queues(ref names) => names.as_slice().into(),
            };
            (setting_key(spec), value)
        }))
    }
}
