//! Real processes sharing one store: racing, forking, and being killed with -9.

mod contention;
mod deaths;
mod flow;
mod opening;
#[path = "../support/stage.rs"]
mod stage;
#[path = "../support/mod.rs"]
mod support;
mod surroundings;

use queue::{DequeueOptions, EnqueueOptions, Message, Store};

fn put(store: &Store, queue: &str, body: impl AsRef<[u8]>) {
    store.enqueue(queue, body, &EnqueueOptions::new()).unwrap();
}

/// Enqueues the numbers below `count`, each tagged `n` with itself.
fn put_numbers(store: &Store, queue: &str, count: u64) {
    let mut txn = store.begin();
    for number in (0..count).map(|number| number.to_string()) {
        txn.enqueue(queue, &number, EnqueueOptions::new().tag("n", &number)).unwrap();
    }
    txn.commit().unwrap();
}

fn number(bytes: &[u8]) -> u64 {
    std::str::from_utf8(bytes).unwrap().parse().unwrap()
}

fn drain(store: &Store, queue: &str) -> Vec<Message> {
    let mut txn = store.begin();
    let messages = txn.dequeue_many(queue, 1, usize::MAX, &DequeueOptions::new()).unwrap();
    txn.commit().unwrap();
    messages
}

/// Drains `queue`, which must hold each number below `count` once.
#[track_caller]
fn assert_each_once(store: &Store, queue: &str, count: u64) {
    let mut numbers: Vec<u64> =
        drain(store, queue).iter().map(|message| number(&message.body)).collect();
    numbers.sort();
    assert_eq!(numbers.len() as u64, count);
    assert!(numbers.into_iter().eq(0..count), "a number is repeated, and another is missing");
}

/// Moves one message in one transaction. Returns false if there was none.
fn relay(store: &Store, from: &str, to: &str) -> bool {
    let mut txn = store.begin();
    let Some(message) = txn.dequeue(from, &DequeueOptions::new()).unwrap() else { return false };
    txn.enqueue(to, message.body, &EnqueueOptions::new()).unwrap();
    txn.commit().unwrap();
    true
}
