//! The one message that stands for a run that can go on.

use std::time::{Duration, SystemTime};

use xxhash_rust::xxh3::xxh3_64;

use super::layout::{Cause, RunRecord};
use super::queues;
use crate::error::Result;
use crate::types::{
    Address, ClaimRequest, Due, Enqueue, KEY_TAG, Micros, RESUMED_TAG, SLOT_TAG, Selector, Tags,
    system_time,
};
use crate::{Message, Transaction};

/// Its messages are due when a schedule is, or a run's deadline. Any worker takes them.
pub const TIMERS: &str = "lq.timers";
pub const RUN_TAG: &str = "run";
pub const WORKFLOW_TAG: &str = "workflow";
/// Goes before the workflow's name if the run has newer options or rules, so that no worker of
/// release 0.1.0 asks for it. No name can start so.
pub const NEWER: &str = "/";
/// The first day of the year 9000, which stands for never.
const NEVER: Micros = 221_845_392_000 * 1_000_000;
const YEAR: Micros = 365 * 86_400 * 1_000_000;

/// Why a run gets a new message, which decides what the limits of its queue make of it.
#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    /// It joins the back of its group, and counts towards the rate.
    First,
    /// It keeps its group, and counts towards the rate.
    NextAttempt,
    /// It keeps its group.
    Waking,
}

impl RunRecord {
    /// The name of its queue, as users know it.
    pub fn queue(&self) -> &str {
        self.placement.queue.as_deref().unwrap_or(queues::DEFAULT)
    }

    pub fn address(&self, id: &str) -> Address {
        let queue = queues::in_the_store(self.queue());
        Address { queue, tag: RUN_TAG.into(), value: id.into(), due_at: self.due_at }
    }

    /// Where its message is if it is blocked.
    pub fn dead_address(&self, id: &str) -> Address {
        let address = self.address(id);
        Address { queue: queues::dead_letters(&address.queue), ..address }
    }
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
    turn: Turn,
) -> Result<()> {
    let is_newer = record.has_newer_options();
    send_as(txn, id, record, due_at, turn, is_newer)
}

/// The same, and says whether the run is too new for release 0.1.0's workers.
pub fn send_as(
    txn: &mut Transaction,
    id: &str,
    record: &mut RunRecord,
    due_at: Option<Micros>,
    turn: Turn,
    is_newer: bool,
) -> Result<()> {
    (record.has_message, record.due_at) = (true, due_at.unwrap_or(0));
    record.write(txn, id)?;
    let (address, mut group) = (record.address(id), record.placement.group.clone());
    let workflow = [if is_newer { NEWER } else { "" }, &record.workflow].concat();
    let mut tags =
        Tags::from([(RUN_TAG.into(), id.into()), (WORKFLOW_TAG.into(), workflow.clone())]);
    match group.take_if(|_| turn != Turn::First) {
        Some(kept) => tags.extend([(SLOT_TAG.into(), kept)]),
        None => tags.extend(group.as_ref().map(|_| (KEY_TAG.into(), address.key()))),
    }
    if turn == Turn::Waking && txn.store().is_extensible()? {
        tags.insert(RESUMED_TAG.into(), workflow);
    }
    let enqueue = Enqueue {
        tags,
        group,
        priority: record.placement.priority,
        due: due_at.map_or(Due::After(0), Due::At),
        ..Enqueue::new(txn.store().new_id()?)
    };
    txn.enqueue_unchecked(&address.queue, enqueue);
    Ok(())
}

/// Saves the record, which tells an owner that waits in place, and wakes the run if it is parked
/// on `cause`.
pub fn notify(txn: &mut Transaction, id: &str, record: &RunRecord, cause: &Cause) -> Result<()> {
    if record.wait.as_ref().is_some_and(|wait| wait.cause.covers(cause)) {
        txn.expedite(record.address(id));
    }
    record.write(txn, id)
}

/// Claims the message at `address`, due or not, if nobody holds it and its queue's limits allow.
pub fn claim(txn: &mut Transaction, address: &Address) -> Result<Option<Message>> {
    claim_with(txn, address, Selector::Exactly(address))
}

/// The same, whatever the limits.
pub fn seize(txn: &mut Transaction, address: &Address) -> Result<Option<Message>> {
    match txn.store().is_extensible()? {
        true => claim_with(txn, address, Selector::Withdrawal(address)),
        false => claim(txn, address),
    }
}

fn claim_with(
    txn: &mut Transaction,
    address: &Address,
    wanted: Selector,
) -> Result<Option<Message>> {
    let queues = [address.queue.as_str()];
    Ok(txn.claim_unchecked(&ClaimRequest::new(&queues, wanted, None), Duration::ZERO)?.pop())
}

/// Makes the commit take the run's message away, wherever it is. False if the run has an owner.
pub fn withdraw(txn: &mut Transaction, id: &str, record: &mut RunRecord) -> Result<bool> {
    record.has_message = record.has_message
        && seize(txn, &record.address(id))?.is_none()
        && seize(txn, &record.dead_address(id))?.is_none();
    Ok(!record.has_message)
}

/// The end of a wait, as a time that every language's calendar can hold.
pub fn calendar_time(until: Micros) -> SystemTime {
    system_time(until.min(NEVER))
}
