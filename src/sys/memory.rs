//! Running out of memory, as under `ulimit -v`, without an abort.
//!
//! What is as large as a body is allocated here, and can fail with an error. Rust aborts when any
//! other allocation fails, so `lq` has an allocator that says why and exits instead.

use std::cell::Cell;
use std::io;

use crate::error::{IoContext, Result};

thread_local! {
    static CAN_FAIL: Cell<bool> = const { Cell::new(false) };
}

/// Makes room in `buffer` for `more` bytes.
pub fn reserve(buffer: &mut Vec<u8>, more: usize) -> io::Result<()> {
    CAN_FAIL.set(true);
    let reserved = buffer.try_reserve(more);
    CAN_FAIL.set(false);
    reserved.map_err(|_| io::ErrorKind::OutOfMemory.into())
}

/// An empty buffer with room for `bytes`.
pub fn with_capacity(bytes: usize) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    reserve(&mut buffer, bytes).cannot("hold a body or a value").map(|()| buffer)
}

pub fn concat(pieces: &[impl AsRef<[u8]>]) -> Result<Vec<u8>> {
    let mut whole = with_capacity(pieces.iter().map(|piece| piece.as_ref().len()).sum())?;
    pieces.iter().for_each(|piece| whole.extend_from_slice(piece.as_ref()));
    Ok(whole)
}

#[cfg(feature = "cli")]
pub use allocator::ExitWhenExhausted;

#[cfg(feature = "cli")]
mod allocator {
    use std::alloc::{GlobalAlloc, Layout, System};

    /// The system's allocator, for `lq`. To exit is as safe for a store as to be killed.
    pub struct ExitWhenExhausted;

    fn checked(allocated: *mut u8) -> *mut u8 {
        if allocated.is_null() && !super::CAN_FAIL.get() {
            let message = b"lq: out of memory; allow it more, as with `ulimit -v`\n";
            // SAFETY: the pointer and the length are the message's. Neither call allocates.
            unsafe {
                libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
                libc::_exit(1);
            }
        }
        allocated
    }

    // SAFETY: each method passes its arguments to `System`'s, and returns what that does.
    unsafe impl GlobalAlloc for ExitWhenExhausted {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            // SAFETY: the contract is the caller's.
            checked(unsafe { System.alloc(layout) })
        }

        unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
            // SAFETY: the contract is the caller's.
            checked(unsafe { System.alloc_zeroed(layout) })
        }

        unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
            // SAFETY: the contract is the caller's.
            checked(unsafe { System.realloc(old, layout, size) })
        }

        unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
            // SAFETY: the contract is the caller's.
            unsafe { System.dealloc(old, layout) }
        }
    }
}
