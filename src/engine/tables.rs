//! Tables: ordered maps of bytes, kept serializable without holding a lock between calls.
//!
//! Each write gives its row a version higher than any before. A read notes how many rows its range
//! held and their highest version, and the commit reads the range again. An insert or an update
//! would have raised the version, and a delete alone would have lowered the count.

use super::keys::{self, Compose};
use super::payload::Body;
use super::records::{Chunks, TableRecord};
use super::{Engine, SLICE};
use crate::error::Result;
use crate::storage::{Key, successor};
use crate::types::refusals::table_has_changed;
use crate::types::{KeyRange, Observation, Payload, Row, features};

/// A slice of a scan ends after this many bytes, to keep the lock's holder brief.
const SLICE_BYTES: usize = 1 << 20;

fn key_of(table: &str) -> Key {
    keys::tables().bytes(table.as_bytes())
}

impl Engine<'_, '_, '_> {
    /// Some of the first `limit` rows of `range`. The observation's range says how far they reach.
    pub fn read_rows(
        &mut self,
        table: &str,
        mut range: KeyRange,
        limit: usize,
    ) -> Result<(Vec<Row>, Observation)> {
        self.kv.depend_on_all_commits();
        let (mut rows, mut newest_version, mut bytes) = (Vec::new(), 0, 0);
        let mut end = range.end.clone();
        self.visit_rows(table, &range, |engine, stored_key, key| {
            let (version, payload) =
                engine.read_with_payload(stored_key)?.ok_or_else(super::missing_record)?;
            let value = engine.load(payload)?;
            (newest_version, bytes) = (newest_version.max(version), bytes + value.len());
            rows.push((key.to_vec(), value));
            let wants_more = rows.len() < limit.min(SLICE) && bytes < SLICE_BYTES;
            if !wants_more {
                end = Some(successor(key).into_vec());
            }
            Ok(wants_more)
        })?;
        range.end = end;
        let observation =
            Observation { table: table.into(), range, rows: rows.len(), version: newest_version };
        Ok((rows, observation))
    }

    pub(super) fn is_unchanged(&mut self, seen: &Observation) -> Result<bool> {
        let (mut rows, mut newest_version) = (0, 0);
        self.visit_rows(&seen.table, &seen.range, |engine, stored_key, _| {
            rows += 1;
            newest_version = engine.read_existing::<u64>(stored_key)?.max(newest_version);
            Ok(rows <= seen.rows)
        })?;
        Ok((rows, newest_version) == (seen.rows, seen.version))
    }

    pub(super) fn check_unchanged(&mut self, seen: &Observation) -> Result<()> {
        if self.is_unchanged(seen)? { Ok(()) } else { Err(table_has_changed(&seen.table)) }
    }

    /// Puts `value` under `key`, or deletes the row.
    pub(super) fn write_row(
        &mut self,
        table: &str,
        key: &[u8],
        value: Option<Payload>,
    ) -> Result<()> {
        if table == features::TABLE {
            self.kv.use_feature(&String::from_utf8_lossy(key))?;
        }
        let mut record = match self.read(&key_of(table))? {
            Some(record) => record,
            None => TableRecord { id: self.take_numbers(1)?, rows: 0 },
        };
        self.announce_row(table, key);
        let key = keys::rows(record.id).bytes(key);
        if let Some((_, chunks)) = self.read::<(u64, Option<Chunks>)>(&key)? {
            record.rows -= 1;
            self.delete_chunks(chunks);
            if value.is_none() {
                self.kv.delete(key.clone());
            }
        }
        if let Some(value) = value {
            record.rows += 1;
            let version = self.take_numbers(1)?;
            self.write_with_payload(key, &version, Body::InMemory(value))?;
        }
        match record.rows {
            0 => self.kv.delete(key_of(table)),
            _ => self.write(key_of(table), &record),
        }
        Ok(())
    }

    /// Some of the names of tables that come after `after`, in order. None means that there are no more.
    pub fn table_names(&mut self, after: &str) -> Result<Vec<String>> {
        self.kv.depend_on_all_commits();
        self.names_after(&keys::tables(), after)
    }

    /// Calls `visit` with each row's key, as stored and as the user knows it, until it says false.
    fn visit_rows(
        &mut self,
        table: &str,
        range: &KeyRange,
        mut visit: impl FnMut(&Self, &[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let Some(record) = self.read::<TableRecord>(&key_of(table))? else { return Ok(()) };
        let rows = keys::rows(record.id);
        let mut from = rows.clone().bytes(&range.start);
        while !range.ends_before(&from[rows.len()..])
            && let Some(key) = self.kv.seek(&rows, &from)?
            && !range.ends_before(&key[rows.len()..])
            && visit(self, &key, &key[rows.len()..])?
        {
            from = successor(&key);
        }
        Ok(())
    }
}
