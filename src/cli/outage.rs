//! Riding out a dropped connection or a server's restart, for the commands that run for days.

use std::time::Duration;

use super::signals::Latch;
use super::terminal::note;
use crate::backend::Backoff;
use crate::sys::random;
use crate::types::{FenceAction, Release};
use crate::{Error, ErrorKind, Receipt, Result, Store, Transaction};

/// How long an outage a remote command's claims outlast, where nobody has chosen a lease.
/// It is also how long they outlast the command, if that is killed.
const REMOTE_LEASE: Duration = Duration::from_secs(600);

/// The lease of a `DurableClaims` on a message of one of `queues`. `None` leaves it to its queue.
pub fn lease_for(
    store: &Store,
    queues: &[String],
    chosen: Option<Duration>,
) -> Result<Option<Duration>> {
    if chosen.is_some() {
        return Ok(chosen);
    }
    let of_queue = |queue: &String| {
        let lease = Some(store.settings(queue)?.lease).filter(|lease| !lease.is_zero());
        Ok(lease.or(store.backend().is_remote().then_some(REMOTE_LEASE)))
    };
    Ok(queues.iter().map(of_queue).collect::<Result<Vec<_>>>()?.into_iter().min().flatten())
}

pub fn is_outage(store: &Store, error: &Error) -> bool {
    store.backend().is_remote()
        && matches!(error.kind(), ErrorKind::Disconnected | ErrorKind::UnknownOutcome)
}

/// Repeats `attempt` for as long as the server cannot be reached, or until `stop` is set.
pub fn persist<T>(
    store: &Store,
    stop: &Latch,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let mut backoff = None;
    loop {
        let error = match attempt() {
            Err(error) if is_outage(store, &error) => error,
            outcome => {
                return outcome.inspect(|_| backoff.iter().for_each(|_| note("connected again")));
            }
        };
        let backoff = backoff.get_or_insert_with(|| {
            note(format_args!("{error}; trying again until it is back"));
            Backoff::default()
        });
        if stop.is_set_within(backoff.next_pause())? {
            return Err(Error::new(ErrorKind::Interrupted, error));
        }
    }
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
            // We choose the receipt, and so can ask about it even if this answer is lost.
            let receipt = Receipt::from_random(random()?);
            match store.backend().detach(&txn.claims(), Some(receipt)) {
                Err(error) if !is_outage(store, &error) => return Err(error),
                _ => txn.forget_claims(),
            }
            txn.adopt(persist(store, stop, || store.backend().resume(receipt))?);
        }
        Ok(Self { txn, stop })
    }

    /// Lets `end` commit or release a transaction that has the claims, as often as it takes.
    /// Whatever it does happens at most once, since the first success ends the claims.
    pub fn settle(mut self, mut end: impl FnMut(Transaction) -> Result<()>) -> Result<()> {
        let mut is_in_doubt = false;
        persist(self.txn.store(), self.stop, || {
            let mut txn = self.txn.sibling();
            txn.adopt(self.txn.claims());
            match end(txn) {
                // Most likely the earlier commit did happen. If not, the message has gone back.
                Err(error) if is_in_doubt && error.kind() == ErrorKind::Lost => Ok(()),
                ended => ended
                    .inspect_err(|error| is_in_doubt |= error.kind() == ErrorKind::UnknownOutcome),
            }
        })?;
        self.txn.forget_claims();
        Ok(())
    }
}

impl Drop for DurableClaims<'_> {
    fn drop(&mut self) {
        let _ = self.txn.give_all_back(Release::UNCOUNTED);
    }
}

/// Commits `txn`, which has one claim. If that is refused or cut short, the claim still stands.
pub fn commit_or_keep(mut txn: Transaction) -> Result<()> {
    if let Some(claim) = txn.claims().pop() {
        txn.forget_claims();
        txn.fence(claim, FenceAction::Consume);
    }
    txn.commit()
}
