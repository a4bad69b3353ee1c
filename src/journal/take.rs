//! Coming to own a run: this one, here and now, or the next that a worker knows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use super::layout::{Phase, RunRecord};
use super::lifecycle::{Start, new_uuid};
use super::message::{self, NEWER, RUN_TAG, Turn, WORKFLOW_TAG};
use super::options::RunOptions;
use super::retry::revive;
use super::run::Run;
use super::value::{Outcome, Value};
use super::{atomically, queues};
use crate::engine::LOOK_FOR_DEATHS;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::outage::is_outage;
use crate::runtime::{Assignment, Runtime, Terms};
use crate::types::limits::check_journal_name;
use crate::types::{ClaimRequest, Micros, Selector, Stop, micros};
use crate::{Filter, Store, Transaction};

/// How long workers leave alone a run that its caller is about to claim.
pub const HEAD_START: Micros = 1_000_000;
/// After an outage, leases may have ended under commands that are still running. Their workers get
/// this long to claim them again.
const TIME_TO_RECLAIM: Duration = Duration::from_secs(2);

/// What came of asking to execute a run.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "it is matched on at once, and never stored")]
pub enum Taken {
    /// It is yours to execute.
    Owned(Run),
    /// There is nothing left to do.
    Finished(Outcome),
}

impl Store {
    /// Starts a run as [`start`](Self::start) does, and takes it before any worker can, to execute
    /// it here, even if it is parked or blocked. It then waits in place, and never parks.
    ///
    /// If it has another owner, this waits for that one to finish, park or die, and fails with
    /// `Timeout` after `timeout`. A run that was cancelled, and has unwound, is `Cancelled`.
    pub fn take_run(
        &self,
        workflow: &str,
        id: Option<&str>,
        input: &Value,
        timeout: Duration,
    ) -> Result<Taken> {
        self.take_run_with(workflow, input, &RunOptions::with_id(id), timeout)
    }

    /// Like [`take_run`](Self::take_run), with all the options. It waits, within `timeout`, until the
    /// run is due and the limits of its queue allow it.
    pub fn take_run_with(
        &self,
        workflow: &str,
        input: &Value,
        options: &RunOptions,
        timeout: Duration,
    ) -> Result<Taken> {
        let start = Start {
            head_start: HEAD_START,
            ..Start::new(workflow, input, options, || new_uuid(self))?
        };
        atomically(self, |txn| start.add_to(txn))?;
        self.take_existing_run(&start.id, timeout)
    }

    /// [`take_run`](Self::take_run), for a program that may give only an id. With neither `workflow`
    /// nor `input`, it takes whichever run has that id. A new run's workflow is by default its id.
    #[doc(hidden)]
    pub fn take_run_by_id(
        &self,
        id: &str,
        workflow: Option<&str>,
        input: Option<&Value>,
        options: &RunOptions,
        timeout: Duration,
    ) -> Result<Taken> {
        let workflow = match (workflow, self.run_info(id)) {
            (Some(workflow), _) => workflow.to_owned(),
            (None, Ok(_)) if input.is_none() => return self.take_existing_run(id, timeout),
            (None, Ok(existing)) => existing.workflow,
            (None, Err(error)) if error.kind() == ErrorKind::NotFound => id.to_owned(),
            (None, Err(error)) => return Err(error),
        };
        self.take_run_with(
            &workflow,
            input.unwrap_or(&Value::default()),
            options.clone().id(id),
            timeout,
        )
    }

    /// [`take_run`](Self::take_run), without starting it.
    #[doc(hidden)]
    pub fn take_existing_run(&self, id: &str, timeout: Duration) -> Result<Taken> {
        check_journal_name("run", id)?;
        let (mut ownership, began) = (self.begin(), Instant::now());
        loop {
            let (record, seen) = RunRecord::peek(self, id)?;
            if !record.has_message {
                return self.result(id, Duration::ZERO).map(Taken::Finished);
            }
            let (now, address) = (self.backend().now(), record.address(id));
            let is_due = record.placement.not_before.is_none_or(|at| at <= now);
            if is_due && message::claim(&mut ownership, &address)?.is_some() {
                let mut run = Run::load(ownership, id)?;
                if run.is_extensible && !self.settings(&address.queue)?.lease.is_zero() {
                    run.assign()?;
                }
                return Ok(Taken::Owned(run));
            } else if record.is_overdue(now) {
                super::cancel::cancel_if_unfinished(self, id)?;
                continue;
            }
            if self.unblock(id, Some(now + HEAD_START), |_| true)? {
                continue;
            }
            let Some(left) = timeout.checked_sub(began.elapsed()) else {
                let message = format_args!(
                    "run {id:?} is being executed by somebody else, or is held back by its queue"
                );
                return Err(Error::new(ErrorKind::Timeout, message));
            };
            let pause = left.min(Duration::from_micros(LOOK_FOR_DEATHS));
            ownership.interruptibly(|stop| self.backend().await_row(&seen, pause, stop))?;
        }
    }

    fn unblock_diverged(&self, dead_queue: &str, workflow: &str) -> Result<()> {
        // Listed first: another worker may be blocking them again as fast as they become ready.
        let (mut ids, mut from) = (Vec::new(), None);
        loop {
            let page =
                self.peek(dead_queue, Filter::new().matching(WORKFLOW_TAG, workflow), from, 1000)?;
            ids.extend(page.messages.into_iter().filter_map(|mut dead| dead.tags.remove(RUN_TAG)));
            from = page.next;
            if from.is_none() {
                break;
            }
        }
        let has_diverged = |phase: &Phase| matches!(phase, Phase::Diverged(_));
        ids.iter().try_for_each(|id| self.unblock(id, None, has_diverged).map(drop))
    }

    /// Makes the run ready, or due at `due_at`, if it is blocked in a phase that `qualifies`.
    fn unblock(
        &self,
        id: &str,
        due_at: Option<Micros>,
        qualifies: fn(&Phase) -> bool,
    ) -> Result<bool> {
        atomically(self, |txn| {
            let Some(mut record) = RunRecord::find(txn, id)? else { return Ok(false) };
            if !qualifies(&record.phase) || message::seize(txn, &record.dead_address(id))?.is_none()
            {
                return Ok(false);
            }
            if record.is_finished() {
                message::send(txn, id, &mut record, due_at, Turn::First)?;
            } else {
                revive(txn, id, &mut record, due_at)?;
            }
            Ok(true)
        })
    }
}

/// How a worker claims the runs of the workflows that it knows.
pub struct Intake {
    runtime: Runtime,
    /// The values of `WORKFLOW_TAG` that it takes.
    wanted: Vec<String>,
    terms: Terms,
    has_met_an_outage: AtomicBool,
}

impl Intake {
    pub fn new(runtime: &Runtime, workflows: &[&str], terms: Terms) -> Result<Self> {
        if workflows.is_empty() {
            return Err(Error::invalid("a worker needs at least one workflow"));
        }
        workflows.iter().try_for_each(|workflow| check_journal_name("workflow", workflow))?;
        let wanted = workflows.iter().flat_map(|&name| [name.into(), [NEWER, name].concat()]);
        let (runtime, has_met_an_outage) = (runtime.clone(), AtomicBool::new(false));
        Ok(Self { runtime, wanted: wanted.collect(), terms, has_met_an_outage })
    }

    /// The names in the store of some queues of runs.
    pub fn queues_named(&self, names: &[String]) -> Result<Arc<[String]>> {
        names.iter().try_for_each(|name| queues::check_name(name))?;
        if names.iter().any(|name| name != queues::DEFAULT) {
            self.runtime.store().require_extensible("queues of runs")?;
        }
        Ok(names.iter().map(|name| queues::in_the_store(name)).collect())
    }

    /// Makes its runs that have diverged ready again, since this worker's code may be right.
    pub fn unblock_diverged(&self, queues: &[String]) -> Result<()> {
        let store = self.runtime.store();
        for dead in queues.iter().map(|queue| queues::dead_letters(queue)) {
            if store.stats(&dead)?.ready > 0 {
                self.wanted
                    .iter()
                    .try_for_each(|workflow| store.unblock_diverged(&dead, workflow))?;
            }
        }
        Ok(())
    }

    /// The next ready run of the first of `queues` that has one, from number `first` on and round.
    pub fn take(
        &self,
        queues: &Arc<[String]>,
        first: usize,
        wait: Duration,
    ) -> Result<Option<Run>> {
        let store = self.runtime.store();
        if self.has_met_an_outage.load(SeqCst) && self.terms.outlast_a_connection(store) {
            store.stats(&queues[0])?;
            thread::sleep(TIME_TO_RECLAIM);
            self.has_met_an_outage.store(false, SeqCst);
        }
        self.claim(queues, first, wait).inspect_err(|error| self.note(error))
    }

    /// Takes note of an error that a worker has met while it looked for work.
    pub fn note(&self, error: &Error) {
        self.has_met_an_outage.fetch_or(is_outage(self.runtime.store(), error), SeqCst);
    }

    fn claim(&self, queues: &Arc<[String]>, first: usize, wait: Duration) -> Result<Option<Run>> {
        let mut in_order = Vec::from_iter(queues.iter().map(String::as_str));
        in_order.rotate_left(first % queues.len());
        let wanted = Selector::AnyOf { tag: WORKFLOW_TAG, values: &self.wanted };
        let runtime = &self.runtime;
        let lease = self.terms.first_lease(runtime.store(), queues)?;
        let request = ClaimRequest::new(&in_order, wanted, lease.map(micros));
        let mut ownership = runtime.idle.sibling();
        let claimed = ownership.claim_until(&request, wait, Stop::when(&|| runtime.is_stopping()));
        let Some(message) = claimed?.pop() else { return Ok(None) };
        let id = &message.tags[RUN_TAG];
        let loaded =
            Assignment::new(runtime, &mut ownership, (id.clone(), &message.queue), self.terms)
                .and_then(|held| {
                    Ok((held, runtime.persist(|| Run::load(ownership.sibling(), id))?))
                });
        match loaded {
            Ok((assignment, mut run)) => {
                (run.ownership, run.assignment) = (ownership, Some(assignment));
                run.has_lost_an_owner = message.attempt > 1;
                (run.runtime, run.turn) =
                    (Some(runtime.clone()), Some((queues.clone(), Instant::now())));
                Ok(Some(run))
            }
            // The connection dropped before the claim was safe from that.
            Err(error) if error.kind() == ErrorKind::Lost => Ok(None),
            Err(error) => Err(error).inspect_err(|error| release_after(ownership, error)),
        }
    }

    /// Whether one of its runs is ready, though the limits of its queue hold it back for now.
    pub fn has_any_held_back(&self, queues: &[String]) -> Result<bool> {
        let store = self.runtime.store();
        for queue in queues {
            if store.stats(queue)?.ready > 0 && !store.settings(queue)?.paused {
                for workflow in &self.wanted {
                    let page = store.peek(
                        queue,
                        Filter::new().matching(WORKFLOW_TAG, workflow),
                        None,
                        1,
                    )?;
                    if page.messages.first().is_some_and(|message| message.due_at.is_none()) {
                        return Ok(true);
                    }
                }
            }
        }
        Ok(false)
    }
}

/// A run that cannot be read must use up its attempts, or it would stop every worker for ever.
fn release_after(ownership: Transaction, error: &Error) {
    if error.kind() == ErrorKind::Interrupted { ownership.abandon() } else { drop(ownership) }
}
