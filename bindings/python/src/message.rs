//! A message, with its body moved into a `bytes`.

use std::time::SystemTime;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PySlice};

use crate::convert::{call_python, to_bytes};
use crate::store::RECORDS;

/// A copy of a message. It stays readable after its transaction has ended.
#[pyclass(frozen, module = "libqueue")]
pub struct Message {
    pub inner: queue::Message,
    /// The bytes that were enqueued.
    #[pyo3(get)]
    body: Py<PyBytes>,
}

impl Message {
    pub fn new(py: Python, mut inner: queue::Message) -> PyResult<Self> {
        Ok(Self { body: to_bytes(py, &std::mem::take(&mut inner.body))?.unbind(), inner })
    }

    pub fn list(py: Python, messages: Vec<queue::Message>) -> PyResult<Vec<Self>> {
        messages.into_iter().map(|message| Self::new(py, message)).collect()
    }
}

#[pymethods]
impl Message {
    /// A UUIDv7, given at enqueue and kept when the message is moved or dies.
    #[getter]
    fn id(&self) -> String {
        self.inner.id.to_string()
    }

    /// The queue that it is in.
    #[getter]
    fn queue(&self) -> &str {
        &self.inner.queue
    }

    /// A copy of its tags. A dead letter also has `lq.reason`.
    #[getter]
    fn tags(&self) -> &queue::Tags {
        &self.inner.tags
    }

    /// Higher leaves first.
    #[getter]
    fn priority(&self) -> i32 {
        self.inner.priority
    }

    /// 1 the first time that it is dequeued.
    #[getter]
    fn attempt(&self) -> u32 {
        self.inner.attempt
    }

    /// When it entered this queue.
    #[getter]
    fn enqueued_at(&self) -> SystemTime {
        self.inner.enqueued_at
    }

    /// When it will be ready, if a peek found it delayed.
    #[getter]
    fn due_at(&self) -> Option<SystemTime> {
        self.inner.due_at
    }

    /// The group that it was enqueued in, or None.
    #[getter]
    fn group(&self) -> Option<&str> {
        self.inner.group.as_deref()
    }

    /// Its last five failures, the oldest first.
    #[getter]
    fn failures<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let describe = |queue::Failure { at, host, pid, cause, .. }: &queue::Failure| {
            call_python(py, RECORDS, "Failure", (at, host, pid, cause))
        };
        self.inner.failures.iter().map(describe).collect()
    }

    /// The body, decoded as JSON.
    fn json<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("json")?.call_method1("loads", (&self.body,))
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        const SHOWN_BYTES: isize = 40;
        let (body, queue::Message { id, queue, attempt, .. }) = (self.body.bind(py), &self.inner);
        let start = body.get_item(PySlice::new(py, 0, SHOWN_BYTES, 1))?.repr()?;
        let length = body.as_bytes().len();
        let rest = if length > SHOWN_BYTES as usize {
            format!("... ({length} bytes)")
        } else {
            String::new()
        };
        Ok(format!("<libqueue.Message {id} in {queue:?}, attempt {attempt}: {start}{rest}>"))
    }
}
