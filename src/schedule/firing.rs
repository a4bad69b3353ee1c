//! Taking the timers that are due: those of schedules, and the deadlines of runs.

use std::time::Duration;

use super::record::{Action, SCHEDULE_TAG, ScheduleRecord, TIME_TAG};
use super::{Missed, Overlap};
use crate::error::{ErrorKind, Result};
use crate::journal::{RUN_TAG, TIMERS, expire_if_overdue};
use crate::types::{ClaimRequest, FenceAction, Micros, Release, Selector, Stop, system_time};
use crate::{EnqueueOptions, Filter, Message, RunOptions, Store, Transaction, Value};

/// A time that is noticed later than this has been missed.
const LATE: Micros = 60_000_000;
/// How many missed times one commit fires.
const CATCH_UP: usize = 100;
/// The pause before a timer that could not be fired is tried again. Others go ahead meanwhile.
const PAUSE_AFTER_FAILURE: Micros = 1_000_000;

/// Fires the next timer that falls due within `wait`, and says whether there was one.
pub fn fire_next(store: &Store, wait: Duration, stop: Stop) -> Result<bool> {
    let wanted = Selector::Batch { filter: &Filter::new(), at_least: 1, limit: 1 };
    let claimed =
        store.backend().claim(&ClaimRequest::new(&[TIMERS], wanted, None), wait, stop)?.pop();
    let Some((claim, timer)) = claimed.and_then(|timer| Some((timer.claim?, timer))) else {
        return Ok(false);
    };
    loop {
        let mut txn = store.begin();
        txn.fence(claim, FenceAction::Consume);
        match fire(&mut txn, &timer).and_then(|()| txn.commit()) {
            Ok(()) => return Ok(true),
            Err(error) if error.kind() == ErrorKind::Conflict => {}
            Err(error) => {
                let _ = store.backend().release(
                    &[claim],
                    Release { delay: Some(PAUSE_AFTER_FAILURE), ..Release::UNCOUNTED },
                );
                let name = timer.tags.values().next().map_or("", String::as_str);
                return Err(error.during(format_args!("the timer of {name:?}")));
            }
        }
    }
}

fn fire(txn: &mut Transaction, timer: &Message) -> Result<()> {
    let Some(name) = timer.tags.get(SCHEDULE_TAG) else {
        return timer.tags.get(RUN_TAG).map_or(Ok(()), |id| expire_if_overdue(txn.store(), id));
    };
    let Some(mut record) = ScheduleRecord::find(txn, name)? else { return Ok(()) };
    let Some((due_at, _)) = record.next.filter(|(_, id)| id == timer.id.as_bytes()) else {
        return Ok(());
    };
    // The store has said that it is due, whatever a client's idea of its clock.
    let now = txn.store().backend().now().max(due_at);
    let (timing, missed) = (record.definition.timing.clone(), record.definition.missed);
    let (mut times, mut next) = (vec![due_at], timing.next(due_at, due_at)?);
    if missed == Missed::All {
        while next <= now && times.len() < CATCH_UP {
            times.push(next);
            next = timing.next(next, next)?;
        }
    } else {
        if missed == Missed::None && (next <= now || now - due_at > LATE) {
            times.clear();
        }
        next = timing.next(due_at, now)?;
    }
    if record.definition.overlap == Overlap::Skip {
        times.truncate(if record.has_unfinished_run(txn.store())? { 0 } else { 1 });
    }
    times.into_iter().try_for_each(|at| record.act(txn, name, at).map(drop))?;
    record.set_timer(txn, name, next)?;
    record.write(txn, name)
}

impl ScheduleRecord {
    fn has_unfinished_run(&self, store: &Store) -> Result<bool> {
        match self.last.as_ref().map(|(_, id)| store.run_info(id)).transpose() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            last => Ok(last?.is_some_and(|run| run.finished_at.is_none())),
        }
    }

    /// Does what the schedule says, for the time `at`, and gives the id of what that makes.
    pub(super) fn act(&mut self, txn: &mut Transaction, name: &str, at: Micros) -> Result<String> {
        let time = match at % 1_000_000 {
            0 => humantime::format_rfc3339_seconds(system_time(at)).to_string(),
            _ => humantime::format_rfc3339_millis(system_time(at)).to_string(),
        };
        let id = match self.definition.action.clone() {
            Action::Start {
                workflow,
                input: (encoding, bytes),
                preview,
                queue,
                priority,
                group,
                tags,
                deadline,
            } => {
                let deadline = deadline.map(Duration::from_micros);
                let mut options =
                    RunOptions { queue, priority, group, tags, deadline, ..RunOptions::new() };
                options.tag(SCHEDULE_TAG, name).tag(TIME_TAG, time);
                txn.start_with(
                    &workflow,
                    &Value { preview, ..Value::new(encoding, bytes) },
                    &options,
                )?
            }
            Action::Enqueue { queue, body } => txn
                .enqueue(
                    &queue,
                    body,
                    EnqueueOptions::new().tag(SCHEDULE_TAG, name).tag(TIME_TAG, time),
                )?
                .to_string(),
        };
        self.last = Some((txn.store().backend().now(), id.clone()));
        Ok(id)
    }
}
