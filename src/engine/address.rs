//! Finding one particular message, wherever it waits, in O(log n). The journal wakes runs this way.

use super::keys::{self, Compose, Timer};
use super::queue::Queue;
use super::records::Slot;
use super::{Engine, Poll};
use crate::error::Result;
use crate::storage::successor;
use crate::types::{Address, Place};

impl Engine<'_, '_, '_> {
    pub fn locate(&mut self, address: &Address) -> Result<Poll<Option<Place>>> {
        self.when_settled(&address.queue, |engine, queue| {
            let slot =
                queue.map(|queue| engine.find_even_behind(&queue, address)).transpose()?.flatten();
            Ok(Poll::Done(slot.map(|slot| slot.due_at.map_or(Place::Ready, |_| Place::Delayed))))
        })
    }

    /// Ends the message's delay, if it has one.
    pub(super) fn expedite(&mut self, address: &Address) -> Result<()> {
        let Some(mut queue) = self.queue(&address.queue)? else { return Ok(()) };
        if let Some(slot) = self.find(&queue, address)?.filter(|slot| slot.due_at.is_some()) {
            self.make_ready(&mut queue, slot)?;
            self.save(queue);
        }
        Ok(())
    }

    pub(super) fn find_even_behind(
        &mut self,
        queue: &Queue,
        address: &Address,
    ) -> Result<Option<Slot>> {
        let found = self.find(queue, address)?;
        if found.is_some() || queue.record.flow.behind == 0 {
            return Ok(found);
        }
        let entries = keys::keyed(queue.record.id, address.key().as_bytes());
        let Some(entry) = self.kv.seek(&entries, &entries)? else { return Ok(None) };
        Ok(Some(self.as_of_now(self.read_existing(&entry)?)))
    }

    /// Finds it if it is ready or delayed.
    pub(super) fn find(&mut self, queue: &Queue, address: &Address) -> Result<Option<Slot>> {
        if let Some(rank) = self.first_tagged(queue.record.id, &address.tag, &address.value)? {
            return self.ready_slot(queue, rank);
        }
        let due_then = keys::timers(queue.record.id, Timer::Due).number(address.due_at);
        let mut from = due_then.clone();
        while let Some(key) = self.kv.seek(&due_then, &from)? {
            let slot: Slot = self.read_existing(&key)?;
            if self.envelope(slot.sequence)?.tags.get(&address.tag) == Some(&address.value) {
                return Ok(Some(slot));
            }
            from = successor(&key);
        }
        Ok(None)
    }
}
