//! What groups cost, what idle waiters cost, and how long any one call keeps others waiting.

use std::fs;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use queue::{DequeueOptions, EnqueueOptions, FOREVER, Filter, Store};

use crate::report::Target::{self, AtLeast, AtMost};
use crate::report::{figure, median, ratio, take_long_turns, take_turns};
use crate::support::eventually;
use crate::workload::*;

const BACKLOG: u64 = 200_000;

pub fn run() {
    groups();
    waiters();
    long_calls();
}

fn in_group(name: impl ToString) -> EnqueueOptions {
    EnqueueOptions::new().group(name.to_string()).clone()
}

/// Each is compared with a queue that holds as many messages, with no groups.
fn groups() {
    let compare = |label: &str, backlog: u64, group_of: &dyn Fn(u64) -> u64, is_held: bool| {
        let [(grouped, _first), (plain, _second)] = [true, false].map(|has_groups| {
            let directory = scratch();
            let store = open(directory.path(), false);
            fill(&store, "jobs", backlog, &BODY, |number| {
                let mut options =
                    if has_groups { in_group(group_of(number)) } else { EnqueueOptions::new() };
                // A delay holds a group by its head, and plain messages each by itself.
                if is_held && (number == 0 || !has_groups) {
                    options.delay(Duration::from_secs(86_400));
                }
                options
            });
            (store, directory)
        });
        let mut numbers = backlog..;
        let rounds = take_turns::<2>(|who| match who {
            0 => rate(|| {
                let options = in_group(group_of(numbers.next().unwrap()));
                cycle(&grouped, "jobs", &options, &DequeueOptions::new());
            }),
            _ => rate(|| plain_cycle(&plain, "jobs")),
        });
        ratio(&format!("sync off: {label}, against no group"), &rounds, 1, AtLeast(0.6));
    };
    compare("a cycle with a group", 0, &|_| 0, false);
    compare(
        "behind 1,000,000 of a held group",
        1_000_000,
        &|number| (number >= 1_000_000).into(),
        true,
    );
    compare("with 100,000 groups", 100_000, &|number| number % 100_000, false);
}

pub fn consume_for_ever(store: &Path) -> ! {
    let store = open(store, true);
    store.enqueue("started", b"", &EnqueueOptions::new()).unwrap();
    loop {
        let mut txn = store.begin();
        txn.dequeue("jobs", DequeueOptions::new().wait(FOREVER)).unwrap();
        txn.commit().unwrap();
    }
}

fn cpu_seconds(processes: &[Child]) -> f64 {
    let nanoseconds = |process: &Child| {
        let line = fs::read_to_string(format!("/proc/{}/schedstat", process.id())).unwrap();
        line.split(' ').next().unwrap().parse::<f64>().unwrap()
    };
    processes.iter().map(nanoseconds).sum::<f64>() / 1e9
}

/// The waiters' CPU time for each of 1,000 messages that come 5 ms apart.
fn cpu_for_a_message(waiters: u64) -> f64 {
    const MESSAGES: u32 = 1000;
    let directory = scratch();
    let store = open(directory.path(), true);
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["child", "waiter"]).arg(directory.path());
    let mut children: Vec<Child> = (0..waiters).map(|_| command.spawn().unwrap()).collect();
    eventually("the waiters have started", || store.stats("started").unwrap().ready == waiters);
    let before = cpu_seconds(&children);
    for _ in 0..MESSAGES {
        store.enqueue("jobs", BODY, &EnqueueOptions::new()).unwrap();
        thread::sleep(Duration::from_millis(5));
    }
    eventually("the queue is empty", || store.stats("jobs").unwrap().ready == 0);
    let spent = cpu_seconds(&children) - before;
    for child in &mut children {
        child.kill().unwrap();
        child.wait().unwrap();
    }
    spent / f64::from(MESSAGES)
}

fn waiters() {
    let rounds = take_long_turns::<2>(|who| cpu_for_a_message([200, 20][who]));
    let [many, few] = [0, 1].map(|who| median(rounds.iter().map(|round| round[who] * 1e6)));
    let label =
        format!("CPU for a message, 200 idle waiters against 20 ({many:.0} to {few:.0} us)");
    figure(&label, median(rounds.iter().map(|[many, few]| many / few)), "x", AtMost(1.5));
}

/// Prints the longest cycle of another queue, on another handle, while `call` runs.
fn beside<T>(other: &Store, what: &str, target: Target, call: impl FnOnce() -> T) -> T {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let neighbour = scope.spawn(|| {
            let mut longest = Duration::ZERO;
            while !is_over.load(Relaxed) {
                let start = Instant::now();
                plain_cycle(other, "other");
                longest = longest.max(start.elapsed());
                thread::sleep(Duration::from_micros(200));
            }
            longest
        });
        let result = call();
        is_over.store(true, Relaxed);
        let longest = neighbour.join().unwrap().as_secs_f64() * 1e3;
        figure(
            &format!("another queue's longest wait, on 200,000: {what}"),
            longest,
            " ms",
            target,
        );
        result
    })
}

fn long_calls() {
    const SLICED: Target = AtMost(100.0);
    let directory = scratch();
    let [store, other] = [(); 2].map(|()| open(directory.path(), false));
    let (plainly, all) = (DequeueOptions::new(), BACKLOG as usize);
    let tagged = |number: u64| EnqueueOptions::new().tag("part", format!("a{number}")).clone();
    fill(&store, "jobs", BACKLOG, &BODY, tagged);
    let claim_all = || {
        let mut txn = store.begin();
        assert_eq!(txn.dequeue_many("jobs", all, all, &plainly).unwrap().len(), all);
        txn
    };

    let txn = beside(&other, "a claim", SLICED, claim_all);
    beside(&other, "a rollback", SLICED, || txn.rollback().unwrap());
    let txn = claim_all();
    let receipt = beside(&other, "a detach", SLICED, || txn.detach().unwrap());
    let mut txn = beside(&other, "a resume", SLICED, || store.resume(receipt).unwrap());
    beside(&other, "an extend", SLICED, || txn.extend(Some(Duration::from_secs(3600))).unwrap());
    txn.rollback().unwrap();
    beside(&other, "a prefix", SLICED, || {
        let mut txn = store.begin();
        txn.dequeue("jobs", DequeueOptions::new().prefix("part", "a")).unwrap().unwrap();
    });
    let last = store.enqueue("jobs", BODY, &EnqueueOptions::new()).unwrap();
    beside(&other, "a search for an id", SLICED, || {
        store.purge("jobs", Filter::new().id(last)).unwrap()
    });
    beside(&other, "a move", SLICED, || {
        store.move_messages("jobs", "moved", &Filter::new(), None).unwrap()
    });
    beside(&other, "a purge", SLICED, || store.purge("moved", &Filter::new()).unwrap());

    let due = SystemTime::now() + Duration::from_secs(10);
    fill(&store, "jobs", BACKLOG, &BODY, |_| EnqueueOptions::new().at(due).clone());
    thread::sleep(due.duration_since(SystemTime::now()).unwrap());
    beside(&other, "due timers", SLICED, || store.stats("jobs").unwrap());
    let txn = claim_all();
    beside(&other, "an atomic commit", Target::None, || txn.commit().unwrap());
}
