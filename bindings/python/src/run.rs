//! A run that this process owns.

use std::sync::{Mutex, TryLockError, Weak};

use pyo3::prelude::*;
use queue::internal::Control;
use queue::{FailureKind, Outcome};

use crate::alarm::Alarm;
use crate::blocking::blocking;
use crate::convert::{Span, call_python, exception, invalid};
use crate::hooks::STATE;
use crate::journal::Packed;
use crate::run_options::{Call, StepOptions};
use crate::transaction::Transaction;

#[pyclass(frozen, module = "libqueue._native")]
pub struct Run {
    inner: Mutex<Option<Box<queue::Run>>>,
    /// Apart from the run, which another thread of the same task may be using.
    pub worker: Weak<Control>,
    #[pyo3(get)]
    id: String,
    #[pyo3(get)]
    workflow: String,
}

impl Run {
    pub fn new(mut run: queue::Run) -> Self {
        run.locate_with(present_site);
        let (id, workflow) = (run.id().into(), run.workflow().into());
        Self { worker: run.worker(), inner: Mutex::new(Some(Box::new(run))), id, workflow }
    }

    /// Never waits: the other caller may be waiting for ever, or be this thread under a signal.
    fn with<T>(
        &self,
        call: impl FnOnce(&mut Option<Box<queue::Run>>) -> PyResult<T>,
    ) -> PyResult<T> {
        match self.inner.try_lock() {
            Ok(mut run) => call(&mut run),
            Err(TryLockError::Poisoned(run)) => call(&mut run.into_inner()),
            Err(TryLockError::WouldBlock) => Err(invalid("another call is using this run")),
        }
    }

    fn read<T>(&self, call: impl FnOnce(&mut queue::Run) -> T) -> PyResult<T> {
        self.with(|run| run.as_deref_mut().map(call).ok_or_else(ended))
    }

    fn call<T: Send>(
        &self,
        py: Python,
        call: impl FnOnce(&mut queue::Run) -> queue::Result<T> + Send,
    ) -> PyResult<T> {
        self.read(|run| blocking(py, || call(run)))?
    }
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
        self.read(|run| run.halted().is_some())
    }

    fn is_replaying(&self, py: Python) -> PyResult<bool> {
        self.call(py, queue::Run::is_replaying)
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
        self.call(py, |run| Ok(run.step(name, &options)?.map(Packed)))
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

    fn patched(&self, py: Python, name: &str) -> PyResult<bool> {
        self.call(py, |run| run.patched(name))
    }

    fn sleep(&self, py: Python, time: Span) -> PyResult<()> {
        self.call(py, |run| run.sleep(time.0))
    }

    fn receive(&self, py: Python, name: &str, timeout: Option<Span>) -> PyResult<Option<Packed>> {
        let timeout = timeout.map_or(queue::FOREVER, |timeout| timeout.0);
        let signal = self.call(py, |run| run.receive(name, timeout))?;
        Ok(signal.map(|value| Packed(Outcome::Done(value))))
    }

    fn start(&self, py: Python, call: Call) -> PyResult<String> {
        self.call(py, |run| run.start_with(&call.workflow, &call.input, &call.options))
    }

    fn result(&self, py: Python, id: &str) -> PyResult<Packed> {
        self.call(py, |run| run.result(id).map(Packed))
    }

    /// Always raises.
    fn block(&self, py: Python, reason: &str) -> PyResult<()> {
        let error = self.call(py, |run| Ok(run.block(reason)))?;
        Err(exception(error.kind(), &error.to_string()))
    }

    /// Always raises.
    fn disown_step(&self, py: Python, name: &str, now: &str) -> PyResult<()> {
        let error = self.call(py, |run| Ok(run.disown_step(name, now)))?;
        Err(exception(error.kind(), &error.to_string()))
    }

    fn leave_to_another(&self, py: Python) -> PyResult<()> {
        let run = self.with(|run| run.take().ok_or_else(ended))?;
        blocking(py, || run.leave_to_another())
    }

    fn finish(&self, py: Python, site: &str, outcome: Packed) -> PyResult<()> {
        let mut run = self.with(|run| run.take().ok_or_else(ended))?;
        run.set_site(site);
        blocking(py, || run.finish(&outcome.0))
    }

    /// Does nothing once the run has ended.
    #[pyo3(signature = (is_interrupted = false))]
    fn release(&self, py: Python, is_interrupted: bool) -> PyResult<()> {
        let Some(run) = self.with(|run| Ok(run.take()))? else { return Ok(()) };
        blocking(py, || if is_interrupted { run.release_interrupted() } else { run.release() })
    }
}
