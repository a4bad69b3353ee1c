//! Damaged, missing and foreign files are refused by name, and never give a wrong answer.

use std::fs;
use std::sync::Arc;

use super::machine::Machine;
use super::*;

/// A closed store with one message in LMDB, and then two in the log.
fn closed_store() -> Arc<Machine> {
    let machine = Machine::new();
    let store = machine.open();
    put(&store, "jobs", "in the tree");
    put(&store, "big", vec![0; 3 << 20]);
    put(&store, "jobs", "early in the log");
    put(&store, "jobs", "last in the log");
    machine
}

fn read_back(machine: &Arc<Machine>) -> Result<usize> {
    Ok(bodies(&machine.try_open(true)?, "jobs")?.len())
}

#[test]
fn damage_before_a_synced_position_is_corrupt() {
    let machine = closed_store();
    machine.damage("log", b"early in the log");
    assert_fails(read_back(&machine), ErrorKind::Corrupt, "log fails a checksum");
    assert_fails(read_back(&machine), ErrorKind::Corrupt, "log fails a checksum");
}

#[test]
fn a_torn_tail_is_dropped_and_never_comes_back() {
    let machine = closed_store();
    machine.damage("log", b"last in the log");
    put(&machine.open(), "other", "x");
    machine.reboot();
    assert_eq!(read_back(&machine).unwrap(), 2);
}

#[test]
fn damage_to_the_log_of_an_open_store_is_corrupt() {
    let machine = closed_store();
    let store = machine.open();
    machine.damage("log", b"last in the log");
    assert_fails(bodies(&store, "jobs"), ErrorKind::Corrupt, "checksum");
}

#[test]
fn a_damaged_value_or_key_in_lmdb_is_corrupt() {
    let machine = closed_store();
    machine.damage("data.mdb", b"in the tree");
    assert_fails(read_back(&machine), ErrorKind::Corrupt, "checksum");

    let machine = closed_store();
    machine.damage("data.mdb", b"big");
    assert_fails(machine.open().stats("big"), ErrorKind::Corrupt, "checksum");
}

/// An open handle that has checked a page, and has yet to notice the damage done to it since.
fn unaware_of_damage(machine: &Arc<Machine>) -> Store {
    const START_OF_NODES: usize = 14;
    let store = machine.open_unsynced();
    assert_eq!(bodies(&store, "jobs").unwrap().len(), 3);
    let tree = fs::read(machine.file("data.mdb")).unwrap();
    for (number, page) in tree.chunks(4096).enumerate() {
        if page.windows(11).any(|bytes| bytes == b"in the tree") {
            let offset = number * page.len() + START_OF_NODES;
            machine.overwrite("data.mdb", offset, &[tree[offset] ^ 2]);
        }
    }
    assert_eq!(bodies(&store, "jobs").unwrap().len(), 3);
    store
}

#[test]
fn an_open_handle_checks_a_page_again_before_long() {
    let machine = closed_store();
    let store = unaware_of_damage(&machine);
    machine.advance(Duration::from_millis(100));
    assert_fails(bodies(&store, "jobs"), ErrorKind::Corrupt, "data.mdb is damaged");
}

#[test]
fn a_rebuild_trusts_no_earlier_check() {
    let machine = closed_store();
    let store = unaware_of_damage(&machine);
    let dirty_word = 2 * 64;
    machine.overwrite("index", dirty_word, &[1]);
    assert_fails(store.settings("jobs"), ErrorKind::Corrupt, "data.mdb is damaged");
}

/// An open handle whose `data.mdb` has just gone back to what it was before a checkpoint.
fn turned_back(machine: &Arc<Machine>) -> Store {
    let (store, old_tree) = (machine.open(), fs::read(machine.file("data.mdb")).unwrap());
    put(&store, "big", vec![0; 3 << 20]);
    machine.overwrite("data.mdb", 0, &old_tree);
    store
}

#[test]
fn an_older_lmdb_under_an_open_handle_is_corrupt_before_long() {
    let machine = closed_store();
    let store = turned_back(&machine);
    machine.advance(Duration::from_millis(100));
    assert_fails(bodies(&store, "jobs"), ErrorKind::Corrupt, "as the last checkpoint left it");
}

#[test]
fn no_checkpoint_builds_on_an_older_lmdb() {
    // Too big for the log, and enough to fill it.
    for sizes in [&[3 << 20][..], &[1 << 20; 2]] {
        let machine = closed_store();
        let store = turned_back(&machine);
        let enqueue = |&size| store.enqueue("big", vec![0; size], &EnqueueOptions::new()).map(drop);
        let outcome = sizes.iter().try_for_each(enqueue);
        assert_fails(outcome, ErrorKind::Corrupt, "as the last checkpoint left it");
    }
}

#[test]
fn missing_and_truncated_files_are_corrupt() {
    for name in ["log", "data.mdb", "libqueue.format"] {
        for length in [None, Some(0), Some(10), Some(20_000)] {
            let machine = closed_store();
            match length {
                None => fs::remove_file(machine.file(name)).unwrap(),
                Some(length) => fs::File::options()
                    .write(true)
                    .open(machine.file(name))
                    .unwrap()
                    .set_len(length)
                    .unwrap(),
            }
            let naming = if length == Some(10) && name == "data.mdb" { "LMDB" } else { name };
            assert_fails(read_back(&machine), ErrorKind::Corrupt, naming);
        }
    }
}

#[test]
fn a_log_that_does_not_go_with_lmdb_is_corrupt() {
    let machine = closed_store();
    let old_tree = fs::read(machine.file("data.mdb")).unwrap();
    put(&machine.open(), "big", vec![0; 3 << 20]);
    fs::write(machine.file("data.mdb"), old_tree).unwrap();
    assert_fails(read_back(&machine), ErrorKind::Corrupt, "newer");

    let machine = closed_store();
    fs::copy(closed_store().file("log"), machine.file("log")).unwrap();
    assert_fails(read_back(&machine), ErrorKind::Corrupt, "another store's");
}

#[test]
fn a_power_cut_may_tear_every_label_that_was_not_synced() {
    let machine = closed_store();
    let labels = || fs::read(machine.file("log")).unwrap()[..1024].to_vec();
    let synced = labels();
    for _ in 0..2 {
        put(&machine.open(), "big", vec![0; 3 << 20]);
    }
    let changed = labels().into_iter().zip(synced).enumerate().filter(|(_, (new, old))| new != old);
    changed.for_each(|(offset, (new, _))| machine.overwrite("log", offset, &[!new]));
    assert_eq!(read_back(&machine).unwrap(), 3);
}

#[test]
fn the_index_is_only_a_cache() {
    let (machine, mut rng) = (closed_store(), fastrand::Rng::with_seed(1));
    for round in 0..40 {
        let mut garbage = vec![0; rng.usize(1..200)];
        rng.fill(&mut garbage);
        match round % 4 {
            0 => fs::remove_file(machine.file("index")).unwrap(),
            1 => fs::write(machine.file("index"), garbage).unwrap(),
            2 => machine.overwrite("index", rng.usize(..300), &garbage),
            _ => machine.overwrite("index", (20 << 10) + rng.usize(..300), &garbage),
        }
        assert_eq!(read_back(&machine).unwrap(), 3 + round);
        put(&machine.open(), "jobs", "more");
    }
}

#[test]
fn an_index_removed_while_in_use_is_refused() {
    let machine = closed_store();
    let _open = machine.open();
    fs::remove_file(machine.file("index")).unwrap();
    assert_fails(machine.try_open(true), ErrorKind::Conflict, "while it was in use");
}

#[test]
fn a_handle_notices_within_a_tenth_of_a_second_that_a_file_has_gone() {
    for name in ["libqueue.lock", "index", "log", "data.mdb", "libqueue.format"] {
        let machine = closed_store();
        let store = machine.open();
        fs::remove_file(machine.file(name)).unwrap();
        machine.advance(Duration::from_millis(100));
        assert_fails(store.stats("jobs"), ErrorKind::Io, name);
    }
}

#[test]
fn a_store_that_nobody_is_writing_can_be_copied_as_files() {
    let (original, copy) = (closed_store(), Machine::new());
    let _idle = original.open();
    for entry in fs::read_dir(original.file("")).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), copy.file("").join(entry.file_name())).unwrap();
    }
    assert_eq!(read_back(&copy).unwrap(), 3);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let machine = closed_store();
    fs::write(machine.file("libqueue.format"), "libqueue store, format 99\n").unwrap();
    assert_fails(machine.try_open(true), ErrorKind::Version, "format 99");
}
