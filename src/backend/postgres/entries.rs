//! Reading the rows of tables. `sql/entries.sql` says how a commit checks them again.

use crate::types::limits::MAX_KEY_BYTES;
use crate::types::{KeyRange, Observation, Row};

/// One read ends after so many rows, or once it has so many bytes.
pub const MAX_ROWS: usize = 1000;
pub const MAX_BYTES: usize = 1 << 20;

/// The first key after `range`.
pub fn stop_of(range: &KeyRange) -> &[u8] {
    range.end.as_deref().unwrap_or(&[u8::MAX; MAX_KEY_BYTES + 1])
}

pub fn topic_of(table: &str, key: &[u8]) -> String {
    format!("{table}/{}", hex::encode(key))
}

/// Makes what a read of `range` gives of the rows that were `found`, each with its version.
pub fn observe(
    table: &str,
    mut range: KeyRange,
    limit: usize,
    found: Vec<(Row, i64)>,
) -> (Vec<Row>, Observation) {
    let (rows, versions): (Vec<Row>, Vec<i64>) = found.into_iter().unzip();
    let is_cut_short = rows.len() == limit
        || rows.iter().map(|(_, value)| value.len()).sum::<usize>() >= MAX_BYTES;
    if let Some((last, _)) = rows.last().filter(|_| is_cut_short) {
        range.end = KeyRange::only(last).end;
    }
    let version = versions.into_iter().fold(0, u64::wrapping_add_signed);
    let observation = Observation { table: table.into(), range, rows: rows.len(), version };
    (rows, observation)
}
