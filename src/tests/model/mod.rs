//! Random operations over several handles, with deaths, reboots and checkpoints, against a model.
//!
//! `LQ_SEEDS=1000..2000` runs other seeds than the usual few.

mod plain;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;

use super::machine::Machine;
use crate::*;
use plain::{Conditions, GiveBack, Item, NewItem, Pending, Plain, Read, State};

const QUEUES: [&str; 6] = ["a", "b", "c", "a.dead", "b.dead", "c.dead"];
const TAGS: [&str; 3] = ["k", "kk", "é"];
const VALUES: [&str; 6] = ["", "x", "xa", "xab", "y", "xé"];
const ROWS: [&[u8]; 7] = [b"", b"a", b"a\0", b"ab", b"b", b"\xff", b"\xff\xff"];
const HANDLES: usize = 3;
const STEPS: usize = 2500;

#[test]
fn the_store_behaves_like_the_model() {
    let seeds = std::env::var("LQ_SEEDS").unwrap_or("0..12".into());
    let (first, end) = seeds.split_once("..").expect("a range such as 0..12");
    let mut seen = BTreeMap::new();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        let mut world = World::new(seed, seen);
        for _ in 0..STEPS {
            world.act();
            world.compare();
        }
        *world.seen.entry("checkpoint".into()).or_default() +=
            world.machine.checkpoints.load(SeqCst);
        seen = std::mem::take(&mut world.seen);
    }
    println!("{seen:?}");
    for case in [
        "commit Lost",
        "commit Conflict",
        "commit Full",
        "join",
        "filtered",
        "resume",
        "dead",
        "checkpoint",
    ] {
        assert!(seen.get(case) > Some(&10), "too few cases of {case}: {seen:?}");
    }
}

struct Open {
    handle: usize,
    real: Transaction,
    plain: Pending,
    messages: Vec<Message>,
    receipt: Option<u64>,
}

struct World {
    rng: Rng,
    machine: Arc<Machine>,
    handles: Vec<Store>,
    open: Vec<Open>,
    receipts: Vec<(Receipt, u64)>,
    plain: Plain,
    seen: BTreeMap<String, u64>,
}

fn time(micros: u64) -> Duration {
    Duration::from_micros(micros)
}

impl World {
    fn new(seed: u64, seen: BTreeMap<String, u64>) -> Self {
        let machine = Machine::new();
        let mut plain = Plain::default();
        plain.now = machine.wall.load(SeqCst);
        let handles = (0..HANDLES).map(|at| machine.try_open(at > 0).unwrap()).collect();
        Self {
            rng: Rng::with_seed(seed),
            machine,
            handles,
            open: Vec::new(),
            receipts: Vec::new(),
            plain,
            seen,
        }
    }

    fn note(&mut self, case: impl Into<String>) {
        *self.seen.entry(case.into()).or_default() += 1;
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    fn maybe_time(&mut self, odds: u32) -> Option<u64> {
        self.one_in(odds).then(|| self.rng.u64(1..20) * 1_000_000)
    }

    fn bytes(&mut self) -> Vec<u8> {
        let length = match self.rng.u32(..600) {
            0 => 2_200_000,
            1..10 => self.rng.usize(3990..200_000),
            _ => self.rng.usize(..40),
        };
        let mut bytes = vec![0; length];
        self.rng.fill(&mut bytes);
        bytes
    }

    fn conditions(&mut self) -> Conditions {
        let mut conditions = Conditions::default();
        while self.one_in(2) {
            let condition = (self.pick(&TAGS).into(), self.pick(&VALUES).into());
            if self.one_in(2) {
                conditions.exact.push(condition)
            } else {
                conditions.prefixes.push(condition)
            }
        }
        conditions
    }

    fn store(&mut self) -> Store {
        self.handles[self.rng.usize(..HANDLES)].clone()
    }

    fn act(&mut self) {
        match self.rng.u32(..200) {
            0 => self.reboot(),
            1..4 => self.kill(),
            4..16 => {
                let passed = self.rng.u64(..5) * 1_000_000;
                self.machine.advance(time(passed));
                self.plain.now += passed;
            }
            16..22 => self.configure(),
            22..26 => self.administer(),
            26..32 => self.resume(),
            _ => {
                let at = self.rng.usize(..5);
                let txn =
                    if at < self.open.len() { self.open.swap_remove(at) } else { self.begin() };
                let txn = self.use_transaction(txn);
                self.open.extend(txn);
            }
        }
    }

    fn begin(&mut self) -> Open {
        let handle = self.rng.usize(..HANDLES);
        let real = self.handles[handle].begin();
        Open { handle, real, plain: Pending::default(), messages: Vec::new(), receipt: None }
    }

    fn use_transaction(&mut self, mut txn: Open) -> Option<Open> {
        match self.rng.u32(..100) {
            0..34 => self.enqueue(&mut txn),
            34..50 => self.dequeue(&mut txn),
            50..56 => self.join(&mut txn),
            56..62 => self.settle_one(&mut txn),
            62..64 => {
                let length = self.maybe_time(2);
                let expected = self.plain.extend(&txn.plain, length);
                self.check("extend", txn.real.extend(length.map(time)), expected);
            }
            64..74 => self.use_table(&mut txn),
            74..92 => {
                let expected = self.plain.commit(txn.plain);
                self.check("commit", txn.real.commit(), expected);
                return None;
            }
            92..96 => {
                let (how, options) = self.release_options(&txn.messages);
                self.plain.give_back(&txn.plain.claims, how);
                txn.real.rollback_with(&options).unwrap();
                return None;
            }
            _ => {
                let token = txn.receipt.unwrap_or_else(|| self.plain.next());
                let receipt =
                    txn.real.detach().inspect(|&receipt| self.receipts.push((receipt, token)));
                let expected = self.plain.detach(&txn.plain, token);
                self.check("detach", receipt.map(drop), expected);
                return None;
            }
        }
        Some(txn)
    }

    #[track_caller]
    fn check<T: PartialEq + std::fmt::Debug>(
        &mut self,
        call: &str,
        real: Result<T>,
        expected: Result<T, ErrorKind>,
    ) {
        assert_eq!(
            real.as_ref().map_err(Error::kind),
            expected.as_ref().map_err(|kind| *kind),
            "{call}: {real:?}"
        );
        self.note(expected.map_or_else(|kind| format!("{call} {kind:?}"), |_| call.into()));
    }

    fn enqueue(&mut self, txn: &mut Open) {
        let (queue, body, mut options) =
            (self.pick(&QUEUES[..3]), self.bytes(), EnqueueOptions::new());
        let mut tags = Tags::new();
        for _ in 0..self.rng.usize(..5) {
            tags.insert(self.pick(&TAGS).into(), self.pick(&VALUES).into());
        }
        let priority = self.pick(&[0, 0, 0, 0, 1, -1, i32::MAX, i32::MIN]);
        let (delay, ttl) = (self.maybe_time(6).unwrap_or(0), self.maybe_time(8));
        let key = self.one_in(6).then(|| format!("k{}", self.pick(&VALUES)));
        options.inherit_tags(&tags).priority(priority).delay(time(delay));
        ttl.map(|ttl| options.ttl(time(ttl)));
        key.as_ref().map(|key| options.key(key.as_str()));
        let id = txn.real.enqueue(queue, &body, &options).unwrap();
        let (queue, state) = (queue.into(), State::Ready);
        let item = Item {
            id,
            queue,
            body,
            tags,
            priority,
            order: 0,
            failures: 0,
            was_claimed: false,
            expires_at: None,
            state,
        };
        txn.plain.enqueues.push(NewItem { item, delay, ttl, key });
    }

    fn dequeue(&mut self, txn: &mut Open) {
        let queues = if self.one_in(4) { &QUEUES[3..] } else { &QUEUES[..3] };
        let (queue, conditions, (lease, mut options)) =
            (self.pick(queues), self.conditions(), self.lease());
        conditions.exact.iter().for_each(|(key, value)| _ = options.matching(key, value));
        conditions.prefixes.iter().for_each(|(key, value)| _ = options.prefix(key, value));
        let limit = self.pick(&[1, 1, 2, 4]);
        let at_least = self.rng.usize(1..=limit);
        let mut expected = self.plain.available(queue, &conditions);
        expected.truncate(if expected.len() < at_least { 0 } else { limit });
        if !expected.is_empty() && conditions.exact.len() + conditions.prefixes.len() > 1 {
            self.note("filtered");
        }
        let messages = txn.real.dequeue_many(queue, at_least, limit, &options).unwrap();
        self.take(txn, messages, &expected, lease);
    }

    fn join(&mut self, txn: &mut Open) {
        let queues = self.pick(&[&["a", "b"][..], &["b", "a"], &["a", "b", "c"], &["c", "a.dead"]]);
        let (tag, (lease, options)) = (self.pick(&TAGS[..2]), self.lease());
        let expected = self.plain.first_pair(queues, tag);
        let messages = txn.real.join(queues, tag, &options).unwrap().inspect(|_| self.note("join"));
        self.take(txn, messages.unwrap_or_default(), &expected, lease);
    }

    fn lease(&mut self) -> (Option<u64>, DequeueOptions) {
        let (lease, mut options) = (self.maybe_time(3), DequeueOptions::new());
        lease.map(|lease| options.lease(time(lease / 4)));
        (lease.map(|lease| lease / 4), options)
    }

    fn take(
        &mut self,
        txn: &mut Open,
        messages: Vec<Message>,
        expected: &[usize],
        lease: Option<u64>,
    ) {
        self.assert_same(&messages, expected);
        self.plain.claim(expected, lease, &mut txn.plain);
        txn.messages.extend(messages);
    }

    /// Delays are kept out of dead queues, where they would make ties that nothing orders.
    fn release_options(&mut self, messages: &[Message]) -> (GiveBack, ReleaseOptions) {
        let may_delay = messages.iter().all(|message| !message.queue.ends_with(".dead"));
        let (counts, delay) = (!self.one_in(4), self.maybe_time(4).filter(|_| may_delay));
        let mut options = ReleaseOptions::new();
        options.count_attempt(counts);
        delay.map(|delay| options.delay(time(delay)));
        (GiveBack { counts, is_failed_job: false, delay }, options)
    }

    fn settle_one(&mut self, txn: &mut Open) {
        if txn.messages.is_empty() {
            return;
        }
        let at = self.rng.usize(..txn.messages.len());
        if self.one_in(3) {
            txn.plain.claims[at].2 = true;
            return txn.real.reject(&txn.messages[at], "no").unwrap();
        }
        let (message, claim) = (txn.messages.remove(at), txn.plain.claims.remove(at));
        if self.one_in(2) && !message.queue.ends_with(".dead") {
            self.plain
                .give_back(&[claim], GiveBack { counts: true, is_failed_job: true, delay: None });
            txn.real.fail(&message, "exit 1").unwrap();
        } else {
            let (how, options) = self.release_options(std::slice::from_ref(&message));
            self.plain.give_back(&[claim], how);
            txn.real.release(&message, &options).unwrap();
        }
    }

    fn use_table(&mut self, txn: &mut Open) {
        let (key, mut table) = (self.pick(&ROWS), txn.real.table("t").unwrap());
        let mut view: BTreeMap<_, _> =
            self.plain.rows.iter().map(|(key, row)| (key.clone(), Some(row.0.clone()))).collect();
        view.extend(txn.plain.writes.clone());
        let mut note_read = |is_exact| {
            let seen = self.plain.versions(key, is_exact);
            txn.plain.reads.push(Read { prefix: key.into(), is_exact, seen });
        };
        match self.rng.u32(..6) {
            0 => {
                if !txn.plain.writes.contains_key(key) {
                    note_read(true);
                }
                assert!(table.get(key).unwrap() == view.remove(key).flatten());
            }
            1 => {
                note_read(false);
                let (limit, mut rows) = (self.rng.usize(1..4), Vec::new());
                loop {
                    let after = rows.last().map(|(key, _): &(Vec<u8>, _)| key.clone());
                    let page = table.scan(key, after.as_deref(), limit).unwrap();
                    let is_last = page.len() < limit;
                    rows.extend(page);
                    if is_last {
                        break;
                    }
                }
                let expected = view.into_iter().filter(|row| row.0.starts_with(key));
                assert!(
                    rows.into_iter().eq(expected.filter_map(|(key, value)| Some((key, value?))))
                );
            }
            2 => {
                table.delete(key).unwrap();
                txn.plain.writes.insert(key.into(), None);
            }
            _ => {
                let value = self.bytes();
                table.put(key, &value).unwrap();
                txn.plain.writes.insert(key.into(), Some(value));
            }
        }
    }

    fn resume(&mut self) {
        let Some((receipt, token)) = self.receipts.pop() else { return };
        let (mut txn, claims) = (self.begin(), self.plain.claims_of(token));
        let resumed = self.handles[txn.handle].resume(receipt).map(|real| txn.real = real);
        self.check(
            "resume",
            resumed,
            if claims.is_empty() { Err(ErrorKind::Lost) } else { Ok(()) },
        );
        txn.messages = txn.real.messages().unwrap();
        assert_eq!(txn.messages.len(), claims.len());
        txn.plain.claims = txn.messages.iter().map(|message| (message.id, token, false)).collect();
        assert!(txn.plain.claims.iter().all(|claim| claims.contains(claim)));
        txn.receipt = Some(token);
        self.open.extend((!claims.is_empty()).then_some(txn));
    }

    fn configure(&mut self) {
        let (queue, span, count) = (
            self.pick(&QUEUES[..3]),
            self.maybe_time(2),
            self.one_in(2).then(|| self.rng.u32(1..4)),
        );
        let (choice, paused) = (self.rng.u32(..6), self.one_in(4));
        let rules = self.plain.rules.entry(queue.into()).or_default();
        let setting = match choice {
            0 => (rules.max_attempts = count, Setting::MaxAttempts(count)).1,
            1 => (rules.backoff = span, Setting::Backoff(span.map(time))).1,
            2 => (rules.lease = span, Setting::Lease(span.map(time))).1,
            3 => (rules.dedup_window = span, Setting::DedupWindow(span.map(time))).1,
            4 => (rules.paused = paused, Setting::Paused(paused)).1,
            _ => {
                rules.max_length = count.map(|count| u64::from(count) * 8);
                Setting::MaxLength(rules.max_length)
            }
        };
        self.store().configure(queue, &[setting]).unwrap();
    }

    fn administer(&mut self) {
        let (store, from, to) = (self.store(), self.pick(&QUEUES), self.pick(&QUEUES[..3]));
        let conditions = self.conditions();
        match self.rng.u32(..8) {
            0 => {
                let expected = self.plain.remove(from);
                self.check("remove", store.remove(from), expected);
            }
            1 => {
                let expected = self.plain.purge(from, &conditions);
                self.check("purge", store.purge(from, &filter(&conditions)), Ok(expected));
            }
            _ if from != to => {
                let limit = self.one_in(2).then(|| self.rng.u64(..5));
                let mut chosen = self.plain.listing(from, &conditions);
                chosen.truncate(limit.unwrap_or(u64::MAX) as usize);
                let expected = self.plain.move_to(&chosen, to);
                self.check(
                    "move",
                    store.move_messages(from, to, &filter(&conditions), limit),
                    expected,
                );
            }
            _ => {}
        }
    }

    /// Ends the transactions of `handle` as the death of its process would.
    fn end_process(&mut self, handle: usize) {
        for mut txn in self.open.extract_if(.., |txn| txn.handle == handle) {
            let own = txn.plain.claims.iter().filter(|claim| Some(claim.1) != txn.receipt);
            own.for_each(|claim| self.plain.revoke(claim.1));
            txn.real.forget_claims();
        }
    }

    fn kill(&mut self) {
        let handle = self.rng.usize(..HANDLES);
        self.end_process(handle);
        self.handles[handle] = self.machine.try_open(self.rng.bool()).unwrap();
        self.handles[handle].stats("a").unwrap();
    }

    /// Closes every handle, and half of the time also boots again.
    fn reboot(&mut self) {
        (0..HANDLES).for_each(|handle| self.end_process(handle));
        self.handles.clear();
        if self.one_in(2) {
            self.machine.reboot();
            for item in self.plain.items.clone() {
                if let State::Claimed { token, .. } = item.state {
                    self.plain.revoke(token);
                }
            }
        }
        self.handles = (0..HANDLES).map(|at| self.machine.try_open(at > 0).unwrap()).collect();
    }

    fn compare(&mut self) {
        let store = self.store();
        self.plain.run_timers();
        // Counting runs a queue's timers, and a lease that ends there can free messages elsewhere.
        QUEUES.iter().chain(&QUEUES).for_each(|queue| _ = store.stats(queue).unwrap());
        self.learn_what_is_not_promised(&store);
        for queue in QUEUES {
            let mut expected = Stats::default();
            for item in self.plain.items.iter().filter(|item| item.queue == queue) {
                match item.state {
                    State::Ready => expected.ready += 1,
                    State::Claimed { .. } => expected.claimed += 1,
                    State::Delayed { .. } => {
                        expected.delayed += 1;
                        expected.retrying += u64::from(item.was_claimed);
                    }
                }
            }
            assert_eq!(store.stats(queue).unwrap(), expected, "the counts of {queue}");
        }
        let (queue, conditions, page) =
            (self.pick(&QUEUES), self.conditions(), self.rng.usize(1..20));
        let listed = peek_all(&store, queue, &filter(&conditions), page);
        self.assert_same(&listed, &self.plain.listing(queue, &conditions));
        assert!(store.queues().unwrap().iter().eq(self.plain.rules.keys()));
        assert_eq!(store.tables().unwrap().len(), usize::from(!self.plain.rows.is_empty()));
        let claimed =
            self.plain.items.iter().filter(|item| matches!(item.state, State::Claimed { .. }));
        assert_eq!(store.claims().unwrap().len(), claimed.count());
    }

    /// Takes from the store the jitter of backoffs, and the order of messages that died together.
    fn learn_what_is_not_promised(&mut self, store: &Store) {
        let is_vague = |item: &Item| matches!(item.state, State::Delayed { earliest, latest } if earliest < latest);
        if self.plain.just_dead_lettered.is_empty() && !self.plain.items.iter().any(is_vague) {
            return;
        }
        for message in QUEUES.iter().flat_map(|queue| peek_all(store, queue, &Filter::new(), 1000))
        {
            let order = self.plain.next();
            let item = self
                .plain
                .items
                .iter_mut()
                .find(|item| item.id == message.id)
                .expect("a known message");
            if let (State::Delayed { earliest, latest }, Some(due)) =
                (&mut item.state, message.due_at)
            {
                let due = due.duration_since(UNIX_EPOCH).unwrap().as_micros() as u64;
                assert!(
                    (*earliest..=*latest).contains(&due),
                    "{due} is not in {earliest}..={latest}"
                );
                (*earliest, *latest) = (due, due);
            }
            if self.plain.just_dead_lettered.remove(&message.id) {
                item.order = order;
                self.note("dead");
            }
        }
    }

    #[track_caller]
    fn assert_same(&self, messages: &[Message], expected: &[usize]) {
        let expected = expected.iter().map(|&at| &self.plain.items[at]);
        let real: Vec<_> =
            messages.iter().map(|m| (m.id, &m.queue, m.attempt, m.priority)).collect();
        let plain: Vec<_> =
            expected.clone().map(|i| (i.id, &i.queue, i.failures + 1, i.priority)).collect();
        assert_eq!(real, plain);
        for (message, item) in messages.iter().zip(expected) {
            let mut tags = message.tags.clone();
            tags.entry("lq.reason".into()).and_modify(String::clear);
            assert_eq!(tags, item.tags);
            assert!(message.body == item.body, "the body of {} differs", item.id);
        }
    }
}

fn filter(conditions: &Conditions) -> Filter {
    let mut filter = Filter::new();
    conditions.exact.iter().for_each(|(key, value)| _ = filter.matching(key, value));
    conditions.prefixes.iter().for_each(|(key, value)| _ = filter.prefix(key, value));
    filter
}

fn peek_all(store: &Store, queue: &str, filter: &Filter, page_size: usize) -> Vec<Message> {
    let mut page = store.peek(queue, filter, None, page_size).unwrap();
    let mut messages = std::mem::take(&mut page.messages);
    while let Some(next) = page.next {
        page =
            store.peek(queue, filter, Some(next.to_string().parse().unwrap()), page_size).unwrap();
        assert!((1..=page_size).contains(&page.messages.len()));
        messages.append(&mut page.messages);
    }
    messages
}
