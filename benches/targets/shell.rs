//! The `lq` program.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use queue::EnqueueOptions;

use crate::report::Target::{AtLeast, AtMost};
use crate::report::{figure, median, ratio, take_long_turns, take_turns};
use crate::workload::{fill, open, scratch};

pub fn lq(store: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lq"));
    command
        .arg("--store")
        .arg(store)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command
}

pub fn seconds(command: &mut Command) -> f64 {
    let start = Instant::now();
    assert!(command.status().unwrap().success(), "{command:?}");
    start.elapsed().as_secs_f64()
}

pub fn one_enqueue(store: &Path, circumstances: &str) {
    let time = median((0..101).map(|_| seconds(lq(store).args(["enqueue", "jobs"]))));
    figure(&format!("lq enqueue, start to exit, {circumstances}"), time * 1e3, " ms", AtMost(10.0));
}

pub fn run() {
    const JOBS: u32 = 1000;
    let directory = scratch();
    let (store, lines) = (directory.path().join("store"), directory.path().join("lines"));
    one_enqueue(&store, "on a new store");
    fs::write(&lines, "job\n".repeat(JOBS as usize)).unwrap();
    let rounds = take_turns::<2>(|who| {
        let time = if who == 0 {
            fill(&open(&store, false), "work", JOBS.into(), b"job", |_| EnqueueOptions::new());
            seconds(lq(&store).args([
                "--no-sync",
                "work",
                "work",
                "--jobs",
                "2",
                "--until-empty",
                "--",
                "true",
            ]))
        } else {
            seconds(
                Command::new("xargs")
                    .args(["-P2", "-n1", "true"])
                    .stdin(File::open(&lines).unwrap()),
            )
        };
        f64::from(JOBS) / time
    });
    ratio("sync off: lq work -- true, against xargs -P", &rounds, 1, AtLeast(0.7));

    // parallel does not sync its log.
    let rounds = take_long_turns::<2>(|who| {
        let (turn, input) = (scratch(), File::open(&lines).unwrap());
        let record = turn.path().join("record");
        let time = if who == 0 {
            seconds(lq(&record).args(["--no-sync", "submit", "--lines", "--", "true"]).stdin(input))
                + seconds(lq(&record).args(["--no-sync", "runs", "work", "-j2", "--until-idle"]))
        } else {
            let mut parallel = Command::new("parallel");
            seconds(
                parallel
                    .args(["--will-cite", "-j2", "--joblog"])
                    .arg(record)
                    .arg("true")
                    .stdin(input),
            )
        };
        f64::from(JOBS) / time
    });
    ratio("sync off: lq submit and runs work, against parallel --joblog", &rounds, 1, AtLeast(3.0));
}
