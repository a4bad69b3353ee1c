//! The backend for a store on this machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::lineage::Lineage;
use super::session::{Patience, Session};
use super::{Backend, in_doubt};
use crate::engine::{Engine, Event, Step, Transfer};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::storage::Host;
use crate::sys::random;
use crate::types::{
    Address, Claim, ClaimKey, ClaimRequest, Commit, Cursor, Disposal, Filter, KeyRange, Message,
    MessageId, Micros, Observation, Page, Place, Receipt, Release, Row, Setting, Settings, Stats,
    Stop, micros,
};

pub struct Local {
    path: PathBuf,
    sync: bool,
    host: Arc<dyn Host>,
    sessions: Lineage<Session>,
}

impl Local {
    pub fn open(path: &Path, sync: bool, host: Arc<dyn Host>) -> Result<Self> {
        // A child opens it again, perhaps after a change of directory.
        let path = std::path::absolute(path).cannot("resolve the path")?;
        Ok(Self {
            sessions: Lineage::new(Session::open(&path, sync, host.clone())?),
            path,
            sync,
            host,
        })
    }

    fn session(&self) -> Result<&Session> {
        self.sessions.ours(|| Session::open(&self.path, self.sync, self.host.clone()))
    }

    /// Gathers a listing that the engine gives in steps, each going on from the last item.
    fn list<T>(&self, step: impl Fn(&mut Engine, Option<&T>) -> Result<Vec<T>>) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.session()?.look(|engine| {
            let more = step(engine, all.last())?;
            let progress = if more.is_empty() { Step::Done(()) } else { Step::Again };
            all.extend(more);
            Ok(progress)
        })?;
        Ok(all)
    }
}

fn sleep_until<T>(
    engine: &mut Engine,
    queues: &[&str],
    event: Event,
    left: Duration,
) -> Result<Step<T>> {
    let mut nap = engine.nap(queues, event)?;
    nap.at_most = nap.at_most.min(micros(left).saturating_add(1));
    Ok(Step::Sleep(nap))
}

impl Backend for Local {
    fn location(&self) -> &Path {
        &self.path
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn new_id(&self) -> Result<MessageId> {
        Ok(self.session()?.ids.next(self.now()))
    }

    fn now(&self) -> Micros {
        self.host.wall_clock()
    }

    fn claim(&self, request: &ClaimRequest, wait: Duration, stop: Stop) -> Result<Vec<Message>> {
        let session = self.session()?;
        session.sweep_if_due()?;
        let (holder, mut patience) = (session.new_holder()?, Patience::default());
        let claimed =
            session.run_unconfirmed(stop, |engine| match engine.claim(request, holder)? {
                Step::Done(messages) if messages.is_empty() => match patience.left(wait) {
                    Some(left) => sleep_until(engine, request.queues, Event::Arrived, left),
                    None => Ok(Step::Done(messages)),
                },
                progress => Ok(progress),
            });
        let (messages, relies_on) = claimed.map_err(|error| {
            if error.kind() != ErrorKind::UnknownOutcome {
                return error;
            }
            session.storage.presence.disown(holder.token);
            Error::new(ErrorKind::Io, error)
        })?;
        session.storage.confirm(relies_on).inspect_err(|_| {
            let claims: Vec<ClaimKey> =
                messages.iter().filter_map(|message| message.claim).collect();
            let _ = session.release(&claims, Release::UNCOUNTED);
        })?;
        Ok(messages)
    }

    fn commit(&self, mut commit: Commit, stop: Stop) -> Result<()> {
        let (session, mut patience) = (self.session()?, Patience::default());
        let committed = session.run_unconfirmed(stop, |engine| {
            let crowded = match engine.commit(&mut commit)? {
                Step::Done(Some(crowded)) => crowded,
                Step::Done(None) => return Ok(Step::Done(())),
                _ => return Ok(Step::Again),
            };
            let left = patience.left(crowded.wait).ok_or(crowded.error)?;
            // A holder that waits for room has not hung, so its leases must not run out.
            let mut claims = commit.held();
            claims.extend(commit.fence.map(|(claim, _)| claim));
            let shortest_lease = engine.extend(&claims, None)?;
            let renew_in = shortest_lease.map_or(left, |lease| Duration::from_micros(lease / 3));
            sleep_until(engine, &[&crowded.queue], Event::Shrunk, left.min(renew_in))
        });
        let error = match committed {
            Ok(((), relies_on)) => return session.storage.confirm(relies_on).map_err(in_doubt),
            Err(error) => error,
        };
        if error.kind() == ErrorKind::Busy {
            session.disown(&commit.held());
        } else {
            let _ = session.release(&commit.held(), Release::UNCOUNTED);
        }
        Err(if error.kind() == ErrorKind::UnknownOutcome { in_doubt(error) } else { error })
    }

    fn release(&self, claims: &[ClaimKey], release: Release) -> Result<()> {
        self.session()?.release(claims, release)
    }

    fn extend(&self, claims: &[ClaimKey], lease: Option<Micros>) -> Result<()> {
        self.session()?.once(|engine| engine.extend(claims, lease).map(drop))
    }

    fn detach(&self, claims: &[ClaimKey], receipt: Option<Receipt>) -> Result<Receipt> {
        let receipt = receipt.map_or_else(|| random().map(Receipt::from_random), Ok)?;
        self.session()?.once(|engine| engine.detach(claims, receipt))?;
        Ok(receipt)
    }

    fn resume(&self, receipt: Receipt) -> Result<Vec<ClaimKey>> {
        self.session()?.look(|engine| engine.resume(receipt).map(Step::Done))
    }

    fn claimed_messages(&self, claims: &[ClaimKey]) -> Result<Vec<Message>> {
        self.session()?.once(|engine| engine.claimed_messages(claims))
    }

    fn read_rows(
        &self,
        table: &str,
        range: &KeyRange,
        limit: usize,
    ) -> Result<(Vec<Row>, Observation)> {
        self.session()?.once(|engine| engine.read_rows(table, range.clone(), limit))
    }

    fn await_row(&self, seen: &Observation, wait: Duration, stop: Stop) -> Result<()> {
        let mut patience = Patience::default();
        self.session()?.run(stop, |engine| {
            let Some(left) = patience.left(wait) else { return Ok(Step::Done(())) };
            let nap = engine.nap_on_row(seen, micros(left).saturating_add(1))?;
            Ok(nap.map_or(Step::Done(()), Step::Sleep))
        })
    }

    fn locate(&self, address: &Address) -> Result<Option<Place>> {
        self.session()?.look(|engine| engine.locate(address))
    }

    fn await_readiness(&self, queues: &[&str], known: Option<bool>, stop: Stop) -> Result<bool> {
        let session = self.session()?;
        session.sweep_if_due()?;
        session.run(stop, |engine| match engine.has_ready(queues)? {
            Step::Done(ready) if Some(ready) == known => {
                let event = if ready { Event::Emptied } else { Event::Arrived };
                engine.nap(queues, event).map(Step::Sleep)
            }
            progress => Ok(progress),
        })
    }

    fn await_match(&self, queue: &str, filter: &Filter, wait: Duration, stop: Stop) -> Result<()> {
        let (session, mut patience) = (self.session()?, Patience::default());
        session.sweep_if_due()?;
        session.run(stop, |engine| match (engine.has_match(queue, filter)?, patience.left(wait)) {
            (Step::Done(false), Some(left)) => sleep_until(engine, &[queue], Event::Arrived, left),
            (Step::Done(_), _) => Ok(Step::Done(())),
            _ => Ok(Step::Again),
        })
    }

    fn rouse(&self) {
        // Even an inherited session shares the store's signals, and nothing here takes a lock.
        self.sessions.first().storage.signals().rouse();
    }

    fn has_queue(&self, queue: &str) -> Result<bool> {
        self.session()?.once(|engine| engine.has_queue(queue))
    }

    fn stats(&self, queue: &str) -> Result<Stats> {
        self.session()?.look(|engine| engine.stats(queue))
    }

    fn oldest_age(&self, queue: &str) -> Result<Option<Duration>> {
        let (mut from, mut oldest) = (0, None);
        self.session()?.look(|engine| engine.find_oldest(queue, &mut from, &mut oldest))?;
        Ok(oldest)
    }

    fn settings(&self, queue: &str) -> Result<Settings> {
        self.session()?.once(|engine| engine.settings(queue))
    }

    fn configure(&self, queue: &str, settings: &[Setting]) -> Result<()> {
        self.session()?.once(|engine| engine.configure(queue, settings))
    }

    fn queues(&self) -> Result<Vec<String>> {
        self.list(|engine, last: Option<&String>| engine.queue_names(last.map_or("", |name| name)))
    }

    fn tables(&self) -> Result<Vec<String>> {
        self.list(|engine, last: Option<&String>| engine.table_names(last.map_or("", |name| name)))
    }

    fn claims(&self) -> Result<Vec<Claim>> {
        let claims = self.list(|engine, last: Option<&(ClaimKey, Claim)>| {
            engine.list_claims(last.map(|(claim, _)| *claim).unwrap_or_default())
        })?;
        Ok(claims.into_iter().map(|(_, info)| info).collect())
    }

    fn peek(&self, queue: &str, filter: &Filter, from: Cursor, limit: usize) -> Result<Page> {
        let mut page = Page::starting_at(from);
        self.session()?.look(|engine| engine.peek(queue, filter, limit, &mut page))?;
        Ok(page)
    }

    fn transfer(&self, queue: &str, filter: &Filter, to: Disposal, limit: u64) -> Result<u64> {
        let mut transfer = Transfer::new(queue, filter, to, limit);
        self.session()?.look(|engine| engine.transfer(&mut transfer))?;
        Ok(transfer.count)
    }

    fn remove(&self, queue: &str, purges: bool) -> Result<u64> {
        let session = self.session()?;
        session.look(|engine| engine.check_removable(queue))?;
        let limit = if purges { u64::MAX } else { 0 };
        let count = self.transfer(queue, &Filter::new(), Disposal::Delete, limit)?;
        session.once(|engine| engine.remove_queue(queue))?;
        Ok(count)
    }
}
