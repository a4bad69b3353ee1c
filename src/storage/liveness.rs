//! Proof of life, from byte locks that the kernel drops when their process ends.
//!
//! A handle locks a range of bytes at a random place in the (empty) lock file, and uses their
//! offsets as *tokens*. A token is alive exactly while its byte is locked. That holds across PID
//! namespaces, needs no heartbeat, and lets a handle disown one token without the store's lock.

use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::identity::split;
use super::lock;
use crate::error::{IoContext, Result};
use crate::mutex::lock;
use crate::sys::fs::FileId;
use crate::sys::lock_file::LockFile;
use crate::sys::random;

/// Every token is in this range.
pub const TOKENS: Range<u64> = 1..1 << 62;
const TOKENS_AT_A_TIME: u64 = 1 << 28;
/// Locked by whoever is opening, creating or upgrading the store.
const GATE: Range<u64> = 0..1;
const ACTION: &str = "use the lock file";

pub struct Liveness {
    held: LockFile,
    /// A description does not see its own locks, so questions go through a second one.
    probe: LockFile,
    pub(super) file_id: FileId,
    identity: u64,
    unused: Mutex<Range<u64>>,
}

/// Keeps other handles from joining the store, and from reading its format, until it is dropped.
pub struct Gate(LockFile);

impl Gate {
    pub fn close(path: &Path, timeout: Duration) -> Result<Self> {
        let (file, start) = (LockFile::open(path).cannot(ACTION)?, Instant::now());
        while !file.try_lock(GATE).cannot(ACTION)? {
            if start.elapsed() > timeout {
                return Err(lock::busy(timeout));
            }
            std::thread::sleep((start.elapsed() / 4).min(Duration::from_millis(10)));
        }
        Ok(Self(file))
    }
}

impl Liveness {
    /// Joins the store whose lock file is at `path`, and has that `gate`.
    pub fn enter(path: &Path, gate: &Gate) -> Result<Self> {
        let held = LockFile::open(path).cannot(ACTION)?;
        let probe = LockFile::open(path).cannot(ACTION)?;
        let id = |file: &LockFile| file.metadata().map(|it| FileId::of(&it)).cannot(ACTION);
        let file_id = id(&gate.0)?;
        if (id(&held)?, id(&probe)?) != (file_id, file_id) {
            return Err(split());
        }
        let tokens = lock_tokens(&held)?;
        let unused = Mutex::new(tokens.start + 1..tokens.end);
        Ok(Self { held, probe, file_id, identity: tokens.start, unused })
    }

    /// Whether another handle has the store open. A no holds only while the gate is closed.
    pub fn has_company(&self) -> Result<bool> {
        Ok(self.held.end_of_lock_in(TOKENS).cannot(ACTION)?.is_some())
    }

    /// The token that stands for the handle itself.
    pub fn identity(&self) -> u64 {
        self.identity
    }

    /// A token that has not been used before, alive until it is disowned or the handle ends.
    pub fn new_token(&self) -> Result<u64> {
        let mut unused = lock(&self.unused);
        loop {
            match unused.next() {
                Some(token) => return Ok(token),
                None => *unused = lock_tokens(&self.held)?,
            }
        }
    }

    /// Makes `token` look as if its process had died. Does nothing to another handle's token.
    pub fn disown(&self, token: u64) {
        if TOKENS.contains(&token) {
            // Fails only if the kernel is out of memory; the token then ends with the handle.
            let _ = self.held.unlock(token..token + 1);
        }
    }

    /// If `token` is alive, the end of the run of live tokens that it belongs to.
    pub fn alive_until(&self, token: u64) -> Result<Option<u64>> {
        if !TOKENS.contains(&token) {
            return Ok(None);
        }
        self.probe.end_of_lock_in(token..token + 1).cannot(ACTION)
    }
}

fn lock_tokens(file: &LockFile) -> Result<Range<u64>> {
    loop {
        let start = TOKENS.start + random()? % (TOKENS.end - TOKENS.start - TOKENS_AT_A_TIME);
        let tokens = start..start + TOKENS_AT_A_TIME;
        if file.try_lock(tokens.clone()).cannot(ACTION)? {
            return Ok(tokens);
        }
    }
}
