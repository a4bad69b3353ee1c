//! Simulated power cuts, at every point of the real writes and syncs of several processes.

use std::path::Path;
use std::thread;

use fastrand::Rng;
use queue::{OpenOptions, Store};

use crate::disk::{Disk, Event, Recorder};
use crate::ledger::{self, Promise, Worker};
use crate::stage::Stage;
use crate::{assert_passes_check, in_memory, times};

const TRANSACTIONS_EACH: usize = 30;

fn work(path: &Path, role: &str) {
    let seed: u64 = role.parse().unwrap();
    let (recorder, syncs) = (Recorder::start(path, || None), !seed.is_multiple_of(3));
    let mut worker = Worker::new(OpenOptions::new().sync(syncs).open(path).unwrap(), seed, 12);
    for _ in 0..TRANSACTIONS_EACH {
        let mut tell = |promise| {
            if syncs || matches!(promise, Promise::Refused(_)) {
                recorder.tell(promise);
            }
        };
        worker.work(&mut tell).unwrap();
    }
}

/// Returns how many transactions the disk holds.
pub fn verify_a_power_cut(disk: &Disk, store: &Path, rng: &mut Rng) -> u64 {
    disk.cut_power(store, rng);
    assert_passes_check(store);
    ledger::verify(&Store::open(store).unwrap(), &disk.promises)
}

/// Cuts the power at every other point of `trace`, from the one numbered `first`. Returns how many
/// disks that made, and how many of them lacked a commit that the one before had.
fn cut_at_alternate_points(
    mut disk: Disk,
    trace: Vec<Event>,
    first: usize,
    seed: u64,
) -> [usize; 2] {
    let (scratch, mut rng) = (in_memory(), Rng::with_seed(seed));
    let (mut events, mut points, mut counts) = (trace.into_iter().peekable(), 0, Vec::new());
    while let Some(event) = events.next() {
        // The sectors of one write through a mapping are one point.
        let is_sector =
            |it: &Event| matches!(it, Event::Wrote { file: 0, bytes, .. } if bytes.len() == 512);
        let is_mid_write = is_sector(&event) && events.peek().is_some_and(is_sector);
        disk.take(event);
        if !is_mid_write {
            if points % 2 == first {
                counts.push(verify_a_power_cut(&disk, &scratch.path().join("cut"), &mut rng));
            }
            points += 1;
        }
    }
    [counts.len(), counts.windows(2).filter(|pair| pair[1] < pair[0]).count()]
}

#[test]
fn every_disk_that_a_power_cut_could_leave_holds_what_was_confirmed() {
    let stage = Stage::new(work);
    let (mut states, mut checkpoints, mut losses) = (0, 0, 0);
    for seed in (0..).step_by(3) {
        let _ = std::fs::remove_dir_all(stage.path());
        ledger::prepare(&stage.store());
        let disks = [0, 1].map(|half| (half, Disk::under(&stage.path())));
        [0, 1, 2].map(|who| stage.actor(seed + who)).into_iter().for_each(|actor| actor.finish());

        let trace = || Disk::trace_of(&stage.path());
        checkpoints +=
            trace().iter().filter(|it| matches!(it, Event::Wrote { is_durable: true, .. })).count();
        let halves = disks.map(|(half, disk)| {
            let trace = trace();
            thread::spawn(move || cut_at_alternate_points(disk, trace, half, seed + half as u64))
        });
        for [disks, lacking] in halves.map(|half| half.join().unwrap()) {
            (states, losses) = (states + disks, losses + lacking);
        }
        if states >= times(1000, 100_000) {
            break;
        }
    }
    println!(
        "{states} disks, through {checkpoints} checkpoints; {losses} lost unconfirmed commits"
    );
    assert!(checkpoints >= 3 && losses > 0, "the power cuts cut too little");
}
