//! The one message that stands for a run that can go on.

use std::time::{Duration, SystemTime};

use xxhash_rust::xxh3::xxh3_64;

use super::layout::{Cause, RunRecord};
use crate::error::Result;
use crate::types::{Address, ClaimRequest, Due, Enqueue, Micros, Selector, Tags, system_time};
use crate::{Message, Transaction};

pub const QUEUE: &str = "lq.runs";
pub const DEAD_QUEUE: &str = "lq.runs.dead";
pub const RUN_TAG: &str = "run";
pub const WORKFLOW_TAG: &str = "workflow";
/// The first day of the year 9000, which stands for never.
const NEVER: Micros = 221_845_392_000 * 1_000_000;
const YEAR: Micros = 365 * 86_400 * 1_000_000;

pub fn address(queue: &str, id: &str, record: &RunRecord) -> Address {
    Address { queue: queue.into(), tag: RUN_TAG.into(), value: id.into(), due_at: record.due_at }
}

/// When a wait that ends at `until` is due. Endless ones are spread out, to be found one by one.
pub fn due_time(id: &str, until: Option<Micros>) -> Micros {
    until.filter(|&until| until < NEVER).unwrap_or_else(|| NEVER + xxh3_64(id.as_bytes()) % YEAR)
}

/// Gives the run a new message, with all its attempts, and saves its record.
pub fn send(
    txn: &mut Transaction,
    id: &str,
    record: &mut RunRecord,
    due_at: Option<Micros>,
) -> Result<()> {
    (record.has_message, record.due_at) = (true, due_at.unwrap_or(0));
    record.write(txn, id)?;
    let tags = [(RUN_TAG, id), (WORKFLOW_TAG, &record.workflow)];
    let enqueue = Enqueue {
        tags: Tags::from(tags.map(|(key, value)| (key.into(), value.into()))),
        due: due_at.map_or(Due::After(0), Due::At),
        ..Enqueue::new(txn.store().backend().new_id()?)
    };
    txn.enqueue_unchecked(QUEUE, enqueue);
    Ok(())
}

/// Saves the record, which tells an owner that waits in place, and wakes the run if it is parked
/// on `cause`.
pub fn notify(txn: &mut Transaction, id: &str, record: &RunRecord, cause: &Cause) -> Result<()> {
    if record.wait.as_ref().is_some_and(|wait| wait.cause == *cause) {
        txn.expedite(address(QUEUE, id, record));
    }
    record.write(txn, id)
}

/// Claims the run's message if it is in `queue`, due or not, and nobody holds it.
pub fn claim(
    txn: &mut Transaction,
    queue: &str,
    id: &str,
    record: &RunRecord,
) -> Result<Option<Message>> {
    let wanted = Selector::Exactly(&address(queue, id, record));
    Ok(txn.claim_unchecked(&ClaimRequest::new(&[queue], wanted, None), Duration::ZERO)?.pop())
}

/// Makes the commit take the run's message away, wherever it is. False if the run has an owner.
pub fn withdraw(txn: &mut Transaction, id: &str, record: &mut RunRecord) -> Result<bool> {
    record.has_message = record.has_message
        && claim(txn, QUEUE, id, record)?.is_none()
        && claim(txn, DEAD_QUEUE, id, record)?.is_none();
    Ok(!record.has_message)
}

/// The end of a wait, as a time that every language's calendar can hold.
pub fn calendar_time(until: Micros) -> SystemTime {
    system_time(until.min(NEVER))
}
