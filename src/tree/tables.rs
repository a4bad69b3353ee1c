//! The tables as one transaction sees them, with the values that it writes kept as files.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::blob::Blob;
use super::{MISSING, Quota, Result, Share};
use crate::{Store, Transaction};

/// A listing has to read the values too, and so takes few at a time.
const SCAN_PAGE: usize = 64;

#[derive(Clone, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub table: String,
    pub key: Vec<u8>,
}

pub struct Tables {
    /// Remembers what has been read, for the commit to check.
    pub txn: Transaction,
    /// `None` deletes.
    pub rows: BTreeMap<Row, Option<Arc<Blob>>>,
    /// Pay for the entries of both.
    shares: Vec<Share>,
    quota: Arc<Quota>,
}

impl Tables {
    pub fn new(store: &Store, quota: &Arc<Quota>) -> Self {
        Self { txn: store.begin(), rows: BTreeMap::new(), shares: Vec::new(), quota: quota.clone() }
    }

    /// Those that have rows, or that have been written.
    pub fn names(&self) -> Result<BTreeSet<String>> {
        let written = self.rows.keys().map(|row| row.table.clone());
        Ok(written.chain(self.txn.store().tables()?).collect())
    }

    pub fn has_rows(&mut self, table: &str) -> Result<bool> {
        Ok(!self.txn.table(table)?.scan("", None, 1)?.is_empty())
    }

    pub fn keys(&mut self, table: &str) -> Result<BTreeSet<Vec<u8>>> {
        let mut keys = BTreeSet::new();
        while let after = keys.last().map(Vec::as_slice)
            && let page @ [_, ..] = &mut *self.txn.table(table)?.scan("", after, SCAN_PAGE)?
        {
            keys.extend(page.iter_mut().map(|(key, _)| std::mem::take(key)));
            self.pay()?;
        }
        for (row, value) in self.rows.iter().filter(|(row, _)| row.table == table) {
            let _ =
                if value.is_some() { keys.insert(row.key.clone()) } else { keys.remove(&row.key) };
        }
        Ok(keys)
    }

    pub fn get<T>(&mut self, row: &Row, look: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let found = match self.rows.get(row) {
            Some(written) => written.as_ref().map(|value| value.with(look)),
            None => self.txn.table(&row.table)?.get(&row.key)?.as_deref().map(look),
        };
        self.pay()?;
        found.ok_or(MISSING)
    }

    /// The value that the commit is to write, which starts as the present one.
    pub fn edit(&mut self, row: &Row) -> Result<Arc<Blob>> {
        if let Some(Some(written)) = self.rows.get(row) {
            return Ok(written.clone());
        }
        let present = match self.get(row, <[u8]>::to_vec) {
            Err(MISSING) => Vec::new(),
            present => present?,
        };
        let value = Blob::new(present, &self.quota)?;
        self.set(row, Some(value.clone())).map(|()| value)
    }

    pub fn set(&mut self, row: &Row, value: Option<Arc<Blob>>) -> Result<()> {
        // Finds now what the commit would refuse.
        write(&mut self.txn.sibling(), (row.clone(), None))?;
        self.pay()?;
        self.rows.insert(row.clone(), value);
        Ok(())
    }

    pub fn written(&self) -> impl Iterator<Item = &Arc<Blob>> {
        self.rows.values().flatten()
    }

    fn pay(&mut self) -> Result<()> {
        while self.shares.len() < self.rows.len() + self.txn.read_count() {
            self.shares.push(self.quota.take(0)?);
        }
        Ok(())
    }
}

pub fn write(txn: &mut Transaction, (row, value): (Row, Option<Arc<Blob>>)) -> Result<()> {
    let mut table = txn.table(&row.table)?;
    Ok(match value {
        Some(value) => value.with(|value| table.put(&row.key, value)),
        None => table.delete(&row.key),
    }?)
}
