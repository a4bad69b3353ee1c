//! The core's workers, of runs and of messages, and its supervisor.

use std::ffi::OsString;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use pyo3::prelude::*;
use queue::internal::Control;
use queue::{FOREVER, JobOutcome, WorkOptions, WorkerOptions};

use crate::alarm::Alarm;
use crate::blocking::blocking;
use crate::convert::{Data, Names, Span, invalid};
use crate::message::Message;
use crate::run::Run;
use crate::store::{Closable, Store};

fn logger(log: Py<PyAny>) -> impl Fn(&str) + Send + Sync + 'static {
    move |line| {
        _ = Python::try_attach(|py| {
            log.call1(py, (line,)).map_err(|error| error.write_unraisable(py, None))
        })
    }
}

fn copy_of(socket: RawFd) -> PyResult<UnixStream> {
    // SAFETY: the caller in Python keeps the descriptor open during the call.
    Ok(unsafe { BorrowedFd::borrow_raw(socket) }.try_clone_to_owned()?.into())
}

fn closed() -> PyErr {
    invalid("this worker has stopped")
}

/// It must be closed, since its threads may want the GIL before they can end.
#[pyclass(frozen, module = "libqueue._native")]
pub struct Worker(Closable<Arc<queue::Worker>>, Arc<Control>);

#[pymethods]
impl Worker {
    /// `supervision` is the socket to the supervisor, the grace, and the most runs to take.
    #[new]
    fn new(
        py: Python,
        store: &Store,
        workflows: Vec<String>,
        queues: Names,
        until_idle: bool,
        log: Py<PyAny>,
        supervision: Option<(RawFd, Option<Span>, Option<u64>)>,
    ) -> PyResult<Self> {
        let (store, mut options) = (store.open()?, WorkerOptions::new());
        options.until_idle(until_idle).log(logger(log));
        queues.0.into_iter().for_each(|queue| _ = options.queue(queue));
        if let Some((socket, grace, max_runs)) = supervision {
            options.supervised(copy_of(socket)?, grace.map(|time| time.0), max_runs);
        }
        let workflows: Vec<&str> = workflows.iter().map(String::as_str).collect();
        let worker = blocking(py, || store.worker_with(&workflows, &options))?;
        let control = worker.control();
        Ok(Self(Closable::new(Arc::new(worker)), control))
    }

    fn next(&self, py: Python) -> PyResult<Option<Run>> {
        let worker = self.0.map(Arc::clone).ok_or_else(closed)?;
        Ok(blocking(py, || worker.next(FOREVER))?.map(Run::new))
    }

    fn stop(&self) {
        self.1.stop();
    }

    fn give_back(&self) {
        self.1.give_back();
    }

    fn close(&self, py: Python) {
        self.0.close(py);
    }
}

/// It must be closed, as a `Worker` must.
#[pyclass(frozen, module = "libqueue._native")]
pub struct Consumer(Closable<Arc<queue::internal::Consumer>>);

#[pymethods]
impl Consumer {
    #[new]
    #[allow(clippy::too_many_arguments, reason = "they are keyword arguments")]
    fn new(
        py: Python,
        store: &Store,
        queues: Names,
        to: Option<String>,
        lease: Option<Span>,
        timeout: Option<Span>,
        until_empty: bool,
        log: Py<PyAny>,
    ) -> PyResult<Self> {
        let (store, mut options) = (store.open()?, WorkOptions::new());
        options.until_empty(until_empty).log(logger(log));
        to.map(|queue| options.to(queue));
        lease.map(|lease| options.lease(lease.0));
        timeout.map(|timeout| options.timeout(timeout.0));
        let queues: Vec<&str> = queues.0.iter().map(String::as_str).collect();
        Ok(Self(Closable::new(Arc::new(blocking(py, || store.consumer(&queues, &options))?))))
    }

    fn next(&self, py: Python) -> PyResult<Option<Job>> {
        let consumer = self.0.map(Arc::clone).ok_or_else(closed)?;
        let Some(mut job) = blocking(py, || consumer.next())? else { return Ok(None) };
        let (alarm, message) = (job.alarm().clone(), Message::new(py, job.take_message())?);
        Ok(Some(Job {
            alarm: Py::new(py, Alarm(alarm))?,
            message: Py::new(py, message)?,
            inner: Closable::new(job),
        }))
    }

    fn close(&self, py: Python) {
        self.0.close(py);
    }
}

#[pyclass(frozen, module = "libqueue._native")]
pub struct Job {
    inner: Closable<queue::Job>,
    #[pyo3(get)]
    message: Py<Message>,
    #[pyo3(get)]
    alarm: Py<Alarm>,
}

impl Job {
    fn finish(&self, py: Python, outcome: JobOutcome) -> PyResult<()> {
        let job = self.inner.take().ok_or_else(|| invalid("this job has ended"))?;
        blocking(py, || job.finish(outcome).map(drop))
    }
}

#[pymethods]
impl Job {
    fn succeed(&self, py: Python, result: Option<Data>) -> PyResult<()> {
        self.finish(py, JobOutcome::Done(result.map(|result| result.as_ref().to_vec())))
    }

    fn fail(&self, py: Python, cause: String) -> PyResult<()> {
        self.finish(py, JobOutcome::Failed(cause))
    }

    fn reject(&self, py: Python, reason: String) -> PyResult<()> {
        self.finish(py, JobOutcome::Rejected(reason))
    }

    /// Gives it back with no attempt counted, unless it has ended.
    fn close(&self, py: Python) {
        self.inner.close(py);
    }

    #[getter]
    fn has_ended(&self) -> bool {
        self.inner.map(|_| ()).is_none()
    }
}

#[pyfunction]
pub fn supervise(
    py: Python,
    command: Vec<OsString>,
    count: usize,
    grace: Option<Span>,
    signals: RawFd,
) -> PyResult<i32> {
    let signals = copy_of(signals)?;
    blocking(py, || queue::internal::supervise(&command, count, grace.map(|time| time.0), &signals))
}
