//! One claim that a worker holds for as long as its work takes.

use std::slice;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::outage::{detach_surely, is_outage};
use super::{Alarm, Control, Interruption, Runtime};
use crate::error::Result;
use crate::mutex::lock;
use crate::sys::random;
use crate::types::{ClaimKey, Receipt, Tether, micros};
use crate::{Store, Transaction};

/// Work that is over sooner never has to look up its lease.
const FIRST_RENEWAL: Duration = Duration::from_millis(10);
/// Renewing is also how a job learns that its claim is lost, so even a long lease is renewed often.
pub const LONGEST_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

/// How a claim is held.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    /// In place of the queue's.
    pub lease: Option<Duration>,
    /// Some, if it is held as `lq` holds claims: `lease` is renewed too, and a remote claim lasts for
    /// all of its lease, whatever becomes of the connection. This is that lease, unless one is chosen.
    remote_lease: Option<Duration>,
}

impl Terms {
    /// For `lq`'s claim on a message. A remote one outlasts a killed `lq` as long as it would an outage.
    #[cfg(feature = "cli")]
    pub fn for_a_message(lease: Option<Duration>) -> Self {
        Self { lease, remote_lease: Some(Duration::from_secs(600)) }
    }

    /// For `lq`'s claim on a run. It can be shorter, since a run that was lost can be claimed again.
    #[cfg(feature = "cli")]
    pub fn for_a_command(lease: Option<Duration>) -> Self {
        Self { lease, remote_lease: Some(Duration::from_secs(30)) }
    }

    /// Whether a claim in `store` lasts for its lease when the connection ends.
    pub fn outlast_a_connection(self, store: &Store) -> bool {
        self.remote_lease.is_some() && store.backend().is_remote()
    }

    /// The lease to ask for with a claim on a message of one of `queues`.
    pub fn first_lease(self, store: &Store, queues: &[String]) -> Result<Option<Duration>> {
        if self.outlast_a_connection(store) { self.lease_in(store, queues) } else { Ok(self.lease) }
    }

    /// The lease that such a claim has. `None` if it needs none.
    pub fn lease_in(self, store: &Store, queues: &[String]) -> Result<Option<Duration>> {
        if self.lease.is_some() {
            return Ok(self.lease);
        }
        let of_queue = |queue: &String| {
            let lease = Some(store.settings(queue)?.lease).filter(|lease| !lease.is_zero());
            Ok(lease.or(self.remote_lease.filter(|_| store.backend().is_remote())))
        };
        Ok(queues.iter().map(of_queue).collect::<Result<Vec<_>>>()?.into_iter().min().flatten())
    }
}

/// What the watchdog needs to know of a run's step.
pub trait Subject: Send + Sync {
    /// Whether its run has been cancelled in a way that interrupts it.
    fn is_cancelled(&self, store: &Store) -> Result<bool>;

    /// Whether, its claim being lost, another owner has made it pointless to go on.
    fn is_taken_over(&self, store: &Store) -> Result<bool>;

    /// Records why the process is about to exit in the middle of it. False if that could not be done.
    fn record_exit(&self, store: &Store, claim: ClaimKey, why: Interruption) -> Result<bool>;
}

/// While this lasts, the watchdog looks after a claim.
pub struct Assignment {
    runtime: Runtime,
    held: Arc<Held>,
}

pub(super) struct Held {
    /// A run's id, or a message's.
    pub name: String,
    pub claim: ClaimKey,
    queue: String,
    terms: Terms,
    /// The receipt, if the claim is tethered.
    tether: Option<Receipt>,
    pub renew_at: Mutex<Option<Instant>>,
    /// Several, if the run has branches.
    pub calls: Mutex<Vec<Call>>,
}

#[derive(Clone)]
pub(super) struct Call {
    pub alarm: Alarm,
    pub subject: Option<Arc<dyn Subject>>,
}

impl Assignment {
    /// Takes charge of the one claim of `txn`. On a remote store, that gets a new key.
    pub fn new(
        runtime: &Runtime,
        txn: &mut Transaction,
        (name, queue): (String, &str),
        terms: Terms,
    ) -> Result<Self> {
        let claim = txn.claims().pop().expect("an assignment is made of a claim");
        let (claim, tether) = match runtime.is_worker && runtime.store().backend().is_remote() {
            true => outlast_the_server(runtime, claim, queue, terms)?,
            false => (claim, None),
        };
        txn.forget_claims();
        txn.adopt([claim]);
        let is_renewed = terms.lease.is_none() || terms.remote_lease.is_some();
        let first = FIRST_RENEWAL.min(terms.lease.unwrap_or(Duration::MAX) / 3);
        let renew_at = Mutex::new(is_renewed.then(|| Instant::now() + first));
        let (queue, calls) = (queue.into(), Mutex::default());
        let held = Arc::new(Held { name, claim, queue, terms, tether, renew_at, calls });
        runtime.0.add(held.clone(), Instant::now() + first)?;
        Ok(Self { runtime: runtime.clone(), held })
    }

    /// Says that a call of the user's code begins.
    pub fn watch(&self, alarm: &Alarm, subject: Option<Arc<dyn Subject>>) {
        lock(&self.held.calls).push(Call { alarm: alarm.clone(), subject });
        if let Some(at) = alarm.due_at() {
            self.runtime.look_by(&mut lock(&self.runtime.watchlist), at);
        }
    }

    /// Takes charge of the one claim of `txn`, which replaces this lost one, and of the same calls.
    pub fn replaced_by(&self, txn: &mut Transaction) -> Result<Self> {
        let Held { name, queue, terms, calls, .. } = &*self.held;
        let successor = Self::new(&self.runtime, txn, (name.clone(), queue), *terms)?;
        let calls = lock(calls).clone();
        calls.into_iter().for_each(|call| successor.watch(&call.alarm, call.subject));
        Ok(successor)
    }

    /// Whether a renewal has found the claim gone. It is only for one that is renewed.
    #[cfg(feature = "cli")]
    pub fn is_lost(&self) -> bool {
        // The watchdog has the lock while it waits for a server.
        self.held.renew_at.try_lock().is_ok_and(|renew_at| renew_at.is_none())
    }

    pub fn unwatch(&self, alarm: &Alarm) {
        lock(&self.held.calls).retain(|call| !call.alarm.is(alarm));
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        self.runtime.0.remove(&self.held);
    }
}

fn outlast_the_server(
    control: &Control,
    claim: ClaimKey,
    queue: &str,
    terms: Terms,
) -> Result<(ClaimKey, Option<Receipt>)> {
    let (store, backend) = (control.store(), control.store().backend());
    if terms.outlast_a_connection(store) {
        let look_up = |receipt| control.persist(|| backend.resume(receipt));
        return Ok((detach_surely(store, &[claim], look_up)?[0], None));
    }
    let receipt = Receipt::from_random(random()?);
    let tether =
        |claim| backend.tether(&Tether { claim, queue, receipt, lease: terms.lease.map(micros) });
    let moved = ClaimKey { token: receipt.token(), ..claim };
    let lease = match tether(claim) {
        Err(error) if is_outage(store, &error) => control.persist(|| tether(moved)),
        answer => answer,
    }?;
    Ok(if lease.is_some() { (moved, Some(receipt)) } else { (claim, None) })
}

impl Held {
    /// Renews the claim, and says when to do so again.
    pub fn renew(&self, store: &Store) -> Result<Duration> {
        let Self { claim, ref queue, terms, .. } = *self;
        let lease = if let Some(receipt) = self.tether {
            let tether = Tether { claim, queue, receipt, lease: None };
            store.backend().tether(&tether)?.map(Duration::from_micros)
        } else {
            let lease = terms.lease_in(store, slice::from_ref(queue))?;
            store.backend().extend(&[claim], lease.map(micros)).map(|()| lease)?
        };
        Ok(LONGEST_RENEWAL_INTERVAL.min(lease.unwrap_or(Duration::MAX) / 3))
    }
}
