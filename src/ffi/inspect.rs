//! Counting and listing

use std::ffi::c_char;

use super::abi::{
    CText, New, Out, Shared, Text, boundary, lend_text, milliseconds, required, unix_milliseconds,
};
use super::status::{LQ_EMPTY, LQ_FOREVER, LQ_OK, lq_error, lq_status};
use super::store::{lq_store, opened};
use super::transaction::lq_txn;
use crate::{Claim, Stats, Totals};

/// How many messages a queue held at one moment.
pub struct lq_stats(Stats);

/// Names in the order of their bytes, or ids.
pub struct lq_name_list(pub(super) Vec<CText>);

/// Who holds a message, and since when.
pub struct lq_claim {
    info: Claim,
    queue: CText,
    id: CText,
    receipt: Option<CText>,
    host: Option<CText>,
}

/// Claims, the oldest first. The list owns them.
pub struct lq_claim_list(Vec<lq_claim>);

impl From<Vec<String>> for lq_name_list {
    fn from(names: Vec<String>) -> Self {
        Self(names.iter().map(CText::new).collect())
    }
}

impl From<Claim> for lq_claim {
    fn from(info: Claim) -> Self {
        let (queue, id) = (CText::new(&info.queue), CText::new(info.id));
        Self {
            queue,
            id,
            receipt: info.receipt.map(CText::new),
            host: info.host.as_ref().map(CText::new),
            info,
        }
    }
}

/// Counts the messages of `queue`, in constant time. One that does not exist has none.
///
/// Ownership: release `*stats` with lq_stats_free().
#[unsafe(no_mangle)]
pub extern "C" fn lq_get_stats(
    store: Shared<lq_store>,
    queue: Text,
    stats: New<lq_stats>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        stats.make("stats", || opened(store)?.stats(queue.get("queue")?).map(lq_stats))
    })
}

/// Waiting to be dequeued.
#[unsafe(no_mangle)]
pub extern "C" fn lq_stats_ready(stats: Option<&lq_stats>) -> u64 {
    stats.map_or(0, |stats| stats.0.ready)
}

/// Held by a transaction or a receipt.
#[unsafe(no_mangle)]
pub extern "C" fn lq_stats_claimed(stats: Option<&lq_stats>) -> u64 {
    stats.map_or(0, |stats| stats.0.claimed)
}

/// Not yet due.
#[unsafe(no_mangle)]
pub extern "C" fn lq_stats_delayed(stats: Option<&lq_stats>) -> u64 {
    stats.map_or(0, |stats| stats.0.delayed)
}

/// Those of the delayed that have been dequeued before, and await another attempt.
#[unsafe(no_mangle)]
pub extern "C" fn lq_stats_retrying(stats: Option<&lq_stats>) -> u64 {
    stats.map_or(0, |stats| stats.0.retrying)
}

/// Waiting behind earlier messages of their group.
#[unsafe(no_mangle)]
pub extern "C" fn lq_stats_behind(stats: Option<&lq_stats>) -> u64 {
    stats.map_or(0, |stats| stats.0.behind)
}

/// How many messages have been "enqueued", "committed", "failed", "dead_lettered" or "dropped" since
/// the queue was created. -1 for any other name, and in a store of format 1, which keeps no count.
#[unsafe(no_mangle)]
pub extern "C" fn lq_stats_total(stats: Option<&lq_stats>, name: Text) -> i64 {
    let mut totals = stats.iter().flat_map(|stats| &stats.0.totals).flat_map(Totals::iter);
    totals.find(|(known, _)| name.bytes() == Some(known.as_bytes())).map_or(-1, |(_, n)| n as i64)
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_stats_free(stats: Option<Box<lq_stats>>) {
    drop(stats);
}

/// Finds how long ago the oldest ready message entered `queue`, or returns LQ_EMPTY.
#[unsafe(no_mangle)]
pub extern "C" fn lq_get_oldest_age_ms(
    store: Shared<lq_store>,
    queue: Text,
    age_ms: Out<i64>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let age_ms = age_ms.cleared("age_ms")?;
        let Some(age) = opened(store)?.oldest_age(queue.get("queue")?)? else {
            return Ok(LQ_EMPTY);
        };
        *age_ms = milliseconds(age);
        Ok(LQ_OK)
    })
}

/// Lists the queues. A queue exists once it is enqueued on or configured.
///
/// Ownership: release `*names` with lq_name_list_free().
#[unsafe(no_mangle)]
pub extern "C" fn lq_list_queues(
    store: Shared<lq_store>,
    names: New<lq_name_list>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || names.make("names", || Ok(opened(store)?.queues()?.into())))
}

/// Lists the tables that have rows.
///
/// Ownership: release `*names` with lq_name_list_free().
#[unsafe(no_mangle)]
pub extern "C" fn lq_list_tables(
    store: Shared<lq_store>,
    names: New<lq_name_list>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || names.make("names", || Ok(opened(store)?.tables()?.into())))
}

/// Like lq_commit(), and lists the ids of the enqueues that were dropped as duplicates. The list is
/// NULL even after LQ_OK if a server of release 0.1.0 made the commit, since that cannot tell.
///
/// Ownership: frees `txn`, whatever it returns. Release `*duplicates` with lq_name_list_free().
#[unsafe(no_mangle)]
pub extern "C" fn lq_commit_and_report(
    txn: Option<Box<lq_txn>>,
    duplicates: New<lq_name_list>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || {
        let (place, txn) = (duplicates.cleared("duplicates"), required(txn, "txn")?);
        let place = match place {
            Ok(place) => place,
            Err(fault) => return Err(txn.abandon(fault)),
        };
        let committed = txn.0.commit_and_report()?;
        let list = committed.duplicates().map(|ids| ids.iter().map(CText::new).collect());
        *place = list.ok().map(lq_name_list).map(Box::new);
        Ok(LQ_OK)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_name_list_count(list: Option<&lq_name_list>) -> usize {
    list.map_or(0, |list| list.0.len())
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_name_list_at(list: Option<&lq_name_list>, index: usize) -> *const c_char {
    lend_text(list.and_then(|list| list.0.get(index)))
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_name_list_free(list: Option<Box<lq_name_list>>) {
    drop(list);
}

/// Lists the claims of every process and receipt, on every queue.
///
/// Ownership: release `*claims` with lq_claim_list_free().
#[unsafe(no_mangle)]
pub extern "C" fn lq_list_claims(
    store: Shared<lq_store>,
    claims: New<lq_claim_list>,
    error: New<lq_error>,
) -> lq_status {
    let list = || Ok(lq_claim_list(opened(store)?.claims()?.into_iter().map(Into::into).collect()));
    boundary(error, || claims.make("claims", list))
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_claim_list_count(list: Option<&lq_claim_list>) -> usize {
    list.map_or(0, |list| list.0.len())
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_claim_list_at(
    list: Option<&lq_claim_list>,
    index: usize,
) -> Option<&lq_claim> {
    list?.0.get(index)
}

#[unsafe(no_mangle)]
pub extern "C" fn lq_claim_list_free(list: Option<Box<lq_claim_list>>) {
    drop(list);
}

/// The message's queue.
#[unsafe(no_mangle)]
pub extern "C" fn lq_claim_queue(claim: Option<&lq_claim>) -> *const c_char {
    lend_text(claim.map(|claim| &claim.queue))
}

/// The message's id.
#[unsafe(no_mangle)]
pub extern "C" fn lq_claim_message_id(claim: Option<&lq_claim>) -> *const c_char {
    lend_text(claim.map(|claim| &claim.id))
}

/// Which attempt this is.
#[unsafe(no_mangle)]
pub extern "C" fn lq_claim_attempt(claim: Option<&lq_claim>) -> u32 {
    claim.map_or(0, |claim| claim.info.attempt)
}

/// The id of the process that dequeued it, as that process saw it.
#[unsafe(no_mangle)]
pub extern "C" fn lq_claim_pid(claim: Option<&lq_claim>) -> u32 {
    claim.map_or(0, |claim| claim.info.pid)
}

/// The name of that process's machine, or NULL in a store of format 1.
#[unsafe(no_mangle)]
pub extern "C" fn lq_claim_host(claim: Option<&lq_claim>) -> *const c_char {
    lend_text(claim.and_then(|claim| claim.host.as_ref()))
}

/// The receipt that holds it now, or NULL if it was not detached.
#[unsafe(no_mangle)]
pub extern "C" fn lq_claim_receipt(claim: Option<&lq_claim>) -> *const c_char {
    lend_text(claim.and_then(|claim| claim.receipt.as_ref()))
}

/// When it was dequeued.
#[unsafe(no_mangle)]
pub extern "C" fn lq_claim_claimed_at_ms(claim: Option<&lq_claim>) -> i64 {
    claim.map_or(0, |claim| unix_milliseconds(claim.info.claimed_at))
}

/// What is left of its lease: 0 if it is overdue, and LQ_FOREVER if it has none.
#[unsafe(no_mangle)]
pub extern "C" fn lq_claim_lease_left_ms(claim: Option<&lq_claim>) -> i64 {
    claim.map_or(0, |claim| claim.info.lease_left.map_or(LQ_FOREVER, milliseconds))
}
