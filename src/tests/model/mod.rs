//! The suite that every backend must pass: random operations over several handles, with deaths and
//! reboots, against a model.
//!
//! `LQ_SEEDS=1000..2000` runs other seeds than the usual few. The odd ones use flow control.

mod compare;
mod plain;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;

use super::machine::Machine;
use crate::types::Due;
use crate::*;
use compare::filter;
use plain::{Conditions, GiveBack, Item, NewItem, Pending, Plain, Read, State};

const QUEUES: [&str; 6] = ["a", "b", "c", "a.dead", "b.dead", "c.dead"];
const TAGS: [&str; 3] = ["k", "kk", "é"];
const VALUES: [&str; 6] = ["", "x", "xa", "xab", "y", "xé"];
const ROWS: [&[u8]; 7] = [b"", b"a", b"a\0", b"ab", b"b", b"\xff", b"\xff\xff"];
const HANDLES: usize = 3;
const STEPS: usize = 2500;

/// A store of some backend, on a machine whose clock the test moves.
pub trait Subject {
    fn open_as(&self, sync: bool) -> Store;

    fn now(&self) -> u64;

    fn pass(&self, time: Duration);

    /// Returns once the store can tell that no more than so many handles with claims live.
    fn await_deaths(&self, _holders: usize) {}

    /// With every handle closed. Says whether that has ended the receipts.
    fn reboot(&self) -> bool;

    /// Looks, at the end, for damage that no call shows.
    fn check(&self);
}

impl Subject for Arc<Machine> {
    fn open_as(&self, sync: bool) -> Store {
        self.try_open(sync).unwrap()
    }

    fn now(&self) -> u64 {
        self.wall.load(SeqCst)
    }

    fn pass(&self, time: Duration) {
        self.advance(time);
    }

    fn reboot(&self) -> bool {
        Machine::reboot(self);
        true
    }

    fn check(&self) {
        assert!(self.checkpoints.load(SeqCst) > 0);
        #[cfg(feature = "cli")]
        {
            let image = crate::storage::Image::read(&self.file("")).unwrap();
            let survey = crate::engine::survey(&image, &mut |finding| match finding {
                crate::engine::Finding::Fault(fault) => panic!("{fault}"),
                crate::engine::Finding::Item(_) => Ok(()),
            });
            survey.unwrap();
        }
    }
}

#[test]
fn the_store_behaves_like_the_model() {
    conform("0..16", || Box::new(Machine::new()));
}

pub fn conform(usual_seeds: &str, new_subject: impl Fn() -> Box<dyn Subject>) {
    let seeds = std::env::var("LQ_SEEDS").unwrap_or(usual_seeds.into());
    let (first, end) = seeds.split_once("..").expect("a range such as 0..12");
    let (seeds, mut seen) = (first.parse().unwrap()..end.parse().unwrap(), BTreeMap::new());
    let meets_every_case = seeds.clone().count() >= 16;
    for seed in seeds {
        println!("seed {seed}");
        let mut world = World::new(seed, seen, new_subject());
        for _ in 0..STEPS {
            world.act();
            world.compare();
        }
        world.machine.check();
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
        "behind",
        "turn",
        "follower",
        "held by a limit",
        "copy",
        "duplicate",
        "replaced or overflowed",
        "by id",
        "dequeue NotFound",
        "second choice",
    ] {
        assert!(
            !meets_every_case || seen.get(case) > Some(&10),
            "too few cases of {case}: {seen:?}"
        );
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
    machine: Box<dyn Subject>,
    handles: Vec<Store>,
    open: Vec<Open>,
    receipts: Vec<(Receipt, u64)>,
    plain: Plain,
    seen: BTreeMap<String, u64>,
    uses_flow: bool,
    /// As of the last comparison: the ready messages, and those that were behind.
    were_ready: BTreeSet<(MessageId, u64)>,
    were_behind: BTreeSet<(MessageId, u64)>,
}

fn time(micros: u64) -> Duration {
    Duration::from_micros(micros)
}

impl World {
    fn new(seed: u64, seen: BTreeMap<String, u64>, machine: Box<dyn Subject>) -> Self {
        let mut plain = Plain::default();
        plain.now = machine.now();
        let handles = (0..HANDLES).map(|at| machine.open_as(at > 0)).collect();
        Self {
            rng: Rng::with_seed(seed),
            machine,
            handles,
            open: Vec::new(),
            receipts: Vec::new(),
            plain,
            seen,
            uses_flow: seed % 2 == 1,
            were_ready: BTreeSet::new(),
            were_behind: BTreeSet::new(),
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
            // A copy is known by its body.
            _ if self.uses_flow => 16,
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
        if self.uses_flow && !self.plain.items.is_empty() && self.one_in(6) {
            conditions.id = Some(self.plain.items[self.rng.usize(..self.plain.items.len())].id);
            return conditions;
        }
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
                self.machine.pass(time(passed));
                self.plain.now += passed;
            }
            16..22 => self.configure(),
            32..38 if self.uses_flow => self.configure_flow(),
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
                let dropped =
                    |plain: &Plain| plain.rules.values().map(|it| it.totals.dropped).sum();
                let (before, expected): (u64, _) =
                    (dropped(&self.plain), self.plain.commit(txn.plain));
                match expected.as_ref().map_or(0, Vec::len) {
                    1.. => self.note("duplicate"),
                    0 if dropped(&self.plain) > before => self.note("replaced or overflowed"),
                    0 => {}
                }
                let committed = txn.real.commit_and_report();
                self.check("commit", committed.map(|it| it.duplicates.unwrap()), expected);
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
        let due = match self.uses_flow && self.one_in(10) {
            true => Due::At(self.plain.now - 2_000_000 + self.rng.u64(..10_000_000)),
            false => Due::After(delay),
        };
        // Which of several groups' heads is the oldest is not promised, and "c" drops the oldest.
        let group = (self.uses_flow && queue != "c" && !self.one_in(3))
            .then(|| self.pick(&["g", "gé", "h"]));
        let replace = self.uses_flow && key.is_some() && self.one_in(2);
        options.inherit_tags(&tags).priority(priority).replace(replace);
        match due {
            Due::After(delay) => options.delay(time(delay)),
            Due::At(at) => options.at(UNIX_EPOCH + time(at)),
        };
        ttl.map(|ttl| options.ttl(time(ttl)));
        key.as_ref().map(|key| options.key(key.as_str()));
        group.map(|group| options.group(group));
        let item = Item {
            id: txn.real.enqueue(queue, &body, &options).unwrap(),
            queue: queue.into(),
            body: body.into(),
            tags,
            priority,
            order: 0,
            failures: 0,
            was_claimed: false,
            expires_at: None,
            state: State::Ready,
            group: group.map(Into::into),
            key,
            history: 0,
            turn: 0,
            is_unnamed: false,
        };
        txn.plain.enqueues.push(NewItem { item, due, ttl, replace });
    }

    fn dequeue(&mut self, txn: &mut Open) {
        let choices = if self.one_in(4) { &QUEUES[3..] } else { &QUEUES[..3] };
        let mut queues = vec![self.pick(choices)];
        let (conditions, (lease, mut options)) = (self.conditions(), self.lease());
        conditions.exact.iter().for_each(|(key, value)| _ = options.matching(key, value));
        conditions.prefixes.iter().for_each(|(key, value)| _ = options.prefix(key, value));
        conditions.id.map(|id| options.id(id));
        let limit = self.pick(if self.uses_flow { &[1, 1, 4, 9] } else { &[1, 1, 2, 4] });
        let at_least = self.rng.usize(1..=limit.min(4));
        let real = if limit == 1 && self.uses_flow && self.one_in(2) {
            queues.push(self.pick(choices));
            txn.real.dequeue_any(&queues, &options).map(Vec::from_iter)
        } else {
            txn.real.dequeue_many(queues[0], at_least, limit, &options)
        };
        let mut batches =
            queues.iter().map(|queue| self.plain.batch(queue, &conditions, at_least, limit));
        let expected = (batches.find(|batch| *batch != Ok(Vec::new()))).unwrap_or_else(|| {
            self.plain.check_id(&queues, &conditions, true).map(|()| Vec::new())
        });
        self.check(
            "dequeue",
            real.as_ref().map(drop).map_err(Error::clone),
            expected.as_ref().map(drop).map_err(|kind| *kind),
        );
        let (messages, expected) = (real.unwrap_or_default(), expected.unwrap_or_default());
        for (case, holds) in [
            (
                "filtered",
                !expected.is_empty() && conditions.exact.len() + conditions.prefixes.len() > 1,
            ),
            ("by id", !expected.is_empty() && conditions.id.is_some()),
            ("second choice", messages.first().is_some_and(|it| it.queue != queues[0])),
            ("follower", expected.iter().any(|&at| self.plain.is_behind(&self.plain.items[at]))),
            (
                "held by a limit",
                self.plain.allowance(queues[0]) == 0 && !self.plain.rules(queues[0]).paused,
            ),
        ] {
            holds.then(|| self.note(case));
        }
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

    fn configure_flow(&mut self) {
        let (queue, choice) = (self.pick(&QUEUES[..3]), self.rng.u32(..6));
        let (count, limit) = (self.rng.u64(..4), self.one_in(2).then(|| self.rng.u64(1..6)));
        let targets = ["a", "b"].into_iter().filter(|&it| it != queue && self.rng.bool());
        let targets: Vec<String> = targets.map(String::from).collect();
        let rules = self.plain.rules.entry(queue.into()).or_default();
        let setting = match choice {
            0 => (rules.max_claimed = limit, ("max_claimed", limit.unwrap_or(0).to_string())).1,
            1 => {
                (rules.rate = limit, ("rate", limit.map_or("off".into(), |it| format!("{it}/5s"))))
                    .1
            }
            2 => (rules.copy_to = targets, ("copy_to", rules.copy_to.join(","))).1,
            _ if queue == "c" => {
                rules.drops_oldest = count > 0;
                ("overflow", if rules.drops_oldest { "drop_oldest" } else { "reject" }.into())
            }
            _ => (rules.group_limit = Some(count), ("group_limit", count.to_string())).1,
        };
        self.store().configure_by_name(queue, &[(setting.0, &setting.1)]).unwrap();
    }

    fn administer(&mut self) {
        let (store, from, to) = (self.store(), self.pick(&QUEUES), self.pick(&QUEUES[..3]));
        let conditions = self.conditions();
        let id_is_there = self.plain.check_id(&[from], &conditions, false);
        match self.rng.u32(..8) {
            0 => {
                let expected = self.plain.remove(from);
                self.check("remove", store.remove(from), expected);
            }
            1 => {
                let expected = id_is_there.map(|()| self.plain.purge(from, &conditions));
                self.check("purge", store.purge(from, &filter(&conditions)), expected);
            }
            _ if from != to => {
                let limit = self.one_in(2).then(|| self.rng.u64(..5));
                let mut chosen = self.plain.listing(from, &conditions);
                // Which groups go first is not promised, so a move of several must take them all.
                let room = self
                    .plain
                    .rules(to)
                    .max_length
                    .map(|max| max.saturating_sub(self.plain.length(to)));
                let is_cut_short =
                    [limit, room].into_iter().flatten().any(|most| most < chosen.len() as u64);
                let has_groups = chosen.iter().any(|&at| self.plain.items[at].group.is_some());
                if (self.plain.has_groups(from) && is_cut_short) || (has_groups && to == "c") {
                    return;
                }
                chosen.truncate(limit.unwrap_or(u64::MAX) as usize);
                let expected = id_is_there.and_then(|()| self.plain.move_to(&chosen, to));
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

    fn await_deaths(&self) {
        let has_claims = |txn: &&Open| {
            txn.plain
                .claims
                .iter()
                .any(|it| Some(it.1) != txn.receipt && !self.plain.claims_of(it.1).is_empty())
        };
        let holders =
            BTreeSet::from_iter(self.open.iter().filter(has_claims).map(|txn| txn.handle));
        self.machine.await_deaths(holders.len());
    }

    fn kill(&mut self) {
        let handle = self.rng.usize(..HANDLES);
        self.end_process(handle);
        self.handles[handle] = self.machine.open_as(self.rng.bool());
        self.await_deaths();
        self.handles[handle].stats("a").unwrap();
    }

    /// Closes every handle, and half of the time also boots again.
    fn reboot(&mut self) {
        (0..HANDLES).for_each(|handle| self.end_process(handle));
        self.handles.clear();
        self.await_deaths();
        // How long a rate remembers the claims of an earlier boot is not promised.
        if self.one_in(2)
            && self.plain.rules.values().all(|rules| rules.rated_claims.is_empty())
            && self.machine.reboot()
        {
            for item in self.plain.items.clone() {
                if let State::Claimed { token, .. } = item.state {
                    self.plain.revoke(token);
                }
            }
        }
        self.handles = (0..HANDLES).map(|at| self.machine.open_as(at > 0)).collect();
    }
}
