//! The journal's rules, with a clock that moves only when told to.

use std::thread;
use std::time::Duration;

use super::machine::Machine;
use super::{assert_fails, bodies, put, secs};
use crate::types::KeyRange;
use crate::{
    DequeueOptions, Encoding, EnqueueOptions, ErrorKind, FOREVER, Outcome, Result, Run, RunFilter,
    RunState, Setting, StepOptions, Store, Taken, Value,
};

pub(super) const NOW: Duration = Duration::ZERO;

pub(super) fn json(text: &str) -> Value {
    Value::json(text)
}

pub(super) fn done(text: &str) -> Outcome {
    Outcome::Done(json(text))
}

fn failed(text: &str) -> Outcome {
    Outcome::Failed(Value::new(Encoding::Bytes, text))
}

fn text(value: Value) -> String {
    String::from_utf8(value.bytes).unwrap()
}

pub(super) fn start(store: &Store, id: &str) {
    store.start("flow", Some(id), &Value::default()).unwrap();
}

/// The next ready run, as a new worker gets it.
pub(super) fn next(store: &Store) -> Run {
    store.worker(&["flow"]).unwrap().next(NOW).unwrap().expect("a ready run")
}

pub(super) fn started(store: &Store) -> Run {
    start(store, "r");
    next(store)
}

pub(super) fn state(store: &Store, id: &str) -> RunState {
    store.run_info(id).unwrap().state
}

/// Takes a step that would return `fresh`, and says what it did return.
pub(super) fn step(run: &mut Run, name: &str, fresh: &str) -> Result<String> {
    match run.step(name, &StepOptions::new())? {
        Some(outcome) => outcome.into_result().map(text),
        None => run.record(&done(fresh)).map(|_| fresh.into()),
    }
}

pub(super) fn step_names(store: &Store, id: &str) -> Vec<String> {
    store.steps(id, 0, usize::MAX).unwrap().into_iter().map(|step| step.name).collect()
}

#[test]
fn a_resumed_run_gets_what_was_recorded_and_then_goes_on() -> Result<()> {
    let store = Machine::new().open();
    let long = format!("{:?}", "x".repeat(100_000));
    let mut first = started(&store);
    for number in 0..600 {
        step(&mut first, "count", &number.to_string())?;
    }
    step(&mut first, "long", &long)?;
    assert_eq!(state(&store, "r"), RunState::Running);
    drop(first);

    let mut second = next(&store);
    for number in 0..600 {
        assert_eq!(step(&mut second, "count", "-1")?, number.to_string());
    }
    assert!(second.is_replaying()?);
    assert_eq!(step(&mut second, "long", "0")?, long);
    assert!(!second.is_replaying()?);
    assert_eq!(second.idempotency_key(), "r:602");
    assert_eq!(step(&mut second, "new", "7")?, "7");
    second.finish(&done("[1]"))?;
    assert_eq!(text(store.result("r", NOW)?.into_result()?), "[1]");
    assert_eq!(store.steps("r", 600, 1)?[0].outcome.as_ref().unwrap().len(), 200);
    Ok(())
}

#[test]
fn starting_is_idempotent_and_another_workflow_or_input_conflicts() -> Result<()> {
    let store = Machine::new().open();
    store.start("flow", Some("x"), &json(r#"{"a": 1, "b": "é"}"#))?;
    store.start("flow", Some("x"), &json(r#"{"b":"\u00e9","a":1}"#))?;
    assert_fails(store.start("flow", Some("x"), &json("2")), ErrorKind::Conflict, "another input");
    assert_fails(store.start("g", Some("x"), &json("2")), ErrorKind::Conflict, "\"flow\"");
    assert_fails(store.start("flow", None, &json("{")), ErrorKind::Invalid, "not JSON");
    assert_fails(store.start("flow", Some("a/b"), &json("1")), ErrorKind::Invalid, "\"/\"");
    assert_fails(store.run_info("y"), ErrorKind::NotFound, "lq runs");

    let mut abandoned = store.begin();
    abandoned.start("flow", Some("never"), &Value::default())?;
    drop(abandoned);
    assert!(store.worker(&["other"])?.next(NOW)?.is_none());
    next(&store).finish(&done("1"))?;
    assert!(store.worker(&["flow"])?.next(NOW)?.is_none());
    Ok(())
}

#[test]
fn a_changed_call_blocks_the_run_until_the_code_is_restored() -> Result<()> {
    let store = Machine::new().open();
    let pay = |run: &mut Run, amount: &str| run.step("pay", StepOptions::new().arguments(amount));
    let mut run = started(&store);
    pay(&mut run, "10")?;
    run.record(&done("1"))?;
    drop(run);

    let mut run = next(&store);
    assert_fails(
        pay(run.set_site("flow.py:12"), "999"),
        ErrorKind::Diverged,
        "flow.py:12 now calls it",
    );
    assert_fails(pay(&mut run, "10"), ErrorKind::Diverged, "fork the run from step 1");
    assert_fails(run.finish(&done("0")), ErrorKind::Diverged, "pay()");
    assert_eq!(state(&store, "r"), RunState::Blocked);
    assert_fails(store.result("r", FOREVER), ErrorKind::Diverged, "flow.py:12");

    assert_fails(next(&store).sleep(secs(1)), ErrorKind::Diverged, "now calls sleep");
    assert_fails(next(&store).finish(&done("0")), ErrorKind::Diverged, "ends before it");
    let mut run = next(&store);
    assert!(pay(&mut run, "10")?.is_some());
    run.finish(&done("0"))
}

#[test]
fn an_owner_that_lost_its_claim_records_nothing() -> Result<()> {
    let machine = Machine::new();
    let (store, other) = (machine.open(), machine.open());
    let mut late = started(&store);
    late.step("charge", &StepOptions::new())?;
    store.backend().release(&late.claims(), crate::types::Release::UNCOUNTED)?;
    let mut current = next(&other);
    assert_fails(late.record(&done("1")), ErrorKind::Lost, "claim");
    assert_eq!(step(&mut current, "charge", "2")?, "2");
    Ok(())
}

#[test]
fn the_count_of_attempts_survives_a_crash() -> Result<()> {
    let machine = Machine::new();
    let store = machine.open();
    start(&store, "r");
    let mut calls = 0;
    let outcome = loop {
        let mut run = next(&store);
        let attempted = loop {
            match run.step("flaky", StepOptions::new().retries(3)) {
                Ok(None) => calls += 1,
                other => break other,
            }
            if run.record(&failed("no"))? {
                break Ok(Some(failed("no")));
            }
        };
        if let Ok(outcome) = attempted {
            break outcome;
        }
        assert_fails(attempted, ErrorKind::Parked, "flaky()");
        assert_eq!(store.steps("r", 0, 1)?[0].attempts, calls);
        machine.advance(secs(60));
    };
    assert_eq!((calls, outcome), (4, Some(failed("no"))));
    Ok(())
}

#[test]
fn a_step_and_its_transaction_commit_together_or_leave_the_step_in_progress() -> Result<()> {
    let store = Machine::new().open();
    store.configure("out", &[Setting::MaxLength(Some(1))])?;
    put(&store, "out", "in the way");
    put(&store, "in", "job");
    let mut run = started(&store);
    run.step("pass on", &StepOptions::new())?;
    let pass_on = |run: &mut Run| {
        let mut txn = store.begin();
        let job = txn.dequeue("in", &DequeueOptions::new())?.expect("the job");
        txn.enqueue("out", job.body, &EnqueueOptions::new())?;
        run.record_with(txn, &done("1"))
    };
    assert_fails(pass_on(&mut run), ErrorKind::Full, "max_length");
    assert!(run.halted().is_none() && step_names(&store, "r").is_empty());
    store.purge("out", &crate::Filter::new())?;
    pass_on(&mut run)?;
    assert_eq!((bodies(&store, "out")?, step_names(&store, "r").len()), (vec![b"job".to_vec()], 1));
    Ok(())
}

#[test]
fn a_sleep_parks_the_run_until_its_first_deadline() -> Result<()> {
    let machine = Machine::new();
    let store = machine.open();
    assert_fails(started(&store).sleep(secs(60)), ErrorKind::Parked, "sleep");
    machine.advance(secs(59));
    assert_eq!(state(&store, "r"), RunState::Waiting);
    assert!(store.claims()?.is_empty() && store.worker(&["flow"])?.next(NOW)?.is_none());
    machine.advance(secs(1));
    assert_eq!(state(&store, "r"), RunState::Ready);
    next(&store).sleep(secs(60))
}

#[test]
fn signals_are_buffered_in_order_and_a_key_counts_once() -> Result<()> {
    let store = Machine::new().open();
    assert_fails(started(&store).receive("go", FOREVER), ErrorKind::Parked, "receive go");
    let awaiting = RunFilter { signal: Some("go".into()), ..RunFilter::default() };
    store.signal("r", "other", &json("0"), None)?;
    assert_eq!(store.runs(&awaiting, None, 10)?.len(), 1);
    for (value, key) in [("1", Some(&b"click"[..])), ("2", Some(b"click")), ("3", None)] {
        store.signal("r", "go", &json(value), key)?;
    }
    assert!(store.runs(&awaiting, None, 10)?.is_empty());

    let mut run = next(&store);
    let received: Vec<_> = (0..3).map(|_| run.receive("go", NOW).unwrap().map(text)).collect();
    // The first wait keeps the deadline that it was recorded with.
    assert_eq!(received, [Some("1".into()), Some("3".into()), None]);
    run.finish(&done("0"))?;
    store.signal("r", "go", &json("1"), Some(b"click"))?;
    assert_fails(store.signal("r", "go", &json("1"), None), ErrorKind::Invalid, "finished");
    assert_fails(store.signal("nobody", "go", &json("1"), None), ErrorKind::NotFound, "nobody");
    Ok(())
}

#[test]
fn a_wait_that_timed_out_does_so_again_though_its_signal_has_come() -> Result<()> {
    let machine = Machine::new();
    let store = machine.open();
    assert_fails(started(&store).receive("go", secs(5)), ErrorKind::Parked, "go");
    machine.advance(secs(6));
    store.signal("r", "go", &json("null"), None)?;
    for _ in 0..2 {
        let mut run = next(&store);
        assert_eq!(run.receive("go", secs(5))?, None);
        assert_eq!(run.receive("go", secs(5))?.map(text).as_deref(), Some("null"));
    }
    Ok(())
}

#[test]
fn no_signal_is_lost_to_a_run_that_is_just_parking() -> Result<()> {
    let store = Machine::new().open_unsynced();
    let worker = store.worker(&["flow"])?;
    for round in 0..500 {
        let id = round.to_string();
        start(&store, &id);
        let mut run = worker.next(NOW)?.expect("the new run");
        let received = thread::scope(|scope| {
            scope.spawn(|| store.signal(&id, "go", &json("1"), None).unwrap());
            run.receive("go", FOREVER)
        });
        if received.is_err() {
            run = worker.next(NOW)?.expect("a run that the signal woke");
            assert!(run.receive("go", FOREVER)?.is_some());
        }
        run.finish(&done("0"))?;
    }
    Ok(())
}

#[test]
fn callers_of_one_id_share_one_execution_which_waits_in_place() {
    let store = Machine::new().open();
    let call = || match store.take_run("flow", Some("r"), &Value::default(), FOREVER).unwrap() {
        Taken::Finished(outcome) => (0, text(outcome.into_result().unwrap())),
        Taken::Owned(mut run) => {
            let value = run.receive("go", FOREVER).unwrap().unwrap();
            run.finish(&Outcome::Done(value.clone())).unwrap();
            (1, text(value))
        }
    };
    let answers: Vec<_> = thread::scope(|scope| {
        let callers: Vec<_> = (0..8).map(|_| scope.spawn(call)).collect();
        super::support::eventually("the run waits", || {
            store.run_info("r").is_ok_and(|info| info.signal.is_some())
        });
        assert!(store.worker(&["flow"]).unwrap().next(NOW).unwrap().is_none());
        assert_fails(store.take_existing_run("r", NOW), ErrorKind::Timeout, "somebody else");
        store.signal("r", "go", &json("7"), None).unwrap();
        callers.into_iter().map(|caller| caller.join().unwrap()).collect()
    });
    assert_eq!(answers.iter().map(|(executions, _)| executions).sum::<i32>(), 1);
    assert!(answers.iter().all(|(_, result)| result == "7"));
}

#[test]
fn a_parent_starts_each_child_once_and_wakes_when_it_ends() -> Result<()> {
    let store = Machine::new().open();
    let parent = |mut run: Run| {
        let child = run.start("child", None, &json("2"))?;
        run.result(&child)?.into_result().map(text)
    };
    assert_fails(parent(started(&store)), ErrorKind::Parked, "result of r:1");
    let children = store.worker(&["child"])?;
    let child = children.next(NOW)?.expect("the child");
    assert_eq!(store.run_info(child.id())?.parent.as_deref(), Some("r"));
    child.finish(&done("4"))?;
    assert_eq!(store.prune(NOW)?, 0);
    assert_eq!(parent(next(&store))?, "4");
    assert!(children.next(NOW)?.is_none());
    Ok(())
}

#[test]
fn a_cancelled_run_unwinds_once_and_takes_its_children_along() -> Result<()> {
    let store = Machine::new().open();
    let until_cancelled = |run: &mut Run| {
        run.start("child", None, &Value::default())?;
        run.sleep(secs(3600))
    };
    assert_fails(until_cancelled(&mut started(&store)), ErrorKind::Parked, "sleep");
    store.cancel("r")?;
    assert_eq!([state(&store, "r"), state(&store, "r:1")], [RunState::Cancelled; 2]);
    assert!(store.worker(&["child"])?.next(NOW)?.is_none());

    for fresh in ["1", "2"] {
        let mut run = next(&store);
        assert_fails(until_cancelled(&mut run), ErrorKind::Cancelled, "\"r\"");
        assert_eq!(step(&mut run, "clean up", fresh)?, "1");
        if fresh == "2" {
            assert_fails(run.finish(&done("0")), ErrorKind::Cancelled, "\"r\"");
        }
    }
    assert_fails(store.take_existing_run("r", NOW), ErrorKind::Cancelled, "\"r\"");
    store.retry("r")?;
    assert_eq!(step_names(&store, "r"), ["start child"]);
    Ok(())
}

#[test]
fn a_run_that_keeps_dying_is_blocked_unless_it_makes_progress() -> Result<()> {
    let store = Machine::new().open();
    start(&store, "r");
    for steps in 1..30 {
        let mut run = next(&store);
        (0..steps).try_for_each(|_| step(&mut run, "go", "1").map(drop))?;
    }
    (1..20).for_each(|_| drop(next(&store)));
    assert_fails(store.result("r", FOREVER), ErrorKind::Blocked, "max_attempts (20)");
    assert!(store.worker(&["flow"])?.next(NOW)?.is_none());
    store.retry("r")?;
    assert_fails(store.retry("r"), ErrorKind::Invalid, "is ready");
    assert_eq!(step_names(&store, "r").len(), 29);
    Ok(())
}

#[test]
fn an_outcome_too_large_to_keep_is_not_repeated_until_a_retry() -> Result<()> {
    let store = Machine::new().open();
    let mut run = started(&store);
    step(&mut run, "first", "1")?;
    run.set_site("flow.py:3").step("download", &StepOptions::new())?;
    let huge = Outcome::Done(Value::new(Encoding::Bytes, vec![0; (256 << 20) + 1]));
    assert_fails(run.record(&huge), ErrorKind::TooLarge, "keep the data in a file");

    let Taken::Owned(mut run) = store.take_existing_run("r", NOW)? else { panic!("finished") };
    step(&mut run, "first", "2")?;
    assert_fails(step(&mut run, "download", "0"), ErrorKind::Blocked, "flow.py:3");
    store.retry("r")?;
    let mut run = next(&store);
    assert_eq!([step(&mut run, "first", "2")?, step(&mut run, "download", "3")?], ["1", "3"]);
    Ok(())
}

#[test]
fn retrying_a_failed_run_repeats_only_the_call_that_failed_it() -> Result<()> {
    let store = Machine::new().open();
    let mut run = started(&store);
    for (name, outcome) in
        [("caught", failed("a")), ("fatal", failed("b\nhere")), ("tidy", done("1"))]
    {
        run.step(name, &StepOptions::new())?;
        run.record(&outcome)?;
    }
    run.blame(2);
    run.finish(&failed("b\nthere"))?;
    assert_fails(store.result("r", NOW)?.into_result(), ErrorKind::Failed, "there");
    store.retry("r")?;
    assert_eq!(
        (state(&store, "r"), step_names(&store, "r")),
        (RunState::Ready, vec!["caught()".into()])
    );
    Ok(())
}

#[test]
fn old_and_new_runs_share_patched_code() -> Result<()> {
    let store = Machine::new().open();
    let mut old = started(&store);
    step(&mut old, "old way", "1")?;
    old.release()?;
    start(&store, "new");
    for _ in 0..2 {
        let (mut old, mut new) = (next(&store), next(&store));
        assert_eq!([old.patched("v2")?, new.patched("v2")?], [false, true]);
        step(&mut old, "old way", "1")?;
        step(&mut new, "new way", "1")?;
        assert_eq!([old.patched("v2")?, new.patched("v2")?], [false, true]);
    }
    Ok(())
}

#[test]
fn a_fork_has_the_earlier_steps_and_outlives_a_pruned_original() -> Result<()> {
    let machine = Machine::new();
    let store = machine.open();
    let long = "9".repeat(10_000);
    let mut run = started(&store);
    run.pin("rules 1")?;
    step(&mut run, "a", &long)?;
    step(&mut run, "b", "2")?;
    run.finish(&done("0"))?;
    assert_fails(store.fork("r", 4, None), ErrorKind::Invalid, "from step 1 to 3");
    assert_fails(store.fork("r", 0, None), ErrorKind::Invalid, "from step 1 to 3");
    assert_fails(store.fork("r", 1, Some("r")), ErrorKind::Conflict, "exists");
    store.fork("r", 2, Some("copy"))?;

    assert_eq!(store.prune(secs(10))?, 0);
    machine.advance(secs(10));
    assert_eq!(store.prune(secs(10))?, 1);
    let mut copy = next(&store);
    assert_eq!(copy.pin("rules 2")?, "rules 1");
    assert_eq!([step(&mut copy, "a", "0")?, step(&mut copy, "b", "5")?], [long, "5".into()]);
    copy.finish(&done("0"))?;
    assert_eq!(store.prune(NOW)?, 1);
    assert!(!store.tables()?.iter().any(|name| ["lq.runs", "lq.journal"].contains(&&**name)));
    let (index, _) = store.backend().read_rows("lq.index", &KeyRange::under(&[], None), 10)?;
    assert_eq!(index, [(b"complete".into(), Vec::new())]);
    Ok(())
}

#[test]
fn the_journal_s_queue_cannot_be_emptied_by_mistake() {
    let store = Machine::new().open();
    start(&store, "r");
    assert_fails(
        store.begin().dequeue("lq.runs", &DequeueOptions::new()),
        ErrorKind::Invalid,
        "reserved",
    );
    assert_fails(store.purge("lq.runs", &crate::Filter::new()), ErrorKind::Invalid, "reserved");
    assert_fails(store.remove("lq.runs"), ErrorKind::Invalid, "reserved");
}

#[test]
fn the_newest_running_runs_are_listed_from_among_the_ready() -> Result<()> {
    let machine = Machine::new();
    let store = machine.open();
    for id in ["a", "b", "c", "d"] {
        store.start("flow", Some(id), &Value::default())?;
        machine.advance(Duration::from_secs(1));
    }
    let worker = store.worker(&["flow"])?;
    let _running = [worker.next(NOW)?, worker.next(NOW)?];
    let filter = crate::RunFilter {
        state: Some(RunState::Running),
        newest_first: true,
        ..Default::default()
    };
    let ids = |after| {
        Ok::<_, crate::Error>(Vec::from_iter(
            store.runs(&filter, after, 9)?.into_iter().map(|it| it.id),
        ))
    };
    assert_eq!(ids(None)?, ["b", "a"]);
    assert_eq!(ids(Some("b"))?, ["a"]);
    Ok(())
}
