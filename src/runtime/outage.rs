//! Waiting out a dropped connection, a server's restart, a busy store or a full disk.

use std::thread;
use std::time::{Duration, Instant};

use crate::backend::Backoff;
use crate::sys::random;
use crate::types::{ClaimKey, Receipt};
use crate::{Error, ErrorKind, Result, Store, Transaction};

const ASK_EVERY: Duration = Duration::from_millis(20);

pub fn is_outage(store: &Store, error: &Error) -> bool {
    store.backend().is_remote()
        && matches!(error.kind(), ErrorKind::Disconnected | ErrorKind::UnknownOutcome)
}

/// Whether `error` is the store's own trouble, and likely to end by itself.
pub fn will_pass(store: &Store, error: &Error) -> bool {
    is_outage(store, error) || error.kind() == ErrorKind::Busy || error.is_disk_full()
}

/// Repeats `attempt` for as long as it fails with what `is_passing`. If the caller `gives_up`
/// meanwhile, the last error becomes an `Interrupted`.
pub fn persist<T>(
    is_passing: impl Fn(&Error) -> bool,
    gives_up: impl Fn() -> bool,
    log: &dyn Fn(&str),
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let (mut backoff, mut recovery) = (Backoff::default(), None);
    loop {
        let error = match attempt() {
            Err(error) if is_passing(&error) => error,
            outcome => return outcome.inspect(|_| recovery.into_iter().for_each(log)),
        };
        if recovery.is_none() {
            log(&format!("{error}; trying again until it is back"));
            let is_local = matches!(error.kind(), ErrorKind::Busy | ErrorKind::Full);
            recovery = Some(if is_local { "the store works again" } else { "connected again" });
        }
        let until = Instant::now() + backoff.next_pause();
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            if gives_up() {
                return Err(Error::new(ErrorKind::Interrupted, error));
            }
            thread::sleep(left.min(ASK_EVERY));
        }
    }
}

/// Moves remote claims to a new receipt, and gives their new keys. `look_up` must wait out an outage.
///
/// Fails with `Lost` if the connection dropped too soon, and the messages have gone back.
pub fn detach_surely(
    store: &Store,
    claims: &[ClaimKey],
    look_up: impl FnOnce(Receipt) -> Result<Vec<ClaimKey>>,
) -> Result<Vec<ClaimKey>> {
    // We choose the receipt, and so can ask about it even if this answer is lost.
    let receipt = Receipt::from_random(random()?);
    match store.backend().detach(claims, Some(receipt)) {
        Err(error) if !is_outage(store, &error) => Err(error),
        _ => look_up(receipt),
    }
}

/// Makes an attempt for `persist` that lets `end` commit or release the claims of `holder`. Whatever
/// that does happens at most once, since the first success ends the claims.
pub fn at_most_once(
    holder: &Transaction,
    mut end: impl FnMut(Transaction) -> Result<()>,
) -> impl FnMut() -> Result<()> {
    let mut is_in_doubt = false;
    move || {
        let mut txn = holder.sibling();
        txn.adopt(holder.claims());
        match end(txn) {
            // Most likely the earlier commit did happen. If not, the message has gone back.
            Err(error) if is_in_doubt && error.kind() == ErrorKind::Lost => Ok(()),
            ended => {
                ended.inspect_err(|error| is_in_doubt |= error.kind() == ErrorKind::UnknownOutcome)
            }
        }
    }
}
