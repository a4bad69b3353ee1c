//! Formats and features: what an older store cannot hold, and what a newer one cannot be used for.

use std::fs;

use super::machine::Machine;
use super::*;
use crate::SettingValue;
use crate::storage::Storage;

fn format_line(machine: &Machine) -> String {
    fs::read_to_string(machine.file("libqueue.format")).unwrap()
}

fn group_limit(store: &Store) -> SettingValue {
    store.settings("jobs").unwrap().iter().find(|(name, _)| *name == "group_limit").unwrap().1
}

#[test]
fn format_1_refuses_what_is_newer_until_it_is_upgraded() -> Result<()> {
    let machine = Machine::with_format_1();
    let (store, changes) = (machine.open(), [("lease", "1m"), ("group_limit", "9")]);
    assert_fails(store.configure_by_name("jobs", &changes), ErrorKind::Version, "`lq upgrade`");
    for options in [EnqueueOptions::new().group("g"), EnqueueOptions::new().key("k").replace(true)]
    {
        assert_fails(store.enqueue("jobs", "", options), ErrorKind::Version, "`lq upgrade`");
    }
    assert!(store.queues()?.is_empty() && store.stats("jobs")?.totals.is_none());
    store.configure_by_name("jobs", &[("lease", "2m"), ("group_limit", "1")])?;
    assert_eq!(format_line(&machine), "libqueue store, format 1\n");

    let other = machine.open();
    assert_fails(store.upgrade(), ErrorKind::Conflict, "open elsewhere");
    drop(other);
    store.upgrade()?;
    assert_eq!(format_line(&machine), "libqueue store, format 2\n");
    store.configure_by_name("jobs", &changes)?;
    assert_eq!(group_limit(&machine.open()), SettingValue::Count(9));
    Ok(())
}

#[test]
fn a_feature_from_a_later_release_stops_open_handles_at_their_next_call() {
    let machine = Machine::new();
    let store = machine.open();
    put(&store, "jobs", "x");
    let later = Storage::open(&machine.file(""), true, machine.clone()).unwrap();
    later.transact(|txn| txn.use_feature("teleport")).unwrap();
    assert_fails(store.stats("jobs"), ErrorKind::Version, "\"teleport\"");
    drop((store, later));
    assert_fails(machine.try_open(true), ErrorKind::Version, "\"teleport\"");
}

#[test]
fn a_setting_goes_with_its_queue() -> Result<()> {
    let store = Machine::new().open();
    store.configure_by_name("jobs", &[("Group-Limit", " 9 ")])?;
    store.remove("jobs")?;
    put(&store, "jobs", "x");
    assert_eq!(group_limit(&store), SettingValue::Count(1));
    Ok(())
}

#[cfg(feature = "cli")]
#[test]
fn a_setting_is_served_by_name() {
    let machine = super::served::Machine::new();
    machine.open().configure_by_name("jobs", &[("group_limit", "9")]).unwrap();
    assert_eq!(group_limit(&machine.open()), SettingValue::Count(9));
}
