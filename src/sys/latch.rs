//! A way to tell threads to stop, which they can test, sleep on, or poll beside other descriptors.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::poll::{await_readable, event_counter};
use crate::error::{Error, ErrorKind, IoContext, Result};

/// A flag that is set once, and is from then on a readable descriptor. Clones share it.
#[derive(Clone)]
pub struct Latch(Arc<(AtomicBool, File)>);

impl Latch {
    pub fn new() -> Result<Self> {
        let counter = event_counter().cannot("make an eventfd")?;
        Ok(Self(Arc::new((AtomicBool::new(false), counter))))
    }

    pub fn set(&self) {
        let (flag, counter) = &*self.0;
        flag.store(true, SeqCst);
        (&*counter).write_all(&1u64.to_ne_bytes()).expect("the counter is far from full");
    }

    pub fn is_set(&self) -> bool {
        self.0.0.load(SeqCst)
    }

    /// Fails with `Interrupted` once it is set.
    pub fn check(&self) -> Result<()> {
        if self.is_set() { Err(Error::new(ErrorKind::Interrupted, "interrupted")) } else { Ok(()) }
    }

    pub fn is_set_within(&self, time: Duration) -> Result<bool> {
        await_readable([Some(self.as_fd())], Some(time)).map(|[is_set]| is_set).cannot("poll")
    }

    pub fn wait(&self) -> Result<()> {
        await_readable([Some(self.as_fd())], None).map(drop).cannot("poll")
    }
}

impl AsFd for Latch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.1.as_fd()
    }
}
