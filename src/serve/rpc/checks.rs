//! The checks that `Transaction` makes as it goes, made again on what a client sends.

use crate::types::limits::{self, check_queue_name, check_table_name};
use crate::types::{Commit, KeyRange, Observation, Payload, SettingChange, SettingSpec};
use crate::{Error, ErrorKind, Result};

pub fn check_commit(commit: &Commit) -> Result<()> {
    let (mut operations, mut bytes) = (commit.claims.len() + commit.observations.len(), 0);
    for (queue, enqueues) in &commit.enqueues {
        check_queue_name(queue)?;
        for new in enqueues {
            bytes += match queue.starts_with(limits::RESERVED_PREFIX) {
                true => new.check_as_the_librarys(new.body.size()),
                false => new.check(new.body.size()),
            }?;
        }
        operations += enqueues.len();
    }
    for (table, rows) in &commit.writes {
        check_table_name(table)?;
        for (key, value) in rows {
            bytes += limits::check_row(key, value.as_ref().map_or(0, Payload::size))?;
        }
        operations += rows.len();
    }
    commit
        .observations
        .iter()
        .try_for_each(|Observation { table, range, .. }| check_rows(table, range))?;
    commit.wakes.iter().try_for_each(|address| address.check())?;
    limits::check_transaction(operations.max(commit.wakes.len()), bytes)
}

pub fn check_rows(table: &str, range: &KeyRange) -> Result<()> {
    check_table_name(table)?;
    // A range can start just after a key, which takes one more byte to say.
    limits::check_key(range.start.strip_suffix(&[0]).unwrap_or(&range.start))
}

/// The client has checked the names against its own table, so one that we lack is newer than we are.
pub fn parse_settings(settings: &[(String, String)]) -> Result<Vec<SettingChange>> {
    let parse = |(name, text): &(String, String)| match SettingSpec::find(name) {
        Some(_) => SettingChange::parse(name, text),
        None => Err(Error::new(
            ErrorKind::Version,
            format_args!("the server has no setting {name:?}; upgrade libqueue on its machine"),
        )),
    };
    settings.iter().map(parse).collect()
}
