//! What the API needs of a store, wherever it is. Each call is complete in itself, so that a
//! transaction holds nothing between calls but its claims.

mod backoff;
pub(crate) mod driver;
mod ids;
mod local;
mod location;
mod lookouts;
mod per_process;
#[cfg(feature = "postgres")]
pub mod postgres;
pub mod remote;
mod upkeep;

use std::path::Path;
use std::time::Duration;

pub use backoff::Backoff;
pub use local::Local;
pub use location::{check_backup_destination, connect};
pub use upkeep::Upkeep;
pub use {ids::Ids, per_process::PerProcess};
#[cfg(feature = "cli")]
pub use {
    location::{Whereabouts, whereabouts},
    upkeep::Exported,
};

use crate::error::{Error, ErrorKind, Result};
use crate::types::{
    Address, Claim, ClaimKey, ClaimRequest, Commit, Committed, Cursor, Disposal, Filter, KeyRange,
    Message, Micros, Observation, Page, Place, Receipt, Release, Row, SettingChange, Settings,
    Stats, Stop, Tether,
};

/// When a store that is missing is made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Create {
    AtOnce,
    /// At the first call that adds something or waits. Until then it answers as an empty one.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    WhenNeeded,
}

/// The rules of queues and tables. `tests/model` is the suite that each backend must pass.
pub trait Backend: Upkeep + Send + Sync {
    /// It has no password in it.
    fn location(&self) -> &Path;

    /// The location with its password, if it was given one, for a process that is to open the store too.
    fn location_for_a_child(&self) -> &Path {
        self.location()
    }

    /// Whether claims depend on a connection, which can drop while this process lives.
    fn is_remote(&self) -> bool;

    /// Fails if this handle could never hold a claim.
    fn check_can_claim(&self) -> Result<()> {
        Ok(())
    }

    /// The store's wall clock.
    fn now(&self) -> Micros;

    /// Claims all that `request` wants, or after `wait`, nothing.
    fn claim(&self, request: &ClaimRequest, wait: Duration, stop: Stop) -> Result<Vec<Message>>;

    /// Whatever this returns, the commit's claims are no longer held. Its fence is not one of them.
    fn commit(&self, commit: Commit, stop: Stop) -> Result<Committed>;

    /// Commits, and claims what `next` wants if that is ready and costs no second round trip.
    /// An error is always the commit's.
    fn commit_and_claim(
        &self,
        commit: Commit,
        _next: &ClaimRequest,
        stop: Stop,
    ) -> Result<Vec<Message>> {
        self.commit(commit, stop).map(|_| Vec::new())
    }

    /// Whatever this returns, the claims are no longer held by this process.
    fn release(&self, claims: &[ClaimKey], release: Release) -> Result<()>;

    fn extend(&self, claims: &[ClaimKey], lease: Option<Micros>) -> Result<()>;

    /// Hands `claims` to `receipt`, or to a new one.
    fn detach(&self, claims: &[ClaimKey], receipt: Option<Receipt>) -> Result<Receipt>;

    /// Makes a claim outlast its server, under a receipt, though not its process. Calling it again
    /// renews the lease, and after a reconnection ties the claim to the new connection.
    ///
    /// Gives the length of the lease. `None` means that the claim stays as it is.
    fn tether(&self, _request: &Tether) -> Result<Option<Micros>> {
        Ok(None)
    }

    fn resume(&self, receipt: Receipt) -> Result<Vec<ClaimKey>>;

    fn claimed_messages(&self, claims: &[ClaimKey]) -> Result<Vec<Message>>;

    /// Some of the first `limit` rows of `range`. The observation's range says how far they reach.
    fn read_rows(
        &self,
        table: &str,
        range: &KeyRange,
        limit: usize,
    ) -> Result<(Vec<Row>, Observation)>;

    /// Like `read_rows`, and need not wait for the disk. It is for rows that matter only once a later
    /// commit has been confirmed, which confirms them too.
    fn read_rows_unconfirmed(
        &self,
        table: &str,
        range: &KeyRange,
        limit: usize,
    ) -> Result<(Vec<Row>, Observation)> {
        self.read_rows(table, range, limit)
    }

    /// Returns once the one row that was `seen` may have changed, or after `wait`.
    fn await_row(&self, seen: &Observation, wait: Duration, stop: Stop) -> Result<()>;

    /// Where a message is, unless it is claimed or gone.
    fn locate(&self, address: &Address) -> Result<Option<Place>>;

    /// Whether one of `queues` has a ready message, once the answer is no longer `known`.
    fn await_readiness(&self, queues: &[&str], known: Option<bool>, stop: Stop) -> Result<bool>;

    /// Returns once a ready message of `queue` passes `filter`, or after `wait`.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    fn await_match(&self, queue: &str, filter: &Filter, wait: Duration, stop: Stop) -> Result<()>;

    /// The same store, whose commits and reads of tables go through the application's `connection`,
    /// and so are part of its transaction.
    fn within(&self, _connection: Box<dyn Connection>) -> Result<Box<dyn Backend>> {
        Err(Error::invalid(format_args!(
            "the store {:?} is not in PostgreSQL, so it cannot commit on a connection to that; \
             commit it after the database's transaction",
            self.location()
        )))
    }

    /// Whether this is what `within` has given.
    fn is_a_guest(&self) -> bool {
        false
    }

    /// Makes every wait ask its `Stop` again. Safe in a signal handler.
    fn wake_waiters(&self);

    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    fn has_queue(&self, queue: &str) -> Result<bool>;

    fn stats(&self, queue: &str) -> Result<Stats>;

    fn oldest_age(&self, queue: &str) -> Result<Option<Duration>>;

    fn settings(&self, queue: &str) -> Result<Settings>;

    fn configure(&self, queue: &str, changes: &[SettingChange]) -> Result<()>;

    fn queues(&self) -> Result<Vec<String>>;

    fn tables(&self) -> Result<Vec<String>>;

    fn claims(&self) -> Result<Vec<Claim>>;

    fn peek(&self, queue: &str, filter: &Filter, from: Cursor, limit: usize) -> Result<Page>;

    /// Moves or purges at most `limit` messages, and says how many.
    fn transfer(&self, queue: &str, filter: &Filter, to: Disposal, limit: u64) -> Result<u64>;

    /// Forgets a queue, which must be empty unless this `purges` it. Says how many messages it held.
    fn remove(&self, queue: &str, purges: bool) -> Result<u64>;
}

/// An application's connection to PostgreSQL, by whatever driver.
pub trait Connection: Send + Sync {
    /// Runs a statement that gives one text, or null. If it has `parameters`, it has a `%s` for each.
    /// After a failure of the driver, which this must keep for its caller, it gives `None`.
    fn query(
        &self,
        statement: &str,
        parameters: Option<(&str, &[Vec<u8>])>,
    ) -> Option<Option<String>>;
}

/// Says of a commit that failed after it may have reached the log that it is in doubt.
fn in_doubt(cause: Error) -> Error {
    let message = format_args!("the commit may or may not have happened: {cause}");
    Error::new(ErrorKind::UnknownOutcome, message)
}

fn interrupted() -> Error {
    Error::new(ErrorKind::Interrupted, "the wait was interrupted")
}
