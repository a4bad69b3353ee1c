//! The backend for PostgreSQL, on a real server.

#[expect(clippy::duplicate_mod, reason = "the same tests, on another kind of machine")]
#[path = "../jobs.rs"]
mod jobs;
#[expect(clippy::duplicate_mod, reason = "the same tests, on another kind of machine")]
#[path = "../journal.rs"]
mod journal;
mod machine;

use machine::Machine;

use super::*;

/// `make test-matrix` runs all the usual seeds, on the oldest and the newest server.
#[test]
fn the_store_behaves_like_the_model() {
    model::conform("0..2", || Box::new(Machine::new()));
}
