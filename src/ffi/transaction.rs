//! Transactions
//!
//! A transaction gathers enqueues, dequeues and table writes, over any queues, and its commit makes
//! all of them happen or none. It holds no lock: it can stay open for hours and delays nobody.

use super::abi::{New, Shared, boundary, required};
use super::status::{LQ_OK, lq_error, lq_status};
use super::store::{lq_store, opened};
use crate::{Error, Result, Transaction};

/// An open transaction. It may move between threads, and takes one call at a time.
pub struct lq_txn(pub(super) Transaction);

impl lq_txn {
    /// Ends a transaction that was handed over along with a bad argument, at no cost to its messages.
    pub(super) fn abandon(self, fault: Error) -> Error {
        self.0.abandon();
        fault
    }
}

pub fn begun(txn: Option<&mut lq_txn>) -> Result<&mut Transaction> {
    Ok(&mut required(txn, "txn")?.0)
}

/// Begins a transaction.
///
/// Ownership: end `*txn` with lq_commit(), lq_rollback(), lq_rollback_with() or lq_detach().
#[unsafe(no_mangle)]
pub extern "C" fn lq_begin(
    store: Shared<lq_store>,
    txn: New<lq_txn>,
    error: New<lq_error>,
) -> lq_status {
    boundary(error, || txn.make("txn", || Ok(lq_txn(opened(store)?.begin()))))
}

/// Makes everything in the transaction happen, or nothing. After any failure but
/// LQ_UNKNOWN_OUTCOME nothing happened, and its messages are ready again with no attempt counted.
///
/// Ownership: frees `txn`, whatever it returns.
/// Errors: LQ_LOST, LQ_CONFLICT, LQ_FULL, LQ_INTERRUPTED (waiting for room), LQ_UNKNOWN_OUTCOME.
#[unsafe(no_mangle)]
pub extern "C" fn lq_commit(txn: Option<Box<lq_txn>>, error: New<lq_error>) -> lq_status {
    boundary(error, || required(txn, "txn")?.0.commit().map(|()| LQ_OK))
}

/// Forgets the enqueues and writes, and gives each message back to its old place, counting an
/// attempt. No failure leaves a claim stuck. Like any free, it accepts NULL.
///
/// Ownership: frees `txn`, whatever it returns.
#[unsafe(no_mangle)]
pub extern "C" fn lq_rollback(txn: Option<Box<lq_txn>>, error: New<lq_error>) -> lq_status {
    boundary(error, || txn.map_or(Ok(()), |txn| txn.0.rollback()).map(|()| LQ_OK))
}
