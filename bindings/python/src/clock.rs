//! The clock of a store that a test owns.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use queue::internal::ManualClock;

#[derive(Default)]
#[pyclass(frozen, module = "libqueue._native")]
pub struct Clock(pub Arc<ManualClock>);

#[pymethods]
impl Clock {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// In microseconds since 1970.
    fn now(&self) -> u128 {
        self.0.now().as_micros()
    }

    fn advance(&self, microseconds: u64) {
        self.0.advance(Duration::from_micros(microseconds));
    }
}
