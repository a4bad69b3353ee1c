//! A quick guess at where a ready message is, from its id.
//!
//! Ids have no index. But they rise with time, so those of one priority are nearly in order unless
//! they were moved there. Where the guess fails, the caller searches the whole queue.

use super::Engine;
use super::placement::Rank;
use super::queue::Queue;
use crate::error::Result;
use crate::types::MessageId;

const MAX_PRIORITIES: usize = 8;
/// Producers that commit at about the same time leave their ids out of order by a few places.
const NEIGHBOURS: usize = 64;

impl Engine<'_, '_, '_> {
    pub(super) fn bisect(
        &mut self,
        queue: &Queue,
        id: MessageId,
        mut from: Rank,
    ) -> Result<Option<Rank>> {
        for _ in 0..MAX_PRIORITIES {
            let Some(first) = self.next_ready(queue, from)? else { break };
            let mut next = self.shortly_before(queue, id, first)?;
            for _ in 0..2 * NEIGHBOURS {
                let Some((rank, found)) = self.next_id(queue, next)? else { break };
                if found == id {
                    return Ok(Some(rank));
                }
                next = rank.next();
            }
            from = first.next_priority();
        }
        Ok(None)
    }

    /// A place a little ahead of where `id` belongs, among the priority that begins at `first`.
    fn shortly_before(&mut self, queue: &Queue, id: MessageId, first: Rank) -> Result<Rank> {
        let (mut low, mut high) =
            (first.0, first.0 + u128::from(self.next_number()? - first.turn()));
        while high - low > NEIGHBOURS as u128 / 2 {
            let middle = low.midpoint(high);
            match self.next_id(queue, Rank(middle))? {
                Some((rank, found)) if rank.0 < high && found < id => low = rank.0,
                _ => high = middle,
            }
        }
        Ok(Rank(low.saturating_sub(NEIGHBOURS as u128).max(first.0)))
    }

    fn next_id(&mut self, queue: &Queue, from: Rank) -> Result<Option<(Rank, MessageId)>> {
        let Some(rank) = self.next_ready(queue, from)? else { return Ok(None) };
        Ok(Some((rank, MessageId::from_bytes(self.ready_envelope(queue.record.id, rank)?.id))))
    }
}
