//! Waiting for one of several things, continuing as new, and going on with no replay.

use super::journal::{NOW, done, json, next, start, started, state, step, step_names};
use super::machine::Machine;
use super::{assert_fails, secs};
use crate::journal::next_page;
use crate::types::{KeyRange, features};
use crate::{ErrorKind, FOREVER, Result, Run, RunFilter, RunState, Store, Value};

fn finish_child(store: &Store, id: &str) {
    let crate::Taken::Owned(run) = store.take_existing_run(id, NOW).unwrap() else { panic!() };
    run.finish(&done("1")).unwrap();
}

fn rows_of(store: &Store, table: &str) -> usize {
    next_page(store, table, &mut KeyRange::under(&[], None)).unwrap().len()
}

#[test]
fn any_of_its_signals_wakes_a_run_and_the_oldest_is_received_first() -> Result<()> {
    let store = Machine::new().open();
    let receive = |run: &mut Run| {
        let signal = run.receive_any(&["yes", "no"], FOREVER)?.expect("a signal");
        Ok((signal.0, signal.1.bytes))
    };
    assert_fails(receive(&mut started(&store)), ErrorKind::Parked, "receive yes or no");
    assert_eq!(rows_of(&store, features::TABLE), 1);
    let filter = RunFilter { signal: Some("no".into()), ..RunFilter::default() };
    assert_eq!(store.runs(&filter, None, 9)?.len(), 1);

    store.signal("r", "other", &json("0"), None)?;
    assert_eq!(state(&store, "r"), RunState::Waiting);
    store.signal("r", "no", &json("1"), None)?;
    store.signal("r", "yes", &json("2"), None)?;
    for _ in ["first", "replay"] {
        let mut run = next(&store);
        assert_eq!([receive(&mut run)?, receive(&mut run)?], [(1, b"1".into()), (0, b"2".into())]);
        assert!(run.receive_any(&["yes", "no"], NOW)?.is_none());
    }
    assert_fails(next(&store).receive_any(&["no", "yes"], NOW), ErrorKind::Diverged, "step 1");
    Ok(())
}

#[test]
fn a_wait_gives_the_runs_that_finished_first_and_in_time() -> Result<()> {
    let machine = Machine::new();
    let (store, ids) = (machine.open(), ["a", "b", "c"]);
    for id in ids {
        store.start("child", Some(id), &Value::default())?;
    }
    assert_fails(started(&store).wait(&ids, 2, secs(10)), ErrorKind::Parked, "wait for 2 of 3");
    finish_child(&store, "c");
    assert_fails(next(&store).wait(&ids, 2, secs(10)), ErrorKind::Parked, "wait for");
    machine.advance(secs(11));
    store.cancel("a")?;
    for _ in ["first", "replay"] {
        let mut run = next(&store);
        assert_eq!(run.wait(&ids, 2, secs(10))?, [2]);
        assert_eq!(run.wait(&ids, 2, FOREVER)?, [2, 0]);
    }
    Ok(())
}

#[test]
fn a_list_that_makes_no_sense_is_refused_and_the_run_goes_on() {
    let store = Machine::new().open();
    let (mut run, many) = (started(&store), vec!["a"; 257]);
    assert_fails(run.receive_any(&[], NOW), ErrorKind::Invalid, "1 of 0 signals");
    assert_fails(run.receive_any(&many[..2], NOW), ErrorKind::Invalid, "listed twice");
    assert_fails(run.receive_any(&many, NOW), ErrorKind::TooLarge, "256");
    assert_fails(run.wait(&["a"], 2, NOW), ErrorKind::Invalid, "2 of 1 runs");
    assert_fails(run.wait(&["a", "r"], 1, NOW), ErrorKind::Invalid, "itself");
    assert_eq!(run.continue_as_new(&json("{")).kind(), ErrorKind::Invalid);
    run.finish(&done("1")).unwrap();
}

#[test]
fn a_run_that_continues_as_new_keeps_its_signals_and_stays_small() -> Result<()> {
    let store = Machine::new().open();
    let (long, mut keys, mut sizes) = (format!("{:?}", "x".repeat(5000)), Vec::new(), Vec::new());
    start(&store, "r");
    store.signal("r", "later", &json("7"), None)?;
    for life in 1..=3 {
        let mut run = next(&store);
        keys.push(run.idempotency_key());
        assert_eq!(step(&mut run, "work", &long)?, long);
        let child = run.start("child", None, &Value::default())?;
        finish_child(&store, &child);
        assert_eq!(run.continue_as_new(&json(&life.to_string())).kind(), ErrorKind::Parked);
        assert_eq!((step_names(&store, "r").len(), store.prune(NOW)?), (0, 1));
        sizes.push(rows_of(&store, "lq.journal"));
    }
    keys.dedup();
    assert_eq!((keys.len(), sizes[0]), (3, sizes[2]));
    start(&store, "r");
    let mut last = next(&store);
    assert_eq!(last.input().bytes, b"3");
    assert_eq!(last.receive("later", NOW)?.expect("the signal").bytes, b"7");
    store.cancel("r")?;
    assert_eq!(last.continue_as_new(&json("4")).kind(), ErrorKind::Cancelled);
    assert_eq!(state(&store, "r"), RunState::Cancelled);
    Ok(())
}

#[test]
fn a_parked_owner_goes_on_through_what_others_have_added_unless_that_was_taken_back() -> Result<()>
{
    let store = Machine::new().open();
    let receive =
        |run: &mut Run| run.receive("note", FOREVER).map(|it| it.expect("a signal").bytes);
    let mut warm = started(&store);
    assert_fails(receive(&mut warm), ErrorKind::Parked, "");
    store.signal("r", "note", &json("1"), None)?;
    let mut other = next(&store);
    receive(&mut other)?;
    assert_fails(receive(&mut other), ErrorKind::Parked, "");
    store.signal("r", "note", &json("2"), None)?;

    let taken = next(&store);
    assert!(warm.is_continued_by(&taken));
    warm.continue_with(taken);
    assert_eq!([receive(&mut warm)?, receive(&mut warm)?], [b"1", b"2"]);
    warm.block("stop");
    store.retry_from("r", 2)?;
    assert!(!other.is_continued_by(&next(&store)));
    Ok(())
}
