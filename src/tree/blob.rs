//! The bytes of a file that is kept in memory.
//!
//! Its owner has the only `Arc`, and nodes have a `Weak`. So a message's files go stale, and its
//! memory is freed, the moment that it is finished.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Instant, SystemTime};

use super::{Metadata, Quota, Result, STALE, Share, serial};
use crate::mutex::lock;
use crate::types::limits::{MAX_BODY_BYTES, check_size};

pub struct Blob {
    pub id: u64,
    /// Whether the handle that created it is still open.
    pub is_new: AtomicBool,
    contents: Mutex<Contents>,
}

struct Contents {
    bytes: Vec<u8>,
    share: Share,
    /// For expiry, which a step of the wall clock must not hasten.
    changed_at: Instant,
    mtime: SystemTime,
}

impl Blob {
    pub fn new(bytes: Vec<u8>, quota: &Arc<Quota>) -> Result<Arc<Self>> {
        let share = quota.take(bytes.len())?;
        let (changed_at, mtime) = (Instant::now(), SystemTime::now());
        let contents = Mutex::new(Contents { bytes, share, changed_at, mtime });
        Ok(Arc::new(Self { id: serial(), is_new: AtomicBool::new(false), contents }))
    }

    pub fn reach(blob: &Weak<Self>) -> Result<Arc<Self>> {
        blob.upgrade().ok_or(STALE)
    }

    pub fn with<T>(&self, look: impl FnOnce(&[u8]) -> T) -> T {
        look(&lock(&self.contents).bytes)
    }

    pub fn changed_at(&self) -> Instant {
        lock(&self.contents).changed_at
    }

    pub fn metadata(&self) -> Metadata {
        let contents = lock(&self.contents);
        Metadata { size: contents.bytes.len() as u64, mtime: contents.mtime }
    }

    pub fn read(&self, offset: u64, count: usize) -> Vec<u8> {
        self.with(|bytes| part_of(bytes, offset, count).to_vec())
    }

    /// With no offset, appends.
    pub fn write(&self, offset: Option<u64>, data: &[u8]) -> Result<()> {
        let mut contents = lock(&self.contents);
        let length = contents.bytes.len() as u64;
        let start = offset.unwrap_or(length);
        contents.resize(length.max(start.saturating_add(data.len() as u64)))?;
        contents.bytes[start as usize..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    pub fn resize(&self, length: u64) -> Result<()> {
        let mut contents = lock(&self.contents);
        contents.resize(length).map(|()| contents.bytes.shrink_to_fit())
    }

    /// Makes every file that is open on `blob` stale, and keeps its bytes.
    pub fn seal(blob: Arc<Self>) -> Arc<Self> {
        Arc::try_unwrap(blob).map_or_else(|in_use| in_use, Arc::new)
    }
}

impl Contents {
    fn resize(&mut self, length: u64) -> Result<()> {
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        check_size("the file", length, MAX_BODY_BYTES, "bytes")?;
        self.share.resize(length)?;
        self.bytes.resize(length, 0);
        (self.changed_at, self.mtime) = (Instant::now(), SystemTime::now());
        Ok(())
    }
}

/// As much of `count` bytes from `offset` on as there is.
pub fn part_of(bytes: &[u8], offset: u64, count: usize) -> &[u8] {
    let rest = usize::try_from(offset).ok().and_then(|at| bytes.get(at..)).unwrap_or_default();
    &rest[..rest.len().min(count)]
}
