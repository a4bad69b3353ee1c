//! Riding out a dropped connection or a server's restart, for the commands that run for days.

use std::time::{Duration, Instant};

use super::signals::Latch;
use super::terminal::note;
use crate::runtime::outage::{self, at_most_once, detach_surely, is_outage};
use crate::types::Release;
use crate::{Error, Result, Store, Transaction};

/// Repeats `attempt` for as long as the server cannot be reached, or until `stop` is set.
pub fn persist<T>(store: &Store, stop: &Latch, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    outage::persist(|error| is_outage(store, error), || stop.is_set(), &|line| note(line), attempt)
}

/// The same, for a command that only reads, and which any signal may therefore kill.
pub fn persist_for<T>(
    store: &Store,
    patience: Duration,
    attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let began = Instant::now();
    let is_passing = |error: &Error| is_outage(store, error) && began.elapsed() < patience;
    outage::persist(is_passing, || false, &|line| note(line), attempt)
}

/// Claims that outlast an outage. On a remote store they are a receipt's, and last for their lease.
///
/// Dropping it gives them back, with no attempt counted.
pub struct DurableClaims<'a> {
    pub txn: Transaction,
    stop: &'a Latch,
}

impl<'a> DurableClaims<'a> {
    /// Fails with `Lost` if the connection dropped too soon, and the messages have gone back.
    pub fn new(mut txn: Transaction, stop: &'a Latch) -> Result<Self> {
        let store = &txn.store().clone();
        if store.backend().is_remote() {
            let look_up = |receipt| persist(store, stop, || store.backend().resume(receipt));
            let moved = detach_surely(store, &txn.claims(), look_up)?;
            txn.forget_claims();
            txn.adopt(moved);
        }
        Ok(Self { txn, stop })
    }

    /// Lets `end` commit or release a transaction that has the claims, as often as it takes.
    pub fn settle(mut self, end: impl FnMut(Transaction) -> Result<()>) -> Result<()> {
        persist(self.txn.store(), self.stop, at_most_once(&self.txn, end))?;
        self.txn.forget_claims();
        Ok(())
    }
}

impl Drop for DurableClaims<'_> {
    fn drop(&mut self) {
        let _ = self.txn.give_all_back(Release::UNCOUNTED);
    }
}
