//! The remote backend, with its server in this process.

mod calls;
#[expect(clippy::duplicate_mod, reason = "the same tests, on another kind of machine")]
#[path = "../journal.rs"]
mod journal;
mod machine;
mod runs;

pub use machine::Machine;

use super::*;
