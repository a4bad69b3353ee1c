//! Ranges of a table's rows, and what was read of them.

/// A key and its value.
pub type Row = (Vec<u8>, Vec<u8>);

/// The keys from `start` up to, but not including, `end`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyRange {
    pub start: Vec<u8>,
    pub end: Option<Vec<u8>>,
}

impl KeyRange {
    pub fn only(key: &[u8]) -> Self {
        Self { start: key.to_vec(), end: Some(successor(key)) }
    }

    /// The keys that start with `prefix`, and are greater than `after`.
    pub fn under(prefix: &[u8], after: Option<&[u8]>) -> Self {
        let last_raisable = prefix.iter().rposition(|&byte| byte != u8::MAX);
        let end = last_raisable.map(|at| [&prefix[..at], &[prefix[at] + 1]].concat());
        let start = prefix.to_vec().max(after.map(successor).unwrap_or_default());
        Self { start, end }
    }

    /// Makes it start after the part of it that has been `read`.
    pub fn skip(&mut self, read: &Self) {
        match &read.end {
            Some(reached) => self.start.clone_from(reached),
            None => self.end = Some(self.start.clone()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.ends_before(&self.start)
    }

    pub fn ends_before(&self, key: &[u8]) -> bool {
        self.end.as_deref().is_some_and(|end| end <= key)
    }
}

/// What a transaction saw of one range of a table.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Observation {
    pub table: String,
    pub range: KeyRange,
    pub rows: usize,
    /// Something that changes with any write to those rows. It is 0 for none.
    pub version: u64,
}

impl Observation {
    /// What a read of `range` gives if it has no rows.
    pub fn of_nothing(table: &str, range: KeyRange) -> Self {
        Self { table: table.into(), range, rows: 0, version: 0 }
    }
}

/// The first key after `key`.
fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}
