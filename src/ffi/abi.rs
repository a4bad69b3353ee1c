//! What crosses the boundary: C's pointers as Rust types, and the conversions in each direction.

use std::ffi::{CStr, c_char, c_void};
use std::fmt::Display;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, SystemTime};
use std::{ptr, slice};

use super::status::{LQ_DEFAULT, LQ_EMPTY, LQ_FOREVER, LQ_OK, lq_error, lq_status};
use crate::types::limits::{MAX_BODY_BYTES, MAX_KEY_BYTES, check_size};
use crate::types::micros;
use crate::{Error, ErrorKind, FOREVER, Result};

/// Runs the body of an entry point, and turns its failure or its panic into a status.
pub fn boundary(error: New<lq_error>, body: impl FnOnce() -> Result<lq_status>) -> lq_status {
    detailed_boundary(error, || Ok(body()?))
}

/// The same, for a body whose failure may have details.
pub fn detailed_boundary(
    error: New<lq_error>,
    body: impl FnOnce() -> Result<lq_status, lq_error>,
) -> lq_status {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str);
        let cause = cause.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(Error::new(ErrorKind::Internal, format_args!("a bug in libqueue: {cause}")).into())
    });
    let (status, details) = match outcome {
        Ok(status) => (status, None),
        Err(cause) => (cause.status, Some(Box::new(cause))),
    };
    error.set(details);
    status
}

/// Frees a handle whose drop does real work.
pub fn close<T>(handle: Option<Box<T>>) {
    boundary(Out(None), || {
        drop(handle);
        Ok(LQ_OK)
    });
}

pub fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Error::invalid(format_args!("the argument `{name}` is NULL")))
}

/// `T *`, for a handle that threads share.
pub type Shared<'a, T> = Option<&'a T>;

/// `T *`, for a result. What it points to may be uninitialized.
#[repr(transparent)]
pub struct Out<'a, T>(Option<&'a mut MaybeUninit<T>>);

/// `T **`, for an object that the caller will own.
pub type New<'a, T> = Out<'a, Option<Box<T>>>;

impl<'a, T> Out<'a, T> {
    /// Gives a result that the caller is free not to ask for.
    pub fn set(self, value: T) {
        if let Some(place) = self.0 {
            place.write(value);
        }
    }

    /// Insists on a place for the result, and leaves NULL or zero there in case of a failure.
    pub fn cleared(self, name: &str) -> Result<&'a mut T>
    where
        T: Default,
    {
        Ok(required(self.0, name)?.write(T::default()))
    }
}

impl<T> New<'_, T> {
    /// Hands over what `find` returns, or else says `LQ_EMPTY`.
    pub fn find(self, name: &str, find: impl FnOnce() -> Result<Option<T>>) -> Result<lq_status> {
        let place = self.cleared(name)?;
        *place = find()?.map(Box::new);
        Ok(if place.is_some() { LQ_OK } else { LQ_EMPTY })
    }

    /// Hands over what `make` returns.
    pub fn make(self, name: &str, make: impl FnOnce() -> Result<T>) -> Result<lq_status> {
        self.find(name, || make().map(Some))
    }
}

/// `const char *`. Only C can make one, so it is NULL or a string that lasts for the call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    pub fn bytes(self) -> Option<&'a [u8]> {
        // SAFETY: it is not NULL, so by the header's contract it is a string that ends in NUL.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    pub fn get(self, name: &str) -> Result<&'a str> {
        str::from_utf8(required(self.bytes(), name)?).map_err(|cause| {
            Error::invalid(format_args!("the argument `{name}` is not UTF-8: {cause}"))
        })
    }

    pub fn optional(self, name: &str) -> Result<Option<&'a str>> {
        (!self.0.is_null()).then(|| self.get(name)).transpose()
    }
}

/// Views an array of `count` items, unless that is more than `limit`.
///
/// # Safety
/// `start` is NULL or points to `count` items that stay unchanged for `'a`.
unsafe fn array<'a, T>(
    start: *const T,
    count: usize,
    name: &str,
    (limit, unit): (usize, &str),
) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    if count > limit {
        check_size(&format!("the argument `{name}`"), count, limit, unit)?;
    }
    required((!start.is_null()).then_some(()), name)?;
    // SAFETY: it is not NULL, and the caller vouches for the rest.
    Ok(unsafe { slice::from_raw_parts(start, count) })
}

/// Views a body or a table's value.
///
/// # Safety
/// As for [`array`].
pub unsafe fn body_at<'a>(start: *const c_void, length: usize, name: &str) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise is the same.
    unsafe { array(start.cast(), length, name, (MAX_BODY_BYTES, "bytes")) }
}

/// Views a workflow's value. Its limit is the journal's to apply, which blocks the run.
///
/// # Safety
/// As for [`array`].
pub unsafe fn bytes_at<'a>(start: *const c_void, length: usize, name: &str) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise is the same.
    unsafe { array(start.cast(), length, name, (isize::MAX as usize, "bytes")) }
}

/// Views a table's key or a dedup key. One that is too long is refused unread.
///
/// # Safety
/// As for [`array`].
pub unsafe fn key_at<'a>(start: *const c_void, length: usize, name: &str) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise is the same.
    unsafe { array(start.cast(), length, name, (MAX_KEY_BYTES, "bytes")) }
}

/// Views a list of at most `limit` names.
///
/// # Safety
/// As for [`array`].
pub unsafe fn names_at<'a>(
    start: *const Text<'a>,
    count: usize,
    name: &str,
    limit: usize,
) -> Result<Vec<&'a str>> {
    // SAFETY: the caller's promise is the same.
    let names = unsafe { array(start, count, name, (limit, "names")) }?;
    names.iter().enumerate().map(|(at, item)| item.get(&format!("{name}[{at}]"))).collect()
}

/// Writes `text` and a NUL into `buffer`, unless that is NULL.
///
/// # Safety
/// `buffer` is NULL or has room for `size` bytes.
pub unsafe fn write_text(buffer: *mut c_char, size: usize, text: impl Display) {
    if !buffer.is_null() {
        let CText(text) = CText::new(text);
        assert!(text.len() <= size, "{text:?} has outgrown its buffer");
        // SAFETY: it fits, and our own string cannot overlap the caller's buffer.
        unsafe { ptr::copy_nonoverlapping(text.as_ptr(), buffer.cast(), text.len()) };
    }
}

/// Text that ends in NUL, for C to borrow.
pub struct CText(String);

impl CText {
    /// A preview or a step's name may hold a NUL, which would cut it short.
    pub fn new(text: impl Display) -> Self {
        Self(text.to_string().replace('\0', "\u{fffd}") + "\0")
    }

    pub fn as_ptr(&self) -> *const c_char {
        self.0.as_ptr().cast()
    }
}

pub fn lend_text(text: Option<&CText>) -> *const c_char {
    text.map_or(ptr::null(), CText::as_ptr)
}

pub fn lend_bytes(bytes: Option<&[u8]>, length: Out<usize>) -> *const c_void {
    length.set(bytes.map_or(0, <[u8]>::len));
    match bytes {
        None => ptr::null(),
        // An empty slice points nowhere, and C's functions want a real address even for no bytes.
        Some([]) => c"".as_ptr().cast(),
        Some(bytes) => bytes.as_ptr().cast(),
    }
}

/// Options as C builds them. A setter cannot fail, so its error waits here for the call.
pub struct Draft<T>(Result<T>);

impl<T: Default> Default for Draft<T> {
    fn default() -> Self {
        Self(Ok(T::default()))
    }
}

impl<T: Default> Draft<T> {
    pub fn edit(draft: Option<&mut Self>, change: impl FnOnce(&mut T) -> Result<&mut T>) {
        if let Some(draft) = draft
            && let Ok(options) = &mut draft.0
            && let Err(error) = change(options)
        {
            draft.0 = Err(error.during("a setter was given a bad value"));
        }
    }

    /// Makes `call` with these options, or with the defaults for NULL.
    pub fn apply<R>(draft: Option<&Self>, call: impl FnOnce(&T) -> Result<R>) -> Result<R> {
        match draft {
            Some(Self(options)) => call(options.as_ref().map_err(Error::clone)?),
            None => call(&T::default()),
        }
    }
}

pub fn duration(milliseconds: i64, name: &str) -> Result<Duration> {
    match milliseconds {
        LQ_FOREVER => Ok(FOREVER),
        0.. => Ok(Duration::from_millis(milliseconds as u64)),
        _ => Err(Error::invalid(format_args!(
            "the argument `{name}` is {milliseconds}, and must be from 0 to LQ_FOREVER"
        ))),
    }
}

pub fn time(unix_milliseconds: i64, name: &str) -> Result<SystemTime> {
    let since = duration(unix_milliseconds.max(0), name)?;
    let too_late = || Error::invalid(format_args!("the argument `{name}` is past the end of time"));
    SystemTime::UNIX_EPOCH.checked_add(since).ok_or_else(too_late)
}

pub fn duration_or_default(milliseconds: i64, name: &str) -> Result<Option<Duration>> {
    (milliseconds != LQ_DEFAULT).then(|| duration(milliseconds, name)).transpose()
}

/// Rounds up, because zero often means "off".
pub fn milliseconds(time: Duration) -> i64 {
    match micros(time) {
        longest if longest == micros(FOREVER) => LQ_FOREVER,
        micros => micros.div_ceil(1000) as i64,
    }
}

pub fn unix_milliseconds(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

#[cfg(test)]
mod tests {
    use super::super::status::{LQ_INTERNAL, lq_error_message};
    use super::*;

    #[test]
    fn panic_becomes_an_internal_error() {
        let mut place = MaybeUninit::uninit();
        assert_eq!(boundary(Out(Some(&mut place)), || panic!("off by {}", 1)), LQ_INTERNAL);
        // SAFETY: `boundary` always sets it.
        let error = unsafe { place.assume_init() };
        let message = Text(lq_error_message(error.as_deref()), PhantomData);
        assert_eq!(message.get("message").unwrap(), "a bug in libqueue: off by 1");
    }
}
