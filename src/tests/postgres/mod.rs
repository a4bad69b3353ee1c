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

/// `make soak-postgres` runs all the usual seeds.
#[test]
fn the_store_behaves_like_the_model() {
    model::conform("0..2", || Box::new(Machine::new()));
}
