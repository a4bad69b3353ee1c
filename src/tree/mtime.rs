//! Modification times. Editors and archivers compare them to learn whether a file has changed.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem;
use std::sync::Mutex;
use std::time::SystemTime;

use xxhash_rust::xxh3::xxh3_64;

use super::Metadata;
use crate::mutex::lock;

/// At least this many of the files that were last looked at keep their times.
const FILES_PER_GENERATION: usize = 50_000;

/// The time of something that only this process changes.
pub struct Mtime(Mutex<SystemTime>);

impl Mtime {
    pub fn now() -> Self {
        Self(Mutex::new(SystemTime::now()))
    }

    pub fn get(&self) -> SystemTime {
        *lock(&self.0)
    }

    pub fn touch(&self) {
        *lock(&self.0) = SystemTime::now();
    }
}

/// The times of files that come from the store, which records none.
///
/// Each is dated from when its present contents were first seen. That is never before the real
/// change, so no tool takes a changed file for an old one. A forgotten file only seems to be new.
pub struct StoreMtimes {
    /// For folders that list the store, which would cost too much to compare at each lookup.
    pub started_at: SystemTime,
    /// The recent generation and the one before, by the hash of a file's identity.
    generations: Mutex<[HashMap<u64, Revision>; 2]>,
}

#[derive(Clone, Copy)]
struct Revision {
    digest: u64,
    first_seen_at: SystemTime,
}

impl StoreMtimes {
    pub fn new() -> Self {
        Self { started_at: SystemTime::now(), generations: Mutex::default() }
    }

    pub fn metadata(&self, file: impl Hash, contents: &[u8]) -> Metadata {
        let mut hasher = DefaultHasher::new();
        file.hash(&mut hasher);
        let (key, digest) = (hasher.finish(), xxh3_64(contents));
        let [recent, older] = &mut *lock(&self.generations);
        let known = recent.remove(&key).or_else(|| older.remove(&key));
        let revision = (known.filter(|revision| revision.digest == digest))
            .unwrap_or_else(|| Revision { digest, first_seen_at: SystemTime::now() });
        if recent.len() == FILES_PER_GENERATION {
            *older = mem::take(recent);
        }
        recent.insert(key, revision);
        Metadata { size: contents.len() as u64, mtime: revision.first_seen_at }
    }
}

#[test]
fn a_file_in_use_keeps_its_time_while_memory_stays_bounded() {
    let mtimes = StoreMtimes::new();
    let first = mtimes.metadata("in use", b"").mtime;
    for round in 0..4 {
        (0..FILES_PER_GENERATION).for_each(|row| _ = mtimes.metadata((round, row), b""));
        assert_eq!(mtimes.metadata("in use", b"").mtime, first);
    }
    let remembered: usize = lock(&mtimes.generations).iter().map(HashMap::len).sum();
    assert!(remembered <= 2 * FILES_PER_GENERATION);
}
