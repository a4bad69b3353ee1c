//! A transaction on keys, run under the store's lock.
//!
//! A read looks through three layers: the transaction's own changes, the index of the log, and
//! LMDB. Nothing reaches the files until the transaction has succeeded.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

use super::format::Format;
use super::index::Index;
use super::key::{Key, successor};
use super::log::{FIRST_RECORD, Log, Position};
use super::notifier::{Subscription, Topic};
use super::record::Change;
use super::shared::Header;
use super::snapshot::Snapshot;
use super::waitlist::{Ticket, Waitlist};
use crate::error::Result;
use crate::types::Micros;

/// What a transaction wants done.
#[derive(Default)]
pub struct Changes {
    pub puts: BTreeMap<Key, Vec<u8>>,
    /// Applied before the puts. Each leads to the end of a known run of deleted keys, or is empty.
    pub deletes: BTreeMap<Key, Vec<u8>>,
    pub topics: Vec<Topic>,
    pub is_durable: bool,
    pub needs_room: bool,
    /// Whether they must go straight to LMDB, however small they are.
    pub needs_checkpoint: bool,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.puts.is_empty() && self.deletes.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Change<'_>> {
        let deletes = self.deletes.keys().map(|key| (&key[..], None));
        deletes.chain(self.puts.iter().map(|(key, value)| (&key[..], Some(&value[..]))))
    }
}

/// How a waiter will learn of its topics.
pub enum Listener {
    /// With all the others that listen to them.
    Subscribed(Vec<Subscription>),
    /// In its turn.
    Seated(Ticket),
}

pub struct Txn<'a, 'l> {
    /// On the boot clock.
    pub began_at: Micros,
    pub(super) format: Format,
    pub(super) header: &'a Header,
    pub(super) waitlist: &'a Waitlist,
    pub(super) log: &'a Log<'l>,
    pub(super) index: &'a mut Index<'l>,
    pub(super) base: Snapshot<'a>,
    pub(super) changes: Changes,
    /// What has to be on disk before the transaction's answer may be given.
    pub(super) depends_on: Position,
}

impl Txn<'_, '_> {
    pub fn get(&self, key: &[u8]) -> Result<Option<&[u8]>> {
        if let Some(value) = self.changes.puts.get(key) {
            Ok(Some(value))
        } else if self.changes.deletes.contains_key(key) {
            Ok(None)
        } else if let Some(spot) = self.index.get(key) {
            self.log.value(key, spot).map(Some)
        } else if self.index.tombstone(key).is_some() {
            Ok(None)
        } else {
            self.base.get(key)
        }
    }

    /// The first key that starts with `prefix`, at or after `from`.
    pub fn seek(&mut self, prefix: &[u8], from: &[u8]) -> Result<Option<Key>> {
        let committed = self.seek_undeleted(prefix, from)?;
        if self.changes.puts.is_empty() {
            return Ok(committed);
        }
        let mut own = self.changes.puts.range::<[u8], _>((Included(from), Unbounded));
        let own = own.next().map(|(key, _)| key).filter(|key| key.starts_with(prefix));
        Ok(committed.into_iter().chain(own.cloned()).min())
    }

    pub fn put(&mut self, key: Key, value: Vec<u8>) {
        self.changes.puts.insert(key, value);
    }

    pub fn delete(&mut self, key: Key) {
        self.changes.puts.remove(&key);
        self.changes.deletes.entry(key).or_default();
    }

    /// Forgets everything that the transaction has done so far.
    pub fn start_over(&mut self) {
        self.changes = Changes::default();
    }

    /// Makes the transaction one that must survive a power cut, with all that came before it.
    pub fn make_durable(&mut self) {
        self.changes.is_durable = true;
        self.depend_on_all_commits();
    }

    /// Makes the transaction one to refuse when the disk is full.
    pub fn needs_room(&mut self) {
        self.changes.needs_room = true;
    }

    /// Holds the answer back until the present value of `key` is on disk.
    pub fn depend_on(&mut self, key: &[u8]) {
        let written = self.header.log.written();
        if self.changes.puts.contains_key(key) {
            return self.make_durable();
        } else if self.header.log.synced.get() >= written.0 {
            return;
        }
        let end = self.index.get(key).map_or(FIRST_RECORD, |spot| spot.offset + spot.length);
        self.depends_on = self.depends_on.max(Position::new(written.generation(), end));
    }

    /// Holds the answer back until every durable commit so far is on disk.
    pub fn depend_on_all_commits(&mut self) {
        self.depends_on = self.depends_on.max(Position(self.header.log.last_durable.get()));
    }

    /// Wakes the listeners of `topic` if the transaction succeeds.
    pub fn notify(&mut self, topic: Topic) {
        let is_awaited =
            self.header.notifier.has_listeners(topic) || self.waitlist.is_awaited(topic);
        if is_awaited && !self.changes.topics.contains(&topic) {
            self.changes.topics.push(topic);
        }
    }

    pub fn subscribe(&self, topics: &[Topic]) -> Listener {
        let subscribe = |&topic| self.header.notifier.subscribe(topic);
        Listener::Subscribed(topics.iter().map(subscribe).collect())
    }

    /// Waits in line with the others of `class`, if the store has a waitlist and that has room.
    pub fn take_seat(&self, topics: &[Topic], class: u64) -> Option<Listener> {
        let ticket =
            self.is_extensible().then(|| self.waitlist.take_seat(topics, class, self.began_at));
        ticket.flatten().map(Listener::Seated)
    }

    pub fn has_seated_waiters(&self) -> bool {
        !self.waitlist.is_empty()
    }

    /// Whether the disk is so full that only what drains the store should be written.
    pub fn is_short_of_space(&self) -> bool {
        self.header.log.short_of_space.get() != 0
    }

    pub(super) fn finish(self) -> (Changes, Position) {
        (self.changes, self.depends_on)
    }

    /// Seeks in the log and LMDB, past the keys that this transaction has deleted.
    fn seek_undeleted(&mut self, prefix: &[u8], from: &[u8]) -> Result<Option<Key>> {
        let mut found = self.seek_committed(prefix, from)?;
        let mut run: Option<(Key, Vec<u8>)> = None;
        while let Some((key, end)) =
            found.as_ref().and_then(|key| self.changes.deletes.get_key_value(key))
        {
            let last = if end.is_empty() { key.to_vec() } else { end.clone() };
            let first = run.map_or_else(|| key.clone(), |(first, _)| first);
            found = self.seek_committed(prefix, &successor(&last))?;
            run = Some((first, last));
        }
        if let Some((first, last)) = run {
            self.changes.deletes.insert(first, last);
        }
        Ok(found)
    }

    fn seek_committed(&mut self, prefix: &[u8], from: &[u8]) -> Result<Option<Key>> {
        let in_range = |key: &&[u8]| key.starts_with(prefix);
        let seek_base =
            |from: &[u8]| Ok(self.base.seek(from)?.map(|(key, _)| key).filter(in_range));
        let mut folded: Result<_> = seek_base(from);
        let mut first = None;
        while let Some(tombstone) = folded.clone()?.and_then(|key| self.index.tombstone(key)) {
            let (last, last_key) = self.index.end_of_run(tombstone);
            folded = seek_base(&successor(last_key));
            self.index.extend_run(*first.get_or_insert(tombstone), last);
        }
        let logged = self.index.seek(from).map(|(key, _)| key).filter(in_range);
        Ok(folded?.into_iter().chain(logged).min().map(Key::from_slice))
    }
}
