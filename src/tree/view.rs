//! One set of pending names and transactions.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::mtime::{Mtime, StoreMtimes};
use super::scope::{MARK_LIFETIME, Scope};
use super::{Errno, MISSING, Quota, Result, STALE, Share};
use crate::Store;
use crate::mutex::lock;

pub struct View {
    pub(super) top: Arc<Scope>,
    transactions: Mutex<BTreeMap<String, (Standing, Share)>>,
    /// When a transaction last began or ended.
    pub(super) mtime: Mtime,
    pub(super) store_mtimes: Arc<StoreMtimes>,
}

enum Standing {
    Open(Arc<Scope>),
    /// Its owner has yet to learn of it, and must not begin it again by `mkdir -p`.
    Expired(Instant),
    /// Its commit has failed with `ESTALE`, after which the kernel tries again.
    Lost(Instant),
}

impl View {
    pub(super) fn new(store: Store, quota: Arc<Quota>, store_mtimes: Arc<StoreMtimes>) -> Self {
        let top = Scope::new(store, quota, false);
        Self { top, transactions: Mutex::default(), mtime: Mtime::now(), store_mtimes }
    }

    pub(super) fn begin(&self, name: &str) -> Result<()> {
        let mut transactions = lock(&self.transactions);
        match transactions.get(name) {
            Some((Standing::Open(_), _)) => return Err(Errno(libc::EEXIST)),
            Some((Standing::Expired(_), _)) => return Err(STALE),
            _ => {}
        }
        let Scope { store, quota, .. } = &*self.top;
        let scope = Scope::new(store.clone(), quota.clone(), true);
        transactions.insert(name.into(), (Standing::Open(scope), quota.take(name.len())?));
        self.mtime.touch();
        Ok(())
    }

    pub(super) fn transaction(&self, name: &str) -> Result<Arc<Scope>> {
        match lock(&self.transactions).get(name) {
            Some((Standing::Open(scope), _)) => Ok(scope.clone()),
            _ => Err(MISSING),
        }
    }

    pub(super) fn transactions(&self) -> Vec<String> {
        let transactions = lock(&self.transactions);
        let open = transactions.iter().filter(|(_, entry)| matches!(entry.0, Standing::Open(_)));
        open.map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn end(&self, name: &str, commits: bool) -> Result<()> {
        let (standing, share) = lock(&self.transactions).remove(name).ok_or(MISSING)?;
        self.mtime.touch();
        let pending = match standing {
            Standing::Open(scope) => scope.end(),
            _ => Err(STALE),
        };
        let outcome = if commits { pending.and_then(|pending| pending.commit()) } else { Ok(()) };
        if outcome == Err(STALE) {
            let mark = (Standing::Lost(Instant::now()), share);
            lock(&self.transactions).entry(name.into()).or_insert(mark);
        }
        outcome
    }

    pub(super) fn is_empty(&self) -> bool {
        lock(&self.transactions).is_empty() && self.top.look(|top| Ok(top.named.len())) == Ok(0)
    }

    pub(super) fn expire(&self) {
        self.top.expire();
        lock(&self.transactions).retain(|name, (standing, _)| match standing {
            Standing::Open(scope) => {
                if scope.expire() {
                    tracing::warn!("transaction {name:?} was left alone, and has been rolled back");
                    *standing = Standing::Expired(Instant::now());
                    self.mtime.touch();
                }
                true
            }
            Standing::Expired(at) | Standing::Lost(at) => at.elapsed() < MARK_LIFETIME,
        });
    }
}
