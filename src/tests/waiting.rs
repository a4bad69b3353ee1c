//! Waits, on the real clock: each must end by itself when what it waits for comes about.

use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::thread;

use tempfile::TempDir;

use super::machine::Machine;
use super::support::{PATIENCE, eventually};
use super::*;
use crate::{FOREVER, OpenOptions, Setting, Watch};

fn open() -> (Store, TempDir) {
    let scratch = tempfile::tempdir().unwrap();
    (OpenOptions::new().sync(false).open(scratch.path()).unwrap(), scratch)
}

fn forever() -> DequeueOptions {
    DequeueOptions::new().wait(FOREVER).clone()
}

fn tagged(store: &Store, queue: &str, value: &str) {
    store.enqueue(queue, value, EnqueueOptions::new().tag("k", value)).unwrap();
}

/// Runs `wait` in a thread, and returns once it is asleep. The result joins it.
fn asleep_in<T: Send + 'static>(
    store: &Store,
    wait: impl FnOnce(Transaction) -> T + Send + 'static,
) -> impl FnOnce() -> T {
    let (txn, (started, thread_id), (finished, answer)) =
        (store.begin(), mpsc::channel(), mpsc::channel());
    thread::spawn(move || {
        started.send(std::fs::read_link("/proc/thread-self").unwrap()).unwrap();
        finished.send(wait(txn)).unwrap();
    });
    let status = std::path::Path::new("/proc").join(thread_id.recv().unwrap()).join("status");
    eventually("the thread sleeps", || {
        std::fs::read_to_string(&status).expect("it waits").contains("sleeping")
    });
    move || answer.recv_timeout(PATIENCE).expect("the wait ends")
}

#[test]
fn a_filtered_wait_ends_at_the_first_match() {
    let (store, _scratch) = open();
    let waiter = asleep_in(&store, |mut txn| txn.dequeue("q", forever().prefix("k", "ye")));
    ["no", "yes"].iter().for_each(|value| tagged(&store, "q", value));
    assert_eq!(waiter().unwrap().unwrap().body, b"yes");
}

#[test]
fn a_barrier_claims_nothing_until_it_can_claim_enough() {
    let (store, _scratch) = open();
    (0..2).for_each(|_| tagged(&store, "q", "part"));
    let waiter =
        asleep_in(&store, |mut txn| txn.dequeue_many("q", 3, 3, forever().matching("k", "part")));
    tagged(&store, "q", "other");
    assert_eq!(store.stats("q").unwrap().claimed, 0);
    tagged(&store, "q", "part");
    assert_eq!(waiter().unwrap().len(), 3);
}

#[test]
fn a_join_waits_for_either_side_beside_an_unpaired_backlog() {
    for last in ["orders", "payments"] {
        let (store, _scratch) = open();
        for number in 0..2000 {
            tagged(&store, ["orders", "payments"][number % 2], &number.to_string());
        }
        let waiter =
            asleep_in(&store, |mut txn| txn.join(&["orders", "payments"], "k", &forever()));
        let value = if last == "orders" { "999" } else { "998" };
        tagged(&store, last, value);
        assert!(waiter().unwrap().unwrap().iter().all(|message| message.body == value.as_bytes()));
    }
}

#[test]
fn a_wait_ends_when_a_delay_a_lease_a_ttl_or_a_pause_does() {
    let (store, _scratch) = open();
    let soon = Duration::from_millis(30);
    let waiter = asleep_in(&store, |mut txn| txn.dequeue("delayed", &forever()));
    store.enqueue("delayed", "", EnqueueOptions::new().delay(soon)).unwrap();
    assert!(waiter().unwrap().is_some());

    put(&store, "leased", "");
    let (mut hung, _) = claim(&store, "leased", &DequeueOptions::new());
    let waiter = asleep_in(&store, |mut txn| txn.dequeue("leased", &forever()));
    hung.extend(Some(soon)).unwrap();
    assert_eq!(waiter().unwrap().unwrap().attempt, 2);

    let waiter = asleep_in(&store, |mut txn| txn.dequeue("expiring.dead", &forever()));
    store.enqueue("expiring", "", EnqueueOptions::new().ttl(soon)).unwrap();
    assert!(waiter().unwrap().is_some());

    store.configure("paused", &[Setting::Paused(true)]).unwrap();
    put(&store, "paused", "");
    let waiter = asleep_in(&store, |mut txn| txn.dequeue("paused", &forever()));
    store.configure("paused", &[Setting::Paused(false)]).unwrap();
    assert!(waiter().unwrap().is_some());
}

#[test]
fn a_wait_that_runs_out_finds_nothing() {
    let (store, _scratch) = open();
    let briefly = Duration::from_millis(5);
    assert!(store.begin().dequeue("q", DequeueOptions::new().wait(briefly)).unwrap().is_none());
    store.configure("q", &[Setting::MaxLength(Some(1))]).unwrap();
    put(&store, "q", "");
    assert_fails(
        store.enqueue("q", "", EnqueueOptions::new().wait(briefly)),
        ErrorKind::Full,
        "max_length is 1",
    );
}

#[test]
fn a_commit_waits_for_room_and_keeps_its_claims_meanwhile() {
    let (store, _scratch) = open();
    store.configure("results", &[Setting::MaxLength(Some(1))]).unwrap();
    put(&store, "results", "old");
    put(&store, "jobs", "job");
    let waiter = asleep_in(&store, |mut txn| {
        txn.dequeue("jobs", DequeueOptions::new().lease(secs(600)))?;
        txn.enqueue("results", "new", EnqueueOptions::new().wait(FOREVER))?;
        txn.commit()
    });
    let lease_left = || store.claims().unwrap()[0].lease_left.unwrap();
    let mut before = lease_left();
    eventually("the lease is renewed", || std::mem::replace(&mut before, lease_left()) < before);
    claim(&store, "results", &DequeueOptions::new()).0.commit().unwrap();
    waiter().unwrap();
    assert_eq!(bodies(&store, "results").unwrap(), [b"new"]);
}

#[test]
fn a_commit_that_could_never_fit_does_not_wait() {
    let (store, _scratch) = open();
    store.configure("q", &[Setting::MaxLength(Some(1))]).unwrap();
    let mut txn = store.begin();
    (0..2).for_each(|_| _ = txn.enqueue("q", "", EnqueueOptions::new().wait(FOREVER)).unwrap());
    assert_fails(txn.commit(), ErrorKind::Full, "fewer at a time");
}

#[test]
fn interrupt_ends_one_wait_of_each_open_transaction() {
    let (store, _scratch) = open();
    let waiter = asleep_in(&store, |mut txn| txn.dequeue("q", &forever()));
    let mut not_yet_waiting = store.begin();
    store.interrupt();
    assert_fails(waiter(), ErrorKind::Interrupted, "interrupted");
    assert_fails(not_yet_waiting.dequeue("q", &forever()), ErrorKind::Interrupted, "interrupted");
    for mut txn in [not_yet_waiting, store.begin()] {
        assert!(
            txn.dequeue("q", DequeueOptions::new().wait(Duration::from_millis(1)))
                .unwrap()
                .is_none()
        );
    }
}

fn is_readable(watch: &Watch) -> bool {
    let mut request = libc::pollfd { fd: watch.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: one valid `pollfd`.
    unsafe { libc::poll(&mut request, 1, 0) == 1 }
}

#[test]
fn a_watch_is_readable_while_one_of_its_queues_has_a_ready_message() {
    let (store, _scratch) = open();
    put(&store, "other", "");
    let watch = store.watch(&["a", "b"]).unwrap();
    assert!(!is_readable(&watch));
    store.enqueue("b", "", EnqueueOptions::new().delay(Duration::from_millis(20))).unwrap();
    eventually("the message falls due", || is_readable(&watch));
    assert!(is_readable(&store.watch(&["b"]).unwrap()));
    let (holder, _) = claim(&store, "b", &DequeueOptions::new());
    eventually("the queue is empty", || !is_readable(&watch));
    drop(holder);
    eventually("the message is back", || is_readable(&watch));
    store.configure("b", &[Setting::Paused(true)]).unwrap();
    eventually("the queue is paused", || !is_readable(&watch));
}

#[test]
fn a_readable_watch_does_not_spin_on_a_timer_of_another_of_its_queues() {
    let machine = Machine::new();
    let store = machine.open_unsynced();
    put(&store, "a", "");
    store.enqueue("b", "", EnqueueOptions::new().delay(secs(1))).unwrap();
    machine.advance(secs(2));
    let _watch = store.watch(&["a", "b"]).unwrap();
    machine.tick.store(1, SeqCst);
    eventually("the watch stops reading the clock", || {
        let before = machine.wall.load(SeqCst);
        thread::sleep(Duration::from_millis(200));
        machine.wall.load(SeqCst) == before
    });
}

#[test]
fn an_empty_dequeue_leaves_its_handles_watch_unreadable() {
    let (store, _scratch) = open();
    let watch = store.watch(&["q"]).unwrap();
    for _ in 0..200 {
        put(&store, "q", "");
        eventually("the watch shows it", || is_readable(&watch));
        let mut txn = store.begin();
        assert!(txn.dequeue("q", &DequeueOptions::new()).unwrap().is_some());
        assert!(txn.dequeue("q", &DequeueOptions::new()).unwrap().is_none());
        assert!(!is_readable(&watch));
        txn.commit().unwrap();
    }
}

#[test]
fn a_wait_and_a_watch_follow_limits_and_groups() {
    for (name, value) in [("max_claimed", "1"), ("rate", "1/200ms"), ("group_limit", "1")] {
        let (store, _scratch) = open();
        store.configure_by_name("q", &[(name, value)]).unwrap();
        for body in ["a", "b", "c"] {
            let group = if name == "group_limit" { "same" } else { body };
            store.enqueue("q", body, EnqueueOptions::new().group(group).tag("k", "v")).unwrap();
        }
        let watch = store.watch(&["q"]).unwrap();
        let (first, _) = claim(&store, "q", &DequeueOptions::new());
        let waiter = thread::spawn({
            let store = store.clone();
            move || claim(&store, "q", forever().matching("k", "v"))
        });
        first.commit().unwrap();
        let (second, message) = waiter.join().unwrap();
        assert_eq!(message.body, b"b");
        second.commit().unwrap();
        eventually("the last can be taken", || is_readable(&watch));
    }
}

/// How often the store is looked at while `waiters` share 50 messages that come one by one.
fn looks_for_messages(waiters: usize, options_of: fn(usize) -> DequeueOptions) -> u64 {
    let machine = Machine::new();
    let store = machine.open_unsynced();
    let wait = |number| {
        asleep_in(&store, move |mut txn| {
            txn.dequeue("q", &options_of(number)).and_then(|_| txn.commit())
        })
    };
    let waiting: Vec<_> = (0..waiters).map(wait).collect();
    let (before, began) = (machine.wall.load(SeqCst), std::time::Instant::now());
    machine.tick.store(1, SeqCst);
    for number in 0..50 {
        tagged(&store, "q", &number.to_string());
        eventually("it is taken", || store.stats("q").unwrap().ready == 0);
    }
    // Every waiter also looks by itself, about once a second.
    let unprompted = waiters as u64 * (began.elapsed().as_millis() as u64 / 800 + 1);
    let looks = (machine.wall.load(SeqCst) - before).saturating_sub(unprompted);
    store.interrupt();
    waiting.into_iter().for_each(|join| drop(join()));
    looks
}

#[test]
fn a_message_wakes_few_of_many_waiters() {
    let of_its_own = |number: usize| forever().matching("k", number.to_string()).clone();
    for options_of in [|_| forever(), of_its_own] {
        let looks = looks_for_messages(200, options_of);
        assert!(looks < 50 * 40, "{looks} looks, where waking them all would make over 8,000");
    }
}

#[test]
fn every_one_of_a_crowd_hears_that_its_store_is_gone_without_resting_first() {
    let (store, scratch) = open();
    let take = |mut txn: Transaction| txn.dequeue("q", &forever()).map(drop);
    let crowd = Vec::from_iter((0..10).map(|_| asleep_in(&store, take)));
    let removed_at = std::time::Instant::now();
    scratch.close().unwrap();
    for outcome in crowd {
        assert!(outcome().unwrap_err().to_string().contains("removed"));
    }
    assert!(removed_at.elapsed() < crate::backend::driver::LONGEST_REST / 2);
}

#[test]
fn a_wait_for_one_message_ends_when_somebody_else_consumes_it() {
    let (store, _scratch) = open();
    let (id, mut holder) = (store.enqueue("q", "", &EnqueueOptions::new()).unwrap(), store.begin());
    holder.dequeue("q", &DequeueOptions::new()).unwrap().unwrap();
    let waiter = asleep_in(&store, move |mut txn| txn.dequeue("q", forever().id(id)));
    holder.commit().unwrap();
    assert_eq!(waiter().unwrap_err().kind(), ErrorKind::NotFound);
}
