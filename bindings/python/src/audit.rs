//! The backstop's audit hook. Python calls it for every `id()` and the like, in every thread, so it
//! has to turn away the events that nobody wants without running any Python.

use std::collections::HashMap;

use pyo3::prelude::*;
use pyo3::types::PyTuple;

#[pyclass(frozen, module = "libqueue._native")]
pub struct AuditHook(HashMap<String, Py<PyAny>, foldhash::fast::FixedState>);

#[pymethods]
impl AuditHook {
    /// Each handler is called with the arguments of the event of its name.
    #[new]
    fn new(handlers: HashMap<String, Py<PyAny>, foldhash::fast::FixedState>) -> Self {
        Self(handlers)
    }

    #[pyo3(signature = (event, arguments, /))]
    fn hear(&self, event: &str, arguments: &Bound<PyTuple>) -> PyResult<()> {
        match self.0.get(event) {
            Some(handler) => handler.call1(arguments.py(), arguments).map(drop),
            None => Ok(()),
        }
    }
}
