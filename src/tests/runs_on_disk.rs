//! What holds for runs in a directory alone: its syncs, its power cuts and its upgrade.

use std::sync::atomic::Ordering::SeqCst;

use super::jobs::{done, failed, start, started, take};
use super::journal::step_names;
use super::machine::Machine;
use super::{assert_fails, secs};
use crate::{ErrorKind, Result, RunFilter, RunOptions, RunState, StepOptions, Store, Value};

#[test]
fn deferred_steps_share_a_sync_and_are_saved_before_the_next_activity() -> Result<()> {
    let machine = Machine::new();
    let store = machine.open();
    let mut run = started(&store);
    let before = machine.syncs.load(SeqCst);
    for _ in 0..100 {
        run.step("uuid4", StepOptions::new().deferred(true))?;
        run.record(&done())?;
    }
    assert!(step_names(&store, "r").is_empty());
    run.step("charge", &StepOptions::new())?;
    assert_eq!(machine.syncs.load(SeqCst) - before, 1);
    assert_eq!(step_names(&store, "r").len(), 100);
    Ok(())
}

#[test]
fn a_call_that_is_not_repeatable_is_in_doubt_even_after_a_power_cut() -> Result<()> {
    let machine = Machine::new();
    let once = StepOptions::new().repeatable(false).clone();
    let store = machine.open();
    machine.track_the_disk();
    let mut run = started(&store);
    assert!(run.step("charge", &once)?.is_none());
    drop((run, store));
    machine.cut_power(|| false);

    let store = machine.open();
    assert_fails(take(&store).unwrap().step("charge", &once), ErrorKind::Blocked, "may or may not");
    assert!(take(&store).is_none());
    store.retry("r")?;
    let mut run = take(&store).unwrap();
    assert!(run.step("charge", &once)?.is_none());
    assert_eq!(run.idempotency_key(), "r:1");
    Ok(())
}

#[test]
fn every_filter_finds_the_same_runs_in_either_order_before_and_after_an_upgrade() -> Result<()> {
    let machine = Machine::with_format_1();
    let (store, mut rng) = (machine.open_unsynced(), fastrand::Rng::with_seed(17));
    let mut add = |store: &Store, number: u32, options: &mut RunOptions| {
        start(store, &format!("{}-{number}", rng.u32(..)), options);
        machine.advance(secs(1));
        if let Some(run) = take(store).filter(|_| rng.bool()) {
            run.finish(&if rng.bool() { done() } else { failed() }).unwrap();
        }
    };
    (0..40).for_each(|number| add(&store, number, &mut RunOptions::new()));
    assert_fails(
        store.start_with("flow", &Value::default(), RunOptions::new().priority(1)),
        ErrorKind::Version,
        "upgrade",
    );
    store.upgrade()?;
    for number in 40..100 {
        add(
            &store,
            number,
            RunOptions::new()
                .queue(["a", "b"][number as usize % 2])
                .tag("n", (number % 3).to_string()),
        );
    }
    let all = store.runs(&RunFilter::default(), None, usize::MAX)?;
    for choice in 0..32 {
        let on = |bit: u32| choice & 1 << bit != 0;
        let filter = RunFilter {
            state: on(0).then_some(RunState::Failed),
            queue: on(1).then(|| "a".into()),
            tags: on(2).then(|| ("n".into(), "1".into())).into_iter().collect(),
            since: on(3).then_some(all[0].started_at),
            newest_first: on(4),
            ..RunFilter::default()
        };
        let mut wanted = all.clone();
        wanted.retain(|run| {
            filter.state.is_none_or(|it| it == run.state)
                && filter.queue.as_ref().is_none_or(|it| *it == run.queue)
                && (filter.tags.is_empty() || filter.tags == run.tags)
                && filter.since.is_none_or(|it| it <= run.started_at)
        });
        wanted.sort_by_key(|run| on(4).then_some(std::cmp::Reverse(run.started_at)));
        let mut found: Vec<String> = Vec::new();
        while let page @ [_, ..] = &store.runs(&filter, found.last().map(String::as_str), 7)?[..] {
            found.extend(page.iter().map(|run| run.id.clone()));
        }
        assert_eq!(found, Vec::from_iter(wanted.into_iter().map(|run| run.id)), "{filter:?}");
    }
    Ok(())
}
