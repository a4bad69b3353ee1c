//! The model: the promises of the manual, kept in plain lists with no regard for speed.

use std::collections::{BTreeMap, BTreeSet};

use crate::{ErrorKind, MessageId, Tags};

#[derive(Clone, Debug)]
pub struct Item {
    pub id: MessageId,
    pub queue: String,
    pub body: Vec<u8>,
    pub tags: Tags,
    pub priority: i32,
    pub order: u64,
    pub failures: u32,
    pub was_claimed: bool,
    pub expires_at: Option<u64>,
    pub state: State,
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
}

#[derive(Default)]
pub struct Conditions {
    pub exact: Vec<(String, String)>,
    pub prefixes: Vec<(String, String)>,
}

impl Conditions {
    fn hold_for(&self, tags: &Tags) -> bool {
        let value = |key: &String| tags.get(key).map(String::as_str);
        self.exact.iter().all(|(key, wanted)| value(key) == Some(wanted))
            && self
                .prefixes
                .iter()
                .all(|(key, start)| value(key).is_some_and(|v| v.starts_with(start)))
    }
}

pub struct NewItem {
    pub item: Item,
    pub delay: u64,
    pub ttl: Option<u64>,
    pub key: Option<String>,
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

#[derive(Default)]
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

    fn rules(&self, queue: &str) -> Rules {
        self.rules.get(queue).cloned().unwrap_or_default()
    }

    fn delayed_by(&self, earliest: u64, latest: u64) -> State {
        if latest == 0 {
            return State::Ready;
        }
        State::Delayed { earliest: self.now + earliest, latest: self.now + latest }
    }

    /// The unclaimed messages that meet `conditions`: the ready in order, then the delayed.
    pub fn listing(&self, queue: &str, conditions: &Conditions) -> Vec<usize> {
        let mut found: Vec<_> = (self.items.iter().enumerate())
            .filter(|(_, item)| item.queue == queue && conditions.hold_for(&item.tags))
            .filter_map(|(at, item)| match item.state {
                State::Ready => Some((0, -i64::from(item.priority), item.order, at)),
                State::Delayed { earliest, .. } => Some((earliest, 0, item.order, at)),
                State::Claimed { .. } => None,
            })
            .collect();
        found.sort();
        found.into_iter().map(|(.., at)| at).collect()
    }

    pub fn available(&self, queue: &str, conditions: &Conditions) -> Vec<usize> {
        let mut found = self.listing(queue, conditions);
        found.retain(|&at| self.items[at].state == State::Ready && !self.rules(queue).paused);
        found
    }

    pub fn first_pair(&self, queues: &[&str], tag: &str) -> Vec<usize> {
        let candidates = self.available(queues[0], &Conditions::default());
        let partners = |at: usize| {
            let exact = vec![(tag.into(), self.items[at].tags.get(tag)?.clone())];
            let same = Conditions { exact, prefixes: Vec::new() };
            queues.iter().map(|queue| self.available(queue, &same).first().copied()).collect()
        };
        candidates.into_iter().find_map(partners).unwrap_or_default()
    }

    pub fn claim(&mut self, chosen: &[usize], lease: Option<u64>, txn: &mut Pending) {
        let token = self.next();
        for &at in chosen {
            let lease = lease.or(self.rules(&self.items[at].queue).lease);
            self.items[at].state =
                State::Claimed { token, lease: lease.map(|l| (l, self.now + l)) };
            txn.claims.push((self.items[at].id, token, false));
        }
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
        let order = self.next();
        let item = &mut self.items[at];
        item.queue = format!("{}.dead", item.queue.trim_end_matches(".dead"));
        item.tags.insert("lq.reason".into(), String::new());
        (item.order, item.failures, item.was_claimed) = (order, 0, false);
        (item.expires_at, item.state) = (None, State::Ready);
        self.rules.entry(item.queue.clone()).or_default();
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

    pub fn commit(&mut self, txn: Pending) -> Result<(), ErrorKind> {
        let before = (self.items.clone(), self.dedup.clone(), self.rules.clone());
        let claims = txn.claims.clone();
        self.apply(txn).inspect_err(|_| {
            (self.items, self.dedup, self.rules) = before;
            self.just_dead_lettered.clear();
            self.give_back(&claims, GiveBack::UNCOUNTED);
        })
    }

    fn apply(&mut self, txn: Pending) -> Result<(), ErrorKind> {
        if txn.reads.iter().any(|read| self.versions(&read.prefix, read.is_exact) != read.seen) {
            return Err(ErrorKind::Conflict);
        }
        self.all_held(&txn)?;
        for (id, token, is_rejected) in txn.claims {
            let at = self.held(id, token).unwrap();
            if is_rejected { self.dead_letter(at) } else { drop(self.items.remove(at)) }
        }
        for NewItem { mut item, delay, ttl, key } in txn.enqueues {
            let rules = self.rules.entry(item.queue.clone()).or_default().clone();
            if let Some(key) = key.filter(|_| rules.dedup_window != Some(0)) {
                let end = self.dedup.entry((item.queue.clone(), key)).or_default();
                if self.now < *end {
                    continue;
                }
                *end = self.now + rules.dedup_window.unwrap_or(86_400_000_000);
            }
            if rules.max_length.is_some_and(|max| self.length(&item.queue) >= max) {
                return Err(ErrorKind::Full);
            }
            (item.order, item.state) = (self.next(), self.delayed_by(delay, delay));
            item.expires_at = ttl.map(|ttl| self.now + ttl);
            self.items.push(item);
        }
        for (key, value) in txn.writes {
            let version = self.next();
            match value {
                Some(value) => self.rows.insert(key, (value, version)),
                None => self.rows.remove(&key),
            };
        }
        Ok(())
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
            let order = self.next();
            let item = &mut self.items[at];
            (item.queue, item.order, item.failures, item.was_claimed) =
                (queue.into(), order, 0, false);
            item.tags.remove("lq.reason");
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
