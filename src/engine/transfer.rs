//! Moving and purging, a slice at a time.

use super::browse::{Visit, Walk};
use super::message::Content;
use super::queue::Queue;
use super::records::Slot;
use super::{Engine, Poll};
use crate::error::Result;
use crate::types::refusals::move_has_filled;
use crate::types::{Disposal, Filter, REASON_TAG};

/// A move or a purge, and how far it has got.
pub struct Transfer<'t> {
    from: &'t str,
    filter: &'t Filter,
    disposal: Disposal<'t>,
    limit: u64,
    pub count: u64,
    /// Messages from this number on arrived after we began, and are left alone.
    horizon: Option<u64>,
    walk: Walk,
    count_before_pass: u64,
}

impl<'t> Transfer<'t> {
    pub fn new(from: &'t str, filter: &'t Filter, disposal: Disposal<'t>, limit: u64) -> Self {
        let limit = if filter.id.is_some() { limit.min(1) } else { limit };
        let walk = Walk::default();
        Self { from, filter, disposal, limit, count: 0, horizon: None, walk, count_before_pass: 0 }
    }
}

impl Engine<'_, '_, '_> {
    /// Takes one slice of `transfer`.
    pub fn transfer(&mut self, transfer: &mut Transfer) -> Result<Poll<()>> {
        self.kv.make_durable();
        self.when_settled(transfer.from, |engine, queue| {
            let Some(mut queue) = queue.filter(|_| transfer.count < transfer.limit) else {
                return Ok(Poll::Done(()));
            };
            let horizon = *transfer.horizon.get_or_insert(engine.next_number()?);
            let wanted = usize::try_from(transfer.limit - transfer.count).unwrap_or(usize::MAX);
            let mut visits = engine.walk(&queue, transfer.filter, &mut transfer.walk, wanted)?;
            visits.retain(|visit| visit.slot.sequence < horizon);
            if !visits.is_empty() {
                engine.dispose_of_all(&mut queue, visits, transfer)?;
                engine.save(queue);
            }
            // A message can fall due, or come back, behind the cursor: go on until a pass is idle.
            if transfer.walk.next.is_none() {
                if transfer.count == transfer.count_before_pass {
                    return Ok(Poll::Done(()));
                }
                (transfer.walk, transfer.count_before_pass) = (Walk::default(), transfer.count);
            }
            Ok(Poll::Again)
        })
    }

    fn dispose_of_all(
        &mut self,
        queue: &mut Queue,
        visits: Vec<Visit>,
        transfer: &mut Transfer,
    ) -> Result<()> {
        let (mut target, mut room) = (None, transfer.limit - transfer.count);
        if let Disposal::MoveTo(name) = transfer.disposal {
            let target = target.insert(self.queue_or_new(name)?);
            room = room.min(room_in(target, transfer.count)?);
        }
        for Visit { slot, content, .. } in visits {
            // The group's head may have come from behind after the walk had passed the ready.
            let head = self.earlier_head(queue, &slot, &content, transfer.filter)?;
            for (slot, content) in head.into_iter().chain([(slot, content)]) {
                if room == 0 {
                    transfer.walk = Walk::default();
                    break;
                }
                self.dispose(queue, slot, content, target.as_mut())?;
                (room, transfer.count) = (room - 1, transfer.count + 1);
            }
        }
        target.into_iter().for_each(|target| self.save(target));
        Ok(())
    }

    /// The head of the message's group, if that is an earlier message that passes `filter`.
    fn earlier_head(
        &self,
        queue: &Queue,
        slot: &Slot,
        content: &Content,
        filter: &Filter,
    ) -> Result<Option<(Slot, Content)>> {
        let Some(group) = queue.group_of(&content.envelope.tags) else { return Ok(None) };
        let head = self.head_of(queue, group)?.filter(|head| head.sequence < slot.sequence);
        let Some(head) = head else { return Ok(None) };
        let content = self.content(head.sequence)?;
        Ok(content.envelope.passes(filter).then_some((head, content)))
    }

    fn dispose(
        &mut self,
        queue: &mut Queue,
        slot: Slot,
        mut content: Content,
        target: Option<&mut Queue>,
    ) -> Result<()> {
        self.unplace(queue, &slot, &content.envelope.tags)?;
        let Some(target) = target else {
            self.delete_message(&slot, content.body.chunks());
            return Ok(());
        };
        if !target.is_dead_queue() {
            content.envelope.tags.remove(REASON_TAG);
        }
        self.readmit(target, slot, content)
    }
}

/// How many more `target` can take, which is not zero. A move never drops a message to make room.
fn room_in(target: &Queue, moved: u64) -> Result<u64> {
    let max_length = target.record.settings.max_length().unwrap_or(u64::MAX);
    max_length
        .checked_sub(target.length())
        .filter(|&room| room > 0)
        .ok_or_else(|| move_has_filled(target.name, max_length, moved))
}
