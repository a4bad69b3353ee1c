//! Carrying out one connection's calls, and keeping the list of its claims.
//!
//! No call is trusted. Each goes through the checks that a local one meets, except that names
//! reserved for the library are allowed, since the caller is the library.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use serde::Serialize;
use serde_bytes::ByteBuf;

use super::checks::{check_commit, check_rows};
use crate::backend::remote::protocol::{Call, VERSION, encode};
use crate::mutex::lock;
use crate::types::limits::{self, check_queue_name, check_size};
use crate::types::{ClaimKey, ClaimRequest, Commit, Disposal, FenceAction, Receipt, Release, Stop};
use crate::{Error, ErrorKind, Message, Result, Store};

const MAX_CLAIMS: usize = 16 * limits::MAX_OPERATIONS;

/// The remote handle at the other end of a connection. Its claims end when this is dropped.
pub struct Caller<'s> {
    store: &'s Store,
    heartbeat: Duration,
    pub has_greeted: AtomicBool,
    pub is_leaving: AtomicBool,
    /// All that it holds, but for receipts, which are anybody's.
    claims: Mutex<BTreeSet<ClaimKey>>,
}

impl<'s> Caller<'s> {
    pub fn new(store: &'s Store, heartbeat: Duration) -> Self {
        let (has_greeted, is_leaving, claims) = Default::default();
        Self { store, heartbeat, has_greeted, is_leaving, claims }
    }

    pub fn answer(&self, bytes: Vec<u8>, stop: Stop) -> Vec<u8> {
        let answer = match decode(&bytes) {
            // It owns all its parts, which can be large.
            Ok(Call::Commit(commit)) => {
                drop(bytes);
                self.carry_out(Call::Commit(commit), stop)
            }
            call => call.and_then(|call| self.carry_out(call, stop)),
        };
        answer.unwrap_or_else(|error| {
            let is_dismissed =
                error.kind() == ErrorKind::Interrupted && self.is_leaving.load(SeqCst);
            let stopping = || Error::new(ErrorKind::Disconnected, "the server is stopping");
            encode(&(
                self.store.backend().now(),
                Err::<(), _>(if is_dismissed { stopping() } else { error }),
            ))
        })
    }

    fn reply(&self, answer: Result<impl Serialize>) -> Result<Vec<u8>> {
        answer.map(|answer| encode(&(self.store.backend().now(), Ok::<_, Error>(answer))))
    }

    fn carry_out(&self, call: Call, stop: Stop) -> Result<Vec<u8>> {
        let (store, backend) = (self.store, self.store.backend());
        match call {
            Call::Hello => {
                self.has_greeted.store(true, SeqCst);
                self.reply(Ok(self.heartbeat))
            }
            Call::Claim { queues, wanted, lease, wait } => {
                let request = ClaimRequest { queues: &queues, wanted: (&wanted).into(), lease };
                self.reply(self.claim(&request, wait, stop))
            }
            Call::Commit(commit) => self.reply(self.commit(commit, stop)),
            Call::Release { mut claims, release } => {
                claims.retain(|claim| self.check_holds(&[*claim]).is_ok());
                self.forget(&claims);
                self.reply(backend.release(&claims, release))
            }
            Call::Extend { claims, lease } => {
                self.check_holds(&claims)?;
                self.reply(backend.extend(&claims, limits::check_positive("lease", lease)?))
            }
            Call::Detach { claims, receipt } => {
                self.check_holds(&claims)?;
                self.reply(backend.detach(&claims, receipt).inspect(|_| self.forget(&claims)))
            }
            Call::Resume(receipt) => self.reply(backend.resume(receipt)),
            Call::ClaimedMessages(claims) => {
                self.check_holds(&claims)?;
                self.reply(backend.claimed_messages(&claims))
            }
            Call::ReadRows { table, range, limit } => {
                check_rows(table, &range)?;
                let (rows, seen) = backend.read_rows(table, &range, limit)?;
                let rows = rows.into_iter().map(|(key, value)| (key, ByteBuf::from(value)));
                self.reply(Ok((rows.collect::<Vec<_>>(), seen)))
            }
            Call::AwaitRow { seen, wait } => {
                check_rows(&seen.table, &seen.range)?;
                self.reply(backend.await_row(&seen, wait, stop))
            }
            Call::Locate(address) => {
                self.reply(address.check().and_then(|()| backend.locate(&address)))
            }
            Call::AwaitReadiness { queues, known } => {
                queues.iter().try_for_each(|queue| check_queue_name(queue))?;
                self.reply(backend.await_readiness(&queues, known, stop))
            }
            Call::AwaitMatch { queue, filter, wait } => {
                check_queue_name(queue).and(filter.check())?;
                self.reply(backend.await_match(queue, &filter, wait, stop))
            }
            Call::HasQueue(queue) => {
                self.reply(check_queue_name(queue).and_then(|()| backend.has_queue(queue)))
            }
            Call::Stats(queue) => self.reply(store.stats(queue)),
            Call::OldestAge(queue) => self.reply(store.oldest_age(queue)),
            Call::Settings(queue) => self.reply(store.settings(queue)),
            Call::Configure { queue, settings } => self.reply(store.configure(queue, &settings)),
            Call::Queues => self.reply(store.queues()),
            Call::Tables => self.reply(store.tables()),
            Call::Claims => self.reply(store.claims()),
            Call::Peek { queue, filter, from, limit } => {
                self.reply(store.peek(queue, &filter, Some(from), limit))
            }
            Call::Transfer { queue, filter, to: Disposal::MoveTo(to), limit } => {
                self.reply(store.move_messages(queue, to, &filter, Some(limit)))
            }
            Call::Transfer { queue, filter, to, limit } => {
                self.reply(store.transfer(queue, &filter, to, Some(limit)))
            }
            Call::Remove { queue, purges } => self.reply(store.remove_queue(queue, purges)),
        }
    }

    fn claim(&self, request: &ClaimRequest, wait: Duration, stop: Stop) -> Result<Vec<Message>> {
        request.check()?;
        check_size("the connection", lock(&self.claims).len(), MAX_CLAIMS, "claims")?;
        let messages = self.store.backend().claim(request, wait, stop)?;
        lock(&self.claims).extend(messages.iter().filter_map(|message| message.claim));
        Ok(messages)
    }

    fn commit(&self, commit: Commit, stop: Stop) -> Result<()> {
        let (backend, mut held, fence) = (self.store.backend(), commit.held(), commit.fence);
        let fenced = Vec::from_iter(fence.map(|(claim, _)| claim));
        let checked =
            check_commit(&commit).and(self.check_holds(&held)).and(self.check_holds(&fenced));
        held.retain(|claim| checked.is_ok() || self.check_holds(&[*claim]).is_ok());
        self.forget(&held);
        checked.inspect_err(|_| drop(backend.release(&held, Release::UNCOUNTED)))?;
        backend.commit(commit, stop)?;
        if fence.is_some_and(|(_, action)| action != FenceAction::Keep) {
            self.forget(&fenced);
        }
        Ok(())
    }

    fn check_holds(&self, claims: &[ClaimKey]) -> Result<()> {
        let own = lock(&self.claims);
        let is_held =
            |claim: &ClaimKey| own.contains(claim) || Receipt::from_token(claim.token).is_some();
        if !claims.iter().all(is_held) {
            let cause = "a claim ended with the connection that it was made on, or with its lease";
            return Err(Error::new(ErrorKind::Lost, cause));
        } else if BTreeSet::from_iter(claims).len() < claims.len() {
            return Err(Error::invalid("a claim is named twice"));
        }
        Ok(())
    }

    fn forget(&self, claims: &[ClaimKey]) {
        let mut own = lock(&self.claims);
        claims.iter().for_each(|claim| _ = own.remove(claim));
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        let claims = Vec::from_iter(mem::take(&mut *lock(&self.claims)));
        if !claims.is_empty() {
            // Even if this fails, the claims end.
            let _ = self.store.backend().release(&claims, Release::revoked("its connection ended"));
        }
    }
}

fn decode(bytes: &[u8]) -> Result<Call<'_>> {
    let remedy = "use the same version of libqueue on both sides";
    match bytes {
        [VERSION, call @ ..] => postcard::from_bytes(call).map_err(|cause| {
            Error::invalid(format_args!("the server cannot read the call ({cause}); {remedy}"))
        }),
        _ => Err(Error::new(
            ErrorKind::Version,
            format_args!("the server speaks only version {VERSION} of the protocol; {remedy}"),
        )),
    }
}
