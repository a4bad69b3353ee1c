//! Looking at messages, adding one, and retrying, moving or deleting some.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::StatusCode;
use hyper::header::CONTENT_DISPOSITION;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::preview::{self, shorten};
use crate::cli::args::parse_tag;
use crate::cli::message::MessageRow;
use crate::cli::web::call::Call;
use crate::cli::web::reply::{self, Reply, WithHeader};
use crate::types::limits::{DEAD_SUFFIX, check_size, check_users_queue};
use crate::types::parse_duration;
use crate::{EnqueueOptions, Error, ErrorKind, Filter, Message, MessageId, Result, Tags};

const MAX_SELECTED: usize = 200;

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    row: MessageRow,
    body_bytes: usize,
}

impl Shown {
    fn new(message: Message, limit: usize) -> Self {
        let mut row = MessageRow::from(message);
        Self { body_bytes: shorten(&mut row.body, "body_preview", limit), row }
    }
}

pub fn list(call: &Call, queue: &str) -> Result<Reply> {
    check_users_queue(queue)?;
    let tags = |name| call.all(name).map(parse_tag).collect::<Result<_>>();
    let filter =
        Filter { exact: tags("match")?, prefixes: tags("prefix")?, id: call.parsed("id")? };
    let page = call.store.peek(queue, &filter, call.parsed("after")?, call.limit()?)?;
    let shown = page.messages.into_iter().map(|message| Shown::new(message, preview::SHORT));
    call.page(&Vec::from_iter(shown), page.next)
}

pub fn show(call: &Call, queue: &str, id: &str) -> Result<Reply> {
    reply::json(&Shown::new(find(call, queue, id)?, preview::LONG))
}

pub fn download(call: &Call, queue: &str, id: &str) -> Result<Reply> {
    let Message { id, body, .. } = find(call, queue, id)?;
    let reply = reply::new(StatusCode::OK, "application/octet-stream", body);
    Ok(reply.with(CONTENT_DISPOSITION, &format!("attachment; filename=\"{id}\"")))
}

/// Ids have no index. The `after` of the page that the message was on saves searching from the front.
fn find(call: &Call, queue: &str, id: &str) -> Result<Message> {
    check_users_queue(queue)?;
    let filter = Filter { id: Some(id.parse()?), ..Filter::new() };
    for from in [call.parsed("after")?, None] {
        if let Some(message) = call.store.peek(queue, &filter, from, 1)?.messages.pop() {
            return Ok(message);
        }
    }
    Err(Error::new(ErrorKind::Conflict, "the message moved while it was sought; try again"))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct New {
    body: Option<String>,
    body_base64: Option<String>,
    #[serde(default)]
    tags: Tags,
    #[serde(default)]
    priority: i32,
    /// A number of seconds, or text such as `1m30s`.
    delay: Option<Json>,
    ttl: Option<Json>,
    group: Option<String>,
    key: Option<String>,
}

pub fn enqueue(call: &Call, queue: &str) -> Result<Reply> {
    let new: New = call.body()?;
    let body = match (new.body, new.body_base64) {
        (Some(text), None) => text.into_bytes(),
        (None, Some(encoded)) => BASE64_STANDARD
            .decode(encoded)
            .map_err(|cause| Error::invalid(cause).during("body_base64"))?,
        _ => return Err(Error::invalid("give one of body and body_base64")),
    };
    let duration = |name, given: Option<Json>| -> Result<Option<Duration>> {
        let text = given.map(|it| it.as_str().map_or_else(|| it.to_string(), String::from));
        text.map(|text| parse_duration(&text).map_err(|error| error.during(name))).transpose()
    };
    let mut options = EnqueueOptions::new();
    options.priority(new.priority).delay(duration("delay", new.delay)?.unwrap_or_default());
    new.tags.into_iter().for_each(|(key, value)| _ = options.tag(key, value));
    duration("ttl", new.ttl)?.map(|ttl| options.ttl(ttl));
    new.group.map(|group| options.group(group));
    let has_key = new.key.map(|key| options.key(key)).is_some();

    let mut txn = call.store.begin();
    let id = txn.enqueue(queue, body, &options)?;
    let committed = txn.commit_and_report()?;
    let is_duplicate = has_key && !committed.duplicates()?.is_empty();
    reply::json(&json!({"id": (!is_duplicate).then(|| id.to_string())}))
}

/// Which messages are meant. An empty request must never mean all.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Selection {
    ids: Option<Vec<String>>,
    #[serde(default, rename = "match")]
    exact: Tags,
    #[serde(default)]
    prefix: Tags,
    #[serde(default)]
    all: bool,
    /// For a move alone.
    to: Option<String>,
}

pub fn retry(call: &Call, queue: &str) -> Result<Reply> {
    let origin = queue.strip_suffix(DEAD_SUFFIX).ok_or_else(|| {
        Error::invalid(format_args!("{queue:?} is not a dead queue, so it has nothing to retry"))
    })?;
    call.body::<Selection>()?.apply(|it| call.store.move_messages(queue, origin, it, None))
}

pub fn move_to(call: &Call, queue: &str) -> Result<Reply> {
    let mut selection: Selection = call.body()?;
    let to = selection.to.take().ok_or_else(|| Error::invalid("give the queue to move `to`"))?;
    selection.apply(|filter| call.store.move_messages(queue, &to, filter, None))
}

pub fn delete(call: &Call, queue: &str) -> Result<Reply> {
    call.body::<Selection>()?.apply(|filter| call.store.purge(queue, filter))
}

impl Selection {
    fn apply(self, act: impl Fn(&Filter) -> Result<u64>) -> Result<Reply> {
        if self.to.is_some() {
            return Err(Error::invalid("only a move takes `to`"));
        }
        let (exact, prefixes) = (Vec::from_iter(self.exact), Vec::from_iter(self.prefix));
        let filter = Filter { exact, prefixes, id: None };
        let (count, missed) = match (self.ids, filter.is_empty(), self.all) {
            (Some(ids), true, false) => apply_to_each(&ids, act)?,
            (None, false, false) | (None, true, true) => (act(&filter)?, Vec::new()),
            _ => return Err(Error::invalid("give one of: ids; match and prefix; \"all\": true")),
        };
        reply::json(&json!({"count": count, "missed": missed}))
    }
}

/// Gives the count, and the ids of the messages that were claimed or gone.
fn apply_to_each(
    ids: &[String],
    act: impl Fn(&Filter) -> Result<u64>,
) -> Result<(u64, Vec<String>)> {
    check_size("the selection", ids.len(), MAX_SELECTED, "ids")?;
    let (mut count, mut missed) = (0, Vec::new());
    for id in ids.iter().map(|id| id.parse()).collect::<Result<Vec<MessageId>>>()? {
        match act(Filter::new().id(id)) {
            Ok(1..) => count += 1,
            Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Conflict) => {
                return Err(if count == 0 {
                    error
                } else {
                    error.during(format!("after {count}"))
                });
            }
            _ => missed.push(id.to_string()),
        }
    }
    Ok((count, missed))
}
