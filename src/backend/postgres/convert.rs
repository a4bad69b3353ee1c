//! Our values as the SQL takes them, and its rows as our values.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value as Json, json};
use tokio_postgres::Row;
use tokio_postgres::types::Json as Parsed;

use crate::error::Result;
use crate::sys::memory;
use crate::types::{
    Address, Claim, ClaimKey, Cursor, Failure, Filter, GROUP_TAG, Message, MessageId, Micros,
    Receipt, Stats, Tags, Totals, key_from_tag, system_time,
};

/// Far enough to stand for never, and small enough to be added to another in a `bigint`.
const MAX_NUMBER: u64 = 1 << 61;
/// A ready message's rank is from minus this on.
const RANK_OFFSET: i64 = 1 << 31;

pub fn bigint(number: impl TryInto<u64>) -> i64 {
    number.try_into().unwrap_or(MAX_NUMBER).min(MAX_NUMBER) as i64
}

pub fn unsigned(row: &Row, column: &str) -> u64 {
    row.get::<_, i64>(column) as u64
}

pub fn optional(row: &Row, column: &str) -> Option<u64> {
    row.get::<_, Option<i64>>(column).map(|number| number.max(0) as u64)
}

/// How JSON spells a `bytea`.
pub fn bytea(bytes: &[u8]) -> String {
    format!("\\x{}", hex::encode(bytes))
}

/// PostgreSQL's text cannot hold a NUL.
pub fn text(cause: &str) -> String {
    cause.replace('\0', " ")
}

pub fn claim(claim: &ClaimKey) -> Json {
    json!([claim.sequence, claim.token as i64])
}

/// In the order of their messages, in which everybody locks them.
pub fn claims(claims: &[ClaimKey]) -> Json {
    let mut in_order = claims.to_vec();
    in_order.sort_by_key(|claim| claim.sequence);
    in_order.iter().map(claim).collect()
}

/// An `lq.filter`.
pub fn filter(Filter { exact, prefixes, id }: &Filter) -> Json {
    let objects = |tags: &[(String, String)]| {
        (!tags.is_empty())
            .then(|| Vec::from_iter(tags.iter().map(|(key, value)| json!({key: value}))))
    };
    json!({"id": id.map(|id| id.to_string()), "exact": objects(exact), "prefixes": objects(prefixes)})
}

/// An `lq.address`.
pub fn address(address: &Address) -> Json {
    let Address { queue, tag, value, due_at } = address;
    let key = bytea(&key_from_tag(&address.key()));
    json!({"queue": queue, "tag": tag, "value": value, "due_at": bigint(*due_at), "key": key})
}

#[derive(Deserialize)]
struct StoredFailure {
    at: Micros,
    host: String,
    pid: u32,
    cause: String,
}

pub fn id_in(row: &Row) -> MessageId {
    MessageId::from_bytes(row.get::<_, uuid::Uuid>("id").into_bytes())
}

pub fn tags_in(row: &Row) -> Tags {
    row.get::<_, Option<Parsed<Tags>>>("tags").map(|tags| tags.0).unwrap_or_default()
}

/// From an `lq.delivery`.
pub fn message(row: &Row, now: Micros) -> Result<Message> {
    let failures = row
        .get::<_, Option<Parsed<Vec<StoredFailure>>>>("failures")
        .into_iter()
        .flat_map(|it| it.0);
    let failure =
        |StoredFailure { at, host, pid, cause }| Failure { at: system_time(at), host, pid, cause };
    let claim = |token: i64| ClaimKey { token: token as u64, sequence: unsigned(row, "sequence") };
    // No timer ends the delay of a message that is behind.
    let is_pending = |&at: &Micros| at > now || row.get::<_, &str>("state") == "delayed";
    let mut tags = tags_in(row);
    Ok(Message {
        id: id_in(row),
        queue: row.get("queue"),
        body: memory::concat(&[row.get::<_, &[u8]>("body")])?,
        group: tags.remove(GROUP_TAG),
        tags,
        priority: row.get("priority"),
        attempt: unsigned(row, "failed_attempts") as u32 + 1,
        enqueued_at: system_time(unsigned(row, "enqueued_at")),
        due_at: optional(row, "due_at").filter(is_pending).map(system_time),
        failures: failures.map(failure).collect(),
        claim: row.get::<_, Option<i64>>("token").map(claim),
    })
}

pub fn uuid(id: MessageId) -> uuid::Uuid {
    uuid::Uuid::from_bytes(*id.as_bytes())
}

/// From a row of `lq.claims`.
pub fn listed_claim(row: &Row) -> Claim {
    Claim {
        queue: row.get("queue"),
        id: id_in(row),
        attempt: unsigned(row, "failed_attempts") as u32 + 1,
        pid: unsigned(row, "pid") as u32,
        host: row.get("host"),
        tags: Some(tags_in(row)),
        receipt: Receipt::from_token(unsigned(row, "token")),
        claimed_at: system_time(unsigned(row, "claimed_at")),
        lease_left: optional(row, "lease_left").map(Duration::from_micros),
    }
}

/// From an `lq.counts`.
pub fn stats(row: &Row) -> Stats {
    let count = |column| unsigned(row, column);
    let totals = Totals {
        enqueued: count("enqueued"),
        committed: count("committed"),
        failed: count("failed"),
        dead_lettered: count("dead_lettered"),
        dropped: count("dropped"),
    };
    let [ready, claimed, delayed, retrying, behind] =
        ["ready", "claimed", "delayed", "retrying", "behind"].map(count);
    Stats { ready, claimed, delayed, retrying, behind, totals: Some(totals) }
}

/// Where a peek goes on after an `lq.delivery`.
pub fn cursor_after(row: &Row) -> Cursor {
    let rank = (row.get::<_, i64>("rank") + RANK_OFFSET) as u128;
    let (place, state) =
        (rank << 64 | u128::from(unsigned(row, "turn") + 1), row.get::<_, &str>("state"));
    Cursor {
        among_delayed: state == "delayed",
        from: if state == "behind" { place | Cursor::BEHIND } else { place },
    }
}

/// The state, the rank and the turn that `cursor` stands for.
pub fn place_of(Cursor { among_delayed, from }: Cursor) -> (&'static str, i64, i64) {
    let state = match from & Cursor::BEHIND {
        _ if among_delayed => "delayed",
        0 => "ready",
        _ => "behind",
    };
    (state, ((from & !Cursor::BEHIND) >> 64) as i64 - RANK_OFFSET, from as i64)
}
