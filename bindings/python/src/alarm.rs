//! Ending a call of the user's code when its alarm rings, without setting a signal handler.
//!
//! The call gets a `KeyboardInterrupt`, which no `except Exception` swallows, and its caller gets the
//! reason instead. Where Python's own SIGINT handler is in place that is a real signal, which also
//! ends a sleep or a read. Elsewhere it is raised only once the thread runs Python again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{ptr, thread};

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
use queue::ErrorKind;

use crate::convert::{Raise, exception};

#[pyclass(frozen, module = "libqueue._native")]
pub struct Alarm(pub queue::internal::Alarm);

/// The way to interrupt the present thread, for as long as one call lasts.
struct Interrupter {
    thread: libc::pthread_t,
    takes_sigint: bool,
    has_fired: AtomicBool,
    /// Only read and written with the GIL.
    is_over: AtomicBool,
}

impl Interrupter {
    fn fire(self: Arc<Self>) {
        self.has_fired.store(true, SeqCst);
        if self.takes_sigint {
            // SAFETY: the thread lives, since it removes this hook before it leaves the call.
            unsafe { libc::pthread_kill(self.thread, libc::SIGINT) };
            return;
        }
        with_the_gil(move |_| {
            if !self.is_over.load(SeqCst) {
                // SAFETY: we have the GIL, and the class is never freed.
                unsafe {
                    ffi::PyThreadState_SetAsyncExc(self.thread as _, ffi::PyExc_KeyboardInterrupt)
                };
            }
        });
    }

    /// Takes back an interrupt that came too late for the call.
    fn withdraw(&self, py: Python) -> PyResult<()> {
        self.is_over.store(true, SeqCst);
        if !self.takes_sigint {
            // SAFETY: we have the GIL, and NULL clears what is pending.
            unsafe { ffi::PyThreadState_SetAsyncExc(self.thread as _, ptr::null_mut()) };
            return Ok(());
        }
        // A signal that has been sent is delivered by the end of any system call.
        thread::yield_now();
        py.check_signals().or_else(|error| {
            if error.is_instance_of::<PyKeyboardInterrupt>(py) { Ok(()) } else { Err(error) }
        })
    }
}

/// Whether SIGINT raises `KeyboardInterrupt` in this thread.
fn takes_sigint(py: Python) -> PyResult<bool> {
    // The `signal` module's own `getsignal` raises and catches an exception at each call.
    static GET_HANDLER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static DEFAULT_HANDLER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static MAIN_THREAD: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static THIS_THREAD: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let handler = GET_HANDLER.import(py, "_signal", "getsignal")?.call1((libc::SIGINT,))?;
    let main_thread = MAIN_THREAD.import(py, "threading", "main_thread")?.call0()?;
    Ok(handler.is(DEFAULT_HANDLER.import(py, "signal", "default_int_handler")?)
        && main_thread.is(THIS_THREAD.import(py, "threading", "current_thread")?.call0()?))
}

/// On a thread of its own, since an alarm's hook must not wait.
fn with_the_gil(call: impl FnOnce(Python) + Send + 'static) {
    // With no thread, the call goes on, and its result is refused as late.
    let _ = thread::Builder::new().spawn(|| Python::try_attach(call));
}

#[pymethods]
impl Alarm {
    /// Calls `function`, with no frame between it and the caller.
    fn call<'py>(
        &self,
        function: &Bound<'py, PyAny>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = function.py();
        let interrupter = Arc::new(Interrupter {
            // SAFETY: it has no preconditions.
            thread: unsafe { libc::pthread_self() },
            takes_sigint: takes_sigint(py)?,
            has_fired: AtomicBool::new(false),
            is_over: AtomicBool::new(false),
        });
        let hook = interrupter.clone();
        self.0.on_ring(move || hook.fire());
        let outcome = function.call(args, kwargs);
        self.0.on_ring(|| {});
        if !interrupter.has_fired.load(SeqCst) {
            return outcome;
        }
        interrupter.withdraw(py)?;
        outcome.map_err(|error| {
            self.explain(py, error.is_instance_of::<PyKeyboardInterrupt>(py), error)
        })
    }

    /// Has `callback` called on another thread when it rings.
    fn on_ring(&self, callback: Py<PyAny>) {
        self.0.on_ring(move || with_the_gil(move |py| _ = callback.call0(py)));
    }

    /// Why the call should end, if it should.
    fn reason(&self) -> Option<PyErr> {
        self.0.error().map(|reason| exception(reason.kind(), &reason.to_string()))
    }

    /// Says that the call has returned, and raises if that was too late.
    fn finish(&self) -> PyResult<()> {
        self.0
            .end()
            .filter(|reason| reason.kind() == ErrorKind::Timeout)
            .map_or(Ok(()), Err)
            .or_raise()
    }
}

impl Alarm {
    /// What to raise in place of `error`. The traceback shows where the call had got to.
    fn explain(&self, py: Python, is_our_own: bool, error: PyErr) -> PyErr {
        let is_late = self.0.error().is_some_and(|reason| reason.kind() == ErrorKind::Timeout);
        let Some(reason) = self.reason().filter(|_| is_our_own || is_late) else { return error };
        if is_our_own {
            reason.set_traceback(py, error.traceback(py));
        } else {
            reason.set_cause(py, Some(error));
        }
        reason
    }
}
