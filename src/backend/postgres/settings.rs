//! A queue's settings as one JSON object, which has those that are set.

use std::time::Duration;

use serde_json::{Map, Value as Json, json};

use crate::engine::settings_in_force;
use crate::error::{Error, Result};
use crate::types::{Rate, SettingChange, SettingKind, SettingSpec, SettingValue, micros};

/// The arguments of `lq.configure`: the changes, and the features that they take into use.
pub fn to_json(queue: &str, changes: &[SettingChange]) -> Result<(Json, Vec<&'static str>)> {
    let (mut fields, mut features) = (Map::new(), Vec::new());
    let defaults = settings_in_force(queue, &[]);
    for change in changes {
        change.check_for(queue)?;
        let is_of_format_1 = change.to_setting().is_some();
        // Setting max_attempts to its default still changes it for workers.
        let has_effect = match is_of_format_1 {
            true => settings_in_force(queue, std::slice::from_ref(change)) != defaults,
            false => !change.is_default(),
        };
        let value = change.value.as_ref().filter(|_| has_effect).map(|it| field(change.spec, it));
        fields.insert(change.spec.name.into(), value.transpose()?.into());
        features.extend((has_effect && !is_of_format_1).then_some(change.spec.name));
    }
    Ok((fields.into(), features))
}

fn field(spec: &SettingSpec, value: &SettingValue) -> Result<Json> {
    Ok(match value {
        SettingValue::Text(text) if spec.kind == SettingKind::Rate => {
            let Rate { count, window } = text.parse()?;
            json!({"count": count, "window": window})
        }
        SettingValue::Text(text) => json!(text),
        SettingValue::Count(count) => json!(count),
        SettingValue::Duration(time) => json!(micros(*time)),
        SettingValue::Switch(is_on) => json!(is_on),
        SettingValue::Queues(names) => json!(names),
    })
}

pub fn from_json(fields: &Json) -> Result<Vec<SettingChange>> {
    let change = |spec: &'static SettingSpec| {
        let value = fields.get(spec.name).map(|field| value(spec.kind, field));
        let unreadable =
            || Error::corrupt(format_args!("a queue's {} cannot be decoded", spec.name));
        Ok(SettingChange { spec, value: value.map(|it| it.ok_or_else(unreadable)).transpose()? })
    };
    SettingSpec::settable().map(change).collect()
}

fn value(kind: SettingKind, field: &Json) -> Option<SettingValue> {
    Some(match kind {
        SettingKind::Count { .. } => SettingValue::Count(field.as_u64()?),
        SettingKind::Duration => SettingValue::Duration(Duration::from_micros(field.as_u64()?)),
        SettingKind::Switch => SettingValue::Switch(field.as_bool()?),
        SettingKind::Choice(_) => SettingValue::Text(field.as_str()?.to_owned().into()),
        SettingKind::Queues => SettingValue::Queues(serde_json::from_value(field.clone()).ok()?),
        SettingKind::Rate => {
            let rate = Rate {
                count: field["count"].as_u64()?.try_into().ok()?,
                window: field["window"].as_u64()?,
            };
            SettingValue::Text(rate.to_string().into())
        }
    })
}
