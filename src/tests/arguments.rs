//! Bad arguments are named and change nothing, and values parse as people type them.
//! Where each limit lies is for `tests/disasters/limits.rs`.

use super::machine::Machine;
use super::*;
use crate::{Receipt, Setting};

#[test]
fn bad_names_are_refused_and_change_nothing() {
    let store = Machine::new().open();
    let long = "é".repeat(100) + "x";
    let names = [
        ("", "empty"),
        (".", "\".\""),
        ("..", "\"..\""),
        ("a/b", "\"/\""),
        ("a\n", "control"),
        (&long, "200"),
        ("lq.x", "reserved"),
    ];
    for (name, cause) in names {
        assert_fails(store.enqueue(name, "", &EnqueueOptions::new()), ErrorKind::Invalid, cause);
        assert_fails(store.configure(name, &[]), ErrorKind::Invalid, cause);
        assert_fails(
            store.begin().table(name).and_then(|mut table| table.put("k", "")),
            ErrorKind::Invalid,
            cause,
        );
    }
    assert!(store.queues().unwrap().is_empty());
}

#[test]
fn a_call_past_a_limit_leaves_its_transaction_as_it_was() {
    let store = Machine::new().open();
    let (mut txn, long) = (store.begin(), "x".repeat(1000));
    let many_tags = (0..1000).map(|tag| (tag.to_string(), String::new())).collect();
    for options in [
        EnqueueOptions::new().tag(&long, ""),
        EnqueueOptions::new().tag("k", &long),
        EnqueueOptions::new().key(&*long),
        EnqueueOptions::new().inherit_tags(&many_tags),
    ] {
        assert_fails(txn.enqueue("q", "", options), ErrorKind::TooLarge, "limit");
        txn.enqueue("q", "", &EnqueueOptions::new()).unwrap();
    }
    assert_fails(txn.table("t").unwrap().put(&long, ""), ErrorKind::TooLarge, "limit");
    txn.commit().unwrap();
    assert_eq!((store.stats("q").unwrap().ready, store.tables().unwrap().len()), (4, 0));
}

#[test]
fn the_dead_queue_is_exempt_from_every_limit() {
    let store = Machine::new().open();
    let name = "q".repeat(200);
    let dead = format!("{name}.dead");
    store.configure(&dead, &[Setting::MaxLength(Some(1))]).unwrap();
    let mut options = EnqueueOptions::new();
    (0..32).for_each(|tag| _ = options.tag(format!("{tag:064}"), "v".repeat(255)));
    for _ in 0..2 {
        store.enqueue(&name, "x", &options).unwrap();
        let (mut txn, message) = claim(&store, &name, &DequeueOptions::new());
        txn.reject(&message, &"é\0".repeat(500)).unwrap();
        txn.commit().unwrap();
    }
    assert_eq!(store.stats(&dead).unwrap().ready, 2);
    let (_, message) = claim(&store, &dead, &DequeueOptions::new());
    assert_eq!((message.tags.len(), &message.tags["lq.reason"]), (33, &"é ".repeat(85)));
}

#[test]
fn calls_that_make_no_sense_say_why() {
    let store = Machine::new().open();
    put(&store, "q", "");
    let (_holder, foreign) = claim(&store, "q", &DequeueOptions::new());
    let (mut txn, any) = (store.begin(), DequeueOptions::new());
    let invalid = |outcome: Result<()>, cause| assert_fails(outcome, ErrorKind::Invalid, cause);
    invalid(txn.reject(&foreign, ""), "does not hold");
    invalid(txn.dequeue_many("q", 3, 2, &any).map(drop), "at_least");
    invalid(txn.dequeue("q", DequeueOptions::new().lease(secs(0))).map(drop), "lease");
    invalid(txn.join(&["q", "q"], "k", &any).map(drop), "different");
    invalid(txn.enqueue("q", "", EnqueueOptions::new().tag("lq.reason", "")).map(drop), "reserved");
    invalid(txn.enqueue("q", "", EnqueueOptions::new().tag("k", "\0")).map(drop), "NUL");
    invalid(txn.detach().map(drop), "holds no message");
    invalid("r12".parse::<Receipt>().map(drop), "not a receipt");
    invalid(store.configure("q.dead", &[Setting::MaxAttempts(Some(3))]), "dead queue");
}

#[test]
fn settings_parse_as_people_type_them() {
    let ninety = Setting::Lease(Some(secs(90)));
    let cases = [
        ("lease=90", ninety),
        ("lease=90s", ninety),
        ("lease=1m30s", ninety),
        ("Lease = 1M 30S\r", ninety),
        ("lease=1.5 minutes", ninety),
        ("lease=none", Setting::Lease(Some(secs(0)))),
        ("MAX-ATTEMPTS=5", Setting::MaxAttempts(Some(5))),
        ("max_length=Default", Setting::MaxLength(None)),
        ("paused=Yes", Setting::Paused(true)),
        ("paused=off", Setting::Paused(false)),
    ];
    for (text, expected) in cases {
        assert_eq!(text.parse::<Setting>().unwrap(), expected, "{text}");
    }
    let mistakes = [
        ("lease", "NAME=VALUE"),
        ("leash=1", "leash"),
        ("lease=-1", "duration"),
        ("lease=inf", "duration"),
        ("max_length=1,000", "count"),
        ("paused=maybe", "maybe"),
    ];
    for (text, cause) in mistakes {
        assert_fails(text.parse::<Setting>(), ErrorKind::Invalid, cause);
    }
}
