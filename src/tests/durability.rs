//! What is on disk when an answer is given, and what happens when the disk fails.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;

use super::machine::Machine;
use super::*;

fn tracked() -> Arc<Machine> {
    let machine = Machine::new();
    drop(machine.open());
    machine.track_the_disk();
    machine
}

#[test]
fn a_cycle_costs_two_syncs_and_none_with_sync_off() {
    let machine = Machine::new();
    for (sync, expected) in [(true, 2), (false, 0)] {
        let store = machine.try_open(sync).unwrap();
        put(&store, "warm", "up");
        let before = machine.syncs.load(SeqCst);
        put(&store, "jobs", "x");
        claim(&store, "jobs", &DequeueOptions::new()).0.commit().unwrap();
        assert_eq!(machine.syncs.load(SeqCst) - before, expected);
    }
}

#[test]
fn a_power_cut_keeps_every_confirmed_commit_and_a_prefix_of_the_rest() {
    let (machine, mut rng) = (tracked(), fastrand::Rng::with_seed(7));
    let (mut kept, mut lost_some) = (0, false);
    for _ in 0..60 {
        let stores = [machine.open(), machine.open_unsynced()];
        let (mut confirmed, end) = (kept, kept + rng.usize(1..12));
        for number in kept..end {
            let which = usize::from(rng.u8(..4) > 0);
            let padding = if rng.u8(..40) == 0 { 700_000 } else { rng.usize(..900) };
            let mut txn = stores[which].begin();
            for queue in ["left", "right"] {
                txn.enqueue(queue, number.to_string(), &EnqueueOptions::new()).unwrap();
            }
            txn.table("padding").unwrap().put("", vec![1; padding]).unwrap();
            txn.commit().unwrap();
            confirmed = if which == 0 { number + 1 } else { confirmed };
        }
        drop(stores);
        machine.cut_power(|| rng.u8(..4) > 0);

        let store = machine.open();
        let left = bodies(&store, "left").unwrap();
        assert!(left.len() >= confirmed, "lost a confirmed commit");
        assert!(
            left.iter().enumerate().all(|(number, body)| *body == number.to_string().into_bytes())
        );
        assert_eq!(left, bodies(&store, "right").unwrap(), "half a transaction");
        (kept, lost_some) = (left.len(), lost_some || left.len() < end);
    }
    assert!(lost_some, "the power cuts cut nothing");
}

#[test]
fn an_answer_makes_the_commit_that_it_depends_on_durable() {
    let answers: [fn(&Store); 4] = [
        |store| claim(store, "jobs", &DequeueOptions::new()).0.forget_claims(),
        |store| _ = store.enqueue("jobs", "twin", EnqueueOptions::new().key("k")).unwrap(),
        |store| assert!(store.begin().table("t").unwrap().get("k").unwrap().is_some()),
        |store| assert_eq!(store.stats("jobs").unwrap().ready, 1),
    ];
    for answer in answers {
        let machine = tracked();
        let (reader, writer) = (machine.open(), machine.open_unsynced());
        let mut txn = writer.begin();
        txn.enqueue("jobs", "first", EnqueueOptions::new().key("k")).unwrap();
        txn.table("t").unwrap().put("k", "v").unwrap();
        txn.commit().unwrap();
        answer(&reader);
        drop((reader, writer));
        machine.cut_power(|| false);
        assert_eq!(bodies(&machine.open(), "jobs").unwrap(), [b"first"]);
    }
}

#[test]
fn a_failed_sync_is_never_retried_and_a_checkpoint_confirms_instead() {
    let machine = tracked();
    let store = machine.open();
    put(&store, "jobs", "1");
    machine.faults.syncs.store(true, SeqCst);
    let before = machine.syncs.load(SeqCst);
    put(&store, "jobs", "2");
    assert_eq!(machine.syncs.load(SeqCst), before + 1);
    drop(store);
    machine.cut_power(|| false);
    assert_eq!(bodies(&machine.open(), "jobs").unwrap(), [b"1", b"2"]);
}

#[test]
fn a_commit_is_in_doubt_when_the_checkpoint_fails_too() {
    let machine = Machine::new();
    let store = machine.open();
    put(&store, "jobs", "1");
    machine.faults.syncs.store(true, SeqCst);
    *machine.faults.checkpoints.lock().unwrap() = (u64::MAX, libc::EIO);
    let keyed = EnqueueOptions::new().key("2").clone();
    assert_fails(store.enqueue("jobs", "2", &keyed), ErrorKind::UnknownOutcome, "may or may not");
    assert_fails(store.enqueue("jobs", "3", &EnqueueOptions::new()), ErrorKind::Io, "Input/output");

    machine.faults.syncs.store(false, SeqCst);
    *machine.faults.checkpoints.lock().unwrap() = (0, 0);
    store.enqueue("jobs", "2", &keyed).unwrap();
    assert_eq!(bodies(&store, "jobs").unwrap(), [b"1", b"2"]);
}

#[test]
fn pages_dropped_by_a_failed_sync_are_never_confirmed() {
    let machine = Machine::new();
    let store = machine.open();
    put(&store, "jobs", "1");
    let disk = machine.clone();
    *machine.faults.before_sync.lock().unwrap() = Some(Box::new(move || {
        disk.faults.syncs.store(true, SeqCst);
        disk.damage("log", b"never reached the disk");
    }));
    let outcome = store.enqueue("jobs", "never reached the disk", &EnqueueOptions::new());
    assert_fails(outcome, ErrorKind::UnknownOutcome, "checksum");
}

#[test]
fn a_failed_write_to_the_log_commits_once_through_lmdb() {
    let machine = Machine::new();
    let store = machine.open();
    put(&store, "jobs", "1");
    machine.faults.log_writes.store(true, SeqCst);
    put(&store, "jobs", "2");
    machine.faults.log_writes.store(false, SeqCst);
    drop(store);
    machine.reboot();
    assert_eq!(bodies(&machine.open(), "jobs").unwrap(), [b"1", b"2"]);
}

#[test]
fn a_checkpoint_that_has_no_room_goes_in_slices() {
    let machine = Machine::new();
    let store = machine.open_unsynced();
    (0..500).for_each(|number| put(&store, "jobs", number.to_string()));
    *machine.faults.checkpoints.lock().unwrap() = (1, libc::ENOSPC);
    let before = machine.checkpoints.load(SeqCst);
    put(&store, "big", vec![0; 3 << 20]);
    assert!(machine.checkpoints.load(SeqCst) > before + 10);
    assert_eq!(bodies(&store, "jobs").unwrap().len(), 500);
}

/// Stops another thread's commit inside `hook`, until the result is dropped.
fn stall(
    machine: &Arc<Machine>,
    hook: &std::sync::Mutex<Option<Box<dyn FnOnce() + Send>>>,
) -> impl FnOnce() + use<> {
    let ((entered, has_entered), (resume, is_resumed)) = (mpsc::channel(), mpsc::channel::<()>());
    let store = machine.open();
    *hook.lock().unwrap() = Some(Box::new(move || {
        entered.send(()).unwrap();
        let _ = is_resumed.recv();
    }));
    let writer = thread::spawn(move || put(&store, "stalled", "x"));
    has_entered.recv().unwrap();
    move || {
        drop(resume);
        writer.join().unwrap();
    }
}

#[test]
fn a_stopped_holder_gives_busy_and_leaves_no_claim_stuck() {
    let machine = Machine::new();
    let store = machine.open();
    (0..2).for_each(|_| put(&store, "jobs", "x"));
    let [committer, quitter] = [(); 2].map(|()| claim(&store, "jobs", &DequeueOptions::new()).0);
    *machine.patience.lock().unwrap() = Duration::from_millis(50);
    let resume = stall(&machine, &machine.faults.before_write);
    assert_fails(committer.commit(), ErrorKind::Busy, "stopped");
    assert_fails(quitter.rollback(), ErrorKind::Busy, "stopped");
    resume();
    machine.advance(secs(1));
    assert_eq!(machine.open().stats("jobs").unwrap().ready, 2);
}

#[test]
fn a_stopped_syncer_does_not_stop_the_others() {
    let machine = tracked();
    let store = machine.open();
    put(&store, "jobs", "1");
    let resume = stall(&machine, &machine.faults.before_sync);
    let before = machine.checkpoints.load(SeqCst);
    put(&store, "jobs", "2");
    assert_eq!(machine.checkpoints.load(SeqCst), before + 1);
    resume();
}
