//! Python's values as the core's, and the core's errors as exceptions.

use std::ffi::OsString;
use std::time::{Duration, SystemTime};

use pyo3::call::PyCallArgs;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyBool, PyBytes, PyDateTime, PyDelta, PyDict, PyMemoryView, PyString};
use queue::ErrorKind;

/// Calls a class or a function of the package's Python half.
pub fn call_python<'py>(
    py: Python<'py>,
    module: &str,
    name: &str,
    arguments: impl PyCallArgs<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    py.import(module)?.getattr(name)?.call1(arguments)
}

pub fn exception(kind: ErrorKind, message: &str) -> PyErr {
    Python::attach(|py| {
        call_python(py, "libqueue._errors", "of_kind", (kind.name(), message))
            .map_or_else(|error| error, PyErr::from_value)
    })
}

/// Raises `MemoryError` where `PyBytes::new` would panic.
pub fn to_bytes<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, bytes.len(), |copy| {
        copy.copy_from_slice(bytes);
        Ok(())
    })
}

pub fn invalid(message: &str) -> PyErr {
    exception(ErrorKind::Invalid, message)
}

pub trait Raise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> Raise<T> for queue::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| exception(error.kind(), &error.to_string()))
    }
}

fn wrong_type(value: &Bound<PyAny>, expected: &str) -> PyErr {
    match value.get_type().name() {
        Ok(name) => PyTypeError::new_err(format!("expected {expected}, not {name}")),
        Err(error) => error,
    }
}

/// The names of queues. One name alone is a likely slip, which pyo3 reports in Rust's terms.
pub struct Names(pub Vec<String>);

impl FromPyObject<'_, '_> for Names {
    type Error = PyErr;

    fn extract(value: Borrowed<PyAny>) -> PyResult<Self> {
        if value.is_instance_of::<PyString>() {
            return Err(wrong_type(&value, "a list of names"));
        }
        value.extract().map(Self)
    }
}

/// Anything bytes-like, or a `str` as UTF-8.
pub enum Data {
    Bytes(PyBackedBytes),
    Text(PyBackedStr),
}

impl AsRef<[u8]> for Data {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Text(text) => text.as_bytes(),
        }
    }
}

impl FromPyObject<'_, '_> for Data {
    type Error = PyErr;

    fn extract(value: Borrowed<PyAny>) -> PyResult<Self> {
        if value.is_instance_of::<PyBytes>() {
            Ok(Self::Bytes(value.extract()?))
        } else if value.is_instance_of::<PyString>() {
            Ok(Self::Text(value.extract()?))
        } else {
            // The stable ABI of 3.10 has no buffer protocol, so this costs a copy.
            let view =
                PyMemoryView::from(&value).map_err(|_| wrong_type(&value, "bytes or str"))?;
            Ok(Self::Bytes(view.call_method0("tobytes")?.extract()?))
        }
    }
}

/// Seconds, or a `timedelta`. Infinity is for ever.
#[derive(Clone, Copy)]
pub struct Span(pub Duration);

impl FromPyObject<'_, '_> for Span {
    type Error = PyErr;

    fn extract(value: Borrowed<PyAny>) -> PyResult<Self> {
        let seconds: f64 = match value.extract() {
            Ok(seconds) if !value.is_instance_of::<PyBool>() => seconds,
            _ if value.is_instance_of::<PyDelta>() => {
                value.call_method0("total_seconds")?.extract()?
            }
            _ => return Err(wrong_type(&value, "seconds or a timedelta")),
        };
        if seconds < 0.0 || seconds.is_nan() {
            return Err(invalid(&format!("{seconds} is not a duration, which cannot be negative")));
        }
        Ok(Self(Duration::try_from_secs_f64(seconds).unwrap_or(queue::FOREVER)))
    }
}

/// The seconds in a duration as people type it, such as `1m30s`.
#[pyfunction]
pub fn parse_duration(text: &str) -> PyResult<f64> {
    queue::internal::parse_duration(text).map(|time| time.as_secs_f64()).or_raise()
}

#[pyfunction]
pub fn hide_passwords(text: &Bound<PyString>, arguments: Vec<OsString>) -> String {
    queue::internal::hide_passwords(&text.to_string_lossy(), arguments)
}

/// A `datetime` that has a zone, or seconds since 1970.
pub struct Instant(pub SystemTime);

impl FromPyObject<'_, '_> for Instant {
    type Error = PyErr;

    fn extract(value: Borrowed<PyAny>) -> PyResult<Self> {
        let seconds: f64 = if value.is_instance_of::<PyDateTime>() {
            if value.call_method0("utcoffset")?.is_none() {
                return Err(invalid(
                    "the datetime has no zone; give it a tzinfo, or call its astimezone()",
                ));
            }
            value.call_method0("timestamp")?.extract()?
        } else {
            value.extract().map_err(|_| wrong_type(&value, "a datetime or seconds since 1970"))?
        };
        let since = Duration::try_from_secs_f64(if seconds < 0.0 { 0.0 } else { seconds }).ok();
        let time = since.and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since));
        time.map(Self).ok_or_else(|| invalid(&format!("{seconds} is not a time")))
    }
}

/// A message's id.
pub struct Id(pub queue::MessageId);

impl FromPyObject<'_, '_> for Id {
    type Error = PyErr;

    fn extract(value: Borrowed<PyAny>) -> PyResult<Self> {
        value.extract::<PyBackedStr>()?.parse().map(Self).or_raise()
    }
}

/// A mapping of `str` to `str`.
#[derive(Default)]
pub struct Pairs(pub Vec<(String, String)>);

impl FromPyObject<'_, '_> for Pairs {
    type Error = PyErr;

    fn extract(value: Borrowed<PyAny>) -> PyResult<Self> {
        let items = value.call_method0("items").map_err(|_| wrong_type(&value, "a mapping"))?;
        items.try_iter()?.map(|item| item?.extract()).collect::<PyResult<_>>().map(Self)
    }
}

/// An argument for which `None` is a value like any other.
pub enum Given<'py> {
    Omitted,
    Value(Bound<'py, PyAny>),
}

impl<'py> FromPyObject<'_, 'py> for Given<'py> {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self::Value(value.to_owned()))
    }
}

/// The body of a message, from whichever of the arguments `body` and `json` was given.
pub fn body_of(body: Option<Data>, json: Given) -> PyResult<Data> {
    match (body, json) {
        (Some(body), Given::Omitted) => Ok(body),
        (None, Given::Value(value)) => {
            // Every other language must be able to read it, and NaN is not JSON.
            let options = PyDict::new(value.py());
            options.set_item("allow_nan", false)?;
            value.py().import("json")?.call_method("dumps", (&value,), Some(&options))?.extract()
        }
        _ => Err(PyTypeError::new_err("give either a body or json=")),
    }
}
