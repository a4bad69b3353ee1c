//! What an operator does to runs: cancel, retry, fork and prune.

use std::time::Duration;

use super::atomically;
use super::layout::{
    self, JOURNAL, Journal, PRUNED, Phase, RUNS, RunRecord, StepKind, StepRecord, StepState,
};
use super::lifecycle::{Start, conclude, id_or_new};
use super::message::{self, DEAD_QUEUE, QUEUE};
use super::replay::Replay;
use crate::error::{Error, ErrorKind, Result};
use crate::types::limits::check_journal_name;
use crate::types::{KeyRange, Micros, micros};
use crate::{Store, Transaction};

impl Store {
    /// Cancels a run and its children. It counts as cancelled at once. Its next step fails with
    /// `Cancelled`, on a worker if it has no owner, and any steps after that are its cleanup.
    ///
    /// Cancelling it again does nothing. One that is done or has failed is `Invalid`.
    pub fn cancel(&self, id: &str) -> Result<()> {
        check_journal_name("run", id)?;
        if let Phase::Done | Phase::Failed = RunRecord::peek(self, id)?.0.phase {
            return Err(Error::invalid(format_args!("run {id:?} has finished already")));
        }
        let mut family = vec![id.to_owned()];
        while let Some(id) = family.pop() {
            family.extend(atomically(self, |txn| cancel_one(txn, &id))?);
        }
        Ok(())
    }

    /// Makes a blocked, failed or cancelled run ready again.
    ///
    /// What stopped it is forgotten, with all that followed: a step that could not be recorded, the
    /// failed step that the run failed with, or the cancellation. Those calls are made again.
    pub fn retry(&self, id: &str) -> Result<()> {
        check_journal_name("run", id)?;
        atomically(self, |txn| {
            let mut record = RunRecord::read(txn, id)?;
            let can_retry = match record.phase {
                Phase::Done => false,
                Phase::Failed | Phase::Cancelled => message::withdraw(txn, id, &mut record)?,
                _ => message::claim(txn, DEAD_QUEUE, id, &record)?.is_some(),
            };
            if !can_retry {
                let state = self.run_info(id)?.state;
                let state =
                    if record.phase == Phase::Cancelled { "unwinding" } else { state.name() };
                return Err(Error::invalid(format_args!(
                    "run {id:?} is {state}; only a blocked, failed or cancelled run can be retried"
                )));
            }
            forget_the_end(txn, &record)?;
            revive(txn, id, &mut record, None)
        })
    }

    /// Starts a copy of a run that has its input and the steps before `step`, and so makes that
    /// call anew. Returns its id: `new_id`, which must be free, or else a UUID.
    pub fn fork(&self, id: &str, step: u64, new_id: Option<&str>) -> Result<String> {
        check_journal_name("run", id)?;
        let new_id = id_or_new(self, new_id)?;
        atomically(self, |txn| {
            let RunRecord { workflow, journal, input_digest, .. } = RunRecord::peek(self, id)?.0;
            let input =
                layout::peek_stored(self, &journal.input())?.load_value(self, &journal.input())?;
            let start = Start { input_digest, ..Start::new(&workflow, &new_id, &input)? };
            let Some(copy) = start.add_to(txn)? else {
                let message = format_args!("run {new_id:?} exists already; choose another id");
                return Err(Error::new(ErrorKind::Conflict, message));
            };
            if let Some(pin) = layout::peek(self, JOURNAL, &journal.pin())?.0 {
                layout::table(txn, JOURNAL)?.put(copy.journal.pin(), pin)?;
            }
            let copied =
                copy_steps(txn, journal, copy.journal, step.checked_sub(1).unwrap_or(u64::MAX))?;
            if copied + 1 != step {
                return Err(Error::invalid(format_args!(
                    "run {id:?} has finished {copied} steps, so it can be forked from step 1 to {}",
                    copied + 1
                )));
            }
            Ok(())
        })?;
        Ok(new_id)
    }

    /// Deletes the runs that finished at least `older_than` ago, in steps, and says how many. Their
    /// ids are then free. A child stays for as long as its parent is unfinished.
    pub fn prune(&self, older_than: Duration) -> Result<u64> {
        let horizon = self.backend().now().saturating_sub(micros(older_than));
        let is_old = |record: &RunRecord| record.finished_at.is_some_and(|at| at <= horizon);
        let (mut unread, mut count) = (KeyRange::under(&[], None), 0);
        loop {
            self.delete_pruned_journals()?;
            let page = layout::next_page(self, RUNS, &mut unread)?;
            if page.is_empty() {
                return Ok(count);
            }
            let mut ids = Vec::new();
            for (id, row) in &page {
                ids.extend(is_old(&layout::decode(row)?).then(|| String::from_utf8_lossy(id)));
            }
            count += atomically(self, |txn| {
                ids.iter().map(|id| prune_one(txn, id, is_old).map(u64::from)).sum::<Result<u64>>()
            })?;
        }
    }

    fn delete_pruned_journals(&self) -> Result<()> {
        const ROWS_PER_COMMIT: usize = 1024;
        let (mut pruned, mut txn, mut rows) = (KeyRange::under(&[], None), self.begin(), 0);
        while let page @ [_, ..] = &layout::next_page(self, PRUNED, &mut pruned)?[..] {
            for (journal, _) in page {
                let mut unread = KeyRange::under(journal, None);
                while let page @ [_, ..] = &layout::next_page(self, JOURNAL, &mut unread)?[..] {
                    page.iter()
                        .try_for_each(|(key, _)| layout::table(&mut txn, JOURNAL)?.delete(key))?;
                    rows += page.len();
                    if rows >= ROWS_PER_COMMIT {
                        std::mem::replace(&mut txn, self.begin()).commit()?;
                        rows = 0;
                    }
                }
                layout::table(&mut txn, PRUNED)?.delete(journal)?;
            }
        }
        txn.commit()
    }
}

/// Makes a run whose message has been withdrawn able to go on.
pub fn revive(
    txn: &mut Transaction,
    id: &str,
    record: &mut RunRecord,
    due_at: Option<Micros>,
) -> Result<()> {
    (record.phase, record.finished_at, record.wait) = (Phase::Active, None, None);
    message::send(txn, id, record, due_at)
}

/// Returns its children, also if it was cancelled before: that may have been cut short.
fn cancel_one(txn: &mut Transaction, id: &str) -> Result<Vec<String>> {
    let mut record = match RunRecord::find(txn, id)? {
        Some(record) if !matches!(record.phase, Phase::Done | Phase::Failed) => record,
        _ => return Ok(Vec::new()),
    };
    if !record.is_finished() {
        // A run that is blocked cannot unwind, and one that has no steps has no need to.
        let has_steps = layout::table(txn, JOURNAL)?.get(record.journal.step(1))?.is_some();
        let queue = if has_steps { &[DEAD_QUEUE][..] } else { &[DEAD_QUEUE, QUEUE] };
        for queue in queue {
            record.has_message &= message::claim(txn, queue, id, &record)?.is_none();
        }
        txn.expedite(message::address(QUEUE, id, &record));
        conclude(txn, id, &mut record, Phase::Cancelled)?;
    }
    // A child's id may since have been pruned and used again, even for an ancestor.
    let mut children = Vec::new();
    for child in layout::ids_under(txn, &record.journal.children())? {
        let found = layout::peek(txn.store(), RUNS, child.as_bytes())?.0;
        let found: Option<RunRecord> = found.as_deref().map(layout::decode).transpose()?;
        let is_ours = |child: &RunRecord| {
            child.parent.as_deref() == Some(id)
                && child.journal.0 != record.journal.0
                && child.created_at >= record.created_at
        };
        children.extend(found.filter(is_ours).map(|_| child));
    }
    Ok(children)
}

fn forget_the_end(txn: &mut Transaction, record: &RunRecord) -> Result<()> {
    let (store, journal) = (txn.store().clone(), record.journal);
    let failure =
        (record.phase == Phase::Failed).then(|| layout::peek_stored(&store, &journal.outcome()));
    let failure = failure.transpose()?;
    let summary = |stored: &layout::StoredValue| stored.preview.lines().next().map(str::to_owned);
    let stopped_it = |step: &StepRecord| match (&step.stored, &failure) {
        _ if matches!(step.state, StepState::Unrecorded { .. }) => true,
        (Some(stored), Some(failure)) => stored.is_failure && summary(stored) == summary(failure),
        _ => record.phase == Phase::Cancelled && step.call.kind == StepKind::Cancellation,
    };
    let (mut replay, mut number, mut from) = (Replay::from(journal, 1), 1, None);
    while let Some(step) = replay.take(&store)? {
        from = stopped_it(&step).then_some(number).or(from);
        number += 1;
    }
    if let Some(from) = from {
        let mut replay = Replay::from(journal, from);
        for key in (from..number).map(|number| journal.step(number)) {
            let stored = replay.take(&store)?.and_then(|step| step.stored);
            stored.map_or(Ok(()), |stored| stored.delete(txn, &key))?;
            layout::table(txn, JOURNAL)?.delete(key)?;
        }
    }
    failure.map_or(Ok(()), |failure| failure.delete(txn, &journal.outcome()))
}

/// Copies at most `limit` finished steps, and says how many.
fn copy_steps(txn: &mut Transaction, from: Journal, to: Journal, limit: u64) -> Result<u64> {
    let (store, mut replay, mut copied) = (txn.store().clone(), Replay::from(from, 1), 0);
    while copied < limit
        && let Some(mut step) = replay.take(&store)?
        && let StepState::Finished { .. } = step.state
    {
        copied += 1;
        if let Some(stored) = step.stored.take() {
            let outcome = stored.load(&store, &from.step(copied))?;
            let stored = layout::StoredValue::write(
                txn,
                &to.step(copied),
                outcome.value(),
                outcome.is_failure(),
            );
            step.stored = Some(stored?);
        }
        layout::put(txn, &to.step(copied), &step)?;
    }
    Ok(copied)
}

fn prune_one(txn: &mut Transaction, id: &str, is_old: impl Fn(&RunRecord) -> bool) -> Result<bool> {
    let Some(mut record) = RunRecord::find(txn, id)?.filter(is_old) else { return Ok(false) };
    let mut dependents = layout::ids_under(txn, &record.journal.waiters())?;
    dependents.extend(record.parent.clone());
    for dependent in dependents {
        if RunRecord::find(txn, &dependent)?.is_some_and(|dependent| !dependent.is_finished()) {
            return Ok(false);
        }
    }
    if !message::withdraw(txn, id, &mut record)? {
        return Ok(false);
    }
    layout::table(txn, PRUNED)?.put(record.journal.0, [])?;
    layout::table(txn, RUNS)?.delete(id).map(|()| true)
}
