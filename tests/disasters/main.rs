//! Nothing is lost to power cuts, kills, failing disks or damage. `make soak` runs these at length.

mod damage;
mod disk;
mod faults;
mod guest;
mod kills;
mod ledger;
mod limits;
mod power_cuts;
#[path = "../support/stage.rs"]
mod stage;
mod structure;
#[path = "../support/mod.rs"]
mod support;
mod syscalls;

use std::path::Path;
use std::process::{Command, Output};

use tempfile::TempDir;

/// How often to do something.
fn times(in_ci: usize, in_a_soak: usize) -> usize {
    if std::env::var_os("LQ_SOAK").is_some() { in_a_soak } else { in_ci }
}

/// For stores that are made by the thousand, and need no real disk.
fn in_memory() -> TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

fn lq(store: &Path, arguments: &[&str]) -> Output {
    let mut lq = Command::new(env!("CARGO_BIN_EXE_lq"));
    lq.arg("--store").arg(store).args(arguments).output().unwrap()
}

#[track_caller]
fn assert_passes_check(store: &Path) {
    let Output { status, stdout, stderr } = lq(store, &["check"]);
    assert!(status.success(), "{}", String::from_utf8_lossy(&[stdout, stderr].concat()));
}
