//! Dedup keys last for their window, and take no room after it.

use super::machine::Machine;
use super::*;
use crate::Setting;

#[test]
fn expired_dedup_keys_are_cleared_away() {
    let machine = Machine::new();
    let store = machine.open_unsynced();
    store.configure("jobs", &[Setting::DedupWindow(Some(secs(1)))]).unwrap();
    let sizes: [u64; 12] = std::array::from_fn(|round| {
        let mut txn = store.begin();
        for number in 0..2000 {
            txn.enqueue(
                "jobs",
                "",
                EnqueueOptions::new().key(format!("{round:0200}{number:0200}")),
            )
            .unwrap();
        }
        txn.commit().unwrap();
        assert_eq!(store.purge("jobs", &Filter::new()).unwrap(), 2000);
        machine.advance(secs(2));
        std::fs::metadata(machine.file("data.mdb")).unwrap().len()
    });
    let (early, late) = (sizes[5], sizes[11]);
    // Each round's keys take about 3 MiB.
    assert!(late < early + (4 << 20), "grew from {early} to {late}");
}

#[test]
fn a_dedup_window_of_zero_lets_through_a_key_that_was_seen_before() {
    let store = Machine::new().open_unsynced();
    store.enqueue("jobs", "first", EnqueueOptions::new().key("k")).unwrap();
    store.configure("jobs", &[Setting::DedupWindow(Some(Duration::ZERO))]).unwrap();
    store.enqueue("jobs", "again", EnqueueOptions::new().key("k")).unwrap();
    assert_eq!(bodies(&store, "jobs").unwrap(), [b"first", b"again"]);
}
