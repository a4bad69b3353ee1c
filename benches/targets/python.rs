//! The Python package beside the queues that Python programs use, through `python/measure.py`.

use std::process::Command;

use crate::report::Target::{self, AtLeast, AtMost};
use crate::report::{figure, median, ratio, take_turns};
use crate::workload::{figures_printed_by, scratch};

fn measure(engine: &str, what: &str) -> Vec<f64> {
    let (mut python, directory) = (Command::new("python"), scratch());
    figures_printed_by(
        python.arg("benches/python/measure.py").arg(directory.path()).args([engine, what]),
    )
}

fn compare<const N: usize>(setting: &str, what: &str, engines: [(&str, Target); N]) {
    let rounds = take_turns::<N>(|who| measure(engines[who].0, what)[0]);
    for (who, (engine, target)) in engines.into_iter().enumerate().skip(1) {
        ratio(&format!("{setting}: against {engine}"), &rounds, who, target);
    }
}

pub fn run() {
    let (ours, ahead) = (Target::None, AtLeast(1.0));
    let synced = [
        ("libqueue", ours),
        ("beanstalkd", AtLeast(1.6)),
        ("redis", ahead),
        ("huey", ahead),
        ("persist-queue", ahead),
    ];
    compare("synced", "cycles", synced);
    compare("synced, batches of 100", "batches", [("libqueue", ours), ("redis", AtLeast(5.0))]);
    let unsynced =
        [("libqueue-nosync", ours), ("litequeue", AtLeast(10.0)), ("honker", Target::None)];
    compare("sync off", "cycles", unsynced);

    compare_delays("wake-up", "beanstalkd", |engine| measure(engine, "wake"));
}

/// `measure` gives an engine's median and its 99th percentile, in microseconds.
pub fn compare_delays(what: &str, peer: &str, measure: impl Fn(&str) -> Vec<f64>) {
    let mut delays = [Vec::new(), Vec::new()];
    take_turns::<2>(|who| {
        delays[who].push(measure(["libqueue", peer][who]));
        0.0
    });
    for (at, percentile) in ["p50", "p99"].into_iter().enumerate() {
        let [ours, theirs] = delays.each_ref().map(|rounds| rounds.iter().map(|round| round[at]));
        let share = median(ours.clone().zip(theirs.clone()).map(|(ours, theirs)| ours / theirs));
        let times = format!("{:.0} to {:.0} us", median(ours), median(theirs));
        figure(
            &format!("synced: {percentile} {what} against {peer} ({times})"),
            share,
            "x",
            AtMost(1.0),
        );
    }
}
