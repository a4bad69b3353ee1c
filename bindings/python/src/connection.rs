//! An application's connection to PostgreSQL, as the core sees it.

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::blocking::keep_raised;

/// Holds a `libqueue._connection.Connection`.
pub struct Connection(pub Py<PyAny>);

impl queue::internal::Connection for Connection {
    fn query(
        &self,
        statement: &str,
        parameters: Option<(&str, &[Vec<u8>])>,
    ) -> Option<Option<String>> {
        Python::attach(|py| {
            let parameters = parameters.map(|(request, bytes)| {
                (request, Vec::from_iter(bytes.iter().map(|it| PyBytes::new(py, it))))
            });
            self.0.call_method1(py, "query", (statement, parameters))?.extract(py)
        })
        .map_err(keep_raised)
        .ok()
    }
}
