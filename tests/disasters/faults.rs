//! EIO and ENOSPC at each write and sync in turn, LMDB's included.

use std::panic::catch_unwind;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fastrand::Rng;
use queue::{ErrorKind, Store};

use crate::disk::{Disk, Recorder};
use crate::ledger::{self, Worker};
use crate::power_cuts::verify_a_power_cut;
use crate::stage::Stage;
use crate::{assert_passes_check, in_memory, syscalls, times};

/// Runs the workload with `count` calls failing from number `first` on. Says how many it made.
fn survive(path: &Path, seed: u64, errno: i32, first: usize, count: usize) -> usize {
    let _ = std::fs::remove_dir_all(path);
    ledger::prepare(&Store::open(path).unwrap());
    let (mut disk, calls) = (Disk::under(path), Arc::new(AtomicUsize::new(0)));
    let counted = calls.clone();
    let fault =
        move || (first..first + count).contains(&counted.fetch_add(1, SeqCst)).then_some(errno);
    let recorder = Recorder::start(path, fault);
    let mut worker = Worker::new(Store::open(path).unwrap(), seed, 3);
    let mut work = || worker.work(&mut |promise| recorder.tell(promise));
    for _ in 0..8 {
        if let Err(error) = work() {
            let expected = [ErrorKind::Io, ErrorKind::Full, ErrorKind::UnknownOutcome];
            assert!(expected.contains(&error.kind()), "{error}");
        }
    }
    let made = calls.swap(first + count, SeqCst);
    work().expect("the disk works again");
    drop(worker);
    syscalls::watch(None);

    Disk::trace_of(path).into_iter().for_each(|event| disk.take(event));
    assert_passes_check(path);
    ledger::verify(&Store::open(path).unwrap(), &disk.promises);
    verify_a_power_cut(&disk, &path.with_file_name("cut"), &mut Rng::with_seed(first as u64));
    made
}

#[test]
fn a_failing_call_loses_nothing_and_is_recovered_from() {
    let stage = Stage::new(|_, _| {
        let (scratch, mut trials) = (in_memory(), 0);
        let path = scratch.path().join("store");
        for seed in (1..).take(times(1, 5)) {
            for first in 0..survive(&path, seed, 0, 0, 0) {
                for (errno, count) in
                    [(libc::EIO, 1), (libc::ENOSPC, 1), (libc::EIO, 4), (libc::ENOSPC, 1000)]
                {
                    catch_unwind(|| survive(&path, seed, errno, first, count)).unwrap_or_else(
                        |_| panic!("seed {seed}: errno {errno} at {count} calls from {first} on"),
                    );
                    trials += 1;
                }
            }
        }
        crate::stage::say(trials);
    });
    let trials: usize = stage.actor("").hear().parse().unwrap();
    println!("{trials} faults");
    assert!(trials > 100);
}
