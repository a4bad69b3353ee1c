//! Claims, leases and receipts against the clocks.

use std::sync::atomic::Ordering::SeqCst;

use super::machine::Machine;
use super::*;

const DAY: u64 = 86_400_000_000;

#[test]
fn late_holder_cannot_commit_a_redelivered_message() {
    let machine = Machine::new();
    let store = machine.open();
    put(&store, "jobs", "resize 7");
    let (mut late, _) = claim(&store, "jobs", DequeueOptions::new().lease(secs(30)));
    late.enqueue("results", "late", &EnqueueOptions::new()).unwrap();
    machine.advance(secs(31));
    let (current, message) = claim(&store, "jobs", &DequeueOptions::new());
    assert_eq!(message.attempt, 2);
    assert_fails(late.commit(), ErrorKind::Lost, "lease");
    current.commit().unwrap();
    assert_eq!(store.queues().unwrap(), ["jobs"]);
}

#[test]
fn an_overdue_claim_can_commit_until_somebody_ends_it() {
    let machine = Machine::new();
    let store = machine.open();
    put(&store, "jobs", "x");
    let (overdue, _) = claim(&store, "jobs", DequeueOptions::new().lease(secs(1)));
    machine.advance(secs(60));
    overdue.commit().unwrap();
    assert_eq!(store.stats("jobs").unwrap().length(), 0);
}

#[test]
fn steps_of_the_wall_clock_change_neither_order_nor_leases() {
    let machine = Machine::new();
    let store = machine.open();
    put(&store, "jobs", "held");
    let (holder, _) = claim(&store, "jobs", DequeueOptions::new().lease(secs(30)));
    let today = machine.wall.load(SeqCst);
    for (body, wall) in [("1", today), ("2", today + DAY), ("3", today - DAY), ("4", today)] {
        machine.wall.store(wall, SeqCst);
        put(&store, "jobs", body);
        assert_eq!(store.stats("jobs").unwrap().claimed, 1);
    }
    assert_eq!(bodies(&store, "jobs").unwrap(), [b"1", b"2", b"3", b"4"]);
    holder.commit().unwrap();
}

#[test]
fn a_reboot_ends_receipts_and_keeps_the_calendar() {
    let machine = Machine::new();
    let store = machine.open();
    put(&store, "jobs", "held");
    store.enqueue("later", "x", EnqueueOptions::new().delay(secs(600))).unwrap();
    let receipt = claim(&store, "jobs", &DequeueOptions::new()).0.detach().unwrap();
    drop(store);
    machine.advance(secs(599));
    machine.reboot();

    let store = machine.open();
    assert_fails(store.resume(receipt), ErrorKind::Lost, &receipt.to_string());
    assert_eq!(claim(&store, "jobs", &DequeueOptions::new()).1.attempt, 2);
    assert_eq!(store.stats("later").unwrap().delayed, 1);
    machine.advance(secs(1));
    assert_eq!(store.stats("later").unwrap().ready, 1);
}

#[test]
fn a_receipt_commits_once_however_many_resume_it() {
    let machine = Machine::new();
    let store = machine.open();
    put(&store, "jobs", "x");
    let receipt = claim(&store, "jobs", &DequeueOptions::new()).0.detach().unwrap();
    let (first, second) = (store.resume(receipt).unwrap(), machine.open().resume(receipt).unwrap());
    first.commit().unwrap();
    assert_fails(second.commit(), ErrorKind::Lost, "claim");
}

#[test]
fn ttl_never_ends_a_claim() {
    let machine = Machine::new();
    let store = machine.open();
    store.enqueue("jobs", "x", EnqueueOptions::new().ttl(secs(1))).unwrap();
    let (holder, _) = claim(&store, "jobs", &DequeueOptions::new());
    machine.advance(secs(5));
    assert_eq!(store.stats("jobs").unwrap().claimed, 1);
    holder.rollback().unwrap();
    let (_, dead) = claim(&store, "jobs.dead", &DequeueOptions::new());
    assert!(dead.tags["lq.reason"].starts_with("ttl"), "{dead:?}");
}
