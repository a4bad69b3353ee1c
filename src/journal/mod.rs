//! The activity journal: runs that resume where they were killed. Built on transactions alone.
//!
//! After every commit:
//!
//! 1. A run that can go on has exactly one message, and owning the run is a claim on it. Parked, the
//!    message is delayed; blocked, it is a dead letter. So takeover, fencing and timers are the queue's.
//! 2. Only the owner writes steps, in commits that its claim fences. They are numbered from 1 with no
//!    gap, and only the last can lack an outcome.
//! 3. Whoever ends a wait rewrites the run's record, which the owner reads before it parks. One of
//!    the two commits therefore sees the other, and no wake-up is lost.

mod canonical;
mod control;
mod inspect;
mod layout;
mod lifecycle;
mod message;
mod replay;
mod run;
mod steps;
mod value;
mod waits;
mod worker;

pub use inspect::{RunFilter, RunInfo, RunState, StepInfo};
pub use run::Run;
pub use steps::StepOptions;
pub use value::{Encoding, Outcome, Value};
pub use worker::{Taken, Worker};

use crate::error::{ErrorKind, Result};
use crate::{Store, Transaction};

/// Commits what `change` does to a new transaction, starting over for as long as others are quicker.
fn atomically<T>(
    store: &Store,
    mut change: impl FnMut(&mut Transaction) -> Result<T>,
) -> Result<T> {
    loop {
        let mut txn = store.begin();
        let answer = change(&mut txn)?;
        match txn.commit() {
            Err(error) if error.kind() == ErrorKind::Conflict => {}
            committed => return committed.map(|()| answer),
        }
    }
}
