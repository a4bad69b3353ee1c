//! The core's journal, call for call. `libqueue._durable` makes Python of it.

use std::sync::{Mutex, TryLockError};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use queue::{Encoding, Outcome, RunFilter, StepOptions, Taken, Value};

use crate::blocking::blocking;
use crate::convert::{Data, Raise, Span, call_python, exception, invalid};
use crate::hooks::STATE;
use crate::store::{RECORDS, Store};
use crate::transaction::Transaction;

/// A `libqueue._durable.state.Packed`: encoding, bytes, preview, and whether it is a failure.
pub struct Packed(pub Outcome);

impl Packed {
    pub fn into_value(self, identity: Option<&[u8]>) -> Value {
        let (Outcome::Done(mut value) | Outcome::Failed(mut value)) = self.0;
        value.identity = identity.map(<[u8]>::to_vec);
        value
    }
}

impl FromPyObject<'_, '_> for Packed {
    type Error = PyErr;

    fn extract(packed: Borrowed<PyAny>) -> PyResult<Self> {
        let (name, bytes, preview, is_failure): (String, PyBackedBytes, String, bool) =
            packed.extract()?;
        let encoding = [Encoding::Json, Encoding::Pickle].into_iter().find(|it| it.name() == name);
        let mut value = Value::new(encoding.unwrap_or_default(), &*bytes);
        value.preview = preview;
        Ok(Self(if is_failure { Outcome::Failed(value) } else { Outcome::Done(value) }))
    }
}

impl<'py> IntoPyObject<'py> for Packed {
    type Target = pyo3::types::PyTuple;
    type Output = Bound<'py, Self::Target>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let is_failure = matches!(self.0, Outcome::Failed(_));
        let Value { encoding, bytes, preview, .. } = self.into_value(None);
        (encoding.name(), crate::convert::to_bytes(py, &bytes)?, preview, is_failure)
            .into_pyobject(py)
    }
}

/// What a store can do with runs.
#[pyclass(frozen, module = "libqueue._native")]
pub struct Journal(queue::Store);

#[derive(IntoPyObject)]
enum RunOrOutcome {
    Run(Run),
    Outcome(Packed),
}

impl From<Taken> for RunOrOutcome {
    fn from(taken: Taken) -> Self {
        match taken {
            Taken::Owned(run) => Self::Run(Run::new(run)),
            Taken::Finished(outcome) => Self::Outcome(Packed(outcome)),
        }
    }
}

#[pymethods]
impl Journal {
    #[new]
    fn new(store: &Store) -> PyResult<Self> {
        store.open().map(Self)
    }

    fn start(
        &self,
        py: Python,
        workflow: &str,
        id: Option<&str>,
        input: Packed,
        identity: Option<&[u8]>,
    ) -> PyResult<String> {
        blocking(py, || self.0.start(workflow, id, &input.into_value(identity)))
    }

    fn run(
        &self,
        py: Python,
        workflow: &str,
        id: Option<&str>,
        input: Packed,
        identity: Option<&[u8]>,
        wait: Span,
    ) -> PyResult<RunOrOutcome> {
        blocking(py, || {
            self.0.take_run(workflow, id, &input.into_value(identity), wait.0).map(Into::into)
        })
    }

    fn take_existing_run(&self, py: Python, id: &str, wait: Span) -> PyResult<RunOrOutcome> {
        blocking(py, || self.0.take_existing_run(id, wait.0).map(Into::into))
    }

    fn worker(&self, py: Python, workflows: Vec<String>) -> PyResult<Worker> {
        let workflows: Vec<&str> = workflows.iter().map(String::as_str).collect();
        blocking(py, || self.0.worker(&workflows).map(Worker))
    }

    fn signal(
        &self,
        py: Python,
        id: &str,
        name: &str,
        value: Packed,
        key: Option<Data>,
    ) -> PyResult<()> {
        blocking(py, || {
            self.0.signal(id, name, &value.into_value(None), key.as_ref().map(Data::as_ref))
        })
    }

    fn result(&self, py: Python, id: &str, wait: Span) -> PyResult<Packed> {
        blocking(py, || self.0.result(id, wait.0).map(Packed))
    }

    fn cancel(&self, py: Python, id: &str) -> PyResult<()> {
        blocking(py, || self.0.cancel(id))
    }

    fn retry(&self, py: Python, id: &str) -> PyResult<()> {
        blocking(py, || self.0.retry(id))
    }

    fn fork(&self, py: Python, id: &str, step: u64, new_id: Option<&str>) -> PyResult<String> {
        blocking(py, || self.0.fork(id, step, new_id))
    }

    fn prune(&self, py: Python, older_than: Span) -> PyResult<u64> {
        blocking(py, || self.0.prune(older_than.0))
    }

    fn run_info<'py>(&self, py: Python<'py>, id: &str) -> PyResult<Bound<'py, PyAny>> {
        describe_run(py, blocking(py, || self.0.run_info(id))?)
    }

    fn runs<'py>(
        &self,
        py: Python<'py>,
        state: Option<&str>,
        workflow: Option<String>,
        signal: Option<String>,
        after: Option<&str>,
        limit: usize,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let mut filter = RunFilter::default();
        filter.state = state.map(str::parse).transpose().or_raise()?;
        (filter.workflow, filter.signal) = (workflow, signal);
        let runs = blocking(py, || self.0.runs(&filter, after, limit))?;
        runs.into_iter().map(|run| describe_run(py, run)).collect()
    }

    fn steps<'py>(
        &self,
        py: Python<'py>,
        id: &str,
        after: u64,
        limit: usize,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let describe = |step: queue::StepInfo| {
            let queue::StepInfo {
                number,
                name,
                state,
                attempts,
                outcome,
                due_at,
                started_at,
                finished_at,
                ..
            } = step;
            let fields =
                (number, name, state.name(), attempts, outcome, due_at, started_at, finished_at);
            call_python(py, RECORDS, "StepInfo", fields)
        };
        blocking(py, || self.0.steps(id, after, limit))?.into_iter().map(describe).collect()
    }
}

fn describe_run(py: Python<'_>, run: queue::RunInfo) -> PyResult<Bound<'_, PyAny>> {
    let queue::RunInfo {
        id,
        workflow,
        state,
        parent,
        input,
        outcome,
        signal,
        due_at,
        started_at,
        finished_at,
        ..
    } = run;
    let fields = (
        id,
        workflow,
        state.name(),
        parent,
        input,
        outcome,
        signal,
        due_at,
        started_at,
        finished_at,
    );
    call_python(py, RECORDS, "RunInfo", fields)
}

#[pyclass(frozen, module = "libqueue._native")]
pub struct Worker(queue::Worker);

#[pymethods]
impl Worker {
    fn next(&self, py: Python, wait: Span) -> PyResult<Option<Run>> {
        Ok(blocking(py, || self.0.next(wait.0))?.map(Run::new))
    }
}

#[pyclass(frozen, module = "libqueue._native")]
pub struct Run {
    inner: Mutex<Option<Box<queue::Run>>>,
    #[pyo3(get)]
    id: String,
    #[pyo3(get)]
    workflow: String,
}

impl Run {
    fn new(mut run: queue::Run) -> Self {
        run.locate_with(present_site);
        let (id, workflow) = (run.id().into(), run.workflow().into());
        Self { inner: Mutex::new(Some(Box::new(run))), id, workflow }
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
    Python::attach(|py| call_python(py, STATE, "present_site", ())?.extract()).unwrap_or_default()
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

    fn pin(&self, py: Python, text: &str) -> PyResult<String> {
        self.call(py, |run| run.pin(text))
    }

    fn step(
        &self,
        py: Python,
        name: &str,
        arguments: &[u8],
        is_deferred: bool,
        retries: u32,
        backoff: Option<Span>,
    ) -> PyResult<Option<Packed>> {
        self.call(py, |run| {
            let mut options = StepOptions::new();
            options.arguments(arguments).deferred(is_deferred).retries(retries);
            if let Some(backoff) = backoff {
                options.backoff(backoff.0);
            }
            Ok(run.step(name, &options)?.map(Packed))
        })
    }

    fn record(&self, py: Python, outcome: Packed) -> PyResult<bool> {
        self.call(py, |run| run.record(&outcome.0))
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

    fn start(
        &self,
        py: Python,
        workflow: &str,
        id: Option<&str>,
        input: Packed,
        identity: Option<&[u8]>,
    ) -> PyResult<String> {
        self.call(py, |run| run.start(workflow, id, &input.into_value(identity)))
    }

    fn result(&self, py: Python, id: &str) -> PyResult<Packed> {
        self.call(py, |run| run.result(id).map(Packed))
    }

    /// Always raises.
    fn block(&self, py: Python, reason: &str) -> PyResult<()> {
        let error = self.call(py, |run| Ok(run.block(reason)))?;
        Err(exception(error.kind(), &error.to_string()))
    }

    fn finish(&self, py: Python, site: &str, outcome: Packed) -> PyResult<()> {
        let mut run = self.with(|run| run.take().ok_or_else(ended))?;
        run.set_site(site);
        blocking(py, || run.finish(&outcome.0))
    }

    /// Does nothing once the run has ended.
    fn release(&self, py: Python) -> PyResult<()> {
        let run = self.with(|run| Ok(run.take()))?;
        blocking(py, || run.map_or(Ok(()), |run| run.release()))
    }
}
