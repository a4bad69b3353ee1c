//! The options of runs, steps and schedules. Python keeps them as plain dicts, which pickle.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::PyDict;
use queue::{RunOptions, Value};

use crate::convert::{Data, Instant, Pairs, Raise, Span};
use crate::journal::Packed;

/// Gives `set` each option that is not None. It says whether it knows the name.
fn each_option(
    options: Borrowed<PyAny>,
    mut set: impl FnMut(&str, &Bound<PyAny>) -> PyResult<bool>,
) -> PyResult<()> {
    for (name, value) in options.cast::<PyDict>()?.iter().filter(|(_, value)| !value.is_none()) {
        let (py, name): (_, PyBackedStr) = (value.py(), name.extract()?);
        match set(&name, &value) {
            Ok(true) => {}
            Ok(false) => {
                return Err(PyTypeError::new_err(format!("there is no option {:?} here", &*name)));
            }
            Err(error) => {
                return Err(PyErr::from_type(
                    error.get_type(py),
                    format!("{name}: {}", error.value(py)),
                ));
            }
        }
    }
    Ok(())
}

pub struct Placement(RunOptions);

impl FromPyObject<'_, '_> for Placement {
    type Error = PyErr;

    fn extract(given: Borrowed<PyAny>) -> PyResult<Self> {
        let mut options = RunOptions::new();
        each_option(given, |name, value| {
            match name {
                "id" => options.id(value.extract::<String>()?),
                "queue" => options.queue(value.extract::<String>()?),
                "priority" => options.priority(value.extract()?),
                "delay" => options.delay(value.extract::<Span>()?.0),
                "at" => options.at(value.extract::<Instant>()?.0),
                "group" => options.group(value.extract::<String>()?),
                "tags" => (value.extract::<Pairs>()?.0.into_iter())
                    .fold(&mut options, |it, (key, value)| it.tag(key, value)),
                "deadline" => options.deadline(value.extract::<Span>()?.0),
                _ => return Ok(false),
            };
            Ok(true)
        })?;
        Ok(Self(options))
    }
}

/// A `libqueue._starting.Call`.
pub struct Call {
    pub workflow: String,
    pub input: Value,
    pub options: RunOptions,
}

impl FromPyObject<'_, '_> for Call {
    type Error = PyErr;

    fn extract(call: Borrowed<PyAny>) -> PyResult<Self> {
        let (workflow, input, identity, options): (
            String,
            Packed,
            Option<PyBackedBytes>,
            Placement,
        ) = call.extract()?;
        Ok(Self { workflow, input: input.into_value(identity.as_deref()), options: options.0 })
    }
}

pub struct StepOptions(pub queue::StepOptions);

impl FromPyObject<'_, '_> for StepOptions {
    type Error = PyErr;

    fn extract(given: Borrowed<PyAny>) -> PyResult<Self> {
        let mut options = queue::StepOptions::new();
        each_option(given, |name, value| {
            match name {
                "retries" => options.retries(value.extract()?),
                "backoff" => options.backoff(value.extract::<Span>()?.0),
                "max_backoff" => options.max_backoff(value.extract::<Span>()?.0),
                "timeout" => options.timeout(value.extract::<Span>()?.0),
                "repeatable" => options.repeatable(value.extract()?),
                _ => return Ok(false),
            };
            Ok(true)
        })?;
        Ok(Self(options))
    }
}

pub struct Schedule(pub queue::Schedule);

impl FromPyObject<'_, '_> for Schedule {
    type Error = PyErr;

    fn extract(given: Borrowed<PyAny>) -> PyResult<Self> {
        let mut schedule = queue::Schedule::new();
        each_option(given, |name, value| {
            match name {
                "cron" => schedule.cron(value.extract::<String>()?),
                "tz" => schedule.tz(value.str()?.to_string()),
                "every" => schedule.every(value.extract::<Span>()?.0),
                "missed" => schedule.missed(value.extract::<PyBackedStr>()?.parse().or_raise()?),
                "overlap" => schedule.overlap(value.extract::<PyBackedStr>()?.parse().or_raise()?),
                "start" => {
                    let Call { workflow, input, options } = value.extract()?;
                    schedule.start(workflow, &input, &options)
                }
                "enqueue" => {
                    let (queue, body): (String, Data) = value.extract()?;
                    schedule.enqueue(queue, body.as_ref())
                }
                _ => return Ok(false),
            };
            Ok(true)
        })?;
        Ok(Self(schedule))
    }
}

#[pyfunction]
pub fn check_run_options(options: Placement) -> PyResult<()> {
    options.0.check().or_raise()
}

#[pyfunction]
pub fn check_step_options(options: StepOptions) -> PyResult<()> {
    options.0.check().or_raise()
}

#[pyfunction]
pub fn check_schedule(schedule: Schedule) -> PyResult<()> {
    schedule.0.check().or_raise()
}
