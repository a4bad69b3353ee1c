//! Flow control, where the model does not reach: clocks, settings as typed, and limits.

use std::sync::atomic::Ordering::SeqCst;

use super::machine::Machine;
use super::*;
use crate::SettingValue;

fn configured(store: &Store, queue: &str, name: &str, value: &str) -> Result<String> {
    store.configure_by_name(queue, &[(name, value)])?;
    let shown = store.settings(queue)?.iter().find(|(known, _)| *known == name);
    Ok(shown.map(|(_, value): (_, SettingValue)| value.to_string()).unwrap())
}

/// Consumes all that can be had now, and says how many that was.
fn take_all(store: &Store, queue: &str) -> usize {
    let mut txn = store.begin();
    let count = txn.dequeue_many(queue, 1, 1000, &DequeueOptions::new()).unwrap().len();
    txn.commit().map(|()| count).unwrap()
}

#[test]
fn a_rate_is_read_as_people_write_it() {
    let store = Machine::new().open_unsynced();
    for (typed, kept) in [
        ("5/s", "5/s"),
        ("5/sec", "5/s"),
        (" 5/Second\r\n", "5/s"),
        ("300/min", "300/m"),
        ("100 / 10m", "100/10m"),
        ("7/1m30s", "7/1m30s"),
        ("2/day", "2/day"),
        ("1/0.5", "1/500ms"),
        ("None", "off"),
    ] {
        assert_eq!(configured(&store, "q", "rate", typed).unwrap(), kept);
    }
    for (typed, cause) in [
        ("5/", "length of time"),
        ("5/0s", "length of time"),
        ("5/fortnight", "length of time"),
        ("0/s", "from 1"),
        ("-1/s", "from 1"),
        ("0.5/s", "whole count"),
        ("5", "no \"/\""),
    ] {
        assert_fails(configured(&store, "q", "rate", typed), ErrorKind::Invalid, cause);
    }
}

#[test]
fn a_rate_ignores_the_wall_clock_and_outlasts_a_reboot() {
    let machine = Machine::new();
    let store = machine.open();
    configured(&store, "q", "rate", "3/10s").unwrap();
    (0..20).for_each(|_| put(&store, "q", ""));
    claim(&store, "q", &DequeueOptions::new()).0.commit().unwrap();
    machine.advance(secs(6));
    assert_eq!(take_all(&store, "q"), 2);
    machine.wall.fetch_add(3_600_000_000, SeqCst);
    assert_eq!(take_all(&store, "q"), 0);
    machine.wall.fetch_sub(7_200_000_000, SeqCst);
    machine.advance(secs(4));
    assert_eq!(take_all(&store, "q"), 1);

    drop(store);
    machine.reboot();
    let store = machine.open();
    assert_eq!(take_all(&store, "q"), 0);
    machine.advance(secs(9));
    assert_eq!(take_all(&store, "q"), 3);
}

#[test]
fn a_consumer_that_a_limit_holds_back_does_not_spin() {
    for (name, value) in [("rate", "1/h"), ("max_claimed", "1")] {
        let machine = Machine::new();
        let store = machine.open_unsynced();
        configured(&store, "q", name, value).unwrap();
        (0..2).for_each(|_| put(&store, "q", ""));
        let _held = claim(&store, "q", &DequeueOptions::new());
        let (_watch, before) = (store.watch(&["q"]).unwrap(), machine.wall.load(SeqCst));
        machine.tick.store(1, SeqCst);
        let briefly = DequeueOptions::new().wait(Duration::from_millis(250)).clone();
        assert!(store.begin().dequeue("q", &briefly).unwrap().is_none());
        assert!(machine.wall.load(SeqCst) - before < 20, "each look reads the clock once");
    }
}

#[test]
fn what_cannot_be_combined_is_refused() {
    let store = Machine::new().open_unsynced();
    let enqueue = |options: &EnqueueOptions| store.enqueue("q", "", options);
    assert_fails(enqueue(EnqueueOptions::new().group("")), ErrorKind::Invalid, "empty");
    assert_fails(enqueue(EnqueueOptions::new().group("é".repeat(128))), ErrorKind::TooLarge, "255");
    assert_fails(enqueue(EnqueueOptions::new().replace(true)), ErrorKind::Invalid, "needs a key");
    let many: Vec<String> = (0..33).map(|number| number.to_string()).collect();
    assert_fails(configured(&store, "q", "copy_to", &many.join(",")), ErrorKind::TooLarge, "32");
    for (list, cause) in
        [("a,q", "itself"), ("a, a", "twice"), ("lq.runs", "reserved"), ("a,b\n", "comma")]
    {
        assert_fails(configured(&store, "q", "copy_to", list), ErrorKind::Invalid, cause);
    }
    assert!(store.queues().unwrap().is_empty());
    configured(&store, "q", "max_claimed", "2").unwrap();
    let barrier = store.begin().dequeue_many("q", 3, 3, &DequeueOptions::new());
    assert_fails(barrier, ErrorKind::Invalid, "allows 2 at once");
}

#[test]
fn copies_that_would_pass_the_limit_on_a_transaction_are_refused() {
    let store = Machine::new().open_unsynced();
    let many: Vec<String> = (0..32).map(|number| number.to_string()).collect();
    configured(&store, "q", "copy_to", &many.join(",")).unwrap();
    let refusal = store.enqueue("q", vec![0; 33 << 20], &EnqueueOptions::new());
    assert_fails(refusal, ErrorKind::TooLarge, "copy_to");
    assert_eq!(store.queues().unwrap(), ["q"]);
}

#[test]
fn a_copy_of_a_long_body_outlives_its_original() -> Result<()> {
    let (store, body) = (Machine::new().open_unsynced(), vec![7; 200_000]);
    configured(&store, "q", "copy_to", "r")?;
    put(&store, "q", &body);
    assert_eq!(take_all(&store, "q"), 1);
    assert!(bodies(&store, "r")? == [body]);
    Ok(())
}

#[test]
fn a_cause_that_is_too_long_keeps_its_start_and_its_end() -> Result<()> {
    let store = Machine::new().open_unsynced();
    put(&store, "q", "");
    let (mut txn, message) = claim(&store, "q", &DequeueOptions::new());
    txn.reject(&message, &format!("Bad input\n\n{}the end", "é".repeat(100_000)))?;
    txn.commit()?;
    let (_txn, letter) = claim(&store, "q.dead", &DequeueOptions::new());
    let cause = &letter.failures[0].cause;
    assert!(
        cause.starts_with("Bad input") && cause.ends_with("the end") && cause.len() <= 64 << 10
    );
    assert_eq!(letter.tags["lq.reason"], "Bad input");
    Ok(())
}

#[test]
fn a_move_in_many_steps_keeps_each_groups_order() -> Result<()> {
    let store = Machine::new().open_unsynced();
    let mut txn = store.begin();
    for number in 0..3000_u32 {
        // A delayed head is met only after the walk has passed the ready.
        let mut options = EnqueueOptions::new();
        options.group((number % 3).to_string()).delay(secs((number % 700 < 2).into()));
        txn.enqueue("q", number.to_be_bytes(), &options)?;
    }
    txn.commit()?;
    assert_eq!(store.move_messages("q", "r", &Filter::new(), None)?, 3000);
    for group in 0..3 {
        let page =
            store.peek("r", Filter::new().matching("lq.group", group.to_string()), None, 3000)?;
        let expected = (group..3000).step_by(3).map(u32::to_be_bytes);
        assert!(page.messages.into_iter().map(|message| message.body).eq(expected));
    }
    Ok(())
}

#[test]
fn a_message_is_found_by_its_id_whether_or_not_the_ids_are_in_order() {
    let (store, mut ids) = (Machine::new().open_unsynced(), Vec::new());
    for number in 0..3000 {
        let queue = ["q", "moved", "other"][number % 3];
        let mut options = EnqueueOptions::new();
        options.priority(number as i32 % 11).tag("parity", (number % 2).to_string());
        let id = store.enqueue(queue, number.to_string(), &options).unwrap();
        ids.extend((queue != "other").then_some((id, number)));
    }
    store.move_messages("moved", "q", &Filter::new(), None).unwrap();
    for (id, number) in ids {
        let found = store.peek("q", Filter::new().id(id).matching("parity", "0"), None, 5).unwrap();
        let bodies = Vec::from_iter(found.messages.into_iter().map(|it| it.body));
        assert_eq!(
            bodies,
            Vec::from_iter((number % 2 == 0).then(|| number.to_string().into_bytes()))
        );
    }
}
