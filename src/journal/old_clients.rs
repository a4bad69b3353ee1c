//! Keeping release 0.1.0 from harming what it does not know.
//!
//! Its clients run their own journal code, even against a store of format 2. So a server completes
//! their commits, and refuses them the runs that have newer options.

use super::index::{self, Class, INDEX};
use super::keys::{self, PRUNED_IDS};
use super::layout::{RUNS, RunRecord};
use super::message::{NEWER, RUN_TAG, WORKFLOW_TAG};
use super::queues::{self, RETENTION, RUN_QUEUES};
use super::roster::WORKERS;
use crate::error::{Error, ErrorKind, Result};
use crate::types::features::needs_upgrade;
use crate::{Message, Transaction};

fn too_new(id: &str) -> Error {
    let message = format_args!(
        "run {id:?} uses options or rules that this client lacks; upgrade libqueue here"
    );
    Error::new(ErrorKind::Version, message)
}

pub fn check_claim(message: &Message) -> Result<()> {
    let tag = |name| message.tags.get(name).map_or("", String::as_str);
    let is_newer = queues::holds_runs(&message.queue) && tag(WORKFLOW_TAG).starts_with(NEWER);
    if is_newer { Err(too_new(tag(RUN_TAG))) } else { Ok(()) }
}

/// Adds to `txn` what our own code would have written along with its changes to runs.
pub fn complete_commit(txn: &mut Transaction) -> Result<()> {
    let (store, ids) = (&txn.store().clone(), txn.keys_written(RUNS));
    if ids.is_empty() || !store.is_extensible()? {
        return Ok(());
    }
    queues::register(txn, queues::DEFAULT)?;
    for id in ids.iter().map(|id| String::from_utf8_lossy(id)) {
        // The client has read each record that it writes, so the commit fails if this one changes.
        let before = RunRecord::peek_if_any(store, &id)?;
        match (before, RunRecord::find(txn, &id)?) {
            (Some(before), _) if before.has_newer_options() => return Err(too_new(&id)),
            (before, Some(mut after)) => {
                after.filed_as = before.and_then(|before| before.filed_as);
                index::refile(txn, &id, &after, Some(Class::of(&after)))?;
            }
            (Some(before), None) => {
                index::refile(txn, &id, &before, None)?;
                keys::remember_pruned(txn, &id, &before)?;
            }
            (None, None) => {}
        }
    }
    Ok(())
}

/// Whether a store of format 1 is to have this row of an export. It does without what only
/// describes other rows, and refuses what it would lose the meaning of.
pub fn suits_format_1(table: &str, row: &[u8]) -> Result<bool> {
    match table {
        INDEX | PRUNED_IDS | RUN_QUEUES | WORKERS => Ok(false),
        RETENTION => Err(needs_upgrade("the settings of runs")),
        RUNS if RunRecord::decode(row).is_ok_and(|record| record.has_newer_options()) => {
            Err(needs_upgrade("the options of runs"))
        }
        _ => Ok(true),
    }
}
