//! Signalling, cancelling, retrying and forking a run.

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::cli::json::Described;
use crate::cli::web::call::Call;
use crate::cli::web::reply::{self, Reply};
use crate::{Result, StepInfo, Value};

pub fn signal(call: &Call, id: &str) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Signal {
        name: String,
        value: Option<Box<RawValue>>,
        key: Option<String>,
    }
    let Signal { name, value, key } = call.body()?;
    let value = value.map(|json| Value::json(json.get())).unwrap_or_default();
    reply::done(call.store.signal(id, &name, &value, key.as_deref().map(str::as_bytes))?)
}

pub fn cancel(call: &Call, id: &str) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Cancel {
        #[serde(default)]
        force: bool,
    }
    let Cancel { force } = call.body()?;
    reply::done(if force { call.store.force_cancel(id) } else { call.store.cancel(id) }?)
}

/// The steps that a retry would take out of the journal, to be made again.
pub fn plan_retry(call: &Call, id: &str) -> Result<Reply> {
    #[derive(Serialize)]
    struct Plan {
        count: usize,
        steps: Vec<Described<StepInfo>>,
    }
    let all = call.store.steps_to_retry(id, call.parsed("from")?)?;
    let (count, shown) = (all.len(), all.into_iter().take(call.limit()?));
    reply::json(&Plan { count, steps: shown.map(Described).collect() })
}

pub fn retry(call: &Call, id: &str) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Retry {
        from: Option<u64>,
    }
    let (Retry { from }, store) = (call.body()?, call.store);
    reply::done(from.map_or_else(|| store.retry(id), |step| store.retry_from(id, step))?)
}

pub fn fork(call: &Call, id: &str) -> Result<Reply> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Fork {
        from: u64,
        id: Option<String>,
    }
    let copy: Fork = call.body()?;
    reply::json(&json!({"id": call.store.fork(id, copy.from, copy.id.as_deref())?}))
}
