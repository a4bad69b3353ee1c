//! Memory and disk.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use queue::{DequeueOptions, EnqueueOptions};

use crate::report::{Target::AtMost, figure};
use crate::scale::cycle_behind;
use crate::workload::*;

const MIB: f64 = (1 << 20) as f64;
const LARGE_BODY_BYTES: usize = 256 << 20;

/// All the memory of this process that is not a file's cache: the heap, LMDB's included, and stacks.
fn anonymous_bytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    kib.unwrap().trim().parse::<u64>().unwrap() * 1024
}

fn peak_during(work: impl FnOnce() + Send) -> u64 {
    thread::scope(|scope| {
        let (worker, mut peak) = (scope.spawn(work), 0);
        while !worker.is_finished() {
            peak = peak.max(anonymous_bytes());
            thread::sleep(Duration::from_micros(200));
        }
        peak
    })
}

/// Memory is measured in a new process, which earlier benchmarks have not swollen.
fn peak_in_child(part: &str, store: &Path) -> f64 {
    let mut child = Command::new(std::env::current_exe().unwrap());
    figures_printed_by(child.args(["child", part]).arg(store))[0]
}

/// Returns false unless this process was started to play a part in a benchmark.
pub fn play_child(arguments: &[String]) -> bool {
    let [child, part, path] = arguments else { return false };
    if child != "child" {
        return false;
    }
    if part == "waiter" {
        crate::flow::consume_for_ever(path.as_ref());
    }
    let store = open(path.as_ref(), false);
    let peak = match part.as_str() {
        "enqueue" => {
            let body = vec![1; LARGE_BODY_BYTES];
            peak_during(|| _ = store.enqueue("large", &body, &EnqueueOptions::new()).unwrap())
                - body.len() as u64
        }
        "dequeue" => peak_during(|| {
            let mut txn = store.begin();
            let _message = txn.dequeue("large", &DequeueOptions::new()).unwrap().unwrap();
            txn.commit().unwrap();
        }),
        // Random values land on a page each, which is what makes a checkpoint use the most memory.
        "tagged" => peak_during(|| fill(&store, "jobs", 100_000, b"", random_tag)),
        backlog => {
            let (enqueue, dequeue) = cycle_behind(backlog);
            peak_during(|| (0..200_000).for_each(|_| cycle(&store, "jobs", &enqueue, &dequeue)))
        }
    };
    println!("{peak}");
    true
}

pub fn behind_backlog(store: &Path, backlog: &str) {
    let label = format!("peak heap behind 10,000,000 {backlog}");
    figure(&label, peak_in_child(backlog, store) / MIB, " MiB", AtMost(32.0));
}

fn random_tag(_: u64) -> EnqueueOptions {
    EnqueueOptions::new().tag("order", format!("{:032x}", fastrand::u128(..))).clone()
}

pub fn memory() {
    let directory = scratch();
    fill(&open(directory.path(), false), "jobs", 2_000_000, b"", random_tag);
    let label = "peak heap to enqueue behind 2,000,000 with random tags";
    figure(label, peak_in_child("tagged", directory.path()) / MIB, " MiB", AtMost(32.0));
    for part in ["enqueue", "dequeue"] {
        let copies = peak_in_child(part, directory.path()) / LARGE_BODY_BYTES as f64;
        figure(
            &format!("peak heap to {part} 256 MiB, beyond the caller's copy"),
            copies,
            "x",
            AtMost(2.0),
        );
    }
}

pub fn disk() {
    const COUNT: u64 = 500_000;
    const BODY: [u8; 1024] = [b'x'; 1024];
    let directory = scratch();
    let store = open(directory.path(), false);
    let overhead = || {
        let files =
            fs::read_dir(directory.path()).unwrap().map(|entry| entry.unwrap().metadata().unwrap());
        files.map(|file| file.len().max(file.blocks() * 512)).sum::<u64>() as f64
            / (COUNT * 1024) as f64
    };
    fill(&store, "jobs", COUNT, &BODY, |_| EnqueueOptions::new());
    figure("disk for 500,000 bodies of 1 KiB, against their bytes", overhead(), "x", AtMost(1.5));
    let after_turnovers = [(); 4].map(|()| {
        for _ in 0..COUNT / 100 {
            let mut txn = store.begin();
            txn.dequeue_many("jobs", 100, 100, &DequeueOptions::new()).unwrap();
            (0..100).for_each(|_| _ = txn.enqueue("jobs", BODY, &EnqueueOptions::new()).unwrap());
            txn.commit().unwrap();
        }
        overhead()
    });
    figure(
        "the same once every message has been replaced four times",
        after_turnovers[3],
        "x",
        AtMost(1.5),
    );
    figure(
        "growth over the last three of those turnovers",
        after_turnovers[3] / after_turnovers[0],
        "x",
        AtMost(1.01),
    );
}
