//! A run that this process owns.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError, Weak};
use std::time::Duration;

use pyo3::prelude::*;
use queue::internal::Control;
use queue::{FailureKind, Outcome};

use crate::alarm::Alarm;
use crate::blocking::blocking;
use crate::convert::{Names, Span, call_python, exception, invalid};
use crate::hooks::STATE;
use crate::journal::Packed;
use crate::run_options::{Call, StepOptions};
use crate::transaction::Transaction;

type Owned = Option<Box<queue::Run>>;

#[pyclass(frozen, module = "libqueue._native")]
pub struct Run {
    shared: Arc<Shared>,
    /// If it has one, its calls are about that step.
    #[pyo3(get)]
    ticket: Option<u64>,
    /// Apart from the run, which another thread of the same task may be using.
    pub worker: Weak<Control>,
    #[pyo3(get)]
    id: String,
    #[pyo3(get)]
    workflow: String,
}

struct Shared {
    run: Mutex<Owned>,
    has_branches: AtomicBool,
    /// The thread that took the lock last.
    user: AtomicU64,
}

impl Run {
    pub fn new(mut run: queue::Run) -> Self {
        run.locate_with(present_site);
        let (id, workflow, worker) = (run.id().into(), run.workflow().into(), run.worker());
        let (run, (has_branches, user)) = (Mutex::new(Some(Box::new(run))), Default::default());
        Self {
            shared: Arc::new(Shared { run, has_branches, user }),
            ticket: None,
            worker,
            id,
            workflow,
        }
    }

    /// Waits only for another branch. Any other caller may be waiting for ever, or be this thread
    /// under a signal.
    fn lock(&self) -> PyResult<MutexGuard<'_, Owned>> {
        let Shared { run, has_branches, user } = &*self.shared;
        // SAFETY: it has no preconditions.
        let thread = unsafe { libc::pthread_self() } as u64;
        let guard = loop {
            match run.try_lock() {
                Ok(guard) => break guard,
                Err(TryLockError::Poisoned(guard)) => break guard.into_inner(),
                Err(_) if has_branches.load(Relaxed) && user.load(Relaxed) != thread => {
                    Python::attach(|py| blocking(py, || Ok(run.lock().is_ok())))?;
                }
                Err(_) => return Err(invalid("another call is using this run")),
            }
        };
        user.store(thread, Relaxed);
        Ok(guard)
    }

    fn take(&self) -> PyResult<Box<queue::Run>> {
        self.lock()?.take().ok_or_else(ended)
    }

    /// For what concerns the whole run.
    fn whole<T>(&self, call: impl FnOnce(&mut queue::Run) -> T) -> PyResult<T> {
        self.lock()?.as_deref_mut().map(call).ok_or_else(ended)
    }

    fn read<T>(&self, call: impl FnOnce(&mut queue::Run) -> T) -> PyResult<T> {
        match self.ticket {
            None => self.whole(call),
            Some(ticket) => self.whole(|run| run.with_ticket(ticket, call))?.map_err(raised),
        }
    }

    fn call<T: Send>(
        &self,
        py: Python,
        call: impl FnOnce(&mut queue::Run) -> queue::Result<T> + Send,
    ) -> PyResult<T> {
        self.read(|run| blocking(py, || call(run)))?
    }

    /// For a call that gives the error to unwind with.
    fn halt(
        &self,
        py: Python,
        call: impl FnOnce(&mut queue::Run) -> queue::Error + Send,
    ) -> PyResult<()> {
        Err(raised(self.call(py, |run| Ok(call(run)))?))
    }
}

fn raised(error: queue::Error) -> PyErr {
    exception(error.kind(), &error.to_string())
}

fn or_forever(timeout: Option<Span>) -> Duration {
    timeout.map_or(queue::FOREVER, |timeout| timeout.0)
}

fn present_site() -> String {
    Python::attach(|py| call_python(py, STATE, "site_of_step", ())?.extract()).unwrap_or_default()
}

fn ended() -> PyErr {
    invalid("this run has ended")
}

#[pymethods]
impl Run {
    fn input(&self) -> PyResult<Packed> {
        self.read(|run| Packed(Outcome::Done(run.input().clone())))
    }

    fn step_number(&self) -> PyResult<u64> {
        self.read(|run| run.step_number())
    }

    fn idempotency_key(&self) -> PyResult<String> {
        self.read(|run| run.idempotency_key())
    }

    fn has_halted(&self) -> PyResult<bool> {
        self.whole(|run| run.halted().is_some())
    }

    fn is_replaying(&self, py: Python) -> PyResult<bool> {
        self.whole(|run| {
            if run.has_read_ahead() { Ok(true) } else { blocking(py, || run.is_replaying()) }
        })?
    }

    fn is_next(&self, py: Python, name: &str, arguments: &[u8]) -> PyResult<bool> {
        self.call(py, |run| run.is_next(name, queue::StepOptions::new().arguments(arguments)))
    }

    fn is_in_doubt(&self) -> PyResult<bool> {
        self.read(|run| run.is_in_doubt())
    }

    fn is_last_attempt(&self) -> PyResult<bool> {
        self.read(|run| run.is_last_attempt())
    }

    fn is_extensible(&self) -> PyResult<bool> {
        self.read(|run| run.is_extensible())
    }

    fn use_newer_rules(&self) -> PyResult<()> {
        self.read(queue::Run::use_newer_rules)
    }

    fn pin(&self, py: Python, text: &str) -> PyResult<String> {
        self.call(py, |run| run.pin(text))
    }

    /// With no `arguments`, the step is a task.
    fn step(
        &self,
        py: Python,
        name: &str,
        arguments: Option<&[u8]>,
        is_deferred: bool,
        options: Option<StepOptions>,
    ) -> PyResult<Option<Packed>> {
        let mut options = options.map(|it| it.0).unwrap_or_default();
        match arguments {
            Some(arguments) => options.arguments(arguments).deferred(is_deferred),
            None => options.task(),
        };
        let recorded = self.read(|run| match run.replay_from_memory(name, &options) {
            None => blocking(py, || run.step(name, &options)),
            recorded => Ok(recorded),
        });
        Ok(recorded??.map(Packed))
    }

    fn cancel_step(
        &self,
        py: Python,
        name: &str,
        arguments: &[u8],
        value: Packed,
    ) -> PyResult<Option<Packed>> {
        let (mut options, value) = (queue::StepOptions::new(), value.into_value(None));
        self.call(py, |run| {
            Ok(run.cancel_step(name, options.arguments(arguments), &value)?.map(Packed))
        })
    }

    fn alarm(&self) -> PyResult<Option<Alarm>> {
        self.read(|run| run.alarm().cloned().map(Alarm))
    }

    fn record(&self, py: Python, outcome: Packed) -> PyResult<bool> {
        self.call(py, |run| run.record(&outcome.0))
    }

    fn record_failure(&self, py: Python, failure: Packed, kind: &str) -> PyResult<bool> {
        let kind = match kind {
            "rejected" => FailureKind::Rejected,
            "permanent" => FailureKind::Permanent,
            _ => FailureKind::Transient,
        };
        self.call(py, |run| run.record_failure(&failure.into_value(None), kind))
    }

    fn emit(&self, py: Python, name: &str, value: Packed) -> PyResult<()> {
        self.call(py, |run| run.emit(name, &value.into_value(None)))
    }

    fn blame(&self, step: u64) -> PyResult<()> {
        self.read(|run| _ = run.blame(step))
    }

    fn record_with(&self, py: Python, txn: &Transaction, outcome: Packed) -> PyResult<()> {
        self.read(|run| txn.finish(py, |txn| run.record_with(txn, &outcome.0)))?
    }

    fn record_early(&self, py: Python, txn: &Transaction, result: Packed) -> PyResult<()> {
        self.read(|run| txn.run(py, |txn| run.record_early(txn, &result.into_value(None))))?
    }

    fn has_recorded_early(&self, py: Python, waits: bool) -> PyResult<bool> {
        self.call(py, |run| run.has_recorded_early(waits))
    }

    fn patched(&self, py: Python, name: &str) -> PyResult<bool> {
        self.call(py, |run| run.patched(name))
    }

    fn sleep(&self, py: Python, time: Span) -> PyResult<()> {
        self.call(py, |run| run.sleep(time.0))
    }

    fn receive(&self, py: Python, name: &str, timeout: Option<Span>) -> PyResult<Option<Packed>> {
        let signal = self.call(py, |run| run.receive(name, or_forever(timeout)))?;
        Ok(signal.map(|value| Packed(Outcome::Done(value))))
    }

    fn receive_any(
        &self,
        py: Python,
        names: Names,
        timeout: Option<Span>,
    ) -> PyResult<Option<(usize, Packed)>> {
        let names = Vec::from_iter(names.0.iter().map(String::as_str));
        let signal = self.call(py, |run| run.receive_any(&names, or_forever(timeout)))?;
        Ok(signal.map(|(index, value)| (index, Packed(Outcome::Done(value)))))
    }

    fn wait(
        &self,
        py: Python,
        ids: Names,
        count: usize,
        timeout: Option<Span>,
    ) -> PyResult<Vec<usize>> {
        let ids = Vec::from_iter(ids.0.iter().map(String::as_str));
        self.call(py, |run| run.wait(&ids, count, or_forever(timeout)))
    }

    /// Always raises.
    fn continue_as_new(&self, py: Python, input: Packed) -> PyResult<()> {
        self.halt(py, |run| run.continue_as_new(&input.into_value(None)))
    }

    fn start(&self, py: Python, call: Call) -> PyResult<String> {
        self.call(py, |run| run.start_with(&call.workflow, &call.input, &call.options))
    }

    fn result(&self, py: Python, id: &str) -> PyResult<Packed> {
        self.call(py, |run| run.result(id).map(Packed))
    }

    /// Always raises.
    fn block(&self, py: Python, reason: &str) -> PyResult<()> {
        self.halt(py, |run| run.block(reason))
    }

    /// Always raises.
    fn disown_step(&self, py: Python, name: &str, now: &str) -> PyResult<()> {
        self.halt(py, |run| run.disown_step(name, now))
    }

    fn allow_branches(&self, py: Python) -> PyResult<()> {
        self.shared.has_branches.store(true, Relaxed);
        self.call(py, queue::Run::allow_branches)
    }

    fn give_turn(&self, branch: u64) -> PyResult<()> {
        self.whole(|run| run.give_turn(branch))
    }

    /// The same run, for a new step that may overlap others.
    fn overlapping(&self) -> PyResult<Self> {
        let (shared, worker) = (self.shared.clone(), self.worker.clone());
        let (id, workflow) = (self.id.clone(), self.workflow.clone());
        Ok(Self { shared, ticket: Some(self.whole(queue::Run::new_ticket)?), worker, id, workflow })
    }

    fn ask_again(&self) -> PyResult<()> {
        self.whole(|run| self.ticket.into_iter().for_each(|ticket| run.ask_again(ticket)))
    }

    fn drop_ticket(&self) -> PyResult<()> {
        self.whole(|run| self.ticket.map_or(Ok(()), |it| run.drop_ticket(it)))?.map_err(raised)
    }

    fn next_ticket(&self, py: Python, patience: Span) -> PyResult<Option<u64>> {
        self.call(py, |run| run.next_ticket(patience.0))
    }

    fn time_to_next_look(&self) -> PyResult<f64> {
        self.whole(|run| run.time_to_next_look().as_secs_f64())
    }

    fn clock(&self) -> PyResult<f64> {
        self.whole(|run| run.clock().as_secs_f64())
    }

    fn has_steps(&self, py: Python, count: u64) -> PyResult<bool> {
        self.call(py, |run| run.has_steps(count))
    }

    fn has_crashed(&self, py: Python) -> PyResult<bool> {
        self.call(py, |run| run.has_crashed())
    }

    fn never_block(&self) -> PyResult<()> {
        self.whole(queue::Run::never_block)
    }

    /// Takes the place of `taken`, unless the run needs a replay. This one must have parked.
    fn continue_with(&self, taken: &Self) -> PyResult<bool> {
        let mut taken = taken.lock()?;
        self.whole(|run| {
            let next = taken.take_if(|taken| run.is_continued_by(taken));
            next.map(|next| run.continue_with(*next)).is_some()
        })
    }

    fn leave_to_another(&self, py: Python) -> PyResult<()> {
        let run = self.take()?;
        blocking(py, || run.leave_to_another())
    }

    fn finish(&self, py: Python, site: &str, outcome: Packed) -> PyResult<()> {
        let mut run = self.take()?;
        run.set_site(site);
        blocking(py, || run.finish(&outcome.0))
    }

    /// Does nothing once the run has ended.
    #[pyo3(signature = (is_interrupted = false))]
    fn release(&self, py: Python, is_interrupted: bool) -> PyResult<()> {
        let Some(run) = self.lock()?.take() else { return Ok(()) };
        blocking(py, || if is_interrupted { run.release_interrupted() } else { run.release() })
    }
}
