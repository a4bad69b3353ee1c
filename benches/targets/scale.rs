//! Whether size slows anything down: long backlogs, unpaired messages, and many queues.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use queue::{DequeueOptions, EnqueueOptions, FOREVER, Store};

use crate::report::Target::{self, AtLeast};
use crate::report::{figure, ratio, take_turns};
use crate::workload::*;
use crate::{footprint, shell};

/// The options of a cycle's own message, and of the dequeue that has to find it.
pub fn cycle_behind(backlog: &str) -> (EnqueueOptions, DequeueOptions) {
    let (mut enqueue, mut dequeue) = Default::default();
    if backlog == "unmatched" {
        EnqueueOptions::tag(&mut enqueue, "kind", "wanted");
        DequeueOptions::matching(&mut dequeue, "kind", "wanted");
    }
    (enqueue, dequeue)
}

pub fn backlogs() {
    for backlog in ["ready", "delayed", "unmatched"] {
        let mut options = EnqueueOptions::new();
        match backlog {
            "delayed" => _ = options.delay(Duration::from_secs(86_400)),
            "unmatched" => _ = options.tag("kind", "other"),
            _ => {}
        }
        let directories = [10_000_000, 1000].map(|count| {
            let directory = scratch();
            fill(&open(directory.path(), false), "jobs", count, &BODY, |_| options.clone());
            directory
        });
        let (enqueue, dequeue) = cycle_behind(backlog);
        for (sync, target) in [(true, 0.8), (false, 0.45)] {
            let stores = directories.each_ref().map(|directory| open(directory.path(), sync));
            let rounds =
                take_turns::<2>(|who| rate(|| cycle(&stores[who], "jobs", &enqueue, &dequeue)));
            let label = format!("{}: behind 10,000,000 {backlog}, against 1,000", durability(sync));
            ratio(&label, &rounds, 1, AtLeast(target));
        }
        let stores = directories.each_ref().map(|directory| open(directory.path(), false));
        let rounds = take_turns::<2>(|who| rate(|| _ = stores[who].stats("jobs").unwrap()));
        ratio(&format!("counting 10,000,000 {backlog}, against 1,000"), &rounds, 1, Target::None);
        drop(stores);
        footprint::behind_backlog(directories[0].path(), backlog);
        shell::one_enqueue(directories[0].path(), &format!("behind 10,000,000 {backlog}"));
    }
}

fn tagged(value: u64) -> EnqueueOptions {
    EnqueueOptions::new().tag("order", format!("{value:09}")).clone()
}

/// The rate of another queue, while unpaired messages arrive at a join's queues.
fn rate_beside_arrivals(store: &Store, next_value: &mut u64) -> f64 {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                *next_value += 1;
                store.enqueue("orders", BODY, &tagged(*next_value)).unwrap();
                thread::sleep(Duration::from_millis(1));
            }
        });
        let rate = rate(|| plain_cycle(store, "other"));
        is_over.store(true, Relaxed);
        rate
    })
}

pub fn joins() {
    const QUEUES: [&str; 2] = ["orders", "payments"];
    // The values interleave, which is the worst case for any search.
    let [crowded, idle, empty] = [50_000, 50_000, 0].map(|each| {
        let directory = scratch();
        let store = open(directory.path(), false);
        (0..2).for_each(|side| {
            fill(&store, QUEUES[side], each, &BODY, |n| tagged(2 * n + side as u64))
        });
        (store, directory)
    });
    let mut txn = crowded.0.begin();
    let waiter = thread::spawn(move || {
        txn.join(&QUEUES, "order", DequeueOptions::new().wait(FOREVER)).unwrap_err()
    });
    let mut longest = Duration::ZERO;
    rate(|| {
        let start = Instant::now();
        plain_cycle(&crowded.0, "other");
        longest = longest.max(start.elapsed());
    });
    let label = "another queue's longest cycle, as a join first meets 100,000 unpaired";
    figure(label, longest.as_secs_f64() * 1e3, " ms", Target::None);

    let mut value = 1_000_000;
    let rounds =
        take_turns::<2>(|who| rate_beside_arrivals([&crowded.0, &idle.0][who], &mut value));
    ratio("another queue while that join waits, against no join", &rounds, 1, AtLeast(0.8));
    crowded.0.interrupt();
    waiter.join().unwrap();

    let rounds = take_turns::<2>(|who| {
        rate(|| {
            let (store, options) = ([&crowded.0, &empty.0][who], tagged(value));
            QUEUES.iter().for_each(|queue| _ = store.enqueue(queue, BODY, &options).unwrap());
            let mut txn = store.begin();
            txn.join(&QUEUES, "order", &DequeueOptions::new()).unwrap().unwrap();
            txn.commit().unwrap();
            value += 1;
        })
    });
    ratio("joins beside 100,000 unpaired, against none", &rounds, 1, Target::None);
}

pub fn many_queues() {
    let names: Vec<String> = (0..10_000).map(|number| format!("queue {number}")).collect();
    let directories = [&names[..], &names[..1]].map(|names| {
        let directory = scratch();
        let store = open(directory.path(), false);
        names.iter().for_each(|name| fill(&store, name, 1, &BODY, |_| EnqueueOptions::new()));
        directory
    });
    for sync in [true, false] {
        let stores = directories.each_ref().map(|directory| open(directory.path(), sync));
        let rounds = take_turns::<2>(|who| rate(|| plain_cycle(&stores[who], &names[0])));
        ratio(
            &format!("{}: one queue of 10,000, against one alone", durability(sync)),
            &rounds,
            1,
            AtLeast(0.8),
        );
        let mut in_turn = [names.iter().cycle(), names[..1].iter().cycle()];
        let rounds =
            take_turns::<2>(|who| rate(|| plain_cycle(&stores[who], in_turn[who].next().unwrap())));
        ratio(
            &format!("{}: each of 10,000 in turn, against one alone", durability(sync)),
            &rounds,
            1,
            Target::None,
        );
    }
}
