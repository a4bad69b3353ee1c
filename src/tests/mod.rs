//! Tests that need to bend the machine: its clocks, its boots and its disk.
//! Those that need real processes are in `tests/`.

mod arguments;
mod claims;
mod damage;
mod dedup;
mod durability;
mod flow;
mod formats;
mod jobs;
mod journal;
mod machine;
mod model;
mod opening;
#[cfg(feature = "postgres")]
mod postgres;
mod runs_on_disk;
mod schedules;
#[cfg(feature = "cli")]
mod served;
mod several;
mod sharing;
mod slices;
mod timers;
mod waiting;

#[path = "../../tests/support/mod.rs"]
mod support;

use std::time::Duration;

use crate::{
    DequeueOptions, EnqueueOptions, ErrorKind, Filter, Message, Result, Store, Transaction,
};

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn put(store: &Store, queue: &str, body: impl AsRef<[u8]>) {
    store.enqueue(queue, body, &EnqueueOptions::new()).unwrap();
}

/// Claims the next message of `queue`, which must have one.
fn claim(store: &Store, queue: &str, options: &DequeueOptions) -> (Transaction, Message) {
    let mut txn = store.begin();
    let message = txn.dequeue(queue, options).unwrap().expect("a ready message");
    (txn, message)
}

/// The bodies of all the unclaimed messages of `queue`, in order.
fn bodies(store: &Store, queue: &str) -> Result<Vec<Vec<u8>>> {
    let (mut bodies, mut from) = (Vec::new(), None);
    loop {
        let page = store.peek(queue, &Filter::new(), from, 1000)?;
        bodies.extend(page.messages.into_iter().map(|message| message.body));
        from = page.next;
        if from.is_none() {
            return Ok(bodies);
        }
    }
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind, naming: &str) {
    let Err(error) = outcome else { panic!("succeeded, instead of failing with {kind:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(naming), "{error:?} does not name {naming:?}");
}
