//! Where names live: a view's own `/queues`, in which each commits by itself, or one transaction.
//!
//! Claims and commits are made outside the scope's lock, so that its users can share a sync.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::mtime::Mtime;
use super::operation::{Dequeued, Draft, Key, Operation, Part};
use super::tables::{self, Tables};
use super::{Errno, MISSING, Quota, Result, STALE, Share, serial, text};
use crate::mutex::lock;
use crate::types::limits::check_queue_name;
use crate::{DequeueOptions, Filter, Message, Receipt, Store, Transaction};

/// How long the mark of something that expired is kept.
pub const MARK_LIFETIME: Duration = Duration::from_secs(24 * 3600);

pub struct Scope {
    pub id: u64,
    pub store: Store,
    pub quota: Arc<Quota>,
    pub is_transaction: bool,
    /// When what is pending last changed.
    pub mtime: Mtime,
    /// `None` once the transaction has ended.
    pending: Mutex<Option<Pending>>,
}

/// All but the first field are for a transaction alone.
pub struct Pending {
    pub named: BTreeMap<Key, Operation>,
    /// Those whose names `commit/N` has freed, in that order.
    unnamed: Vec<(Key, Operation)>,
    pub queues: BTreeMap<String, Share>,
    tables: Tables,
    touched_at: Instant,
    /// The shortest of its queues'.
    lease: Option<Duration>,
}

impl Scope {
    pub fn new(store: Store, quota: Arc<Quota>, is_transaction: bool) -> Arc<Self> {
        let (named, unnamed, queues, lease) = Default::default();
        let (tables, touched_at) = (Tables::new(&store, &quota), Instant::now());
        let pending = Pending { named, unnamed, queues, tables, touched_at, lease };
        let (mtime, pending) = (Mtime::now(), Some(pending).into());
        Arc::new(Self { id: serial(), store, quota, is_transaction, mtime, pending })
    }

    pub fn look<T>(&self, look: impl FnOnce(&mut Pending) -> Result<T>) -> Result<T> {
        look(lock(&self.pending).as_mut().ok_or(STALE)?)
    }

    /// Like `look`, and puts off the transaction's expiry.
    fn change<T>(&self, change: impl FnOnce(&mut Pending) -> Result<T>) -> Result<T> {
        self.look(|pending| {
            pending.touched_at = Instant::now();
            change(pending).inspect(|_| self.mtime.touch())
        })
    }

    pub fn with<T>(&self, key: &Key, act: impl FnOnce(&mut Operation) -> Result<T>) -> Result<T> {
        self.look(|pending| act(pending.named.get_mut(key).ok_or(MISSING)?))
    }

    /// Changes the operation of `key`, and forgets it if that leaves nothing of it.
    pub fn edit<T>(&self, key: &Key, act: impl FnOnce(&mut Operation) -> Result<T>) -> Result<T> {
        self.change(|pending| pending.edit(key, act))
    }

    fn lease_of(&self, queue: &str) -> Result<Duration> {
        let lease = self.store.settings(queue)?.lease;
        Ok(if lease.is_zero() { Duration::from_micros(Receipt::DEFAULT_LEASE) } else { lease })
    }

    /// Creates `queue` if need be, and shows it in this scope.
    pub fn open_queue(&self, queue: &str) -> Result<()> {
        check_queue_name(queue)?;
        if !self.store.backend().has_queue(queue)? {
            self.store.configure(queue, &[])?;
        } else if !self.is_transaction {
            return Err(Errno(libc::EEXIST));
        }
        let lease = self.lease_of(queue)?;
        self.change(|pending| {
            if self.is_transaction {
                pending.queues.insert(queue.into(), self.quota.take(0)?);
                pending.lease = Some(lease.min(pending.lease.unwrap_or(lease)));
            }
            Ok(())
        })
    }

    pub fn draft(&self, key: &Key, filter: &Filter) -> Result<()> {
        let mut draft = Draft::new(&self.store, key, text::tags_of(filter)?, &self.quota)?;
        let lease = self.lease_of(&key.queue)?;
        self.change(|pending| {
            let backup = pending.named.get_mut(&key.of_backup()).map(|it| it.draft.get());
            if let Some(Ok(backup @ Draft { is_backup: true, .. })) = backup {
                draft.inherit_options(backup)?;
            }
            let part = &mut pending.open(key, lease, &self.quota)?.draft;
            if part.get().is_ok() {
                return Err(Errno(libc::EEXIST));
            }
            *part = Part::Present(draft);
            Ok(())
        })
    }

    /// Gives a draft another name. One that replaces another, as an editor's does, gets its options.
    pub fn rename(&self, from: &Key, to: &Key) -> Result<()> {
        self.change(|pending| {
            let lease =
                pending.edit(from, |from| from.draft.get().map(drop).map(|()| from.lease))?;
            pending.open(to, lease, &self.quota)?;
            let draft = pending.edit(from, |from| from.draft.take())?;
            match &mut pending.open(to, lease, &self.quota)?.draft {
                Part::Present(replaced) => replaced.body = draft.body,
                vacant => {
                    *vacant = Part::Present(Draft { is_backup: *to == from.of_backup(), ..draft })
                }
            }
            Ok(())
        })
    }

    /// Claims the next match, or with `all`, every one.
    pub fn dequeue(&self, key: &Key, filter: &Filter, all: bool) -> Result<()> {
        let (lease, limit) = (self.lease_of(&key.queue)?, if all { usize::MAX } else { 1 });
        let mut txn = self.store.begin();
        let messages = txn.dequeue_many(
            &key.queue,
            1,
            limit,
            DequeueOptions::with_filter(filter.clone()).lease(lease),
        )?;
        self.hold(txn, [(key.clone(), messages)], lease, all)
    }

    /// Claims one message of each queue, each under the name of its id.
    pub fn join(&self, tag: &str, queues: &[&str]) -> Result<()> {
        let leases: Result<Vec<_>> = queues.iter().map(|queue| self.lease_of(queue)).collect();
        let lease = leases?.into_iter().min().unwrap_or(Duration::MAX);
        let mut txn = self.store.begin();
        let joined = txn.join(queues, tag, DequeueOptions::new().lease(lease))?;
        let messages = joined.ok_or(Errno(libc::ENODATA))?;
        let key =
            |message: &Message| Key { queue: message.queue.clone(), name: message.id.to_string() };
        self.hold(txn, messages.into_iter().map(|it| (key(&it), vec![it])), lease, false)?;
        queues.iter().try_for_each(|queue| self.open_queue(queue))
    }

    /// Files all the claims of `txn` under their keys, or gives them all back.
    fn hold(
        &self,
        mut txn: Transaction,
        claimed: impl IntoIterator<Item = (Key, Vec<Message>)>,
        lease: Duration,
        is_folder: bool,
    ) -> Result<()> {
        let mut filed = Vec::new();
        let held = self.change(|pending| {
            claimed.into_iter().try_for_each(|(key, messages)| {
                if messages.is_empty() {
                    return Err(Errno(libc::ENODATA));
                }
                pending.open(&key, lease, &self.quota)?;
                pending.edit(&key, |operation| {
                    if operation.dequeued.get().is_ok() {
                        return Err(Errno(libc::EEXIST));
                    }
                    let dequeued = Dequeued::new(&mut txn, messages, is_folder, &self.quota)?;
                    operation.dequeued = Part::Present(dequeued);
                    Ok(())
                })?;
                filed.push(key);
                Ok(())
            })
        });
        held.inspect_err(|_| {
            let unfile = |key| self.edit(key, |operation| operation.dequeued.take()).ok();
            filed
                .iter()
                .filter_map(unfile)
                .map(|dequeued| dequeued.txn)
                .chain([txn])
                .for_each(Transaction::abandon);
        })
    }

    pub fn extend(&self, key: &Key) -> Result<()> {
        self.edit(key, |operation| match &mut operation.dequeued {
            Part::Expired => Err(STALE),
            dequeued => Ok(dequeued.get()?.txn.extend(None)?),
        })
    }

    pub fn roll_back(&self, key: &Key) -> Result<()> {
        self.change(|pending| pending.named.remove(key).ok_or(MISSING)).map(drop)
    }

    pub fn commit(&self, key: &Key) -> Result<()> {
        let take = |pending: &mut Pending| pending.named.remove_entry(key).ok_or(MISSING);
        if self.is_transaction {
            return self.change(|pending| {
                let (key, mut operation) = take(pending)?;
                operation.seal();
                pending.unnamed.push((key, operation));
                Ok(())
            });
        }
        let committed = commit(Tables::new(&self.store, &self.quota), vec![self.change(take)?]);
        if committed == Err(STALE) {
            // The kernel tries again after this error. A blank operation gives it the same one.
            self.change(|pending| pending.open(key, Duration::ZERO, &self.quota).map(drop))?;
        }
        committed
    }

    /// Reads tables: as the transaction sees them, or outside one, as they are.
    pub fn read_tables<T>(&self, read: impl FnOnce(&mut Tables) -> Result<T>) -> Result<T> {
        match self.is_transaction {
            true => self.look(|pending| read(&mut pending.tables)),
            false => read(&mut Tables::new(&self.store, &self.quota)),
        }
    }

    pub fn write_tables<T>(&self, write: impl FnOnce(&mut Tables) -> Result<T>) -> Result<T> {
        match self.is_transaction {
            true => self.change(|pending| write(&mut pending.tables)),
            false => Err(Errno(libc::EROFS)),
        }
    }

    /// Ends the transaction. Dropping the result rolls it back.
    pub fn end(&self) -> Result<Pending> {
        lock(&self.pending).take().ok_or(STALE)
    }

    /// Ends what has been left alone for its lease, and says whether that was all of a transaction.
    pub fn expire(&self) -> bool {
        let mut pending = lock(&self.pending);
        if self.is_transaction {
            return pending.take_if(|pending| pending.has_expired()).is_some();
        }
        pending.iter_mut().for_each(|pending| {
            pending.named.retain(|_, operation| {
                let overdue = operation.idle_time().checked_sub(operation.lease);
                if overdue.is_some() && operation.expire() {
                    self.mtime.touch();
                }
                overdue.is_none_or(|by| by < MARK_LIFETIME)
            });
        });
        false
    }
}

impl Pending {
    /// The operation of `key`, begun if need be.
    fn open(&mut self, key: &Key, lease: Duration, quota: &Arc<Quota>) -> Result<&mut Operation> {
        let operation = match self.named.entry(key.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Operation::new(lease, quota)?),
        };
        (operation.touched_at, operation.lease) = (Instant::now(), lease);
        Ok(operation)
    }

    fn edit<T>(&mut self, key: &Key, act: impl FnOnce(&mut Operation) -> Result<T>) -> Result<T> {
        let operation = self.named.get_mut(key).ok_or(MISSING)?;
        operation.touched_at = Instant::now();
        let outcome = act(operation);
        if operation.is_blank() {
            self.named.remove(key);
        }
        outcome
    }

    fn has_expired(&self) -> bool {
        let lease = self.lease.unwrap_or(Duration::from_micros(Receipt::DEFAULT_LEASE));
        self.touched_at.elapsed() > lease
            && self.named.values().all(|operation| operation.idle_time() > lease)
            && self.tables.written().all(|value| value.changed_at().elapsed() > lease)
    }

    /// Commits a whole transaction.
    pub fn commit(self) -> Result<()> {
        let (mut named, mut operations) = (Vec::from_iter(self.named), self.unnamed);
        named.sort_by_key(|(_, operation)| operation.serial);
        operations.extend(named);
        commit(self.tables, operations)
    }
}

/// Commits everything, or gives every claim back.
fn commit(tables: Tables, mut operations: Vec<(Key, Operation)>) -> Result<()> {
    let Tables { mut txn, rows, .. } = tables;
    let added = (operations.iter_mut())
        .try_for_each(|(key, operation)| operation.add_to(key, &mut txn))
        .and_then(|()| rows.into_iter().try_for_each(|row| tables::write(&mut txn, row)));
    if let Err(errno) = added {
        operations.into_iter().for_each(|(_, operation)| operation.abandon());
        txn.abandon();
        return Err(errno);
    }
    Ok(txn.commit()?)
}
