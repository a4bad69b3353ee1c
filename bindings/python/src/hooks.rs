//! What rewritten code calls. It is in Rust so that a pure call costs next to nothing, and so that
//! it adds no frame to a traceback. Every decision is made in `libqueue._durable`.

use std::collections::HashMap;
use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{
    PyBool, PyBytes, PyCFunction, PyDict, PyFloat, PyFrozenSet, PyInt, PyIterator, PyList,
    PyModule, PySet, PyString, PyTuple, PyType,
};
use pyo3::{PyTraverseError, PyVisit, ffi, intern};

use crate::convert::call_python;

pub const STATE: &str = "libqueue._durable.state";
/// Classes that a workflow defines anew in each run would otherwise be remembered for ever.
const MAX_VERDICTS: usize = 20_000;

type Object<'py> = Bound<'py, PyAny>;

/// The execution whose workflow code is running, if any.
fn execution(py: Python<'_>) -> PyResult<Option<Object<'_>>> {
    static GET: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let get = GET.get_or_try_init(py, || {
        PyResult::Ok(py.import(STATE)?.getattr("CURRENT")?.getattr("get")?.unbind())
    })?;
    Ok(Some(get.bind(py).call0()?).filter(|execution| !execution.is_none()))
}

/// Takes libqueue's frames out of the traceback.
fn hidden(py: Python, error: PyErr) -> PyErr {
    let value = error.into_value(py).into_bound(py);
    // This can only fail for want of stack, and the first error is the one to report.
    let _ = call_python(py, STATE, "hide_frames", (&value,));
    PyErr::from_value(value.into_any())
}

/// Two addresses that stand for a callee, or for all that are alike.
type Key = (usize, usize);

/// The second half of the key that stands for all the instances of a class. No address is odd.
const INSTANCES: usize = 1;

fn address(object: &Object) -> usize {
    object.as_ptr() as usize
}

/// The key of this very function or class, or of this method on this class.
fn exact_key(callee: &Object, method: Option<&Object>) -> PyResult<Key> {
    let py = callee.py();
    Ok(if let Some(function) = method {
        (address(function), owner_of(&callee.getattr(intern!(py, "__self__"))?))
    } else if callee.is_instance_of::<PyCFunction>() {
        // SAFETY: it has just been checked to be a builtin function, which keeps its receiver alive.
        let (function, receiver) = unsafe {
            let receiver = Borrowed::from_ptr_or_opt(py, ffi::PyCFunction_GetSelf(callee.as_ptr()));
            (ffi::PyCFunction_GetFunction(callee.as_ptr()), receiver)
        };
        (function.map_or(0, |it| it as usize), receiver.map_or(0, |it| owner_of(&it)))
    } else {
        (address(callee), 0)
    })
}

fn owner_of(receiver: &Object) -> usize {
    let is_its_own = receiver.is_instance_of::<PyModule>() || receiver.is_instance_of::<PyType>();
    if is_its_own { address(receiver) } else { receiver.get_type_ptr() as usize }
}

/// The callees that are known to run inline.
#[pyclass(frozen, module = "libqueue._native")]
pub struct Verdicts {
    known: Mutex<HashMap<Key, CacheEntry, foldhash::fast::FixedState>>,
    function_type: Py<PyAny>,
    method_type: Py<PyAny>,
}

struct CacheEntry {
    is_watched: bool,
    /// What to call instead, if that is the same every time.
    stand_in: Option<Py<Watched>>,
    /// Keeps the key's addresses taken.
    _anchor: Py<PyAny>,
}

impl Verdicts {
    fn function_of_method<'py>(&self, callee: &Object<'py>) -> PyResult<Option<Object<'py>>> {
        let is_method = callee.get_type().is(&self.method_type);
        is_method.then(|| callee.getattr(intern!(callee.py(), "__func__"))).transpose()
    }

    /// What to call for `callee`, if it is known to run inline.
    fn look_up<'py>(&self, callee: &Object<'py>) -> PyResult<Option<Object<'py>>> {
        let py = callee.py();
        let method = self.function_of_method(callee)?;
        let key = exact_key(callee, method.as_ref())?;
        let is_watched = match self.known.lock().ok().as_ref().and_then(|known| known.get(&key)) {
            None => false,
            Some(CacheEntry { is_watched: false, .. }) => return Ok(Some(callee.clone())),
            Some(CacheEntry { stand_in: Some(it), .. }) if it.get().0.is(callee) => {
                return Ok(Some(it.bind(py).clone().into_any()));
            }
            Some(_) => true,
        };
        if is_watched {
            return Ok(Some(Bound::new(py, Watched(callee.clone().unbind()))?.into_any()));
        }
        // A closure of the user's is a new object each time, and so goes by its code. That comes
        // last, since reading `__code__` calls the audit hooks.
        let function = method.as_ref().unwrap_or(callee);
        let is_own = function.get_type().is(&self.function_type)
            && self
                .is_watched(&(address(&function.getattr(intern!(py, "__code__"))?), 0))
                .is_some();
        Ok(is_own.then(|| callee.clone()))
    }

    fn is_watched(&self, key: &Key) -> Option<bool> {
        Some(self.known.lock().ok()?.get(key)?.is_watched)
    }

    fn insert(&self, key: Key, entry: CacheEntry) {
        // Dropped outside the lock, since that can run Python code.
        let _displaced = self.known.lock().map(|mut known| {
            let overflow = (known.len() >= MAX_VERDICTS).then(|| std::mem::take(&mut *known));
            (overflow, known.insert(key, entry))
        });
    }
}

#[pymethods]
impl Verdicts {
    #[new]
    fn new(py: Python) -> PyResult<Self> {
        let class = |name| PyResult::Ok(py.import("types")?.getattr(name)?.unbind());
        Ok(Self {
            known: Mutex::default(),
            function_type: class("FunctionType")?,
            method_type: class("MethodType")?,
        })
    }

    /// `callee` can be a code object. `anchor` must hold its function and its receiver's class.
    fn remember(
        &self,
        callee: &Object,
        is_watched: bool,
        stand_in: Option<Py<Watched>>,
        anchor: Py<PyAny>,
    ) -> PyResult<()> {
        let key = exact_key(callee, self.function_of_method(callee)?.as_ref())?;
        self.insert(key, CacheEntry { is_watched, stand_in, _anchor: anchor });
        Ok(())
    }

    /// Says that the attributes, items and iteration of this class's instances need no hook.
    fn remember_inert(&self, cls: Bound<PyType>) {
        let key = (address(&cls), INSTANCES);
        self.insert(key, CacheEntry { is_watched: false, stand_in: None, _anchor: cls.into() });
    }
}

fn verdicts_of<'py>(execution: &Object<'py>) -> PyResult<Bound<'py, Verdicts>> {
    Ok(execution.getattr(intern!(execution.py(), "verdicts"))?.cast_into()?)
}

/// The execution, if it has to be asked about a use of `value`. The interpreter's own types, which
/// are most of what a program uses, are told by a flag.
fn execution_to_ask<'py>(value: &Object<'py>) -> PyResult<Option<Object<'py>>> {
    let class = value.get_type_ptr();
    // SAFETY: `value` keeps its type alive.
    if unsafe { ffi::PyType_GetFlags(class) } & ffi::Py_TPFLAGS_HEAPTYPE == 0 {
        return Ok(None);
    }
    let Some(execution) = execution(value.py())? else { return Ok(None) };
    let is_inert =
        verdicts_of(&execution)?.get().is_watched(&(class as usize, INSTANCES)).is_some();
    Ok((!is_inert).then_some(execution))
}

/// Rewritten code has `subject(x).a` for `x.a`, and `subject(x)[k]` for `x[k]`, since a library's
/// object may go to a server for them.
#[pyfunction]
#[pyo3(signature = (value, /))]
pub fn subject(value: Object<'_>) -> PyResult<Object<'_>> {
    let py = value.py();
    match execution_to_ask(&value)? {
        Some(execution) => (execution.call_method1(intern!(py, "subject"), (value,)))
            .map_err(|error| hidden(py, error)),
        None => Ok(value),
    }
}

/// Rewritten code has `callee(f)(x)` for `f(x)`. This returns `f` itself if it is to run inline.
#[pyfunction]
#[pyo3(signature = (function, /))]
pub fn callee<'py>(function: Object<'py>) -> PyResult<Object<'py>> {
    let py = function.py();
    if function.is_exact_instance_of::<Frameless>() {
        return Ok(function);
    }
    let Some(execution) = execution(py)? else { return Ok(function) };
    match verdicts_of(&execution)?.get().look_up(&function)? {
        Some(inline) => Ok(inline),
        None => (execution.call_method1(intern!(py, "resolve"), (function,)))
            .map_err(|error| hidden(py, error)),
    }
}

/// Rewritten code has `for x in iterable(y)`, since the order of a set can change with the process,
/// an iterator may have been used up by an activity, and a library's listing may fetch its items.
#[pyfunction]
#[pyo3(signature = (value, /))]
pub fn iterable(value: Object<'_>) -> PyResult<Object<'_>> {
    let py = value.py();
    let is_special = value.is_exact_instance_of::<PySet>()
        || value.is_exact_instance_of::<PyFrozenSet>()
        || value.is_instance_of::<PyIterator>();
    match if is_special { execution(py)? } else { execution_to_ask(&value)? } {
        Some(execution) => (execution.call_method1(intern!(py, "iterable"), (value,)))
            .map_err(|error| hidden(py, error)),
        None => Ok(value),
    }
}

/// A pure function that may be handed an activity, a set or a file. Plain data goes straight through.
#[pyclass(frozen, module = "libqueue._native")]
pub struct Watched(Py<PyAny>);

fn is_plain(value: &Object) -> bool {
    value.is_exact_instance_of::<PyString>()
        || value.is_exact_instance_of::<PyInt>()
        || value.is_exact_instance_of::<PyList>()
        || value.is_exact_instance_of::<PyTuple>()
        || value.is_exact_instance_of::<PyDict>()
        || value.is_exact_instance_of::<PyFloat>()
        || value.is_exact_instance_of::<PyBytes>()
        || value.is_exact_instance_of::<PyBool>()
        || value.is_none()
}

#[pymethods]
impl Watched {
    #[new]
    fn new(function: Py<PyAny>) -> Self {
        Self(function)
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Object<'py>> {
        let (py, function) = (args.py(), self.0.bind(args.py()));
        let are_plain = args.iter().all(|value| is_plain(&value))
            && kwargs.into_iter().flatten().all(|(_, value)| is_plain(&value));
        let Some(execution) = (if are_plain { None } else { execution(py)? }) else {
            return function.call(args, kwargs);
        };
        let kwargs = kwargs.map_or_else(|| PyDict::new(py), Bound::clone);
        let call = execution.call_method1(intern!(py, "inspect"), (function, args, kwargs));
        let (function, args, kwargs): (Object, Bound<PyTuple>, Bound<PyDict>) =
            call.map_err(|error| hidden(py, error))?.extract()?;
        function.call(args, Some(&kwargs))
    }
}

/// Calls the execution's method of this name. Outside a run, it returns its last argument.
#[pyclass(frozen, module = "libqueue._native")]
pub struct Hook(Py<PyString>);

#[pymethods]
impl Hook {
    #[new]
    fn new(method: Py<PyString>) -> Self {
        Self(method)
    }

    #[pyo3(signature = (*args))]
    fn __call__<'py>(&self, args: &Bound<'py, PyTuple>) -> PyResult<Object<'py>> {
        let py = args.py();
        match execution(py)? {
            Some(execution) => {
                execution.call_method1(&self.0, args).map_err(|error| hidden(py, error))
            }
            None => args.get_item(args.len().saturating_sub(1)),
        }
    }
}

/// A function of libqueue's that leaves no frame in the tracebacks that pass through it.
#[pyclass(frozen, dict, weakref, module = "libqueue._native")]
pub struct Frameless(
    /// Python 3.11 can collect while it makes the instance's `dict`, when this is still zeroed
    /// memory. That reads as `None`.
    Option<Py<PyAny>>,
);

impl Frameless {
    fn function<'a, 'py>(&'a self, py: Python<'py>) -> &'a Object<'py> {
        self.0.as_ref().expect("only the collector sees one that is not yet made").bind(py)
    }
}

#[pymethods]
impl Frameless {
    #[new]
    fn new(function: Py<PyAny>) -> Self {
        Self(Some(function))
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Object<'py>> {
        self.function(args.py()).call(args, kwargs).map_err(|error| hidden(args.py(), error))
    }

    fn __get__<'py>(
        this: Bound<'py, Self>,
        instance: Option<Object<'py>>,
        _class: Option<Object<'py>>,
    ) -> PyResult<Object<'py>> {
        static METHOD: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        match instance {
            Some(instance) => {
                METHOD.import(this.py(), "types", "MethodType")?.call1((&this, instance))
            }
            None => Ok(this.into_any()),
        }
    }

    /// It pickles by name, as a function does.
    fn __reduce__<'py>(this: Bound<'py, Self>) -> PyResult<Object<'py>> {
        this.getattr("__qualname__")
    }

    fn __repr__(this: Bound<Self>) -> PyResult<String> {
        let shown = this.getattr_opt("__wrapped__")?;
        Ok(shown.unwrap_or_else(|| this.get().function(this.py()).clone()).repr()?.to_string())
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.0)
    }
}
