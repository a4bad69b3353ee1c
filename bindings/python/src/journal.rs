//! The core's journal, call for call. `libqueue._durable` makes Python of it.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString, PyTuple, PyType};
use queue::internal::{Field, Record};
use queue::{Encoding, ErrorKind, Outcome, RunFilter, Taken, Value};

use crate::blocking::{blocking, waiting};
use crate::convert::{Data, Instant, Pairs, Raise, Span};
use crate::hooks::STATE;
use crate::options;
use crate::run::Run;
use crate::run_options::{Call, Schedule};
use crate::store::{RECORDS, Store};

/// A `libqueue._durable.state.Packed`.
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
    type Target = PyAny;
    type Output = Bound<'py, Self::Target>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        static NEW: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let is_failure = matches!(self.0, Outcome::Failed(_));
        let Value { encoding, bytes, preview, .. } = self.into_value(None);
        let encoding = match encoding {
            Encoding::Json => intern!(py, "json").clone(),
            other => PyString::new(py, other.name()),
        };
        let fields = (encoding, crate::convert::to_bytes(py, &bytes)?, preview, is_failure);
        // A named tuple's own constructor is written in Python, and a replay makes one for each step.
        let class = CLASS.import(py, STATE, "Packed")?;
        let new = NEW.get_or_try_init(py, || {
            py.get_type::<PyTuple>().getattr("__new__").map(Bound::unbind)
        })?;
        new.bind(py).call1((class, fields))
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

    /// `starter` is the run on this store whose task or activity is making the call.
    fn start(&self, py: Python, call: Call, starter: Option<&Run>) -> PyResult<String> {
        let Call { workflow, input, options } = &call;
        blocking(py, || match starter.and_then(|run| run.worker.upgrade()) {
            Some(worker) => worker.start(workflow, input, options),
            None => self.0.start_with(workflow, input, options),
        })
    }

    fn run(&self, py: Python, call: Call, wait: Span) -> PyResult<RunOrOutcome> {
        let Call { workflow, input, mut options } = call;
        // Or each try would start another run.
        self.0.settle_id(&mut options).or_raise()?;
        let take = |wait| self.0.take_run_with(&workflow, &input, &options, wait);
        waiting(py, wait.0, take, is_in_time).map(Into::into)
    }

    fn take_existing_run(&self, py: Python, id: &str, wait: Span) -> PyResult<RunOrOutcome> {
        waiting(py, wait.0, |wait| self.0.take_existing_run(id, wait), is_in_time).map(Into::into)
    }

    fn rehearse(&self, py: Python, id: &str) -> PyResult<Run> {
        blocking(py, || self.0.rehearse(id)).map(Run::new)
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
        waiting(py, wait.0, |wait| self.0.result(id, wait), is_in_time).map(Packed)
    }

    fn cancel(&self, py: Python, id: &str, force: bool) -> PyResult<()> {
        blocking(py, || if force { self.0.force_cancel(id) } else { self.0.cancel(id) })
    }

    fn retry(&self, py: Python, id: &str, step: Option<u64>) -> PyResult<()> {
        blocking(py, || step.map_or_else(|| self.0.retry(id), |step| self.0.retry_from(id, step)))
    }

    fn fork(&self, py: Python, id: &str, step: u64, new_id: Option<&str>) -> PyResult<String> {
        blocking(py, || self.0.fork(id, step, new_id))
    }

    fn prune(&self, py: Python, older_than: Span) -> PyResult<u64> {
        blocking(py, || self.0.prune(older_than.0))
    }

    fn run_info(&self, py: Python, id: &str) -> PyResult<Py<PyAny>> {
        describe(py, "RunInfo", blocking(py, || self.0.run_info(id))?)
    }

    #[allow(clippy::too_many_arguments, reason = "they are keyword arguments")]
    fn runs(
        &self,
        py: Python,
        state: Option<&str>,
        workflow: Option<String>,
        signal: Option<String>,
        queue: Option<String>,
        tags: Option<Pairs>,
        since: Option<Instant>,
        newest_first: bool,
        after: Option<&str>,
        limit: usize,
    ) -> PyResult<Records> {
        let mut filter = RunFilter::default();
        filter.state = state.map(str::parse).transpose().or_raise()?;
        (filter.workflow, filter.signal, filter.queue) = (workflow, signal, queue);
        filter.tags = tags.unwrap_or_default().0.into_iter().collect();
        (filter.since, filter.newest_first) = (since.map(|time| time.0), newest_first);
        list(py, "RunInfo", || self.0.runs(&filter, after, limit))
    }

    fn steps(&self, py: Python, id: &str, after: u64, limit: usize) -> PyResult<Records> {
        list(py, "StepInfo", || self.0.steps(id, after, limit))
    }

    fn history(&self, py: Python, id: &str, after: u64, limit: usize) -> PyResult<Records> {
        list(py, "HistoryEntry", || self.0.history(id, after, limit))
    }

    /// Their values are still packed.
    fn events(
        &self,
        py: Python,
        id: &str,
        after: u64,
        limit: usize,
        wait: Span,
    ) -> PyResult<Records> {
        let has_finished = || self.0.run_info(id).is_ok_and(|run| run.finished_at.is_some());
        // A poll looks for the end first, so that no event can come after its last look.
        let read =
            |part| Ok((part != wait.0 && has_finished(), self.0.events(id, after, limit, part)?));
        let is_over = |read: &_| !matches!(read, Ok((false, none)) if Vec::is_empty(none));
        let (_, events) = waiting(py, wait.0, read, is_over)?;
        events.into_iter().map(|event| describe(py, "Event", event)).collect()
    }

    fn workers(&self, py: Python) -> PyResult<Records> {
        list(py, "WorkerInfo", || self.0.workers())
    }

    fn run_queues(&self, py: Python) -> PyResult<Vec<String>> {
        blocking(py, || self.0.run_queues())
    }

    fn run_settings(&self, py: Python, queue: &str) -> PyResult<Py<PyAny>> {
        describe(py, "RunSettings", blocking(py, || self.0.run_settings(queue))?)
    }

    fn configure_runs(&self, py: Python, queue: &str, settings: &Bound<PyDict>) -> PyResult<()> {
        let texts = options::setting_texts(Some(settings))?;
        let settings: Vec<_> = texts.iter().map(|(name, text)| (&**name, &**text)).collect();
        blocking(py, || self.0.configure_runs(queue, &settings))
    }

    fn schedules(&self, py: Python) -> PyResult<Records> {
        list(py, "ScheduleInfo", || self.0.schedules())
    }

    fn add_schedule(&self, py: Python, name: &str, schedule: Schedule) -> PyResult<()> {
        blocking(py, || self.0.add_schedule(name, &schedule.0))
    }

    fn remove_schedule(&self, py: Python, name: &str) -> PyResult<()> {
        blocking(py, || self.0.remove_schedule(name))
    }

    fn pause_schedule(&self, py: Python, name: &str) -> PyResult<()> {
        blocking(py, || self.0.pause_schedule(name))
    }

    fn resume_schedule(&self, py: Python, name: &str) -> PyResult<()> {
        blocking(py, || self.0.resume_schedule(name))
    }

    fn trigger_schedule(&self, py: Python, name: &str) -> PyResult<String> {
        blocking(py, || self.0.trigger_schedule(name))
    }

    fn declare_schedule(
        &self,
        py: Python,
        name: &str,
        schedule: Schedule,
        module: &str,
    ) -> PyResult<bool> {
        blocking(py, || self.0.declare_schedule(name, &schedule.0, module))
    }

    fn retract_schedule(&self, py: Python, name: &str, module: &str) -> PyResult<()> {
        blocking(py, || self.0.retract_schedule(name, module))
    }
}

fn is_in_time<T>(answer: &queue::Result<T>) -> bool {
    !answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::Timeout)
}

type Records = Vec<Py<PyAny>>;

fn list<T: Into<Record> + Send>(
    py: Python,
    class: &str,
    read: impl FnOnce() -> queue::Result<Vec<T>> + Send,
) -> PyResult<Records> {
    blocking(py, read)?.into_iter().map(|it| describe(py, class, it)).collect()
}

/// Makes an instance of one of the dataclasses.
fn describe(py: Python, class: &str, described: impl Into<Record>) -> PyResult<Py<PyAny>> {
    let fields = PyDict::new(py);
    for (name, field) in described.into().0 {
        match field {
            Field::Null => fields.set_item(name, py.None()),
            Field::Text(text) => fields.set_item(name, text),
            Field::Number(number) => fields.set_item(name, number),
            Field::Switch(is_on) => fields.set_item(name, is_on),
            Field::Time(time) => fields.set_item(name, time),
            Field::Duration(time) => fields.set_item(name, time.map(|time| time.as_secs_f64())),
            Field::List(texts) => fields.set_item(name, PyTuple::new(py, texts)?),
            Field::Tags(tags) => fields.set_item(name, tags),
            Field::Value(value) => fields.set_item(name, Packed(Outcome::Done(value))),
        }?;
    }
    Ok(py.import(RECORDS)?.getattr(class)?.call((), Some(&fields))?.unbind())
}
