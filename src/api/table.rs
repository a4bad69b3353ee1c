//! A table as one transaction sees it: the store's rows, under the transaction's own writes.

use std::collections::BTreeMap;

use super::Transaction;
use crate::error::Result;
use crate::types::limits::{check_key, check_not_reserved, check_row};
use crate::types::{KeyRange, Payload, Row};

/// An ordered map of bytes, inside a [`Transaction`].
///
/// The transaction sees its own writes, and its commit fails with `Conflict` if anything that it
/// read here has changed since, absent keys and scanned ranges included.
#[derive(Debug)]
pub struct Table<'t> {
    txn: &'t mut Transaction,
    name: &'t str,
    is_library: bool,
}

impl<'t> Table<'t> {
    pub(super) fn new(txn: &'t mut Transaction, name: &'t str) -> Self {
        Self { txn, name, is_library: false }
    }

    /// Lets libqueue itself write a table whose name is reserved for it. Its reads then do not wait
    /// for the disk, so it must act on them only through the commit.
    pub(crate) fn for_library(self) -> Self {
        Self { is_library: true, ..self }
    }

    /// The value of `key`, if it has one.
    pub fn get(&mut self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        let key = key.as_ref();
        check_key(key)?;
        match self.txn.pending.writes.get(self.name).and_then(|writes| writes.get(key)) {
            Some(written) => written.as_ref().map(Payload::to_vec).transpose(),
            None => Ok(self.read(&KeyRange::only(key), 1)?.0.pop().map(|(_, value)| value)),
        }
    }

    /// Sets `key` to `value` at the commit.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.write(key.as_ref(), Some(value.as_ref()))
    }

    /// Removes `key` at the commit, if it is there.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> Result<()> {
        self.write(key.as_ref(), None)
    }

    /// The first `limit` keys that start with `prefix`, in order, with their values.
    /// For the next page, pass the last key as `after`.
    pub fn scan(
        &mut self,
        prefix: impl AsRef<[u8]>,
        after: Option<&[u8]>,
        limit: usize,
    ) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        check_key(prefix.as_ref())?;
        after.map_or(Ok(()), check_key)?;
        let (mut range, mut rows) = (KeyRange::under(prefix.as_ref(), after), Vec::new());
        while rows.len() < limit && !range.is_empty() {
            let (stored, covered) = self.read(&range, limit - rows.len())?;
            let mut merged: BTreeMap<_, _> = stored.into_iter().collect();
            let own = self.txn.pending.writes.get(self.name).into_iter();
            let mut own = own.flat_map(|writes| writes.range(covered.start.clone()..));
            let mut added = 0;
            while added < limit
                && let Some((key, written)) =
                    own.next().filter(|(key, _)| !covered.ends_before(key))
            {
                match written {
                    Some(value) => drop(merged.insert(key.clone(), value.to_vec()?)),
                    None => drop(merged.remove(key)),
                }
                added += usize::from(written.is_some());
            }
            rows.extend(merged);
            let Some(end) = covered.end else { break };
            range.start = end;
        }
        rows.truncate(limit);
        Ok(rows)
    }

    /// Some of the stored rows of `range`, and the part of it that they cover.
    fn read(&mut self, range: &KeyRange, limit: usize) -> Result<(Vec<Row>, KeyRange)> {
        self.txn.spend(range.start.len())?;
        let backend = self.txn.store.backend();
        let (rows, observation) = match self.is_library {
            true => backend.read_rows_unconfirmed(self.name, range, limit),
            false => backend.read_rows(self.name, range, limit),
        }?;
        let covered = observation.range.clone();
        self.txn.pending.observations.insert(observation);
        Ok((rows, covered))
    }

    fn write(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        if !self.is_library {
            check_not_reserved(self.name)?;
        }
        let bytes = check_row(key, value.map_or(0, <[u8]>::len))?;
        let value = value.map(Payload::copy_of).transpose()?;
        self.txn.spend(bytes)?;
        let writes = self.txn.pending.writes.entry(self.name.into()).or_default();
        writes.insert(key.to_vec(), value);
        Ok(())
    }
}
