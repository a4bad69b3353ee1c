//! Opening makes a whole store, as private as its directory, or touches nothing.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::machine::Machine;
use super::*;

#[test]
fn what_is_not_a_store_is_left_alone() {
    let scratch = tempfile::tempdir().unwrap();
    let log = scratch.path().join("log");
    fs::write(&log, "mine").unwrap();
    assert_fails(Store::open(scratch.path()), ErrorKind::Invalid, "not a libqueue store");
    assert_fails(Store::open(&log), ErrorKind::Invalid, "is a file");
    assert_fails(Store::open(log.join("below")), ErrorKind::Invalid, "is a file");
    assert_fails(Store::open("redis://localhost"), ErrorKind::Invalid, "\"redis\"");
    assert_fails(Store::open(""), ErrorKind::Invalid, "empty");
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
    assert_eq!(fs::read(log).unwrap(), b"mine");
}

#[test]
fn an_interrupted_creation_is_redone() {
    let machine = Machine::new();
    *machine.faults.checkpoints.lock().unwrap() = (1, libc::ENOSPC);
    assert_fails(machine.try_open(true), ErrorKind::Full, "No space");
    assert_eq!(bodies(&machine.open(), "jobs").unwrap().len(), 0);
}

#[test]
fn files_are_private_unless_the_directory_is_not() {
    let scratch = tempfile::tempdir().unwrap();
    let (private, shared) = (scratch.path().join("new/store"), scratch.path().join("shared"));
    fs::create_dir(&shared).unwrap();
    fs::set_permissions(&shared, fs::Permissions::from_mode(0o770)).unwrap();
    let mode = |path: &std::path::Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    for (path, directory_mode, file_mode) in [(private, 0o700, 0o600), (shared, 0o770, 0o660)] {
        Store::open(&path).unwrap();
        assert_eq!(mode(&path), directory_mode);
        let modes: Vec<u32> =
            fs::read_dir(path).unwrap().map(|entry| mode(&entry.unwrap().path())).collect();
        assert_eq!(modes, [file_mode; 5]);
    }
}
