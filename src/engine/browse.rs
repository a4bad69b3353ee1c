//! Going through a queue without claiming, a slice at a time: to peek, to move and to purge.
//!
//! The ready messages come first, in the order that they would leave, and then the delayed, in the
//! order that they fall due.

use std::time::Duration;

use super::keys::{self, Compose, Timer};
use super::placement::Rank;
use super::queue::Queue;
use super::records::Slot;
use super::{Engine, Poll, SLICE};
use crate::error::{Error, ErrorKind, Result};
use crate::types::{Cursor, Disposal, Filter, Micros, Page, REASON_TAG};

/// A page ends early once its bodies come to this many bytes.
const PAGE_BYTES: usize = 16 << 20;

impl Cursor {
    const FIRST_DELAYED: Self = Self { among_delayed: true, from: 0 };

    fn after(slot: &Slot) -> Self {
        let due = slot.due_at.map(|at| u128::from(at) << 64 | u128::from(slot.sequence));
        Self { among_delayed: due.is_some(), from: due.unwrap_or(slot.rank().0) + 1 }
    }
}

/// A move or a purge, and how far it has got.
pub struct Transfer<'t> {
    from: &'t str,
    filter: &'t Filter,
    disposal: Disposal<'t>,
    limit: u64,
    pub count: u64,
    /// Messages from this number on arrived after we began, and are left alone.
    horizon: Option<u64>,
    cursor: Cursor,
    count_before_pass: u64,
}

impl<'t> Transfer<'t> {
    pub fn new(from: &'t str, filter: &'t Filter, disposal: Disposal<'t>, limit: u64) -> Self {
        let cursor = Cursor::default();
        Self {
            from,
            filter,
            disposal,
            limit,
            count: 0,
            horizon: None,
            cursor,
            count_before_pass: 0,
        }
    }
}

impl Engine<'_, '_, '_> {
    /// Adds to `page` until it has `limit` messages.
    pub fn peek(
        &mut self,
        name: &str,
        filter: &Filter,
        limit: usize,
        page: &mut Page,
    ) -> Result<Poll<()>> {
        self.when_settled(name, |engine, queue| {
            let (Some(queue), Some(cursor)) = (queue, page.next.take()) else {
                return Ok(Poll::Done(()));
            };
            // One more than is needed shows whether there is a next page.
            let wanted = (limit - page.messages.len()).saturating_add(1);
            let (slots, next) = engine.walk(&queue, filter, cursor, wanted)?;
            page.next = Some(cursor);
            for slot in slots {
                if page.messages.len() == limit || page.bytes >= PAGE_BYTES {
                    return Ok(Poll::Done(()));
                }
                let message = engine.deliver(name, &slot, engine.content(slot.sequence)?, None)?;
                page.bytes += message.body.len();
                page.messages.push(message);
                page.next = Some(Cursor::after(&slot));
            }
            page.next = next;
            Ok(if next.is_some() { Poll::Again } else { Poll::Done(()) })
        })
    }

    /// Takes one slice of `transfer`.
    pub fn transfer(&mut self, transfer: &mut Transfer) -> Result<Poll<()>> {
        self.kv.make_durable();
        self.when_settled(transfer.from, |engine, queue| {
            let Some(mut queue) = queue.filter(|_| transfer.count < transfer.limit) else {
                return Ok(Poll::Done(()));
            };
            let horizon = *transfer.horizon.get_or_insert(engine.next_number()?);
            let wanted = usize::try_from(transfer.limit - transfer.count).unwrap_or(usize::MAX);
            let (slots, next) = engine.walk(&queue, transfer.filter, transfer.cursor, wanted)?;
            let mut slots: Vec<Slot> =
                slots.into_iter().filter(|slot| slot.sequence < horizon).collect();
            let is_cut_short = engine.dispose(&mut queue, &mut slots, transfer)?;
            engine.save(queue);
            transfer.count += slots.len() as u64;
            if is_cut_short {
                return Ok(Poll::Again);
            }
            // A message can fall due, or come back, behind the cursor: go on until a pass is idle.
            transfer.cursor = next.unwrap_or_default();
            if next.is_none()
                && std::mem::replace(&mut transfer.count_before_pass, transfer.count)
                    == transfer.count
            {
                return Ok(Poll::Done(()));
            }
            Ok(Poll::Again)
        })
    }

    /// Takes `slots` out of `queue`. Returns true if it left some, and then drops them from `slots`.
    fn dispose(
        &mut self,
        queue: &mut Queue,
        slots: &mut Vec<Slot>,
        transfer: &Transfer,
    ) -> Result<bool> {
        let (mut target, offered) = (None, slots.len());
        if let Disposal::MoveTo(name) = transfer.disposal
            && offered > 0
        {
            let queue = target.insert(self.queue_or_new(name)?);
            let max_length = queue.record.settings.max_length().unwrap_or(u64::MAX);
            slots.truncate(max_length.saturating_sub(queue.record.counts.length()) as usize);
            if slots.is_empty() {
                let moved = transfer.count;
                let message = format_args!(
                    "moved {moved}, and then {name:?} held its max_length of {max_length}; \
                     drain it, or raise the limit with `lq config`"
                );
                return Err(Error::new(ErrorKind::Full, message));
            }
        }
        for slot in slots.iter() {
            let mut content = self.content(slot.sequence)?;
            self.unplace(queue, slot, &content.envelope.tags)?;
            self.kv.delete(keys::content(slot.sequence));
            let Some(target) = &mut target else {
                self.delete_chunks(content.body.chunks());
                continue;
            };
            if !target.is_dead_queue() {
                content.envelope.tags.remove(REASON_TAG);
            }
            let sequence = self.take_numbers(1)?;
            let slot = Slot { sequence, failures: 0, was_claimed: false, ..slot.clone() };
            self.admit(target, &slot, content)?;
        }
        target.into_iter().for_each(|target| self.save(target));
        Ok(slots.len() < offered)
    }

    /// Looks at one priority of the ready messages, and lowers `oldest` to its first's arrival.
    pub fn find_oldest(
        &mut self,
        name: &str,
        from: &mut u128,
        oldest: &mut Option<Duration>,
    ) -> Result<Poll<()>> {
        self.when_settled(name, |engine, queue| {
            let Some(queue) = queue else { return Ok(Poll::Done(())) };
            for _ in 0..SLICE {
                let next = engine.select(&queue, &Filter::new(), Rank(*from), 1)?;
                let Some(first) = next.first() else { return Ok(Poll::Done(())) };
                let arrival: Micros = engine.envelope(first.sequence())?.enqueued_at;
                *oldest = (*oldest)
                    .max(Some(Duration::from_micros(engine.now.wall.saturating_sub(arrival))));
                *from = first.0 | u128::from(u64::MAX);
            }
            Ok(Poll::Again)
        })
    }

    /// One slice's worth of the messages that pass `filter`, and where the walk goes on from.
    fn walk(
        &mut self,
        queue: &Queue,
        filter: &Filter,
        cursor: Cursor,
        limit: usize,
    ) -> Result<(Vec<Slot>, Option<Cursor>)> {
        let (id, limit) = (queue.record.id, limit.min(SLICE));
        if !cursor.among_delayed {
            let ranks = self.select(queue, filter, Rank(cursor.from), limit)?;
            let slots = ranks.into_iter().map(|rank| self.ready_slot(queue, rank));
            let slots = slots.collect::<Result<Vec<Slot>>>()?;
            let next = slots.get(limit - 1).map_or(Cursor::FIRST_DELAYED, Cursor::after);
            return Ok((slots, Some(next)));
        }
        // Delayed messages are not in the tags' indexes, so each has to be read.
        let timers = keys::timers(id, Timer::Due);
        let found =
            self.keys_from(&timers, &timers.clone().bytes(&cursor.from.to_be_bytes()), SLICE)?;
        let mut slots = Vec::new();
        for (seen, key) in (1..).zip(&found) {
            let slot: Slot = self.read_existing(key)?;
            let next = Cursor::after(&slot);
            if filter.is_empty() || filter.accepts(&self.envelope(slot.sequence)?.tags) {
                slots.push(slot);
            }
            if slots.len() == limit || seen == SLICE {
                return Ok((slots, Some(next)));
            }
        }
        Ok((slots, None))
    }
}
