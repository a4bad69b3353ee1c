//! Groups, limits and wake-ups among real processes, some of which die.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use queue::{DequeueOptions, EnqueueOptions, FOREVER};

use crate::stage::{Actor, Stage, await_dismissal, say, unsynced, until_dismissed};
use crate::support::eventually;
use crate::*;

fn briefly() -> DequeueOptions {
    DequeueOptions::new().wait(Duration::from_millis(20)).clone()
}

#[test]
fn under_random_kills_each_groups_results_are_in_order_and_each_once() {
    const COUNT: u64 = 20_000;
    let stage = Stage::new(|path, _| {
        let store = unsynced(path);
        loop {
            let mut txn = store.begin();
            for job in txn.dequeue_many("jobs", 1, 3, &briefly()).unwrap() {
                txn.enqueue("results", job.body, &EnqueueOptions::new()).unwrap();
            }
            thread::sleep(Duration::from_micros(100));
            if fastrand::u8(..10) > 0 {
                txn.commit().unwrap();
            }
        }
    });
    let (store, mut rng) = (stage.store(), fastrand::Rng::with_seed(4));
    store.configure_by_name("jobs", &[("max_attempts", "0")]).unwrap();
    let mut txn = store.begin();
    for number in 0..COUNT {
        let mut options = EnqueueOptions::new();
        options.group((number % 17).to_string()).priority(rng.i32(0..3));
        txn.enqueue("jobs", number.to_string(), &options).unwrap();
    }
    txn.commit().unwrap();
    let (mut workers, mut kills) = ([(); 4].map(|()| stage.actor("")), 0);
    eventually("all are done", || {
        thread::sleep(Duration::from_millis(rng.u64(..20)));
        (workers[rng.usize(..4)], kills) = (stage.actor(""), kills + 1);
        store.stats("results").unwrap().ready >= COUNT
    });
    let mut groups = BTreeMap::<u64, Vec<u64>>::new();
    for number in drain(&store, "results").iter().map(|result| number(&result.body)) {
        groups.entry(number % 17).or_default().push(number);
    }
    assert!(groups.len() == 17 && kills > 10);
    for (group, numbers) in groups {
        assert!(
            numbers.into_iter().eq((group..COUNT).step_by(17)),
            "group {group} is out of order"
        );
    }
}

/// The machine's monotonic clock, which every process shares.
fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}

#[test]
fn many_processes_keep_to_a_rate_and_to_max_claimed_whatever_their_wall_clocks_say() {
    const COUNT: u64 = 300;
    let stage = Stage::new(|path, _| {
        let store = unsynced(path);
        until_dismissed(|| {
            let (mut txn, asked_at) = (store.begin(), now());
            if txn.dequeue("jobs", &briefly()).unwrap().is_some() {
                let got_at = now();
                thread::sleep(Duration::from_millis(3));
                let times = format!("{asked_at} {got_at} {}", now());
                txn.enqueue("log", times, &EnqueueOptions::new()).unwrap();
                txn.commit().unwrap();
            }
        });
    });
    let store = stage.store();
    store.configure_by_name("jobs", &[("rate", "50/400ms"), ("max_claimed", "3")]).unwrap();
    // To the store, each turn from one of these to another is a step of the wall clock.
    let clocks = ["-2h", "+0", "+2h", "+0"].repeat(2);
    let start = |offset| stage.actor_under(&["faketime", "--exclude-monotonic", "-f", offset], "");
    let workers: Vec<Actor> = clocks.into_iter().map(start).collect();
    put_numbers(&store, "jobs", COUNT);
    eventually("all are done", || store.stats("log").unwrap().ready == COUNT);
    workers.into_iter().for_each(Actor::finish);

    let log = drain(&store, "log");
    let (first, last) =
        (log.iter().map(|it| it.enqueued_at).min(), log.iter().map(|it| it.enqueued_at).max());
    assert!(last.unwrap() > first.unwrap() + Duration::from_secs(3600), "the clocks agree");
    let times = |entry: &Message| entry.body.split(|&byte| byte == b' ').map(number).collect();
    let log: Vec<Vec<u64>> = log.iter().map(times).collect();
    for entry in &log {
        // Each claim was made between the asking and the getting, and lasted at least until the third.
        let window = entry[0]..entry[0] + 400_000;
        let within = log.iter().filter(|it| window.contains(&it[0]) && window.contains(&it[1]));
        assert!(within.count() <= 50);
        assert!(log.iter().filter(|it| (it[1]..it[2]).contains(&entry[1])).count() <= 3);
    }
}

#[test]
fn a_message_reaches_a_live_waiter_whatever_has_become_of_the_others() {
    let stage = Stage::new(|path, _| {
        let store = unsynced(path);
        say("open");
        let mut txn = store.begin();
        txn.dequeue("jobs", DequeueOptions::new().wait(FOREVER)).unwrap();
        txn.commit().unwrap();
        await_dismissal();
    });
    let store = stage.store();
    store.configure_by_name("jobs", &[("max_attempts", "0")]).unwrap();
    for round in 0..30 {
        let mut waiters = [(); 4].map(|()| stage.actor(""));
        waiters.iter_mut().for_each(|waiter| _ = waiter.hear());
        let [first, second, third, _survivor] = waiters;
        drop(first);
        // These two die before, as or just after they are woken.
        let began = Instant::now();
        thread::scope(|scope| {
            scope.spawn(|| drop([second, third]));
            while began.elapsed() < Duration::from_micros(round * 20) {}
            put(&store, "jobs", "");
        });
        let committed = || store.stats("jobs").unwrap().totals.unwrap().committed;
        eventually("it is consumed", || committed() == round + 1);
    }
}
