//! The line of an export that has a queue's name, and a field for each setting that is set.

use std::fmt;
use std::time::Duration;

use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::values::{SettingFields, setting_key};
use crate::types::{SettingChange, SettingKind, SettingSpec, SettingValue};

pub struct Queue {
    pub name: String,
    pub settings: Vec<SettingChange>,
}

impl Serialize for Queue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Fields<'q> {
            name: &'q str,
            #[serde(flatten)]
            settings: SettingFields,
        }
        let set = self.settings.iter().filter_map(|it| Some((it.spec, it.value.clone()?)));
        Fields { name: &self.name, settings: SettingFields(set.collect()) }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Queue {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_map(QueueVisitor)
    }
}

struct QueueVisitor;

impl<'de> Visitor<'de> for QueueVisitor {
    type Value = Queue;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a queue's name and settings")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut fields: M) -> Result<Queue, M::Error> {
        let (mut name, mut settings, mut seen) = (None, Vec::new(), Vec::new());
        while let Some(key) = fields.next_key::<String>()? {
            if seen.contains(&key) {
                return Err(de::Error::custom(format_args!("duplicate field `{key}`")));
            } else if key == "name" {
                name = Some(fields.next_value()?);
            } else if let Some(spec) = SettingSpec::settable().find(|spec| setting_key(spec) == key)
            {
                let value = next_value(&mut fields, spec.kind)?;
                settings.push(SettingChange::new(spec, value).map_err(de::Error::custom)?);
            } else {
                let known =
                    SettingSpec::settable().map(setting_key).collect::<Vec<_>>().join("`, `");
                let message =
                    format_args!("unknown field `{key}`, expected one of `name`, `{known}`");
                return Err(de::Error::custom(message));
            }
            seen.push(key);
        }
        // A later line for the same queue replaces all of its settings.
        let unnamed = SettingSpec::settable().filter(|spec| !seen.contains(&setting_key(spec)));
        settings.extend(unnamed.map(|spec| SettingChange { spec, value: None }));
        Ok(Queue { name: name.ok_or_else(|| de::Error::missing_field("name"))?, settings })
    }
}

fn next_value<'de, M: MapAccess<'de>>(
    fields: &mut M,
    kind: SettingKind,
) -> Result<Option<SettingValue>, M::Error> {
    Ok(match kind {
        SettingKind::Count { .. } => fields.next_value::<Option<u64>>()?.map(SettingValue::Count),
        SettingKind::Switch => fields.next_value::<Option<bool>>()?.map(SettingValue::Switch),
        SettingKind::Rate | SettingKind::Choice(_) => {
            fields.next_value::<Option<String>>()?.map(|text| SettingValue::Text(text.into()))
        }
        SettingKind::Queues => fields.next_value::<Option<_>>()?.map(SettingValue::Queues),
        SettingKind::Duration => match fields.next_value::<Option<f64>>()? {
            Some(..0.0) => return Err(de::Error::custom("a duration cannot be negative")),
            seconds => seconds
                .map(|it| SettingValue::Duration(Duration::from_micros((it * 1e6).round() as u64))),
        },
    })
}
