//! How a run begins, is signalled, and ends.

use xxhash_rust::xxh3::xxh3_128;

use super::atomically;
use super::layout::{self, Cause, Journal, Phase, RUNS, RunRecord, Signal, StoredValue};
use super::message;
use super::value::Value;
use crate::error::{Error, ErrorKind, Result};
use crate::types::Micros;
use crate::types::limits::{check_dedup_key, check_journal_name};
use crate::{Store, Transaction};

/// A run that is to be started.
pub struct Start<'s> {
    pub workflow: &'s str,
    pub id: &'s str,
    pub input: &'s Value,
    pub input_digest: u128,
    pub parent: Option<&'s str>,
    pub due_at: Option<Micros>,
}

impl<'s> Start<'s> {
    pub fn new(workflow: &'s str, id: &'s str, input: &'s Value) -> Result<Self> {
        check_journal_name("workflow", workflow)?;
        check_journal_name("run", id)?;
        input.check("the input")?;
        Ok(Self { workflow, id, input, input_digest: input.digest(), parent: None, due_at: None })
    }

    /// Adds the run to `txn`, and returns its record. None if this very run exists already.
    pub fn add_to(&self, txn: &mut Transaction) -> Result<Option<RunRecord>> {
        let Self { workflow, id, input_digest, .. } = *self;
        // Outside the transaction first, which would otherwise conflict with the run's progress.
        let existing = match layout::peek(txn.store(), RUNS, id.as_bytes())?.0 {
            Some(row) => Some(layout::decode(&row)?),
            None => RunRecord::find(txn, id)?,
        };
        if let Some(existing) = existing {
            return self.check_is_same(&existing).map(|()| None);
        }
        let backend = txn.store().backend();
        let mut record = RunRecord {
            workflow: workflow.into(),
            journal: Journal(*backend.new_id()?.as_bytes()),
            input_digest,
            phase: Phase::Active,
            has_message: true,
            due_at: 0,
            wait: None,
            parent: self.parent.map(Into::into),
            signals_sent: 0,
            created_at: backend.now(),
            finished_at: None,
        };
        layout::put_value(txn, &record.journal.input(), self.input, false)?;
        message::send(txn, id, &mut record, self.due_at)?;
        Ok(Some(record))
    }

    fn check_is_same(&self, existing: &RunRecord) -> Result<()> {
        let difference = if existing.workflow != self.workflow {
            format!("of the workflow {:?}, not {:?}", existing.workflow, self.workflow)
        } else if existing.input_digest != self.input_digest {
            "with another input".into()
        } else {
            return Ok(());
        };
        Err(Error::new(
            ErrorKind::Conflict,
            format_args!("run {:?} exists already, {difference}; choose another id", self.id),
        ))
    }
}

pub fn id_or_new(store: &Store, id: Option<&str>) -> Result<String> {
    id.map_or_else(|| Ok(store.backend().new_id()?.to_string()), |id| Ok(id.into()))
}

/// Makes the run finished, and tells the runs that wait for it. Its message is the caller's affair.
pub fn conclude(
    txn: &mut Transaction,
    id: &str,
    record: &mut RunRecord,
    phase: Phase,
) -> Result<()> {
    (record.phase, record.finished_at) = (phase, Some(txn.store().backend().now()));
    for waiter in layout::ids_under(txn, &record.journal.waiters())? {
        if let Some(waiting) = RunRecord::find(txn, &waiter)? {
            message::notify(txn, &waiter, &waiting, &Cause::Run(id.into()))?;
        }
    }
    record.write(txn, id)
}

impl Transaction {
    /// Starts a run of `workflow` at the commit, for a worker to take, and returns its id: `id`, or
    /// else a UUID. Starting it again does nothing; with another workflow or input, it is `Conflict`.
    pub fn start(&mut self, workflow: &str, id: Option<&str>, input: &Value) -> Result<String> {
        let id = id_or_new(self.store(), id)?;
        Start::new(workflow, &id, input)?.add_to(self)?;
        Ok(id)
    }

    /// Sends the signal `name` to a run at the commit. The run receives those of one name in order.
    /// One with a `key` that the run has already had under that name is dropped.
    ///
    /// This reads the run, so the commit fails with `Conflict` if it parks or is signalled meanwhile.
    pub fn signal(
        &mut self,
        id: &str,
        name: &str,
        value: &Value,
        key: Option<&[u8]>,
    ) -> Result<()> {
        check_journal_name("run", id)?;
        check_journal_name("signal", name)?;
        key.map_or(Ok(()), check_dedup_key)?;
        value.check("the signal")?;
        let mut record = RunRecord::read(self, id)?;
        let seen = key.map(|key| xxh3_128(&[name.as_bytes(), &[0], key].concat()));
        let seen = seen.map(|digest| record.journal.signal_key(digest));
        if let Some(seen) = &seen
            && layout::table(self, layout::JOURNAL)?.get(seen)?.is_some()
        {
            return Ok(());
        }
        if record.is_finished() {
            return Err(Error::invalid(format_args!(
                "run {id:?} has finished, and takes no signals"
            )));
        }
        let row = [&record.journal.signals(name)[..], &record.signals_sent.to_be_bytes()].concat();
        let stored = StoredValue::write(self, &row, value, false)?;
        let sent_at = self.store().backend().now();
        layout::put(self, &row, &Signal { sent_at, stored })?;
        seen.map_or(Ok(()), |seen| layout::put(self, &seen, &()))?;
        record.signals_sent += 1;
        message::notify(self, id, &record, &Cause::Signal(name.into()))
    }
}

impl Store {
    /// [`Transaction::start`] in a transaction of its own.
    pub fn start(&self, workflow: &str, id: Option<&str>, input: &Value) -> Result<String> {
        atomically(self, |txn| txn.start(workflow, id, input))
    }

    /// [`Transaction::signal`] in a transaction of its own, which never conflicts.
    pub fn signal(&self, id: &str, name: &str, value: &Value, key: Option<&[u8]>) -> Result<()> {
        atomically(self, |txn| txn.signal(id, name, value, key))
    }
}
