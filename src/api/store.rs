//! The handle on a store, and all that can be done without a transaction.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use once_cell::race::OnceBox;

use super::watch::Watches;
use super::{EnqueueOptions, OpenOptions, Transaction, Watch};
use crate::backend::{Backend, Connection, Ids, PerProcess, check_backup_destination};
use crate::error::{Error, Result};
use crate::types::limits::{check_queue_name, check_users_queue};
use crate::types::{
    Claim, Cursor, Disposal, Filter, MessageId, Page, Receipt, Setting, SettingChange, Settings,
    Stats,
};

/// A handle on a store. Clones share it, and any thread may use it, as may a forked child.
///
/// It closes when the last clone, transaction and watch are dropped.
#[derive(Clone)]
pub struct Store(Arc<Handle>);

struct Handle {
    backend: Box<dyn Backend>,
    ids: PerProcess<OnceBox<Ids>>,
    interrupts: AtomicU64,
    interrupt_check: Option<fn() -> bool>,
    watches: Watches,
    /// A store never goes back to format 1.
    is_known_extensible: AtomicBool,
    listed_queue_seen: AtomicU64,
    has_manual_clock: bool,
}

impl Store {
    /// Opens the store in the directory `location`, which is created if it is missing, or the one
    /// at a `unix:`, `tcp://`, `ssh://` or `postgres://` address.
    /// [`OpenOptions`] has the other ways to open one.
    pub fn open(location: impl AsRef<Path>) -> Result<Self> {
        OpenOptions::new().open(location)
    }

    #[cfg(test)]
    pub(crate) fn on(backend: Box<dyn Backend>, interrupt_check: Option<fn() -> bool>) -> Self {
        Self::with_clock(backend, interrupt_check, false)
    }

    pub(super) fn with_clock(
        backend: Box<dyn Backend>,
        interrupt_check: Option<fn() -> bool>,
        has_manual_clock: bool,
    ) -> Self {
        let (interrupts, watches, is_known_extensible, listed_queue_seen) = Default::default();
        Self(Arc::new(Handle {
            backend,
            ids: PerProcess::new(OnceBox::new()),
            interrupts,
            interrupt_check,
            watches,
            is_known_extensible,
            listed_queue_seen,
            has_manual_clock,
        }))
    }

    /// Where the store is, in a form that opens it from any directory.
    pub fn location(&self) -> &Path {
        self.backend().location()
    }

    /// The location with its password, if it was given one, for a process that is to open it too.
    #[doc(hidden)]
    pub fn location_for_a_child(&self) -> &Path {
        self.backend().location_for_a_child()
    }

    pub(crate) fn new_id(&self) -> Result<MessageId> {
        let ids =
            self.0.ids.ours(|| Ok(OnceBox::new()))?.get_or_try_init(|| Ids::new().map(Box::new))?;
        Ok(ids.next(self.backend().now()))
    }

    pub(super) fn interrupt_check(&self) -> Option<fn() -> bool> {
        self.0.interrupt_check
    }

    /// Then no wait ends by itself.
    pub(crate) fn has_manual_clock(&self) -> bool {
        self.0.has_manual_clock
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.0.backend
    }

    /// Whether the store can hold what release 0.1.0 does not know.
    pub(crate) fn is_extensible(&self) -> Result<bool> {
        let is_known = &self.0.is_known_extensible;
        if !is_known.load(SeqCst) && self.backend().is_extensible()? {
            is_known.store(true, SeqCst);
        }
        Ok(is_known.load(SeqCst))
    }

    /// Fails with `Version`, naming `what`, unless the store is extensible.
    pub(crate) fn require_extensible(&self, what: &str) -> Result<()> {
        if self.is_extensible()? { Ok(()) } else { Err(self.backend().why_not_extensible(what)) }
    }

    /// A digest of the queue of runs that was last found listed, and of when.
    pub(crate) fn listed_queue_seen(&self) -> &AtomicU64 {
        &self.0.listed_queue_seen
    }

    pub(super) fn watches(&self) -> &Watches {
        &self.0.watches
    }

    pub(super) fn interrupts(&self) -> u64 {
        self.0.interrupts.load(SeqCst)
    }

    /// Begins a transaction. It holds no lock, and can stay open for as long as you like.
    pub fn begin(&self) -> Transaction {
        Transaction::new(self.clone())
    }

    /// A handle whose commits are part of the transaction that is open on the application's
    /// `connection`. It can enqueue, start and signal, and take nothing.
    #[doc(hidden)]
    pub fn within(&self, connection: Box<dyn Connection>) -> Result<Self> {
        let backend = self.backend().within(connection)?;
        Ok(Self::with_clock(backend, self.interrupt_check(), self.has_manual_clock()))
    }

    /// Enqueues one message in a transaction of its own.
    pub fn enqueue(
        &self,
        queue: &str,
        body: impl AsRef<[u8]>,
        options: &EnqueueOptions,
    ) -> Result<MessageId> {
        let mut txn = self.begin();
        let id = txn.enqueue(queue, body, options)?;
        txn.commit().map(|()| id)
    }

    /// Begins a transaction that holds the claims of `receipt`.
    ///
    /// Like any other, it rolls back if it is dropped: [`detach`](Transaction::detach) it to leave
    /// the receipt as it is. Fails with `Lost` if the receipt holds nothing.
    pub fn resume(&self, receipt: Receipt) -> Result<Transaction> {
        let claims = self.backend().resume(receipt)?;
        Ok(Transaction::resumed(self.clone(), receipt, claims))
    }

    /// Ends the present or the next wait of each transaction that is open on this handle, with
    /// `Interrupted`. Transactions begun later are not affected. Safe in a signal handler.
    pub fn interrupt(&self) {
        self.0.interrupts.fetch_add(1, SeqCst);
        self.backend().wake_waiters();
    }

    /// Makes a file descriptor that is readable while one of `queues` has a ready message.
    pub fn watch(&self, queues: &[&str]) -> Result<Watch> {
        if queues.is_empty() {
            return Err(Error::invalid("a watch needs at least one queue"));
        }
        queues.iter().try_for_each(|queue| check_queue_name(queue))?;
        Watch::start(self.clone(), queues)
    }

    /// Counts the messages of `queue`, in constant time. One that does not exist has none.
    pub fn stats(&self, queue: &str) -> Result<Stats> {
        check_queue_name(queue)?;
        self.backend().stats(queue)
    }

    /// How long ago the oldest ready message entered `queue`. Costs a look-up for each priority.
    pub fn oldest_age(&self, queue: &str) -> Result<Option<Duration>> {
        check_queue_name(queue)?;
        self.backend().oldest_age(queue)
    }

    /// The settings in force for `queue`.
    pub fn settings(&self, queue: &str) -> Result<Settings> {
        check_queue_name(queue)?;
        self.backend().settings(queue)
    }

    /// Changes some settings of `queue`, all or none, and creates it if need be.
    pub fn configure(&self, queue: &str, settings: &[Setting]) -> Result<()> {
        let changes: Vec<SettingChange> = settings.iter().map(|&setting| setting.into()).collect();
        self.change_settings(queue, &changes)
    }

    /// Like [`configure`](Self::configure), for any setting: each is a name and a value as
    /// `lq config` takes them, such as `("backoff", "1m30s")` or `("lease", "default")`.
    pub fn configure_by_name(&self, queue: &str, settings: &[(&str, &str)]) -> Result<()> {
        let changes = settings.iter().map(|(name, value)| SettingChange::parse(name, value));
        self.change_settings(queue, &changes.collect::<Result<Vec<_>>>()?)
    }

    pub(crate) fn change_settings(&self, queue: &str, changes: &[SettingChange]) -> Result<()> {
        check_users_queue(queue)?;
        self.backend().configure(queue, &SettingChange::without_reports(changes))
    }

    /// Brings a store that an older libqueue made to the newest format, which that one cannot open.
    /// It is safe to kill, and does nothing if the store has that format already.
    ///
    /// Fails with `Conflict` while any other handle has the store open.
    pub fn upgrade(&self) -> Result<()> {
        self.backend().upgrade()
    }

    /// Copies the store as it was at one moment to `destination`, a new or an empty directory,
    /// while others go on using it. The copy is itself a store. A remote store refuses.
    pub fn backup(&self, destination: impl AsRef<Path>) -> Result<()> {
        check_backup_destination(destination.as_ref())?;
        self.begin().interruptibly(|stop| self.backend().backup(destination.as_ref(), stop))
    }

    /// Gives back the disk space that the store no longer needs, while others go on using it. It
    /// needs room for a second copy of what the store holds, and is safe to kill. A remote store refuses.
    pub fn compact(&self) -> Result<()> {
        self.begin().interruptibly(|stop| self.backend().compact(stop))
    }

    /// The names of the queues, in order. A queue exists once it is enqueued on or configured.
    pub fn queues(&self) -> Result<Vec<String>> {
        self.backend().queues()
    }

    /// The names of the tables that have rows, in order.
    pub fn tables(&self) -> Result<Vec<String>> {
        self.backend().tables()
    }

    /// Who holds what, the oldest claim first.
    pub fn claims(&self) -> Result<Vec<Claim>> {
        let mut claims = self.backend().claims()?;
        claims.sort_by_key(|claim| claim.claimed_at);
        Ok(claims)
    }

    /// Reads up to `limit` unclaimed messages that pass `filter`, and claims nothing.
    ///
    /// `from` is the `next` of the page before. A page is cut short once it holds 16 MiB.
    pub fn peek(
        &self,
        queue: &str,
        filter: &Filter,
        from: Option<Cursor>,
        limit: usize,
    ) -> Result<Page> {
        check_queue_name(queue)?;
        filter.check()?;
        self.backend().peek(queue, filter, from.unwrap_or_default(), limit)
    }

    /// Moves the unclaimed messages that pass `filter` to the end of `to`, in order, and says how
    /// many. They start again at attempt 1, and dead letters lose their `lq.reason`.
    ///
    /// It goes in steps, so others keep working, and a failure leaves the earlier steps done.
    pub fn move_messages(
        &self,
        from: &str,
        to: &str,
        filter: &Filter,
        limit: Option<u64>,
    ) -> Result<u64> {
        check_users_queue(to)?;
        if from == to {
            return Err(Error::invalid(format_args!("cannot move messages from {to:?} to itself")));
        }
        self.transfer(from, filter, Disposal::MoveTo(to), limit)
    }

    /// Deletes the unclaimed messages that pass `filter`, in steps, and says how many.
    pub fn purge(&self, queue: &str, filter: &Filter) -> Result<u64> {
        self.transfer(queue, filter, Disposal::Delete, None)
    }

    /// Deletes `queue` with its messages, settings and dedup keys, and says how many messages it
    /// held. Fails with `Conflict` while one is claimed. Its dead queue stays.
    pub fn remove(&self, queue: &str) -> Result<u64> {
        self.remove_queue(queue, true)
    }

    /// Unless it `purges`, this fails with `Conflict` if the queue holds a message.
    pub(crate) fn remove_queue(&self, queue: &str, purges: bool) -> Result<u64> {
        check_users_queue(queue)?;
        self.backend().remove(queue, purges)
    }

    pub(crate) fn transfer(
        &self,
        from: &str,
        filter: &Filter,
        to: Disposal,
        limit: Option<u64>,
    ) -> Result<u64> {
        check_users_queue(from)?;
        filter.check()?;
        self.backend().transfer(from, filter, to, limit.unwrap_or(u64::MAX))
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Store").field(&self.location()).finish()
    }
}
