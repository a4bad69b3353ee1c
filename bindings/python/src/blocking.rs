//! Calls that may wait or sync. They let other threads run, and Ctrl-C ends their waits.

use std::cell::Cell;

use pyo3::prelude::*;

use crate::convert::Raise;

thread_local! {
    /// What a signal handler raised during this thread's wait.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// Runs Python's signal handlers, and says whether one has raised. The core asks during waits.
pub fn handler_has_raised() -> bool {
    // SAFETY: it has no preconditions.
    if unsafe { pyo3::ffi::PyGILState_GetThisThreadState() }.is_null() {
        // One of a worker's own threads, which a call that keeps the GIL must not hold up.
        return false;
    }
    let raised = Python::try_attach(|py| py.check_signals().err()).flatten();
    raised.map(|error| RAISED.set(Some(error))).is_some()
}

pub fn blocking<T: Send>(
    py: Python,
    call: impl FnOnce() -> queue::Result<T> + Send,
) -> PyResult<T> {
    let outcome = py.detach(call);
    match outcome.is_err().then(|| RAISED.take()).flatten() {
        Some(raised) => Err(raised),
        None => outcome.or_raise(),
    }
}
