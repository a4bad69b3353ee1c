//! Timers that fall due in any number keep the order, and hold no call up.

use std::sync::atomic::Ordering::SeqCst;

use super::machine::Machine;
use super::*;

#[test]
fn a_backlog_that_falls_due_at_once_keeps_its_priorities() {
    let machine = Machine::new();
    let (store, mut options) = (machine.open(), EnqueueOptions::new());
    let mut txn = store.begin();
    for priority in 0..2000 {
        txn.enqueue("jobs", "", options.delay(secs(1)).priority(priority)).unwrap();
    }
    txn.commit().unwrap();
    machine.advance(secs(3));
    assert_eq!(claim(&store, "jobs", &DequeueOptions::new()).1.priority, 1999);
    assert_eq!(store.oldest_age("jobs").unwrap(), Some(secs(3)));
    assert_eq!(store.move_messages("jobs", "other", &Filter::new(), None).unwrap(), 2000);
    assert_eq!(store.oldest_age("jobs").unwrap(), None);
    assert_eq!(store.remove("other").unwrap(), 2000);
}

#[test]
fn a_dequeue_is_not_held_up_by_messages_that_keep_falling_due() {
    let machine = Machine::new();
    let store = machine.open_unsynced();
    for second in 0..1000 {
        store.enqueue("q", "", EnqueueOptions::new().delay(secs(second))).unwrap();
    }
    machine.tick.store(1_000_000, SeqCst);
    let _held = claim(&store, "q", &DequeueOptions::new());
    machine.tick.store(0, SeqCst);
    assert!(store.stats("q").unwrap().delayed > 900);
}

#[test]
fn producers_do_not_leave_their_timers_to_pile_up_for_a_consumer() {
    let machine = Machine::new();
    let store = machine.open_unsynced();
    for _ in 0..2 {
        store.enqueue("q", "", EnqueueOptions::new().ttl(secs(1))).unwrap();
        machine.advance(secs(2));
    }
    // Listing the names runs no timer.
    assert_eq!(store.queues().unwrap(), ["q", "q.dead"]);
}
