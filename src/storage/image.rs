//! The store at one moment, read from its files with no lock, no write, and no trust in them.
//!
//! LMDB reuses a page only in the third transaction after the last that had it. So an image stays
//! right while writers append to the log and through one checkpoint, and then goes stale.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use super::base::{GENERATION_KEY, Generation};
use super::directory::{DATA, Directory, LOCK, LOG, missing};
use super::format::{FEATURES_KEY, check_features};
use super::log::{LOG_BYTES, check_labels, first_tail};
use super::pages::Pages;
use super::record::{self, Tail};
use super::{Key, TOKENS};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::sys::lock_file::LockFile;

pub struct Image {
    pages: Pages,
    /// The log's changes. None deletes.
    logged: BTreeMap<Key, Option<Vec<u8>>>,
    /// What is wrong with the files. Reads pass over it.
    pub faults: Vec<String>,
    is_torn_by_a_writer: bool,
}

/// Entries that damage has cut off from the store, which may have been deleted or changed since.
pub struct Leftovers<'i> {
    pages: &'i Pages,
    places: BTreeMap<Key, usize>,
}

impl Leftovers<'_> {
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.places.keys()
    }

    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.pages.get_from(*self.places.get(key)?, key)
    }
}

impl Image {
    pub fn read(path: &Path) -> Result<Self> {
        let mut faults = Vec::new();
        let directory = Directory::existing(path, |fault| faults.push(fault))?;
        let file = match File::open(directory.join(DATA)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                return Err(missing(DATA));
            }
            opened => opened.cannot("open data.mdb")?,
        };
        let mut pages = Pages::open(file);
        let log = fs::read(directory.join(LOG));
        let is_torn_by_a_writer = pages.age() > 0;
        faults.extend(pages.walk());
        check_features(pages.get(FEATURES_KEY).as_deref())?;
        let mut image = Self { pages, logged: BTreeMap::new(), faults, is_torn_by_a_writer };
        match log {
            Ok(log) => image.replay(log, &directory),
            Err(cause) => image.faults.push(format!("the log cannot be read: {cause}")),
        }
        Ok(image)
    }

    /// Of a copy that has no log, and no writer.
    pub(super) fn of_pages(file: File) -> Self {
        let mut pages = Pages::open(file);
        let faults = pages.walk();
        Self { pages, logged: BTreeMap::new(), faults, is_torn_by_a_writer: false }
    }

    fn replay(&mut self, mut log: Vec<u8>, directory: &Directory) {
        if log.len() != LOG_BYTES {
            self.faults.push(format!("the log has {} of {LOG_BYTES} bytes", log.len()));
            log.resize(LOG_BYTES, 0);
        }
        let generation = self.pages.get(GENERATION_KEY);
        let Some(generation) =
            generation.and_then(|it| postcard::from_bytes::<Generation>(&it).ok())
        else {
            return self
                .faults
                .push("data.mdb names no generation, so the log cannot be read".into());
        };
        self.faults.extend(check_labels(&log, generation).err().map(String::from));
        let mut tail = self.apply(&log, first_tail(generation.salt));
        if !tail.was_synced_past(&log) {
            return;
        }
        // A record that was being written as we passed it is whole by now.
        self.is_torn_by_a_writer |=
            fs::read(directory.join(LOG)).is_ok_and(|now| tail.after_record(&now).is_some());
        loop {
            let next = tail.next_whole_record(&log);
            let end = next.map_or("its end".into(), |next| format!("byte {}", next.offset));
            self.faults
                .push(format!("the log has lost its commits from byte {} to {end}", tail.offset));
            let Some(next) = next else { return };
            tail = self.apply(&log, next);
            if !tail.was_synced_past(&log) {
                return;
            }
        }
    }

    fn apply(&mut self, log: &[u8], mut tail: Tail) -> Tail {
        while let Some(after) = tail.after_record(log) {
            let changes = record::changes(log, tail.offset, after.offset);
            self.logged.extend(changes.map(|((key, value), _)| (key.into(), value.map(Vec::from))));
            tail = after;
        }
        tail
    }

    /// Fails if writers may have changed what has been read so far.
    pub fn check_fresh(&self) -> Result<()> {
        if self.is_torn_by_a_writer || self.pages.age() > 1 || self.pages.is_replaced() {
            let message = "the store was written to while it was being read; try again";
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(())
    }

    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.logged.get(key).map_or_else(|| self.pages.get(key), Clone::clone)
    }

    pub fn leftovers(&self, prefix: &[u8]) -> Leftovers<'_> {
        let mut places = self.pages.leftovers(prefix);
        places.retain(|key, _| !self.logged.contains_key(key));
        Leftovers { pages: &self.pages, places }
    }

    /// The entries whose keys start with `prefix`, in order.
    pub fn entries(&self, prefix: Key) -> impl Iterator<Item = (Key, Vec<u8>)> {
        let mut logged = self.logged.range(prefix.clone()..).peekable();
        let mut folded = self.pages.entries_from(prefix.clone()).peekable();
        let merged = std::iter::from_fn(move || {
            let next_logged = logged.peek().map(|(key, _)| *key);
            if let Some((key, value)) =
                folded.next_if(|(key, _)| next_logged.is_none_or(|it| key < it))
            {
                return Some((key, Some(value)));
            }
            let (key, value) = logged.next()?;
            folded.next_if(|(hidden, _)| hidden == key);
            Some((key.clone(), value.clone()))
        });
        merged
            .take_while(move |(key, _)| key.starts_with(&prefix))
            .filter_map(|(key, value)| Some((key, value?)))
    }
}

/// Whether any process has the store open.
pub fn is_in_use(path: &Path) -> bool {
    LockFile::open(&path.join(LOCK))
        .is_ok_and(|lock| matches!(lock.end_of_lock_in(TOKENS), Ok(Some(_))))
}
