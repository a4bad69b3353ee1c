//! Goes through an image of the store, yields all that it holds, and checks the engine's invariants.
//!
//! Each message must have every key that it implies, and each kind of key must be no more numerous
//! than the messages imply. A fault stops nothing: what can be read is still yielded.

mod groups;

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::dedup::{Window, expiry_key};
use super::items::{Item, StoredMessage};
use super::keys::{self, Compose, Timer};
use super::placement::{Rank, indexed};
use super::records::{
    Chunks, ClaimRecord, Counts, Envelope, Extended, Join, QueueRecord, Slot, StoredTotals,
    TableRecord,
};
use super::replace::keyed_entry;
use super::{decode, decode_extended};
use crate::error::Result;
use crate::storage::{Image, Key, Leftovers};
use crate::types::limits::DEAD_SUFFIX;
use crate::types::{ClaimKey, MessageId, Micros};

/// Where messages go whose queue is not known.
const LOST_AND_FOUND: &str = "lost+found";
/// Stands in for a counter that is lost.
const ABOVE_ALL_NUMBERS: u64 = 1 << 52;

pub enum Finding {
    Item(Item),
    Fault(String),
}

/// Where an unclaimed message was found.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    Ready(Rank),
    Delayed,
    /// The group of this id.
    Behind(u64),
}

struct Surveyed {
    name: String,
    record: Box<QueueRecord>,
    found: Counts,
}

struct Survey<'s> {
    image: &'s Image,
    /// Only contents, since a number never names another. Any other entry may be out of date.
    leftovers: &'s Leftovers<'s>,
    report: &'s mut dyn FnMut(Finding) -> Result<()>,
    next_number: u64,
    queues: BTreeMap<u64, Surveyed>,
    /// The numbers of the contents that are accounted for, 64 to an entry.
    reached: BTreeMap<u64, u64>,
    implied_tags: usize,
    implied_timers: usize,
    implied_keyed: usize,
    implied_failures: usize,
    groups: groups::Tally,
}

/// The number that the store would give out next.
pub fn next_number(image: &Image) -> u64 {
    let counter = image.get(&keys::counter()).and_then(|value| record(&value));
    counter.unwrap_or(if image.faults.is_empty() { 1 } else { ABOVE_ALL_NUMBERS })
}

pub fn survey(image: &Image, report: &mut dyn FnMut(Finding) -> Result<()>) -> Result<()> {
    image.faults.iter().try_for_each(|fault| report(Finding::Fault(fault.clone())))?;
    let leftovers = image.leftovers(&keys::all_contents());
    let mut survey = Survey {
        image,
        leftovers: &leftovers,
        report,
        next_number: next_number(image),
        queues: BTreeMap::new(),
        reached: BTreeMap::new(),
        implied_tags: 0,
        implied_timers: 0,
        implied_keyed: 0,
        implied_failures: 0,
        groups: groups::Tally::default(),
    };
    survey.queues()?;
    survey.messages()?;
    survey.counts()?;
    survey.groups()?;
    survey.joins()?;
    survey.dedup_keys()?;
    survey.tables()?;
    survey.strays()
}

fn record<T: DeserializeOwned>(value: &[u8]) -> Option<T> {
    decode(value).ok().map(|(record, _)| record)
}

fn name_in(key: &[u8]) -> String {
    String::from_utf8_lossy(&key[1..]).into()
}

impl<'s> Survey<'s> {
    fn fault(&mut self, what: impl ToString) -> Result<()> {
        (self.report)(Finding::Fault(what.to_string()))
    }

    fn expect(&mut self, holds: bool, what: std::fmt::Arguments) -> Result<()> {
        if holds { Ok(()) } else { self.fault(what) }
    }

    fn emit(&mut self, item: Item) -> Result<()> {
        (self.report)(Finding::Item(item))
    }

    fn each<T: DeserializeOwned>(
        &mut self,
        prefix: Key,
        visit: impl FnMut(&mut Self, &[u8], T) -> Result<()>,
    ) -> Result<()> {
        self.each_as(prefix, record, visit)
    }

    fn each_extended<T: Extended>(
        &mut self,
        prefix: Key,
        visit: impl FnMut(&mut Self, &[u8], T) -> Result<()>,
    ) -> Result<()> {
        self.each_as(prefix, |value| decode_extended(value).ok(), visit)
    }

    fn each_as<T>(
        &mut self,
        prefix: Key,
        decode: fn(&[u8]) -> Option<T>,
        mut visit: impl FnMut(&mut Self, &[u8], T) -> Result<()>,
    ) -> Result<()> {
        self.image.entries(prefix).try_for_each(|(key, value)| match decode(&value) {
            Some(record) => visit(self, &key, record),
            None => {
                self.fault(format_args!("the record \"{}\" cannot be decoded", key.escape_ascii()))
            }
        })
    }

    fn expect_count(&mut self, what: &str, prefix: Key, implied: usize) -> Result<()> {
        let found = self.image.entries(prefix).count();
        self.expect(
            found == implied,
            format_args!("there are {found} {what}, and should be {implied}"),
        )
    }

    fn queues(&mut self) -> Result<()> {
        self.each_extended(keys::queues(), |survey, key, record: Box<QueueRecord>| {
            let name = name_in(key);
            let mut settings =
                Vec::from_iter(record.settings.settings().into_iter().map(Into::into));
            match record.flow.chosen_settings().collect::<Result<Vec<_>>>() {
                Ok(later) => settings.extend(later),
                Err(_) => survey.fault(format_args!("a setting of {name:?} cannot be decoded"))?,
            }
            survey.emit(Item::Queue { name: name.clone(), settings })?;
            if record.flow.totals != StoredTotals::default() {
                survey.emit(Item::Totals { queue: name.clone(), totals: record.flow.totals })?;
            }
            survey.queues.insert(record.id, Surveyed { name, record, found: Counts::default() });
            Ok(())
        })
    }

    /// The queue's name, which is made up if its record is lost.
    fn queue_name(&mut self, id: u64) -> Result<String> {
        if !self.queues.contains_key(&id) {
            let name = format!("{LOST_AND_FOUND}.{id}");
            self.fault(format_args!("a queue has lost its record; its messages go to {name:?}"))?;
            let record = QueueRecord { id, earliest: [Some(0); 3], ..QueueRecord::default() };
            self.queues
                .insert(id, Surveyed { name, record: Box::new(record), found: Counts::default() });
        }
        Ok(self.queues[&id].name.clone())
    }

    fn messages(&mut self) -> Result<()> {
        self.each(keys::all_ready(), |survey, key, slot: Slot| {
            let id = keys::owner(key).0;
            let rank = Rank::ending(key);
            let is_at = |priority| *keys::ready(id).rank(Rank::new(priority, rank.turn())) == *key;
            let is_dead = survey.queues.get(&id).is_some_and(|it| it.name.ends_with(DEAD_SUFFIX));
            let is_in_place = is_at(slot.priority) || (is_dead && is_at(0));
            survey.unclaimed(id, Position::Ready(rank), is_in_place && slot.due_at.is_none(), slot)
        })?;
        for (key, value) in self.image.entries(keys::all_timers()) {
            if let (id, [kind, ..]) = keys::owner(&key)
                && *kind == Timer::Due as u8
                && let Some(slot) = record::<Slot>(&value)
            {
                let is_in_place = slot
                    .due_at
                    .is_some_and(|at| keys::last_two_numbers(&key) == (at, slot.sequence));
                self.unclaimed(id, Position::Delayed, is_in_place, slot)?;
            }
        }
        self.each(keys::all_behind(), |survey, key, slot: Slot| {
            let (group, sequence) = keys::last_two_numbers(key);
            survey.unclaimed(
                keys::owner(key).0,
                Position::Behind(group),
                sequence == slot.sequence,
                slot,
            )
        })?;
        let ids: BTreeMap<String, u64> =
            self.queues.iter().map(|(id, it)| (it.name.clone(), *id)).collect();
        self.each_extended(keys::claims(), |survey, key, claim: ClaimRecord| {
            let sequence = claim.slot.sequence;
            let mut is_indexed = ClaimKey::from_key(key).sequence == sequence;
            match ids.get(&claim.queue) {
                None => is_indexed = false,
                Some(&id) => {
                    survey.found(id).claimed += 1;
                    is_indexed &= survey.has_timer(
                        id,
                        Timer::Lease,
                        claim.lease.map(|it| it.ends_at),
                        sequence,
                    );
                }
            }
            survey.expect(
                is_indexed,
                format_args!(
                    "the claim on message {sequence} of {:?} is not where it should be",
                    claim.queue
                ),
            )?;
            let slot = Slot { due_at: None, was_claimed: true, ..claim.slot };
            let id = ids.get(&claim.queue).copied();
            survey.message(claim.queue, slot, |survey, envelope| {
                id.is_none_or(|id| survey.count_claim(id, envelope, claim.more.group.as_deref()))
            })
        })
    }

    fn found(&mut self, queue: u64) -> &mut Counts {
        &mut self.queues.get_mut(&queue).expect("it has been named").found
    }

    fn has_timer(&mut self, queue: u64, timer: Timer, at: Option<Micros>, sequence: u64) -> bool {
        let Some(at) = at else { return true };
        self.implied_timers += 1;
        let bound = self.queues[&queue].record.earliest[timer as usize].unwrap_or(Micros::MAX);
        bound <= at && self.image.get(&keys::timer(queue, timer, at, sequence)).is_some()
    }

    fn unclaimed(
        &mut self,
        id: u64,
        position: Position,
        is_in_place: bool,
        slot: Slot,
    ) -> Result<()> {
        let (name, is_delayed) = (self.queue_name(id)?, position == Position::Delayed);
        let rank = if let Position::Ready(rank) = position { Some(rank) } else { None };
        let found = self.found(id);
        found.ready += u64::from(rank.is_some());
        found.delayed += u64::from(is_delayed);
        found.retrying += u64::from(is_delayed && slot.was_claimed);
        let sequence = slot.sequence;
        let has_timers =
            self.has_timer(id, Timer::Due, slot.due_at.filter(|_| is_delayed), sequence)
                & self.has_timer(id, Timer::Expiry, slot.expires_at, sequence);
        self.message(name, slot, |survey, envelope| {
            let mut entries: Vec<Key> = (indexed(&envelope.tags))
                .filter_map(|(name, value)| Some(keys::tag(id, name).text(value).rank(rank?)))
                .collect();
            survey.implied_tags += entries.len();
            if let Some(entry) = keyed_entry(id, sequence, &envelope.tags) {
                survey.implied_keyed += 1;
                entries.push(entry);
            }
            let has_entries = entries.iter().all(|entry| survey.image.get(entry).is_some());
            survey.count_member(id, envelope, sequence, position)
                && is_in_place
                && has_timers
                && has_entries
        })
    }

    fn message(
        &mut self,
        queue: String,
        slot: Slot,
        is_indexed: impl FnOnce(&mut Self, &Envelope) -> bool,
    ) -> Result<()> {
        let sequence = slot.sequence;
        if !self.reach(sequence) {
            return self.fault(format_args!("message {sequence} of {queue:?} is in two places"));
        }
        let content = self.content(&keys::content(sequence));
        let Some((envelope, body)) =
            content.and_then(|value| self.with_payload::<Envelope>(&value))
        else {
            return self.fault(format_args!("message {sequence} of {queue:?} is lost"));
        };
        let id = MessageId::from_bytes(envelope.id);
        let is_indexed = is_indexed(self, &envelope) && sequence < self.next_number;
        self.expect(
            is_indexed,
            format_args!("message {id} of {queue:?} is missing from an index"),
        )?;
        let Some(body) = body else {
            return self.fault(format_args!("message {id} of {queue:?} has lost its body"));
        };
        let failures = self.image.get(&keys::failures(sequence)).filter(|_| slot.was_claimed);
        let failures: Vec<_> = failures.and_then(|value| record(&value)).unwrap_or_default();
        self.implied_failures += usize::from(!failures.is_empty());
        let is_numbered = true;
        self.emit(Item::Message(StoredMessage {
            queue,
            slot,
            is_numbered,
            envelope,
            body,
            failures,
        }))
    }

    fn content(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.image.get(key).or_else(|| self.leftovers.get(key))
    }

    /// False if the content had been reached before.
    fn reach(&mut self, number: u64) -> bool {
        let (bits, bit) = (self.reached.entry(number / 64).or_default(), 1 << (number % 64));
        std::mem::replace(bits, *bits | bit) & bit == 0
    }

    /// A record's head, and its payload unless a chunk of that is lost.
    fn with_payload<T: DeserializeOwned>(&mut self, value: &[u8]) -> Option<(T, Option<Vec<u8>>)> {
        let ((head, chunks), inline): ((T, Option<Chunks>), _) = decode(value).ok()?;
        let mut payload = Some(inline.to_vec());
        for key in chunks.into_iter().flat_map(Chunks::keys) {
            let is_its_own = self.reach(keys::last_number(&key));
            match (&mut payload, self.content(&key)) {
                (Some(payload), Some(chunk)) if is_its_own => payload.extend(chunk),
                _ => payload = None,
            }
        }
        Some((head, payload))
    }

    fn counts(&mut self) -> Result<()> {
        let is_wrong = |queue: &&Surveyed| queue.found != queue.record.counts;
        let faults: Vec<_> = (self.queues.values().filter(is_wrong))
            .map(|Surveyed { name, record, found }| {
                let show = |it: &Counts| {
                    format!("{} ready, {} claimed and {} delayed", it.ready, it.claimed, it.delayed)
                };
                format!(
                    "queue {name:?} should have {}, and has {}",
                    show(&record.counts),
                    show(found)
                )
            })
            .collect();
        faults.into_iter().try_for_each(|fault| self.fault(fault))?;
        self.expect_count("entries for tags", keys::all_tags(), self.implied_tags)?;
        self.expect_count("entries for keys", keys::all_keyed(), self.implied_keyed)?;
        self.expect_count("lists of failures", keys::all_failures(), self.implied_failures)?;
        self.each(keys::all_rated_claims(), |survey, key, _: Micros| {
            let made = survey.queues.get(&keys::owner(key).0).map(|it| it.record.flow.rated_claims);
            let is_known = made.is_some_and(|made| keys::last_number(key) <= made);
            survey.expect(is_known, format_args!("a rate counts a claim that was not made"))
        })?;
        self.expect_count("timers", keys::all_timers(), self.implied_timers)
    }

    fn joins(&mut self) -> Result<()> {
        let (image, mut pairs, mut memberships) = (self.image, 0, 0);
        self.each(keys::all_joins(), |survey, _, join: Join| {
            let is_member = |(queue, _): &(u64, String)| {
                survey.queues.get(queue).is_some_and(|it| it.record.joins.contains(&join.id))
            };
            let mut is_right = !join.members.is_empty() && join.members.iter().all(is_member);
            memberships += join.members.len();
            let values = keys::tag(join.members.first().map_or(0, |it| it.0), &join.tag);
            let mut last_value = Key::new();
            for (key, _) in image.entries(values.clone()) {
                let value = &Rank::strip(&key)[values.len()..];
                if *std::mem::replace(&mut last_value, value.into()) == *value {
                    continue;
                }
                let has_value = |(queue, _): &(u64, String)| {
                    image.entries(keys::tag(*queue, &join.tag).bytes(value)).next().is_some()
                };
                let is_complete = join.members.iter().all(has_value);
                let is_paired = image.get(&keys::pairs(join.id).rank(Rank::ending(&key))).is_some();
                is_right &=
                    is_paired == is_complete || (is_complete && join.unindexed_from.is_some());
                pairs += usize::from(is_paired);
            }
            survey.expect(is_right, format_args!("the index of a join on {:?} is wrong", join.tag))
        })?;
        let implied: usize = self.queues.values().map(|it| it.record.joins.len()).sum();
        self.expect(memberships == implied, format_args!("a queue's join is lost"))?;
        self.expect_count("pairs for joins", keys::all_pairs(), pairs)
    }

    fn dedup_keys(&mut self) -> Result<()> {
        let mut count = 0;
        self.each(keys::all_dedup(), |survey, stored_key, window: Window| {
            count += 1;
            let will_expire =
                survey.image.get(&expiry_key(window)).is_some_and(|it| it == stored_key);
            survey.expect(will_expire, format_args!("a dedup key has lost its expiry"))?;
            // Those of a queue that has been removed only wait to expire.
            let (id, key) = keys::owner(stored_key);
            let Some(queue) = survey.queues.get(&id).map(|it| it.name.clone()) else {
                return Ok(());
            };
            survey.emit(Item::DedupKey { queue, key: key.to_vec(), expires_at: window.0 })
        })?;
        self.expect_count("expiries of dedup keys", keys::dedup_expiries(), count)
    }

    fn tables(&mut self) -> Result<()> {
        // By id: the name, and how many rows there should be and are.
        let mut tables = BTreeMap::new();
        self.each(keys::tables(), |_, key, table: TableRecord| {
            tables.insert(table.id, (name_in(key), table.rows, 0));
            Ok(())
        })?;
        for (stored_key, value) in self.image.entries(keys::all_rows()) {
            let (id, key) = keys::owner(&stored_key);
            let (table, _, found) =
                tables.entry(id).or_insert_with(|| (format!("{LOST_AND_FOUND}.{id}"), 0, 0));
            *found += 1;
            match self.with_payload::<u64>(&value) {
                Some((_, Some(value))) => {
                    self.emit(Item::Row { table: table.clone(), key: key.to_vec(), value })?
                }
                _ => self.fault(format_args!(
                    "row \"{}\" of table {table:?} has lost its value",
                    key.escape_ascii()
                ))?,
            }
        }
        tables.into_values().try_for_each(|(name, rows, found)| {
            self.expect(
                rows == found,
                format_args!("table {name:?} should have {rows} rows, and has {found}"),
            )
        })
    }

    /// Contents that nothing leads to: messages whose place is lost, and chunks whose head is.
    fn strays(&mut self) -> Result<()> {
        let (mut messages, mut others, mut chunks) = (0, 0, Vec::new());
        let cut_off = self.leftovers;
        let leftovers = cut_off.keys().filter_map(|key| Some((key.clone(), cut_off.get(key)?)));
        for (key, value) in self.image.entries(keys::all_contents()).chain(leftovers) {
            let sequence = keys::last_number(&key);
            if !record::<Envelope>(&value)
                .is_some_and(|it| MessageId::from_bytes(it.id).is_version_7())
            {
                // Its head may be yet to come: a message that changes queue gets a later number.
                chunks.push(sequence);
            } else if !self.reach(sequence) {
                continue;
            } else if let Some((envelope, Some(body))) = self.with_payload(&value) {
                let slot = Slot { sequence, ..Slot::default() };
                let (queue, is_numbered) = (LOST_AND_FOUND.into(), sequence < self.next_number);
                let message = StoredMessage {
                    queue,
                    slot,
                    is_numbered,
                    envelope,
                    body,
                    failures: Vec::new(),
                };
                self.emit(Item::Message(message))?;
                messages += 1;
            } else {
                others += 1;
            }
        }
        others += chunks.into_iter().filter(|&number| self.reach(number)).count();
        self.expect(
            messages == 0,
            format_args!("{messages} messages are in no queue; they go to {LOST_AND_FOUND:?}"),
        )?;
        self.expect(
            others == 0,
            format_args!("{others} pieces of bodies or values belong to nothing"),
        )
    }
}
