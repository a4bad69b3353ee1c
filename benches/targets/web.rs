//! The page in Chromium, through `python/page.py`, on a large store and on a small one.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use queue::{DequeueOptions, EnqueueOptions, OpenOptions, Outcome, Store, Value};

use crate::report::Target::{AtLeast, AtMost};
use crate::report::{figure, ratio, take_turns};
use crate::workload::{figures_printed_by, scratch};

const MESSAGES_PER_RUN: usize = 10;
const WORKING: Duration = Duration::from_secs(4);
/// `ID` stands for the queue's last message.
const VIEWS: [(&str, &str); 15] = [
    ("the overview", "/"),
    ("a queue", "/queues/jobs"),
    ("a search by tag", "/queues/jobs?search=kind=rare"),
    ("a search by id", "/queues/jobs?search=ID"),
    ("a message", "/queues/jobs/messages/ID"),
    ("claims", "/queues/jobs/claims"),
    ("settings", "/queues/jobs/settings"),
    ("runs", "/runs"),
    ("failed runs", "/runs?state=failed"),
    ("blocked runs", "/runs?state=blocked"),
    ("running runs", "/runs?state=running"),
    ("a run", "/runs/run-500"),
    ("workers", "/workers"),
    ("schedules", "/schedules"),
    ("tables", "/tables"),
];

fn page(what: &str) -> Command {
    let mut python = Command::new("python");
    python.env("PYTHONPATH", "tests/support").args(["benches/python/page.py", what]);
    python
}

pub fn run() {
    let (large, small) = (scratch(), scratch());
    let mut timing = page("time");
    for (folder, runs) in [(&large, 1_000_000), (&small, 1000)] {
        let last = fill(&OpenOptions::new().sync(false).open(folder.path()).unwrap(), runs);
        timing.arg(folder.path()).arg(last);
    }
    let figures = figures_printed_by(timing.args(VIEWS.map(|(_, address)| address)));
    for ((name, _), figures) in VIEWS.iter().zip(figures.chunks(3)) {
        let label =
            format!("{name}, large against small ({:.0} to {:.0} ms)", figures[0], figures[1]);
        figure(&label, figures[2], "x", AtMost(2.0));
    }

    let store = Store::open(large.path()).unwrap();
    let rounds = take_turns::<2>(|who| {
        if who == 1 {
            return rate_of_a_worker(&store);
        }
        let mut watching = page("watch");
        watching.arg(large.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut watching = watching.spawn().unwrap();
        BufReader::new(watching.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let rate = rate_of_a_worker(&store);
        assert!(watching.wait().unwrap().success());
        rate
    });
    ratio("synced: a worker under an open overview, against none", &rounds, 1, AtLeast(0.9));
}

/// A tenth of the runs are ready and a tenth have failed. Gives the last message's id.
fn fill(store: &Store, runs: usize) -> String {
    let (worker, mut last) = (store.worker(&["task"]).unwrap(), String::new());
    for number in 0..runs {
        let workflow = if number % 10 == 1 { "unserved" } else { "task" };
        store.start(workflow, Some(&format!("run-{number}")), &Value::default()).unwrap();
        let ending = if number % 10 == 0 { Outcome::Failed } else { Outcome::Done };
        if let Some(run) = worker.next(Duration::ZERO).unwrap() {
            run.finish(&ending(Value::default())).unwrap();
        }
    }
    let (plain, mut rare) = (EnqueueOptions::new(), EnqueueOptions::new());
    rare.tag("kind", "rare");
    for _ in 0..runs * MESSAGES_PER_RUN / 1000 {
        let mut txn = store.begin();
        for number in 0..1000 {
            let options = if number % 100 == 0 { &rare } else { &plain };
            last = txn.enqueue("jobs", r#"{"photo": "7.jpg"}"#, options).unwrap().to_string();
        }
        txn.commit().unwrap();
    }
    last
}

fn rate_of_a_worker(store: &Store) -> f64 {
    let (began, mut count) = (Instant::now(), 0.0);
    while began.elapsed() < WORKING {
        let mut txn = store.begin();
        txn.dequeue("jobs", &DequeueOptions::new()).unwrap().unwrap();
        txn.commit().unwrap();
        count += 1.0;
    }
    count / began.elapsed().as_secs_f64()
}
