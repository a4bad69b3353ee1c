//! Finding the first ready messages that satisfy a filter, at the cost of the fewest candidates.
//!
//! The index of an exact tag is in queue order, so several are intersected by leapfrogging. The
//! index of a prefix is in the order of its values, and has to be searched to its end. Which search
//! is shortest cannot be known beforehand, so they all advance in turn, and the first to finish wins.

use std::collections::BTreeSet;

use super::Engine;
use super::keys::{self, Compose};
use super::placement::Rank;
use super::queue::Queue;
use crate::error::{Error, Result};
use crate::storage::{Key, successor};
use crate::types::Filter;

struct Query<'f> {
    filter: &'f Filter,
    from: Rank,
    limit: usize,
}

/// A walk in queue order, through the messages that are in every one of some lists.
struct InQueueOrder {
    lists: Vec<Key>,
    turn: usize,
    candidate: Rank,
    lists_agreeing: usize,
    found: Vec<Rank>,
}

/// A walk through the values of one tag that start with a prefix.
struct ByValue {
    prefix: Key,
    cursor: Key,
    best: BTreeSet<Rank>,
}

impl Engine<'_, '_, '_> {
    /// The first `limit` ready messages at or after `from` that pass `filter`. `limit` is not zero.
    pub(super) fn select(
        &mut self,
        queue: &Queue,
        filter: &Filter,
        from: Rank,
        limit: usize,
    ) -> Result<Vec<Rank>> {
        let (id, query) = (queue.record.id, Query { filter, from, limit });
        if filter.is_empty() {
            return self.select_any(queue, from, limit);
        }
        let mut lists: Vec<Key> =
            filter.exact.iter().map(|(key, value)| keys::tag(id, key).text(value)).collect();
        if lists.is_empty() {
            lists.push(keys::ready(id));
        }
        let mut in_order =
            InQueueOrder { lists, turn: 0, candidate: from, lists_agreeing: 0, found: Vec::new() };
        let mut by_value: Vec<ByValue> = (filter.prefixes.iter())
            .map(|(key, prefix)| keys::tag(id, key).bytes(prefix.as_bytes()))
            .map(|prefix| ByValue { cursor: prefix.clone(), prefix, best: BTreeSet::new() })
            .collect();
        while in_order.advance(self, &query)? {
            for search in &mut by_value {
                if !search.advance(self, &query)? {
                    return Ok(search.best.iter().copied().collect());
                }
            }
        }
        Ok(in_order.found)
    }

    /// The ready message that a dequeue with `filter` would take.
    pub(super) fn first_match(&mut self, queue: &Queue, filter: &Filter) -> Result<Option<Rank>> {
        Ok(self.select(queue, filter, Rank::default(), 1)?.pop())
    }

    fn select_any(&mut self, queue: &Queue, from: Rank, limit: usize) -> Result<Vec<Rank>> {
        let list = keys::ready(queue.record.id);
        let limit = limit.min(queue.record.counts.ready as usize);
        let mut found: Vec<Rank> = Vec::new();
        while found.len() < limit {
            let from = found.last().map_or(from, |last| last.next());
            let Some(key) = self.kv.seek(&list, &Key::from_slice(&list).rank(from))? else { break };
            found.push(Rank::ending(&key));
        }
        if found.len() < limit && from == Rank::default() {
            return Err(Error::corrupt(format_args!(
                "queue {:?} has fewer messages than its count",
                queue.name
            )));
        }
        Ok(found)
    }

    fn passes(&self, filter: &Filter, rank: Rank) -> Result<bool> {
        Ok(filter.accepts(&self.envelope(rank.sequence())?.tags))
    }
}

impl InQueueOrder {
    /// Makes one seek. Returns false once `found` is the answer.
    fn advance(&mut self, engine: &mut Engine, query: &Query) -> Result<bool> {
        let list = &self.lists[self.turn];
        self.turn = (self.turn + 1) % self.lists.len();
        let Some(key) = engine.kv.seek(list, &list.clone().rank(self.candidate))? else {
            return Ok(false);
        };
        let rank = Rank::ending(&key);
        self.lists_agreeing = if rank == self.candidate { self.lists_agreeing + 1 } else { 1 };
        self.candidate = rank;
        if self.lists_agreeing == self.lists.len() {
            if query.filter.prefixes.is_empty() || engine.passes(query.filter, rank)? {
                self.found.push(rank);
            }
            (self.candidate, self.lists_agreeing) = (rank.next(), 0);
        }
        Ok(self.found.len() < query.limit)
    }
}

impl ByValue {
    /// Makes one seek. Returns false once `best` is the answer.
    fn advance(&mut self, engine: &mut Engine, query: &Query) -> Result<bool> {
        let Some(key) = engine.kv.seek(&self.prefix, &self.cursor)? else { return Ok(false) };
        let (same_value, rank) = (Key::from_slice(Rank::strip(&key)), Rank::ending(&key));
        let is_full = self.best.len() == query.limit;
        self.cursor = if rank < query.from {
            same_value.rank(query.from)
        } else if is_full && self.best.last() < Some(&rank) {
            // The rest of this value's messages are later still.
            same_value.rank(Rank(u128::MAX))
        } else {
            if engine.passes(query.filter, rank)? && self.best.insert(rank) && is_full {
                self.best.pop_last();
            }
            successor(&key)
        };
        Ok(true)
    }
}
