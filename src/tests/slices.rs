//! Long calls let go of the lock as they go, and mean the same as if they had not.
//!
//! Each hold of the lock reads the wall clock once, so a clock that ticks at each reading counts them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};
use std::thread;

use super::machine::Machine;
use super::*;
use crate::engine::{Dequeue, Engine, Now, Poll};
use crate::storage::{Host, Storage};
use crate::types::{ClaimKey, ClaimRequest, Holder, Release, Selector};

const MANY: usize = 20_000;

fn filled(options: impl Fn(usize) -> EnqueueOptions) -> (Arc<Machine>, Store) {
    let machine = Machine::new();
    let store = machine.open_unsynced();
    let mut txn = store.begin();
    (0..MANY).for_each(|at| _ = txn.enqueue("q", at.to_string(), &options(at)).unwrap());
    txn.commit().unwrap();
    (machine, store)
}

fn plain(_: usize) -> EnqueueOptions {
    EnqueueOptions::new()
}

/// What `call` returns, and how often it took the lock.
fn counting_holds<T>(machine: &Machine, call: impl FnOnce() -> Result<T>) -> (T, u64) {
    let before = machine.wall.load(SeqCst);
    machine.tick.store(1, SeqCst);
    let answer = call().unwrap();
    machine.tick.store(0, SeqCst);
    (answer, machine.wall.load(SeqCst) - before)
}

#[track_caller]
fn in_steps<T>(machine: &Machine, call: impl FnOnce() -> Result<T>) -> T {
    let (answer, holds) = counting_holds(machine, call);
    assert!(holds >= 9, "it took the lock only {holds} times");
    answer
}

#[test]
fn every_call_on_a_large_batch_goes_in_steps() {
    let (machine, store) = filled(plain);
    let (mut txn, options) = (store.begin(), DequeueOptions::new());
    let batch = in_steps(&machine, || txn.dequeue_many("q", MANY, MANY, &options));
    assert!(
        batch.into_iter().map(|it| it.body).eq((0..MANY).map(|at| at.to_string().into_bytes()))
    );
    in_steps(&machine, || txn.extend(Some(secs(60))));
    let receipt = in_steps(&machine, || txn.detach());
    let txn = in_steps(&machine, || store.resume(receipt));
    assert_eq!(in_steps(&machine, || txn.messages()).len(), MANY);
    in_steps(&machine, || txn.rollback());

    let mut txn = store.begin();
    txn.dequeue_many("q", 1, MANY, DequeueOptions::new().lease(secs(1))).unwrap();
    let receipt = txn.detach().unwrap();
    machine.advance(secs(2));
    assert_eq!(in_steps(&machine, || store.stats("q")).ready, MANY as u64);
    assert_fails(store.resume(receipt), ErrorKind::Lost, "holds nothing");
}

#[test]
fn a_long_search_goes_in_steps() {
    // Each way of searching has to pass half of the queue.
    let path =
        |at: usize| if at < MANY / 2 { format!("a/{at}") } else { format!("b/{}", MANY * 9 - at) };
    let (machine, store) = filled(|at| EnqueueOptions::new().tag("path", path(at)).clone());
    let mut txn = store.begin();
    let found = in_steps(&machine, || txn.dequeue("q", DequeueOptions::new().prefix("path", "b/")));
    assert_eq!(found.unwrap().body, (MANY / 2).to_string().as_bytes());
    let absent = store.enqueue("other", "", &EnqueueOptions::new()).unwrap();
    let purged = in_steps(&machine, || Ok(store.purge("q", Filter::new().id(absent))));
    assert_fails(purged, ErrorKind::NotFound, "there is no message");
}

#[test]
fn an_urgent_message_does_not_wait_for_a_backlog_of_timers() {
    for timer in [EnqueueOptions::delay, EnqueueOptions::ttl] {
        let (machine, store) = filled(|_| timer(&mut EnqueueOptions::new(), secs(1)).clone());
        store.enqueue("q", "urgent", EnqueueOptions::new().priority(1)).unwrap();
        machine.advance(secs(2));
        let mut txn = store.begin();
        let (found, holds) = counting_holds(&machine, || txn.dequeue("q", &DequeueOptions::new()));
        assert!(found.unwrap().body == b"urgent" && holds < 12, "it took {holds} steps");
    }
}

#[test]
fn a_message_that_has_expired_is_not_taken_while_its_timer_is_still_to_run() {
    let (machine, store) =
        filled(|at| EnqueueOptions::new().ttl(secs(1)).priority(at as i32).clone());
    machine.advance(secs(2));
    assert!(store.begin().dequeue("q", &DequeueOptions::new()).unwrap().is_none());
    assert_eq!(store.stats("q.dead").unwrap().ready, MANY as u64);
}

#[test]
fn of_two_that_each_want_all_the_messages_one_gets_them() {
    let (_machine, store) = filled(plain);
    let start = Barrier::new(2);
    let compete = || {
        let mut txn = store.begin();
        start.wait();
        let count = txn.dequeue_many("q", MANY, MANY, &DequeueOptions::new()).unwrap().len();
        (count, txn)
    };
    for _ in 0..3 {
        let outcomes = thread::scope(|scope| {
            [(); 2].map(|()| scope.spawn(compete)).map(|it| it.join().unwrap())
        });
        assert_eq!(outcomes[0].0 + outcomes[1].0, MANY);
        outcomes.into_iter().for_each(|(_, txn)| txn.abandon());
    }
    assert!(
        store
            .peek("q", &Filter::new(), None, MANY)
            .unwrap()
            .messages
            .iter()
            .all(|it| it.attempt == 1)
    );
}

#[test]
fn a_receipt_whose_rollback_is_cut_short_cannot_be_resumed_in_part() {
    let (machine, store) = filled(plain);
    let mut txn = store.begin();
    txn.dequeue_many("q", 1, MANY, &DequeueOptions::new()).unwrap();
    let receipt = txn.detach().unwrap();
    let claims: Vec<ClaimKey> = store.backend().resume(receipt).unwrap();
    let now = Now { wall: machine.wall_clock(), boot: machine.boot_clock() };
    let doomed = Storage::open(&machine.file(""), false, machine.clone()).unwrap();
    let one_slice = doomed.transact(|txn| {
        Engine::new(txn, now, now).release_some(&mut &claims[..], Release::UNCOUNTED)
    });
    drop((one_slice.unwrap(), doomed));
    assert_fails(store.resume(receipt), ErrorKind::Lost, "holds nothing");
    machine.advance(secs(1));
    assert_eq!(store.stats("q").unwrap().ready, MANY as u64);
    assert_eq!(store.stats("q").unwrap().totals.unwrap().failed, 0);
}

#[test]
fn a_barrier_does_not_search_again_at_each_arrival() {
    let (machine, store) = filled(|_| EnqueueOptions::new().tag("batch", "7").clone());
    (0..200).for_each(|_| put(&store, "q", "of no batch"));
    let (filter, holder) = (Filter::new().matching("batch", "7").clone(), Holder::default());
    let wanted = Selector::Batch { filter: &filter, at_least: MANY + 100, limit: MANY + 100 };
    let request = ClaimRequest::new(&["q"], wanted, None);
    let mut barrier = Dequeue::new(&request, 1, &holder);
    let storage = Storage::open(&machine.file(""), false, machine.clone()).unwrap();
    let now = Now { wall: machine.wall_clock(), boot: machine.boot_clock() };
    let mut slices_of_a_look = || {
        let mut step = || storage.transact(|txn| Engine::new(txn, now, now).claim(&mut barrier));
        (1..).find(|_| matches!(step().unwrap().answer, Poll::Done(()))).unwrap()
    };
    assert!(slices_of_a_look() > 1);
    for arrival in 1..=100 {
        store.enqueue("q", "", EnqueueOptions::new().tag("batch", "7")).unwrap();
        assert_eq!(slices_of_a_look() > 1, arrival == 100);
    }
    assert_eq!(barrier.messages.len(), MANY + 100);
}
