//! The model: the promises of the manual, kept in plain lists with no regard for speed.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::types::Due;
use crate::{ErrorKind, MessageId, Tags, Totals};

/// The one window that rates have here.
pub const WINDOW: u64 = 5_000_000;

#[derive(Clone, Debug)]
pub struct Item {
    pub id: MessageId,
    pub queue: String,
    pub body: Rc<[u8]>,
    pub tags: Tags,
    pub priority: i32,
    pub order: u64,
    pub failures: u32,
    pub was_claimed: bool,
    pub expires_at: Option<u64>,
    /// What it would be if it had no group to wait for.
    pub state: State,
    pub group: Option<String>,
    pub key: Option<String>,
    /// How many failures it keeps.
    pub history: usize,
    /// Its place among the ready, where groups take turns.
    pub turn: u64,
    /// Set for a copy, until the store has said what its id is.
    pub is_unnamed: bool,
}

impl Item {
    pub fn is_claimed(&self) -> bool {
        matches!(self.state, State::Claimed { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Ready,
    /// Jitter makes the end of a backoff a range, until the store has said where in it.
    Delayed {
        earliest: u64,
        latest: u64,
    },
    /// The claims of one dequeue, or of one receipt, share a token.
    Claimed {
        token: u64,
        lease: Option<(u64, u64)>,
    },
}

#[derive(Clone, Default)]
pub struct Rules {
    pub max_attempts: Option<u32>,
    pub backoff: Option<u64>,
    pub lease: Option<u64>,
    pub max_length: Option<u64>,
    pub dedup_window: Option<u64>,
    pub paused: bool,
    pub group_limit: Option<u64>,
    pub max_claimed: Option<u64>,
    /// In each `WINDOW`.
    pub rate: Option<u64>,
    pub drops_oldest: bool,
    pub copy_to: Vec<String>,
    pub totals: Totals,
    /// The time of each claim that was made under a rate.
    pub rated_claims: Vec<u64>,
}

#[derive(Default)]
pub struct Conditions {
    pub exact: Vec<(String, String)>,
    pub prefixes: Vec<(String, String)>,
    pub id: Option<MessageId>,
}

impl Conditions {
    fn hold_for(&self, item: &Item) -> bool {
        let value = |key: &String| item.tags.get(key).map(String::as_str);
        self.id.is_none_or(|id| id == item.id)
            && self.exact.iter().all(|(key, wanted)| value(key) == Some(wanted))
            && self
                .prefixes
                .iter()
                .all(|(key, start)| value(key).is_some_and(|v| v.starts_with(start)))
    }
}

#[derive(Clone)]
pub struct NewItem {
    pub item: Item,
    pub due: Due,
    pub ttl: Option<u64>,
    pub replace: bool,
}

/// Keys with the versions of their rows.
type Versions = Vec<(Vec<u8>, u64)>;

pub struct Read {
    pub prefix: Vec<u8>,
    /// Set for a single key.
    pub is_exact: bool,
    pub seen: Versions,
}

#[derive(Default)]
pub struct Pending {
    /// Each claim's message and token, and whether it is rejected.
    pub claims: Vec<(MessageId, u64, bool)>,
    pub enqueues: Vec<NewItem>,
    pub reads: Vec<Read>,
    pub writes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

#[derive(Clone, Copy)]
pub struct GiveBack {
    pub counts: bool,
    pub is_failed_job: bool,
    pub delay: Option<u64>,
}

impl GiveBack {
    pub const UNCOUNTED: Self = Self { counts: false, is_failed_job: false, delay: None };
    const REVOKED: Self = Self { counts: true, is_failed_job: false, delay: Some(0) };
}

#[derive(Clone, Default)]
pub struct Plain {
    pub now: u64,
    pub items: Vec<Item>,
    pub rules: BTreeMap<String, Rules>,
    pub rows: BTreeMap<Vec<u8>, (Vec<u8>, u64)>,
    /// Those that died together, in an order that nothing promises.
    pub just_dead_lettered: BTreeSet<MessageId>,
    dedup: BTreeMap<(String, String), u64>,
    counter: u64,
}

impl Plain {
    pub fn next(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn rules(&self, queue: &str) -> Rules {
        self.rules.get(queue).cloned().unwrap_or_default()
    }

    fn delayed_by(&self, earliest: u64, latest: u64) -> State {
        if latest == 0 {
            return State::Ready;
        }
        State::Delayed { earliest: self.now + earliest, latest: self.now + latest }
    }

    fn totals(&mut self, queue: &str) -> &mut Totals {
        &mut self.rules.entry(queue.into()).or_default().totals
    }

    pub fn has_groups(&self, queue: &str) -> bool {
        let is_grouped = |item: &Item| item.queue == queue && item.group.is_some();
        !queue.ends_with(".dead") && self.items.iter().any(is_grouped)
    }

    /// Whether an unclaimed message has to wait for its group.
    pub fn is_behind(&self, item: &Item) -> bool {
        if item.group.is_none() || item.queue.ends_with(".dead") || item.is_claimed() {
            return false;
        }
        let is_mate = |other: &&Item| (&other.queue, &other.group) == (&item.queue, &item.group);
        let (claimed, unclaimed): (Vec<_>, Vec<_>) =
            self.items.iter().filter(is_mate).partition(|other| other.is_claimed());
        let limit = self.rules.get(&item.queue).and_then(|rules| rules.group_limit).unwrap_or(1);
        (1..=claimed.len() as u64).contains(&limit)
            || unclaimed.iter().any(|other| other.order < item.order)
    }

    pub fn is_ready(&self, item: &Item) -> bool {
        item.state == State::Ready && !self.is_behind(item)
    }

    /// The unclaimed messages that meet `conditions`: the ready in order, the delayed, and those
    /// that are behind.
    pub fn listing(&self, queue: &str, conditions: &Conditions) -> Vec<usize> {
        let takes_turns = self.has_groups(queue);
        let mut found: Vec<_> = (self.items.iter().enumerate())
            .filter(|(_, item)| item.queue == queue && conditions.hold_for(item))
            .filter_map(|(at, item)| match item.state {
                _ if self.is_behind(item) => Some((u64::MAX, 0, item.order, at)),
                State::Ready => {
                    let place = if takes_turns { item.turn } else { item.order };
                    let is_level = item.group.is_some() && queue.ends_with(".dead");
                    Some((0, if is_level { 0 } else { -i64::from(item.priority) }, place, at))
                }
                State::Delayed { earliest, .. } => Some((earliest, 0, item.order, at)),
                State::Claimed { .. } => None,
            })
            .collect();
        found.sort();
        found.into_iter().map(|(.., at)| at).collect()
    }

    /// How many more claims the queue's settings allow now.
    pub fn allowance(&self, queue: &str) -> usize {
        let rules = self.rules(queue);
        let claimed = self.items.iter().filter(|it| it.queue == queue && it.is_claimed()).count();
        let recent = rules.rated_claims.iter().filter(|&&at| at + WINDOW > self.now).count();
        let left = |limit: Option<u64>, used| {
            limit.map_or(usize::MAX, |n| (n as usize).saturating_sub(used))
        };
        if rules.paused {
            0
        } else {
            left(rules.max_claimed, claimed).min(left(rules.rate, recent))
        }
    }

    fn available(&self, queue: &str, conditions: &Conditions) -> Vec<usize> {
        let mut found = self.listing(queue, conditions);
        found.retain(|&at| self.is_ready(&self.items[at]));
        found.truncate(self.allowance(queue));
        found
    }

    /// What a dequeue takes. Claiming a group's head can let the next of that group follow.
    pub fn batch(
        &self,
        queue: &str,
        conditions: &Conditions,
        at_least: usize,
        limit: usize,
    ) -> Result<Vec<usize>, ErrorKind> {
        let rules = self.rules(queue);
        if [rules.max_claimed, rules.rate].into_iter().flatten().any(|most| at_least as u64 > most)
        {
            return Err(ErrorKind::Invalid);
        }
        let (mut trial, mut chosen) = (self.clone(), Vec::new());
        loop {
            let mut round = trial.available(queue, conditions);
            round.truncate(limit - chosen.len());
            if round.is_empty() {
                return Ok(if chosen.len() < at_least { Vec::new() } else { chosen });
            }
            for &at in &round {
                trial.claim(&[at], None, &mut Pending::default());
                let (turn, group) = (trial.next(), &self.items[at].group);
                let is_mate = |it: &&mut Item| it.group.is_some() && it.group == *group;
                trial.items.iter_mut().filter(is_mate).for_each(|it| it.turn = turn);
            }
            chosen.extend(round);
        }
    }

    /// The error of a call that names an id, and finds nothing in `queues`.
    pub fn check_id(
        &self,
        queues: &[&str],
        conditions: &Conditions,
        may_be_claimed: bool,
    ) -> Result<(), ErrorKind> {
        let Some(id) = conditions.id else { return Ok(()) };
        match self.items.iter().find(|item| item.id == id && queues.contains(&&*item.queue)) {
            None => Err(ErrorKind::NotFound),
            Some(item) if item.is_claimed() && !may_be_claimed => Err(ErrorKind::Conflict),
            Some(_) => Ok(()),
        }
    }

    pub fn first_pair(&self, queues: &[&str], tag: &str) -> Vec<usize> {
        let candidates = self.listing(queues[0], &Conditions::default());
        let partners = |at: usize| {
            let exact = vec![(tag.into(), self.items[at].tags.get(tag)?.clone())];
            let same = Conditions { exact, ..Conditions::default() };
            queues.iter().map(|queue| self.available(queue, &same).first().copied()).collect()
        };
        candidates.into_iter().find_map(partners).unwrap_or_default()
    }

    pub fn claim(&mut self, chosen: &[usize], lease: Option<u64>, txn: &mut Pending) {
        let token = self.next();
        for &at in chosen {
            let rules = self.rules.get_mut(&self.items[at].queue).unwrap();
            rules.rated_claims.extend(rules.rate.map(|_| self.now));
            let lease = lease.or(rules.lease);
            self.items[at].state =
                State::Claimed { token, lease: lease.map(|l| (l, self.now + l)) };
            txn.claims.push((self.items[at].id, token, false));
        }
    }

    fn note_failure(&mut self, at: usize) {
        self.totals(&self.items[at].queue.clone()).failed += 1;
        self.items[at].history = (self.items[at].history + 1).min(5);
    }

    /// Makes a message the last of `queue`, at attempt 1.
    fn readmit(&mut self, at: usize, queue: String) {
        let order = self.next();
        self.totals(&queue).enqueued += 1;
        let item = &mut self.items[at];
        (item.queue, item.order, item.failures, item.was_claimed) =
            (queue, order, 0, item.history > 0);
    }

    fn held(&self, id: MessageId, by: u64) -> Option<usize> {
        (self.items.iter()).position(|item| {
            item.id == id && matches!(item.state, State::Claimed { token, .. } if token == by)
        })
    }

    /// The messages of all the claims of `txn`, unless one has ended.
    fn all_held(&self, txn: &Pending) -> Result<Vec<usize>, ErrorKind> {
        txn.claims
            .iter()
            .map(|&(id, token, _)| self.held(id, token).ok_or(ErrorKind::Lost))
            .collect()
    }

    pub fn claims_of(&self, wanted: u64) -> Vec<(MessageId, u64, bool)> {
        let ids = self.items.iter().map(|item| item.id);
        ids.filter(|&id| self.held(id, wanted).is_some()).map(|id| (id, wanted, false)).collect()
    }

    pub fn give_back(&mut self, claims: &[(MessageId, u64, bool)], how: GiveBack) {
        for &(id, token, _) in claims {
            let Some(at) = self.held(id, token) else { continue };
            let rules = self.rules(&self.items[at].queue);
            if how.counts {
                self.note_failure(at);
            }
            let item = &mut self.items[at];
            item.failures += u32::from(how.counts);
            item.was_claimed = true;
            let max_attempts = rules.max_attempts.unwrap_or(if how.is_failed_job { 5 } else { 20 });
            if how.counts
                && !item.queue.ends_with(".dead")
                && (1..=item.failures).contains(&max_attempts)
            {
                self.dead_letter(at);
                continue;
            }
            let backoff = rules.backoff.unwrap_or(if how.is_failed_job { 1_000_000 } else { 0 });
            let backoff = if how.counts { backoff << (item.failures - 1).min(30) } else { 0 };
            let backoff = backoff.min(3_600_000_000);
            self.items[at].state = match how.delay {
                Some(delay) => self.delayed_by(delay, delay),
                None => self.delayed_by(backoff / 2, backoff),
            };
        }
    }

    pub fn revoke(&mut self, token: u64) {
        self.give_back(&self.claims_of(token), GiveBack::REVOKED);
    }

    fn dead_letter(&mut self, at: usize) {
        let queue = self.items[at].queue.clone();
        self.totals(&queue).dead_lettered += 1;
        self.readmit(at, format!("{}.dead", queue.trim_end_matches(".dead")));
        let item = &mut self.items[at];
        item.tags.insert("lq.reason".into(), String::new());
        (item.expires_at, item.state) = (None, State::Ready);
        self.just_dead_lettered.insert(item.id);
    }

    pub fn run_timers(&mut self) {
        for at in 0..self.items.len() {
            if let State::Claimed { token, lease: Some((_, end)) } = self.items[at].state
                && end <= self.now
            {
                self.revoke(token);
            }
        }
        for at in 0..self.items.len() {
            match self.items[at].state {
                State::Claimed { .. } => {}
                _ if self.items[at].expires_at.is_some_and(|end| end <= self.now) => {
                    self.dead_letter(at)
                }
                State::Delayed { latest, .. } if latest <= self.now => {
                    self.items[at].state = State::Ready
                }
                _ => {}
            }
        }
    }

    pub fn extend(&mut self, txn: &Pending, length: Option<u64>) -> Result<(), ErrorKind> {
        for at in self.all_held(txn)? {
            if let State::Claimed { lease, .. } = &mut self.items[at].state {
                *lease =
                    length.or(lease.map(|lease| lease.0)).map(|length| (length, self.now + length));
            }
        }
        Ok(())
    }

    pub fn detach(&mut self, txn: &Pending, receipt: u64) -> Result<(), ErrorKind> {
        let carries_more = !txn.enqueues.is_empty() || !txn.writes.is_empty();
        let held =
            if carries_more || txn.claims.is_empty() || txn.claims.iter().any(|claim| claim.2) {
                Err(ErrorKind::Invalid)
            } else {
                self.all_held(txn)
            };
        for at in held.inspect_err(|_| self.give_back(&txn.claims, GiveBack::UNCOUNTED))? {
            if let State::Claimed { token, lease } = self.items[at].state
                && token != receipt
            {
                let length = lease.map(|lease| lease.0).or(self.rules(&self.items[at].queue).lease);
                let length = length.unwrap_or(3_600_000_000);
                let lease = Some((length, self.now + length));
                self.items[at].state = State::Claimed { token: receipt, lease };
            }
        }
        Ok(())
    }

    pub fn versions(&self, prefix: &[u8], is_exact: bool) -> Versions {
        (self.rows.iter())
            .filter(|(key, _)| if is_exact { *key == prefix } else { key.starts_with(prefix) })
            .map(|(key, row)| (key.clone(), row.1))
            .collect()
    }

    /// Gives the ids of the duplicates.
    pub fn commit(&mut self, txn: Pending) -> Result<Vec<MessageId>, ErrorKind> {
        let before = (self.items.clone(), self.dedup.clone(), self.rules.clone());
        let claims = txn.claims.clone();
        self.apply(txn).inspect_err(|_| {
            (self.items, self.dedup, self.rules) = before;
            self.just_dead_lettered.clear();
            self.give_back(&claims, GiveBack::UNCOUNTED);
        })
    }

    fn apply(&mut self, txn: Pending) -> Result<Vec<MessageId>, ErrorKind> {
        if txn.reads.iter().any(|read| self.versions(&read.prefix, read.is_exact) != read.seen) {
            return Err(ErrorKind::Conflict);
        }
        self.all_held(&txn)?;
        for (id, token, is_rejected) in txn.claims {
            let at = self.held(id, token).unwrap();
            if is_rejected {
                self.note_failure(at);
                self.dead_letter(at);
            } else {
                let item = self.items.remove(at);
                self.totals(&item.queue).committed += 1;
            }
        }
        let before: Vec<_> = self.rules.keys().map(|it| (it.clone(), self.length(it))).collect();
        let duplicates = self.enqueue_all(txn.enqueues);
        for (queue, length) in before {
            if self
                .rules(&queue)
                .max_length
                .is_some_and(|max| self.length(&queue) > max.max(length))
            {
                return Err(ErrorKind::Full);
            }
        }
        for (key, value) in txn.writes {
            let version = self.next();
            match value {
                Some(value) => self.rows.insert(key, (value, version)),
                None => self.rows.remove(&key),
            };
        }
        Ok(duplicates)
    }

    fn enqueue_all(&mut self, mut enqueues: Vec<NewItem>) -> Vec<MessageId> {
        let mut duplicates = Vec::new();
        enqueues.sort_by_key(|new| new.item.queue.clone());
        for new in enqueues {
            let queue = new.item.queue.clone();
            let rules = self.rules.entry(queue.clone()).or_default().clone();
            if let Some(key) = new.item.key.clone() {
                let end = self.dedup.entry((queue.clone(), key)).or_default();
                if self.now < *end && !new.replace {
                    duplicates.push(new.item.id);
                    self.totals(&queue).dropped += 1;
                    continue;
                }
                *end = self.now + rules.dedup_window.unwrap_or(86_400_000_000);
            }
            self.add(new.clone());
            for queue in rules.copy_to {
                let id = MessageId::new(0, self.next().into());
                let key = new.item.key.as_ref().map(|key| format!("{}/{key}", new.item.queue));
                let item = Item { id, queue, key, is_unnamed: true, ..new.item.clone() };
                self.add(NewItem { item, ..new.clone() });
            }
        }
        duplicates
    }

    fn add(&mut self, NewItem { mut item, due, ttl, replace }: NewItem) {
        let (queue, rules) = (item.queue.clone(), self.rules(&item.queue));
        let is_replaced =
            |old: &&Item| replace && old.queue == queue && old.key == item.key && !old.is_claimed();
        let mut doomed: Vec<Item> = self.items.iter().filter(is_replaced).cloned().collect();
        let last = doomed.iter().max_by_key(|old| old.order).filter(|old| old.group == item.group);
        item.order = last.map_or(self.next(), |old| old.order);
        if doomed.is_empty()
            && rules.drops_oldest
            && rules.max_length.is_some_and(|max| self.length(&queue) >= max)
        {
            let ready = self.items.iter().filter(|old| old.queue == queue && self.is_ready(old));
            doomed.extend(ready.min_by_key(|old| old.order).cloned());
        }
        self.items.retain(|old| doomed.iter().all(|it| it.id != old.id));
        self.totals(&queue).dropped += doomed.len() as u64;
        self.totals(&queue).enqueued += 1;
        let delay = match due {
            Due::After(delay) => delay,
            Due::At(time) => time.saturating_sub(self.now),
        };
        (item.state, item.expires_at) =
            (self.delayed_by(delay, delay), ttl.map(|ttl| self.now + ttl));
        self.items.push(item);
    }

    pub fn length(&self, queue: &str) -> u64 {
        self.items.iter().filter(|item| item.queue == queue).count() as u64
    }

    pub fn move_to(&mut self, chosen: &[usize], queue: &str) -> Result<u64, ErrorKind> {
        for &at in chosen {
            let rules = self.rules.entry(queue.into()).or_default();
            if rules.max_length.is_some_and(|max| self.length(queue) >= max) {
                return Err(ErrorKind::Full);
            }
            self.readmit(at, queue.into());
            self.items[at].tags.remove("lq.reason");
        }
        Ok(chosen.len() as u64)
    }

    pub fn purge(&mut self, queue: &str, conditions: &Conditions) -> u64 {
        let doomed: Vec<_> =
            self.listing(queue, conditions).iter().map(|&at| self.items[at].id).collect();
        self.items.retain(|item| !doomed.contains(&item.id));
        doomed.len() as u64
    }

    pub fn remove(&mut self, queue: &str) -> Result<u64, ErrorKind> {
        if self.length(queue) > self.listing(queue, &Conditions::default()).len() as u64 {
            return Err(ErrorKind::Conflict);
        }
        self.rules.remove(queue).ok_or(ErrorKind::NotFound)?;
        self.dedup.retain(|(name, _), _| name != queue);
        Ok(self.purge(queue, &Conditions::default()))
    }
}
