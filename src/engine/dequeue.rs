//! Dequeues and joins: choosing ready messages, and claiming them.
//!
//! A large batch is claimed over several slices. If others take so many meanwhile that it comes
//! short of `at_least`, it is given back and tried once more, in one piece. So two that compete for
//! the same messages cannot keep each other from ever having them.

use smallvec::SmallVec;

use super::keys::Timer;
use super::message::Content;
use super::placement::Rank;
use super::queue::Queue;
use super::records::{ClaimExtension, ClaimRecord, Slot};
use super::select::Search;
use super::throttle::Availability;
use super::timers::Settled;
use super::{Engine, Poll, SLICE, missing_record};
use crate::error::Result;
use crate::types::limits::MAX_TRANSACTION_BYTES;
use crate::types::{ClaimKey, ClaimRequest, Holder, Message, RESUMED_TAG, Release, Selector};

/// After so many slices of timers, a dequeue no longer lets them keep it from a ready message.
const PATIENCE: usize = 8;
/// What a search finds in advance, once others have taken all that the last one found.
const SPARES: usize = 32;

/// One call's request, and how far it has got.
pub struct Dequeue<'r> {
    request: &'r ClaimRequest<'r>,
    token: u64,
    holder: &'r Holder,
    /// All that it holds. They are of one queue, unless this is a join.
    pub messages: Vec<Message>,
    bytes: usize,
    /// The claim that the end of a lease would take first.
    lowest_claim: Option<ClaimKey>,
    /// One for each queue.
    lanes: SmallVec<[Lane; 1]>,
    /// What is left to give back of a batch that came short.
    surplus: Vec<ClaimKey>,
    is_in_one_piece: bool,
}

/// The search of one queue.
#[derive(Default)]
struct Lane {
    search: Search,
    /// The queue's id, and its count of messages made ready, when the search began.
    began_at: (u64, u64),
    /// The foremost is last.
    candidates: Vec<Rank>,
    /// Whether a search, now, could find more than the last one did.
    may_have_more: bool,
    was_outrun: bool,
    /// By how many the last search came short. Until as many have become ready, it is not repeated:
    /// that keeps a barrier from costing its size at each arrival.
    shortfall: u64,
    slices_of_timers: usize,
}

impl<'r> Dequeue<'r> {
    pub fn new(request: &'r ClaimRequest<'r>, token: u64, this_process: &'r Holder) -> Self {
        Self {
            request,
            token,
            holder: request.holder.unwrap_or(this_process),
            messages: Vec::new(),
            bytes: 0,
            lowest_claim: None,
            lanes: request.queues.iter().map(|_| Lane::default()).collect(),
            surplus: Vec::new(),
            is_in_one_piece: false,
        }
    }

    pub fn claims(&self) -> Vec<ClaimKey> {
        let claims = self.messages.iter().filter_map(|message| message.claim);
        claims.chain(self.surplus.iter().copied()).collect()
    }

    /// How many more it must have. It is 1 once it has enough.
    fn needed(&self) -> usize {
        self.request.bounds().0.saturating_sub(self.messages.len()).max(1)
    }

    fn is_full(&self) -> bool {
        let ((at_least, limit), count) = (self.request.bounds(), self.messages.len());
        count == limit || (count >= at_least && self.bytes >= MAX_TRANSACTION_BYTES)
    }

    fn start_over(&mut self) {
        self.surplus = self.claims();
        self.messages.clear();
        self.lanes.iter_mut().for_each(|lane| *lane = Lane::default());
        (self.bytes, self.lowest_claim, self.is_in_one_piece) = (0, None, true);
    }
}

impl Engine<'_, '_, '_> {
    /// Claims all that `dequeue` wants, or nothing.
    pub fn claim(&mut self, dequeue: &mut Dequeue) -> Result<Poll<()>> {
        if let Some(claim) = dequeue.lowest_claim
            && self.kv.get(&claim.key())?.is_none()
        {
            dequeue.start_over();
        }
        if !dequeue.surplus.is_empty() {
            let slice = dequeue.surplus.split_off(dequeue.surplus.len().saturating_sub(SLICE));
            return self.release(&slice, Release::UNCOUNTED).map(|()| Poll::Again);
        }
        if dequeue.is_in_one_piece {
            self.steps_left = usize::MAX;
        }
        if let Selector::Join { tag } = dequeue.request.wanted {
            return self.claim_set(dequeue, tag);
        }
        for (lane, &name) in dequeue.request.queues.iter().enumerate() {
            if dequeue.messages.first().is_some_and(|message| message.queue != name) {
                continue;
            } else if let Poll::Again = self.claim_from(name, lane, dequeue)? {
                return Ok(Poll::Again);
            } else if dequeue.messages.len() >= dequeue.request.bounds().0 {
                return Ok(Poll::Done(()));
            } else if !dequeue.messages.is_empty() {
                dequeue.start_over();
                return Ok(Poll::Again);
            }
        }
        // Format 1 does not count what becomes ready, so there each waking searches again.
        if !self.kv.is_extensible() {
            dequeue.lanes.iter_mut().for_each(|lane| lane.shortfall = 0);
        }
        Ok(Poll::Done(()))
    }

    /// Whether so much has become ready during a search that came short that another could succeed.
    pub fn is_worth_retrying(&self, dequeue: &Dequeue) -> Result<bool> {
        for (name, lane) in dequeue.request.queues.iter().zip(&dequeue.lanes) {
            if lane.shortfall > 0
                && let Some(queue) = self.queue(name)?
                && !lane.is_still_short(&queue)
                && self.availability(&queue, dequeue.needed())? == Availability::Now
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn claim_from(&mut self, name: &str, lane: usize, dequeue: &mut Dequeue) -> Result<Poll<()>> {
        let (mut queue, is_settled) = match self.settle(name)? {
            Settled::Found(queue) => (queue, true),
            Settled::NoSuchQueue => return Ok(Poll::Done(())),
            Settled::CallAgain => match self.despite_timers(name, lane, dequeue)? {
                Some(queue) => (queue, false),
                None => return Ok(Poll::Again),
            },
        };
        queue.check_batch_size(dequeue.request.bounds().0)?;
        let (held, dead) = (dequeue.messages.len(), queue.totals().dead_lettered);
        let progress = self.fill(&mut queue, lane, dequeue)?;
        if dequeue.messages.len() > held || queue.totals().dead_lettered > dead {
            self.save(queue);
        }
        Ok(if is_settled || !dequeue.messages.is_empty() { progress } else { Poll::Again })
    }

    /// The queue, if it is time to look for a ready message though some of its timers are due.
    fn despite_timers<'n>(
        &mut self,
        name: &'n str,
        lane: usize,
        dequeue: &mut Dequeue,
    ) -> Result<Option<Queue<'n>>> {
        let lane = &mut dequeue.lanes[lane];
        (lane.slices_of_timers, lane.shortfall) = (lane.slices_of_timers + 1, 0);
        // Ever more rarely, since a search can be long too.
        let is_time = lane.slices_of_timers >= PATIENCE && lane.slices_of_timers.is_power_of_two();
        let has_begun = lane.search.is_under_way() || !dequeue.messages.is_empty();
        let is_exactly =
            matches!(dequeue.request.wanted, Selector::Exactly(_) | Selector::Withdrawal(_));
        if !(is_time || has_begun) || is_exactly || dequeue.request.bounds().0 > 1 {
            return Ok(None);
        }
        Ok(self.queue(name)?.filter(|queue| queue.record.flow.regroup_from.is_none()))
    }

    /// Takes what it can of one queue in this slice.
    fn fill(&mut self, queue: &mut Queue, lane: usize, dequeue: &mut Dequeue) -> Result<Poll<()>> {
        if self.take_directly(queue, dequeue)? {
            return Ok(Poll::Done(()));
        }
        while !dequeue.is_full() && self.availability(queue, dequeue.needed())? == Availability::Now
        {
            let Some(rank) = dequeue.lanes[lane].candidates.pop() else {
                match self.find_candidates(queue, lane, dequeue)? {
                    Poll::Done(true) => continue,
                    Poll::Done(false) => return Ok(Poll::Done(())),
                    _ => return Ok(Poll::Again),
                }
            };
            self.take_candidate(queue, rank, lane, dequeue)?;
            // A small batch is never seen half claimed.
            let (at_least, count) = (dequeue.request.bounds().0, dequeue.messages.len());
            let may_pause = count == 0 || count >= at_least || at_least > SLICE;
            if self.is_slice_over() && may_pause && !dequeue.is_full() {
                return Ok(Poll::Again);
            }
        }
        let lane = &mut dequeue.lanes[lane];
        (lane.search, lane.candidates) = Default::default();
        Ok(Poll::Done(()))
    }

    /// Meets the journal's requests that need no search. False for any other.
    fn take_directly(&mut self, queue: &mut Queue, dequeue: &mut Dequeue) -> Result<bool> {
        let found = match dequeue.request.wanted {
            Selector::Withdrawal(address) => self.find_even_behind(queue, address)?,
            Selector::Exactly(address) => {
                match (self.allowance(queue, 1)?, self.find(queue, address)?) {
                    (Availability::Now, found) => found,
                    (Availability::At(_), Some(slot)) => {
                        self.envelope(slot.sequence)?.tags.contains_key(RESUMED_TAG).then_some(slot)
                    }
                    _ => None,
                }
            }
            Selector::AnyOf { values, .. } if queue.limits.rate.is_some() => {
                let Availability::At(_) = self.availability(queue, 1)? else { return Ok(false) };
                let first = self.first_with_any(queue, RESUMED_TAG, values)?;
                first.map(|rank| self.ready_slot(queue, rank)).transpose()?.flatten()
            }
            _ => return Ok(false),
        };
        if let Some(slot) = found {
            self.take(queue, self.content(slot.sequence)?, slot, dequeue)?;
        }
        Ok(true)
    }

    /// Searches, if that can help. Says whether it found as many as are needed.
    fn find_candidates(
        &mut self,
        queue: &Queue,
        lane: usize,
        dequeue: &mut Dequeue,
    ) -> Result<Poll<bool>> {
        let (needed, held, request) = (dequeue.needed(), dequeue.messages.len(), dequeue.request);
        let lane = &mut dequeue.lanes[lane];
        if !lane.search.is_under_way() {
            if lane.is_still_short(queue) || (held > 0 && !lane.may_have_more) {
                return Ok(Poll::Done(false));
            }
            (lane.began_at, lane.may_have_more) =
                ((queue.record.id, queue.record.flow.readied), false);
        }
        let spares = if lane.was_outrun { SPARES } else { 0 };
        let limit = (request.bounds().1 - held).min(queue.largest_batch()) + spares;
        let Some(mut found) = self.candidates(queue, request, limit, &mut lane.search)? else {
            return Ok(Poll::Again);
        };
        let mut missing = needed.saturating_sub(found.len());
        if missing > 0 && queue.has_followers() {
            missing -= self.count_followers(queue, &found, request.filter(), missing)?;
        }
        lane.shortfall = missing as u64;
        if missing == 0 {
            found.reverse();
            lane.candidates = found;
        }
        Ok(Poll::Done(missing == 0))
    }

    fn candidates(
        &mut self,
        queue: &Queue,
        request: &ClaimRequest,
        limit: usize,
        search: &mut Search,
    ) -> Result<Option<Vec<Rank>>> {
        let Selector::AnyOf { tag, values } = request.wanted else {
            return self.select(queue, request.filter(), (Rank::default(), limit), search);
        };
        Ok(Some(self.first_with_any(queue, tag, values)?.into_iter().collect()))
    }

    fn first_with_any(
        &mut self,
        queue: &Queue,
        tag: &str,
        values: &[String],
    ) -> Result<Option<Rank>> {
        // A worker most often knows the foremost run's workflow, which saves a seek for each value.
        let Some(foremost) = self.next_ready(queue, Rank::default())? else { return Ok(None) };
        let tags = self.ready_envelope(queue.record.id, foremost)?.tags;
        if tags.get(tag).is_some_and(|value| values.contains(value)) {
            return Ok(Some(foremost));
        }
        let mut firsts = Vec::new();
        for value in values {
            firsts.extend(self.first_tagged(queue.record.id, tag, value)?);
        }
        Ok(firsts.into_iter().min())
    }

    /// Claims what a search found, unless it has gone, changed or expired since.
    fn take_candidate(
        &mut self,
        queue: &mut Queue,
        rank: Rank,
        lane: usize,
        dequeue: &mut Dequeue,
    ) -> Result<()> {
        if let Some(slot) = self.ready_slot(queue, rank)? {
            let content = self.content(slot.sequence)?;
            if slot.expires_at.is_some_and(|at| at <= self.clock_of(Timer::Expiry)) {
                self.expire(queue, slot)?;
            } else if content.envelope.passes(dequeue.request.filter()) {
                dequeue.lanes[lane].may_have_more |= queue.has_followers();
                return self.take(queue, content, slot, dequeue);
            }
        }
        self.spend_on_message(0);
        let lane = &mut dequeue.lanes[lane];
        (lane.may_have_more, lane.was_outrun) = (true, true);
        Ok(())
    }

    fn claim_set(&mut self, dequeue: &mut Dequeue, tag: &str) -> Result<Poll<()>> {
        let mut queues = Vec::with_capacity(dequeue.request.queues.len());
        for name in dequeue.request.queues {
            match self.settle(name)? {
                Settled::Found(queue) if self.allowance(&queue, 1)? == Availability::Now => {
                    queues.push(queue)
                }
                Settled::CallAgain => return Ok(Poll::Again),
                _ => {}
            }
        }
        if queues.len() < dequeue.request.queues.len() {
            return Ok(Poll::Done(()));
        }
        let Poll::Done(ranks) = self.first_pair(&queues, tag)? else { return Ok(Poll::Again) };
        for (mut queue, rank) in queues.into_iter().zip(ranks.unwrap_or_default()) {
            let slot = self.ready_slot(&queue, rank)?.ok_or_else(missing_record)?;
            self.take(&mut queue, self.content(slot.sequence)?, slot, dequeue)?;
            self.save(queue);
        }
        Ok(Poll::Done(()))
    }

    fn take(
        &mut self,
        queue: &mut Queue,
        content: Content,
        slot: Slot,
        dequeue: &mut Dequeue,
    ) -> Result<()> {
        let (tags, Holder { host, pid }) = (&content.envelope.tags, dequeue.holder);
        self.unplace_as(queue, &slot, tags, true)?;
        let is_withdrawal = matches!(dequeue.request.wanted, Selector::Withdrawal(_));
        if !is_withdrawal && !tags.contains_key(RESUMED_TAG) {
            self.note_claim(queue)?;
        }
        let claim = ClaimKey { token: dequeue.token, sequence: slot.sequence };
        let record = ClaimRecord {
            queue: queue.name.into(),
            slot: slot.clone(),
            chunks: content.body.chunks(),
            lease: None,
            pid: *pid,
            claimed_at: self.now.wall,
            more: ClaimExtension {
                host: host.clone(),
                group: queue.group_of(tags).or(queue.slot_of(tags)).map(Into::into),
            },
        };
        let lease = dequeue.request.lease.or(queue.record.settings.lease());
        self.file_claim(queue, claim, record, lease);
        let message = self.deliver(queue.name, &slot, content, Some(claim))?;
        dequeue.lowest_claim = Some(dequeue.lowest_claim.map_or(claim, |lowest| lowest.min(claim)));
        dequeue.bytes += message.body.len();
        dequeue.messages.push(message);
        Ok(())
    }
}

impl Lane {
    fn is_still_short(&self, queue: &Queue) -> bool {
        let (id, readied) = self.began_at;
        // One more head can bring any number of followers within reach.
        let shortfall = if queue.has_followers() { self.shortfall.min(1) } else { self.shortfall };
        queue.record.id == id && (readied..readied + shortfall).contains(&queue.record.flow.readied)
    }
}
