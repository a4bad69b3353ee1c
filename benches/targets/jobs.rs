//! Tasks beside huey, Celery and DBOS, through `python/jobs.py`; and finding runs among many.

use std::process::Command;
use std::time::{Duration, Instant};

use queue::{OpenOptions, Outcome, RunFilter, RunState, Store, Value};

use crate::python::compare_delays;
use crate::report::Target::{self, AtLeast};
use crate::report::{ratio, take_turns};
use crate::workload::{figures_printed_by, scratch};

const FAILED: usize = 50;

fn measure(engine: &str, what: &str) -> Vec<f64> {
    let (mut python, directory) = (Command::new("python"), scratch());
    figures_printed_by(
        python.arg("benches/python/jobs.py").arg(directory.path()).args([engine, what]),
    )
}

pub fn run() {
    let engines = [
        ("libqueue", Target::None),
        ("huey", AtLeast(2.5)),
        ("celery", AtLeast(7.0)),
        ("dbos", AtLeast(20.0)),
    ];
    let rounds = take_turns::<4>(|who| measure(engines[who].0, "rate")[0]);
    for (who, (engine, target)) in engines.into_iter().enumerate().skip(1) {
        ratio(&format!("synced tasks: against {engine}"), &rounds, who, target);
    }
    compare_delays("from start to first line", "celery", |engine| measure(engine, "latency"));
}

pub fn listing() {
    let folders = [scratch(), scratch()];
    let stores = [(1_000_000, &folders[0]), (1000, &folders[1])].map(|(count, folder)| {
        let store = OpenOptions::new().sync(false).open(folder.path()).unwrap();
        finish_runs(&store, count);
        store
    });
    let mut filter = RunFilter::default();
    (filter.state, filter.newest_first) = (Some(RunState::Failed), true);
    let rounds = take_turns::<2>(|who| {
        let began = Instant::now();
        (0..200).for_each(|_| {
            assert_eq!(stores[who].runs(&filter, None, FAILED).unwrap().len(), FAILED)
        });
        200.0 / began.elapsed().as_secs_f64()
    });
    ratio("the newest 50 failed runs of 1,000,000, against of 1,000", &rounds, 1, AtLeast(0.5));
}

/// The few that fail are spread evenly among them.
fn finish_runs(store: &Store, count: usize) {
    let worker = store.worker(&["task"]).unwrap();
    for number in 0..count {
        store.start("task", None, &Value::default()).unwrap();
        let ending = if number % (count / FAILED) == 0 { Outcome::Failed } else { Outcome::Done };
        worker.next(Duration::ZERO).unwrap().unwrap().finish(&ending(Value::default())).unwrap();
    }
}
