//! The backend for a store on this machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use once_cell::race::OnceBox;

use super::driver::{Deadline, Driver};
use super::per_process::PerProcess;
use super::{Backend, Create, in_doubt};
use crate::engine::{
    Engine, Event, Poll, Transfer, default_settings, empty_receipt, no_such_queue,
};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::storage::{Host, would_be_new};
use crate::sys::random;
use crate::types::{
    Address, Claim, ClaimKey, ClaimRequest, Commit, Cursor, Disposal, Filter, KeyRange, Message,
    MessageId, Micros, Observation, Page, Place, Receipt, Release, Row, SettingChange, Settings,
    Stats, Stop, micros,
};

pub struct Local {
    path: PathBuf,
    sync: bool,
    host: Arc<dyn Host>,
    /// Empty until there is a store.
    drivers: PerProcess<OnceBox<Driver>>,
}

impl Local {
    pub fn open(path: &Path, sync: bool, create: Create, host: Arc<dyn Host>) -> Result<Self> {
        // A child opens it again, perhaps after a change of directory.
        let path = std::path::absolute(path).cannot("resolve the path")?;
        let local = Self { path, sync, host, drivers: PerProcess::new(OnceBox::new()) };
        if create == Create::AtOnce || !would_be_new(&local.path) {
            local.driver()?;
        }
        Ok(local)
    }

    /// Creates the store if need be.
    fn driver(&self) -> Result<&Driver> {
        self.drivers.ours(|| Ok(OnceBox::new()))?.get_or_try_init(|| {
            // A forked child must not find, or make, another store at the same path.
            self.drivers.first().get().map_or(Ok(()), |it| it.storage.check_in_place())?;
            Driver::open(&self.path, self.sync, self.host.clone()).map(Box::new)
        })
    }

    fn is_missing(&self) -> bool {
        self.drivers.first().get().is_none() && would_be_new(&self.path)
    }

    /// For a call that adds nothing: runs `operation`, or answers as an empty store would.
    fn unless_missing<T: Default>(
        &self,
        operation: impl FnOnce(&Driver) -> Result<T>,
    ) -> Result<T> {
        if self.is_missing() { Ok(T::default()) } else { operation(self.driver()?) }
    }

    /// Gathers a listing that the engine gives in slices, each going on from the last item.
    fn list<T>(&self, step: impl Fn(&mut Engine, Option<&T>) -> Result<Vec<T>>) -> Result<Vec<T>> {
        let mut all = Vec::new();
        if self.is_missing() {
            return Ok(all);
        }
        self.driver()?.look(|engine| {
            let more = step(engine, all.last())?;
            let progress = if more.is_empty() { Poll::Done(()) } else { Poll::Again };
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
) -> Result<Poll<T>> {
    let mut sleep = engine.plan_sleep(queues, event)?;
    sleep.at_most = sleep.at_most.min(micros(left).saturating_add(1));
    Ok(Poll::Sleep(sleep))
}

impl Backend for Local {
    fn location(&self) -> &Path {
        &self.path
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn new_id(&self) -> Result<MessageId> {
        Ok(self.driver()?.ids.next(self.now()))
    }

    fn now(&self) -> Micros {
        self.host.wall_clock()
    }

    fn claim(&self, request: &ClaimRequest, wait: Duration, stop: Stop) -> Result<Vec<Message>> {
        let driver = self.driver()?;
        driver.sweep_if_due()?;
        let (claimant, mut deadline) = (driver.new_claimant()?, Deadline::default());
        let claimed =
            driver.run_unconfirmed(stop, |engine| match engine.claim(request, claimant)? {
                Poll::Done(messages) if messages.is_empty() => match deadline.left(wait) {
                    Some(left) => sleep_until(engine, request.queues, Event::Arrived, left),
                    None => Ok(Poll::Done(messages)),
                },
                progress => Ok(progress),
            });
        let (messages, depends_on) = claimed.map_err(|error| {
            if error.kind() != ErrorKind::UnknownOutcome {
                return error;
            }
            driver.storage.liveness.disown(claimant.token);
            Error::new(ErrorKind::Io, error)
        })?;
        driver.storage.confirm(depends_on).inspect_err(|_| {
            let claims: Vec<ClaimKey> =
                messages.iter().filter_map(|message| message.claim).collect();
            let _ = driver.release(&claims, Release::UNCOUNTED);
        })?;
        Ok(messages)
    }

    fn commit(&self, mut commit: Commit, stop: Stop) -> Result<()> {
        if self.is_missing() && commit.only_deletes() {
            return Ok(());
        }
        let (driver, mut deadline) = (self.driver()?, Deadline::default());
        let committed = driver.run_unconfirmed(stop, |engine| {
            let full = match engine.commit(&mut commit)? {
                Poll::Done(Some(full)) => full,
                Poll::Done(None) => return Ok(Poll::Done(())),
                _ => return Ok(Poll::Again),
            };
            let left = deadline.left(full.wait).ok_or(full.error)?;
            // A holder that waits for room has not hung, so its leases must not run out.
            let mut claims = commit.held();
            claims.extend(commit.fence.map(|(claim, _)| claim));
            let shortest_lease = engine.extend(&claims, None)?;
            let renew_in = shortest_lease.map_or(left, |lease| Duration::from_micros(lease / 3));
            sleep_until(engine, &[&full.queue], Event::Shrunk, left.min(renew_in))
        });
        let error = match committed {
            Ok(((), depends_on)) => return driver.storage.confirm(depends_on).map_err(in_doubt),
            Err(error) => error,
        };
        if error.kind() == ErrorKind::Busy {
            driver.disown(&commit.held());
        } else {
            let _ = driver.release(&commit.held(), Release::UNCOUNTED);
        }
        Err(if error.kind() == ErrorKind::UnknownOutcome { in_doubt(error) } else { error })
    }

    fn release(&self, claims: &[ClaimKey], release: Release) -> Result<()> {
        self.driver()?.release(claims, release)
    }

    fn extend(&self, claims: &[ClaimKey], lease: Option<Micros>) -> Result<()> {
        self.driver()?.once(|engine| engine.extend(claims, lease).map(drop))
    }

    fn detach(&self, claims: &[ClaimKey], receipt: Option<Receipt>) -> Result<Receipt> {
        let receipt = receipt.map_or_else(|| random().map(Receipt::from_random), Ok)?;
        let driver = self.driver()?;
        driver.once(|engine| {
            if driver.storage.boot_id.of_machine().is_none() {
                engine.forget_boot();
            }
            engine.detach(claims, receipt)
        })?;
        Ok(receipt)
    }

    fn resume(&self, receipt: Receipt) -> Result<Vec<ClaimKey>> {
        if self.is_missing() {
            return Err(empty_receipt(receipt));
        }
        self.driver()?.look(|engine| engine.resume(receipt).map(Poll::Done))
    }

    fn claimed_messages(&self, claims: &[ClaimKey]) -> Result<Vec<Message>> {
        self.driver()?.once(|engine| engine.claimed_messages(claims))
    }

    fn read_rows(
        &self,
        table: &str,
        range: &KeyRange,
        limit: usize,
    ) -> Result<(Vec<Row>, Observation)> {
        if self.is_missing() {
            return Ok((
                Vec::new(),
                Observation {
                    table: table.into(),
                    range: range.clone(),
                    rows: 0,
                    newest_version: 0,
                },
            ));
        }
        self.driver()?.once(|engine| engine.read_rows(table, range.clone(), limit))
    }

    fn await_row(&self, seen: &Observation, wait: Duration, stop: Stop) -> Result<()> {
        let mut deadline = Deadline::default();
        self.driver()?.run(stop, |engine| {
            let Some(left) = deadline.left(wait) else { return Ok(Poll::Done(())) };
            let sleep = engine.plan_sleep_on_row(seen, micros(left).saturating_add(1))?;
            Ok(sleep.map_or(Poll::Done(()), Poll::Sleep))
        })
    }

    fn locate(&self, address: &Address) -> Result<Option<Place>> {
        self.unless_missing(|driver| driver.look(|engine| engine.locate(address)))
    }

    fn await_readiness(&self, queues: &[&str], known: Option<bool>, stop: Stop) -> Result<bool> {
        let driver = self.driver()?;
        driver.sweep_if_due()?;
        driver.run(stop, |engine| match engine.has_ready(queues)? {
            Poll::Done(ready) if Some(ready) == known => {
                let event = if ready { Event::Emptied } else { Event::Arrived };
                engine.plan_sleep(queues, event).map(Poll::Sleep)
            }
            progress => Ok(progress),
        })
    }

    fn await_match(&self, queue: &str, filter: &Filter, wait: Duration, stop: Stop) -> Result<()> {
        let (driver, mut deadline) = (self.driver()?, Deadline::default());
        driver.sweep_if_due()?;
        driver.run(stop, |engine| match (engine.has_match(queue, filter)?, deadline.left(wait)) {
            (Poll::Done(false), Some(left)) => sleep_until(engine, &[queue], Event::Arrived, left),
            (Poll::Done(_), _) => Ok(Poll::Done(())),
            _ => Ok(Poll::Again),
        })
    }

    fn wake_waiters(&self) {
        // Even an inherited driver shares the store's notifier, and nothing here takes a lock.
        if let Some(driver) = self.drivers.first().get() {
            driver.storage.notifier().wake_waiters();
        }
    }

    fn has_queue(&self, queue: &str) -> Result<bool> {
        self.unless_missing(|driver| driver.once(|engine| engine.has_queue(queue)))
    }

    fn stats(&self, queue: &str) -> Result<Stats> {
        self.unless_missing(|driver| driver.look(|engine| engine.stats(queue)))
    }

    fn oldest_age(&self, queue: &str) -> Result<Option<Duration>> {
        let (mut from, mut oldest) = (0, None);
        self.unless_missing(|driver| {
            driver.look(|engine| engine.find_oldest(queue, &mut from, &mut oldest))
        })?;
        Ok(oldest)
    }

    fn settings(&self, queue: &str) -> Result<Settings> {
        if self.is_missing() {
            return Ok(default_settings(queue));
        }
        self.driver()?.once(|engine| engine.settings(queue))
    }

    fn configure(&self, queue: &str, changes: &[SettingChange]) -> Result<()> {
        self.driver()?.once(|engine| engine.configure(queue, changes))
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
        if self.is_missing() {
            return Ok(Page { messages: Vec::new(), next: None, bytes: 0 });
        }
        let mut page = Page::starting_at(from);
        self.driver()?.look(|engine| engine.peek(queue, filter, limit, &mut page))?;
        Ok(page)
    }

    fn transfer(&self, queue: &str, filter: &Filter, to: Disposal, limit: u64) -> Result<u64> {
        let mut transfer = Transfer::new(queue, filter, to, limit);
        self.unless_missing(|driver| driver.look(|engine| engine.transfer(&mut transfer)))?;
        Ok(transfer.count)
    }

    fn remove(&self, queue: &str, purges: bool) -> Result<u64> {
        if self.is_missing() {
            return Err(no_such_queue(queue));
        }
        let driver = self.driver()?;
        driver.look(|engine| engine.check_removable(queue))?;
        let limit = if purges { u64::MAX } else { 0 };
        let count = self.transfer(queue, &Filter::new(), Disposal::Delete, limit)?;
        driver.once(|engine| engine.remove_queue(queue))?;
        Ok(count)
    }

    fn exists(&self) -> Result<bool> {
        Ok(!self.is_missing())
    }

    fn upgrade(&self) -> Result<()> {
        if self.is_missing() {
            return Ok(());
        }
        self.driver()?.storage.upgrade()
    }
}
