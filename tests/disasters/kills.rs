//! Real processes, killed with -9 at random and where it hurts most.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use queue::{DequeueOptions, EnqueueOptions, FOREVER, OpenOptions, Store};

use crate::ledger::{self, Promise, Worker};
use crate::stage::{Actor, Stage, await_dismissal, say};
use crate::support::{Running, eventually};
use crate::syscalls::{self, Call, StoreFile};
use crate::{assert_passes_check, lq, times};

/// A write to the log is made by the lock's holder, a sync of it by the syncer for all, and any
/// call on `data.mdb` in the middle of a checkpoint.
const AIMS: [&str; 4] = ["holder", "syncer", "checkpoint", "anywhere"];

fn die() -> ! {
    // SAFETY: takes only integers.
    unsafe { libc::raise(libc::SIGKILL) };
    unreachable!()
}

/// Dies just before or just after one of the first calls that it is aimed at.
fn take_aim(aim: &'static str, mut rng: Rng) {
    let (left, is_after) = (AtomicU32::new(rng.u32(..6)), rng.bool());
    syscalls::watch(Some(Arc::new(move |file, _, call, make| {
        let place = match (file, call) {
            (StoreFile::Data, _) => "checkpoint",
            (_, Call::Sync) => "syncer",
            _ => "holder",
        };
        if place == aim && left.fetch_sub(1, SeqCst) == 0 {
            let _ = is_after.then(make);
            die();
        }
        make()
    })));
}

/// With no power cut, even a handle that does not sync keeps its promises.
fn work(path: &Path, role: &str) {
    let seed: u64 = role.parse().unwrap();
    let (aim, mut rng) = (AIMS[seed as usize % AIMS.len()], Rng::with_seed(seed));
    let syncs = matches!(aim, "holder" | "syncer") || rng.bool();
    take_aim(aim, rng);
    let mut told = File::options().append(true).open(path.with_file_name("promises")).unwrap();
    let mut worker = Worker::new(OpenOptions::new().sync(syncs).open(path).unwrap(), seed, 60);
    // One write of a fixed size, which a kill cannot leave in part.
    let mut tell = |promise: Promise| {
        let mut record = [0; PROMISE_BYTES];
        postcard::to_slice(&promise, &mut record).unwrap();
        told.write_all(&record).unwrap();
    };
    loop {
        worker.work(&mut tell).unwrap();
    }
}

const PROMISE_BYTES: usize = 32;

fn promises(stage: &Stage) -> Vec<Promise> {
    let records = fs::read(stage.path().with_file_name("promises")).unwrap();
    records.chunks_exact(PROMISE_BYTES).map(|it| postcard::from_bytes(it).unwrap()).collect()
}

fn prepared() -> Stage {
    let stage = Stage::new(work);
    ledger::prepare(&stage.store());
    fs::write(stage.path().with_file_name("promises"), []).unwrap();
    stage
}

#[test]
fn nothing_is_lost_or_done_twice_whoever_is_killed() {
    let (stage, mut rng) = (prepared(), Rng::with_seed(1));
    let mut workers: Vec<(Actor, bool)> = Vec::new();
    for seed in 0..times(300, 10_000) {
        workers.push((stage.actor(seed), AIMS[seed % AIMS.len()] == "anywhere"));
        while workers.len() == 4 {
            std::thread::sleep(Duration::from_micros(rng.u64(..2000)));
            workers.retain_mut(|(worker, is_ours_to_kill)| {
                let status = worker.process.try_wait().unwrap();
                assert!(
                    status.is_none_or(|it| it.signal() == Some(libc::SIGKILL)),
                    "a worker failed"
                );
                status.is_none() && !(*is_ours_to_kill && rng.u8(..20) == 0)
            });
        }
    }
    drop(workers);
    assert_passes_check(&stage.path());
    let count = ledger::verify(&stage.store(), &promises(&stage));
    println!("{count} transactions");
    assert!(count as usize > times(300, 10_000));
}

#[test]
fn backups_exports_and_killed_compactions_go_on_beside_writers() {
    let (stage, mut rng) = (prepared(), Rng::with_seed(2));
    let (path, ballast) = (stage.path(), vec![7; 50_000]);
    let mut txn = stage.store().begin();
    (0..400_u32)
        .for_each(|key| txn.table("ballast").unwrap().put(key.to_be_bytes(), &ballast).unwrap());
    txn.commit().unwrap();
    let mut writers = [3, 7].map(|seed| stage.actor(seed));
    let succeed = |store: &Path, arguments: &[&str]| {
        let output = lq(store, arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    };
    for _ in 0..times(4, 10) {
        let scratch = tempfile::tempdir().unwrap();
        let [backup, export, imported] =
            ["backup", "export", "imported"].map(|name| scratch.path().join(name));
        let before = promises(&stage);
        succeed(&path, &["backup", backup.to_str().unwrap()]);
        fs::write(&export, succeed(&path, &["export"])).unwrap();
        succeed(&imported, &["import", export.to_str().unwrap()]);
        for copy in [backup, imported] {
            assert_passes_check(&copy);
            ledger::verify(&Store::open(copy).unwrap(), &before);
        }
        assert_passes_check(&path);
        succeed(&path, &["compact"]);
        for call in ["rename", "fdatasync", "ftruncate", "pwrite64"] {
            let kill = format!(
                "inject=/^{call}:signal=KILL:when={}",
                if call == "rename" { 1 } else { rng.u8(1..8) }
            );
            let mut strace = Command::new("strace");
            strace.args([
                "-o",
                "/dev/null",
                "-e",
                &kill,
                env!("CARGO_BIN_EXE_lq"),
                "compact",
                "--store",
            ]);
            let status = Running::start(strace.arg(&path).stderr(Stdio::null())).wait().unwrap();
            // It may well make fewer of the other calls than were picked.
            assert!(call != "rename" || status.signal() == Some(libc::SIGKILL), "{status}");
        }
    }
    assert!(
        writers.iter_mut().all(|it| it.process.try_wait().unwrap().is_none()),
        "a writer failed"
    );
    drop(writers);
    succeed(&path, &["compact"]);
    assert_eq!(fs::read_dir(&path).unwrap().count(), 5, "scratch files are left");
    assert_passes_check(&path);
    ledger::verify(&stage.store(), &promises(&stage));
}

#[test]
fn five_hundred_processes_share_a_store() {
    const COUNT: u64 = 500;
    let stage = Stage::new(|path, _| {
        let store = Store::open(path).unwrap();
        let mut txn = store.begin();
        say("open");
        let job = txn.dequeue("jobs", DequeueOptions::new().wait(FOREVER)).unwrap().unwrap();
        txn.enqueue("done", job.body, &EnqueueOptions::new()).unwrap();
        // Each holds its message until all have one.
        store.begin().dequeue("go", DequeueOptions::new().wait(FOREVER)).unwrap();
        txn.commit().unwrap();
        await_dismissal();
    });
    let store = stage.store();
    store.configure("go", &[queue::Setting::MaxAttempts(Some(0))]).unwrap();
    let mut crowd: Vec<Actor> = (0..COUNT).map(|_| stage.actor("")).collect();
    crowd.iter_mut().for_each(|actor| assert_eq!(actor.hear(), "open"));
    (0..COUNT).for_each(|number| {
        _ = store.enqueue("jobs", number.to_be_bytes(), &EnqueueOptions::new()).unwrap()
    });
    eventually("all hold a message", || store.stats("jobs").unwrap().claimed == COUNT);
    (0..COUNT).for_each(|_| _ = store.enqueue("go", "", &EnqueueOptions::new()).unwrap());
    eventually("all have committed", || store.stats("done").unwrap().ready == COUNT);
    let done = store.begin().dequeue_many("done", 1, 1000, &DequeueOptions::new()).unwrap();
    let mut numbers: Vec<_> =
        done.iter().map(|it| u64::from_be_bytes(it.body[..].try_into().unwrap())).collect();
    numbers.sort();
    assert!(numbers.into_iter().eq(0..COUNT));
}

#[test]
fn a_stopped_process_gives_the_others_busy() {
    let stage = Stage::new(|path, _| {
        let store = Store::open(path).unwrap();
        syscalls::watch(Some(Arc::new(|_, _, _, make| {
            syscalls::watch(None);
            say("in the lock");
            // SAFETY: takes only integers.
            unsafe { libc::raise(libc::SIGSTOP) };
            make()
        })));
        store.enqueue("jobs", "x", &EnqueueOptions::new()).unwrap();
    });
    let (mut holder, path) = (stage.actor(""), stage.path());
    holder.hear();
    // The others' tests can go on during this half minute.
    let _scratch = stage.step_aside();
    let refusal = lq(&path, &["ls"]);
    assert_eq!(refusal.status.code(), Some(75));
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("stopped"));
    holder.process.signal(libc::SIGCONT);
    holder.finish();
    assert_eq!(Store::open(path).unwrap().stats("jobs").unwrap().ready, 1);
}
