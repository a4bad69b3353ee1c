//! The digest of a call's arguments: equal for equal plain data, in any process and any Python.
//!
//! Journals hold these digests, so the form is part of the rules, and cannot change.

use std::collections::HashMap;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet};
use pyo3::types::{PyString, PyTuple};
use xxhash_rust::xxh3::xxh3_128;

/// What lies deeper is left out, which bounds the stack.
const MAX_DEPTH: usize = 100;

type Object<'py> = Bound<'py, PyAny>;

struct Digester<'py> {
    describe: Object<'py>,
    /// By address, which holding the object keeps taken. One that is under way has zero.
    seen: HashMap<usize, (u128, Object<'py>), foldhash::fast::FixedState>,
    /// The forms of the containers that are under way, one after another.
    forms: Vec<u8>,
    depth: usize,
}

impl<'py> Digester<'py> {
    fn put(&mut self, tag: u8, bytes: impl AsRef<[u8]>) {
        self.forms.push(tag);
        self.forms.extend_from_slice(bytes.as_ref());
    }

    fn add(&mut self, value: &Object<'py>) -> PyResult<()> {
        if let Ok(text) = value.cast_exact::<PyString>() {
            let digest = text.to_str().map(|text| xxh3_128(text.as_bytes())).or_else(|_| {
                let bytes = text.call_method1("encode", ("utf-8", "surrogatepass"))?;
                PyResult::Ok(xxh3_128(bytes.extract()?))
            })?;
            self.put(b's', digest.to_le_bytes());
        } else if value.is_exact_instance_of::<PyInt>()
            && let Ok(number) = value.extract::<i64>()
        {
            self.put(b'i', number.to_le_bytes());
        } else if let Ok(number) = value.cast_exact::<PyFloat>() {
            let number = Some(number.value()).filter(|number| !number.is_nan());
            self.put(b'f', number.map_or(u64::MAX, f64::to_bits).to_le_bytes());
        } else if let Ok(bytes) = value.cast_exact::<PyBytes>() {
            self.put(b'b', xxh3_128(bytes.as_bytes()).to_le_bytes());
        } else if let Ok(truth) = value.cast_exact::<PyBool>() {
            self.put(b't', [u8::from(truth.is_true())]);
        } else if value.is_none() || self.depth == MAX_DEPTH {
            self.put(b'n', []);
        } else if let Some(&(digest, _)) = self.seen.get(&(value.as_ptr() as usize)) {
            self.put(b'c', digest.to_le_bytes());
        } else {
            self.seen.insert(value.as_ptr() as usize, (0, value.clone()));
            let digest = self.digest_of(|this| this.add_contents(value))?;
            self.seen.insert(value.as_ptr() as usize, (digest, value.clone()));
            self.put(b'c', digest.to_le_bytes());
        }
        Ok(())
    }

    fn add_contents(&mut self, value: &Object<'py>) -> PyResult<()> {
        if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            self.put(b'(', []);
            tuple.iter_borrowed().try_for_each(|item| self.add(&item))
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            self.put(b'[', []);
            list.iter().try_for_each(|item| self.add(&item))
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            self.add_unordered(b'd', dict.items().iter(), |this, item| this.add_contents(&item))
        } else if value.is_exact_instance_of::<PySet>()
            || value.is_exact_instance_of::<PyFrozenSet>()
        {
            self.add_unordered(b'{', value.try_iter()?, |this, member| this.add(&member?))
        } else {
            self.put(b'o', []);
            self.add(&self.describe.call1((value,))?)
        }
    }

    fn add_unordered<T>(
        &mut self,
        tag: u8,
        members: impl Iterator<Item = T>,
        add: impl Fn(&mut Self, T) -> PyResult<()>,
    ) -> PyResult<()> {
        let mut sum = 0_u128;
        for member in members {
            sum = sum.wrapping_add(self.digest_of(|this| add(this, member))?);
        }
        self.put(tag, sum.to_le_bytes());
        Ok(())
    }

    fn digest_of(&mut self, add: impl FnOnce(&mut Self) -> PyResult<()>) -> PyResult<u128> {
        let start = self.forms.len();
        self.depth += 1;
        add(self)?;
        self.depth -= 1;
        let digest = xxh3_128(&self.forms[start..]);
        self.forms.truncate(start);
        Ok(digest)
    }
}

/// `describe` turns an object that is not plain data into some that stands for it.
#[pyfunction]
#[pyo3(signature = (value, describe, /))]
pub fn digest<'py>(value: Object<'py>, describe: Object<'py>) -> PyResult<Bound<'py, PyBytes>> {
    let seen = HashMap::with_capacity_and_hasher(7, Default::default());
    let mut digester = Digester { describe, seen, forms: Vec::with_capacity(256), depth: 0 };
    Ok(PyBytes::new(value.py(), &digester.digest_of(|this| this.add(&value))?.to_le_bytes()))
}
