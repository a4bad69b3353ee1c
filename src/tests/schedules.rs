//! Schedules, with a clock that moves only when told to.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::machine::Machine;
use super::{assert_fails, secs};
use crate::schedule::fire_next;
use crate::types::{Stop, wall_time};
use crate::{
    ErrorKind, Filter, Missed, Outcome, Overlap, Result, RunFilter, RunOptions, Schedule, Store,
    Value,
};

const HOUR: u64 = 3600;

fn at(time: &str) -> (Arc<Machine>, Store) {
    let machine = Machine::new();
    machine.wall.store(wall_time(humantime::parse_rfc3339(time).unwrap()), SeqCst);
    (machine.clone(), machine.open_unsynced())
}

fn cron(line: &str) -> Schedule {
    Schedule::new().cron(line).enqueue("ticks", "").clone()
}

fn fire(store: &Store) {
    while fire_next(store, Duration::ZERO, Stop::NEVER).unwrap() {}
}

fn fired(store: &Store) -> Vec<String> {
    let ticks = store.peek("ticks", &Filter::new(), None, usize::MAX).unwrap().messages;
    ticks.into_iter().map(|tick| tick.tags["scheduled_at"].clone()).collect()
}

/// The times at which `line` fires in Berlin, in the 48 hours from `start`.
fn in_berlin(line: &str, start: &str) -> Vec<String> {
    let (machine, store) = at(start);
    store.add_schedule("s", cron(line).tz("Europe/Berlin")).unwrap();
    for _ in 0..48 * 4 {
        machine.advance(secs(HOUR / 4));
        fire(&store);
    }
    fired(&store)
}

#[test]
fn a_time_that_daylight_saving_skips_or_repeats_fires_once() {
    let (spring, autumn) = ("2027-03-27T12:00:00Z", "2027-10-30T12:00:00Z");
    assert_eq!(in_berlin("30 2 * * *", spring), ["2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]);
    assert_eq!(in_berlin("30 2 * * *", autumn), ["2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"]);
    for start in [spring, autumn] {
        assert_eq!(in_berlin("0 * * * *", start).len(), 48);
    }
}

#[test]
fn a_weeks_outage_fires_once_or_for_each_time_or_not_at_all() {
    for (missed, count) in [(Missed::One, 1), (Missed::All, 7 * 24), (Missed::None, 0)] {
        let (machine, store) = at("2027-01-04T00:30:00Z");
        store.add_schedule("s", cron("@hourly").missed(missed)).unwrap();
        machine.advance(secs(7 * 24 * HOUR));
        fire(&store);
        let mut times = fired(&store);
        times.dedup();
        assert_eq!(times.len(), count, "{missed:?}");
        machine.advance(secs(HOUR / 2));
        fire(&store);
        assert_eq!(fired(&store)[count..], ["2027-01-11T01:00:00Z"]);
    }
}

#[test]
fn a_clock_that_steps_back_fires_no_time_again() {
    let (machine, store) = at("2027-01-04T00:30:00Z");
    store.add_schedule("s", &cron("@hourly")).unwrap();
    for _ in 0..2 {
        machine.advance(secs(HOUR));
        fire(&store);
        machine.wall.fetch_sub(HOUR * 1_000_000, SeqCst);
    }
    assert_eq!(fired(&store).len(), 1);
}

#[test]
fn a_pause_outlasts_a_change_and_misses_nothing() -> Result<()> {
    let (machine, store) = at("2027-01-04T00:30:00Z");
    store.add_schedule("s", &cron("@daily"))?;
    store.pause_schedule("s")?;
    store.add_schedule("s", cron("@hourly").missed(Missed::All))?;
    machine.advance(secs(9 * HOUR));
    fire(&store);
    store.resume_schedule("s")?;
    machine.advance(secs(HOUR));
    fire(&store);
    store.remove_schedule("s")?;
    machine.advance(secs(HOUR));
    fire(&store);
    assert_eq!(fired(&store), ["2027-01-04T10:00:00Z"]);
    Ok(())
}

#[test]
fn a_time_is_skipped_while_the_last_run_is_unfinished() -> Result<()> {
    let (machine, store) = at("2027-01-04T00:00:00Z");
    let mut schedule = Schedule::new();
    schedule.every(secs(60)).overlap(Overlap::Skip).start(
        "flow",
        &Value::json("7"),
        RunOptions::new().queue("q"),
    );
    store.add_schedule("s", &schedule)?;
    let runs_after_a_minute = || {
        machine.advance(secs(60));
        fire(&store);
        store.runs(&RunFilter::default(), None, 9).unwrap().len()
    };
    assert_eq!([runs_after_a_minute(), runs_after_a_minute()], [1, 1]);
    let run = store.worker(&["flow"])?.next(Duration::ZERO)?.unwrap();
    assert_eq!(run.input().bytes, b"7");
    run.finish(&Outcome::Done(Value::default()))?;
    assert_eq!(runs_after_a_minute(), 2);
    Ok(())
}

#[test]
fn a_wrong_schedule_is_refused_with_its_cause() {
    let (_, store) = at("2027-01-04T00:00:00Z");
    for (schedule, cause) in [
        (cron("0 3 * *"), "not a cron line"),
        (cron("61 * * * *"), "not a cron line"),
        (cron("@reboot"), "not a cron line"),
        (cron("0 0 30 2 *"), "never fires"),
        (cron("@daily").tz("Mars/Olympus").clone(), "no time zone"),
        (cron("@daily").every(secs(5)).clone(), "every"),
        (Schedule::new().cron("@daily").clone(), "start"),
        (Schedule::new().every(Duration::from_millis(1)).enqueue("q", "").clone(), "100ms"),
    ] {
        assert_fails(store.add_schedule("s", &schedule), ErrorKind::Invalid, cause);
    }
    assert!(store.schedules().unwrap().is_empty());
    store.add_schedule("s", cron("\u{feff} 0  3 * JAN Mon-Fri\r\n").tz("europe/berlin")).unwrap();
    assert_eq!(store.schedules().unwrap()[0].tz.as_deref(), Some("Europe/Berlin"));
}
