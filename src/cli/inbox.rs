//! `lq enqueue --watch`: a folder whose files become messages, each exactly once.
//!
//! A commit and a removal cannot be one act, so a file is taken in four steps:
//!
//! 1. Enqueue it, and note its fingerprint in a table, in one transaction. A file whose
//!    fingerprint is already noted under its name is not enqueued.
//! 2. Rename it aside, where nothing new can replace it, and look again. If it is still what was
//!    enqueued, unlink it. If not, put it back, to be taken afresh.
//! 3. Sync the folder.
//! 4. Delete the note.
//!
//! After a crash, the notes say which files to pick up at step 2. A lock on the folder keeps a
//! second watcher from reading a file before step 1 and looking for its note after step 4.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, ErrorKind as Os};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use globset::GlobMatcher;
use inotify::{EventMask, Inotify, WatchMask};
use xxhash_rust::xxh3::xxh3_128;

use super::input::read_body;
use super::outage::persist;
use super::signals::{Latch, await_readable, stop_on_signal};
use super::terminal::{Progress, note};
use crate::error::IoContext;
use crate::sys::clock::wall_clock;
use crate::sys::fs::{has_writer, open_no_follow, rename_to_free_name};
use crate::sys::process::effective_user;
use crate::{EnqueueOptions, Error, ErrorKind, Result, Store, Table, Transaction};

const NOTES: &str = "lq.watch";
/// The kernel announces a close just before the file stops counting as open, and then no more.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// It does not announce the removal of a folder that we hold open at all.
const FOLDER_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long a file must lie unchanged when nothing better shows that it is complete.
const FALLBACK_SETTLING_TIME: Duration = Duration::from_secs(2);

/// Which files the user wants left alone.
pub struct FileRules<'a> {
    pub ignore: &'a [GlobMatcher],
    /// How long every file must lie unchanged.
    pub settle: Option<Duration>,
}

impl FileRules<'_> {
    fn ignores(&self, name: &OsStr) -> bool {
        name.as_bytes().starts_with(b".") || self.ignore.iter().any(|glob| glob.is_match(name))
    }

    /// When the file will have settled, by the wall clock, if that is still to come.
    ///
    /// It goes by the ctime, because uploaders set the mtime back, and a rename leaves that as it was.
    fn settles_at(&self, path: &Path) -> Option<Duration> {
        let (settle, file) = (self.settle?, path.symlink_metadata().ok()?);
        let changed_at = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32);
        Some(changed_at.saturating_add(settle)).filter(|&at| at > wall_clock())
    }
}

pub struct Inbox<'a> {
    store: &'a Store,
    path: &'a Path,
    queue: &'a str,
    rules: FileRules<'a>,
    options_for: &'a dyn Fn(&Path) -> Result<EnqueueOptions>,
    folder: File,
    /// Starts the keys of this folder's notes, and follows it if it is moved.
    identity: String,
}

/// What is under a name.
enum Found {
    Nothing,
    Unfinished,
    Complete { body: Vec<u8>, fingerprint: String },
}

enum Outcome {
    Taken,
    Passed,
    NotYet,
    SettlesAt(Duration),
}

impl<'a> Inbox<'a> {
    pub fn open(
        store: &'a Store,
        path: &'a Path,
        queue: &'a str,
        rules: FileRules<'a>,
        options_for: &'a dyn Fn(&Path) -> Result<EnqueueOptions>,
    ) -> Result<Self> {
        if crate::storage::is_store(path) {
            return Err(Error::invalid(format_args!(
                "{path:?} is a store, which taking its files would destroy; watch another folder"
            )));
        }
        let open = || {
            fs::create_dir_all(path)?;
            let folder = File::open(path)?;
            Ok((identity(&folder.metadata()?) + "/", folder))
        };
        let (identity, folder) = open().cannot(format_args!("watch {path:?}"))?;
        if let Err(TryLockError::WouldBlock) = folder.try_lock() {
            let message = format_args!("another `lq enqueue --watch` is taking from {path:?}");
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(Self { store, path, queue, rules, options_for, folder, identity })
    }

    /// Takes files until a signal comes.
    pub fn watch(&self) -> Result<()> {
        let stop = stop_on_signal(self.store)?;
        // Listen before looking, so that no file arrives unseen in between.
        let mut events = self.listen().cannot(format_args!("watch {:?}", self.path))?;
        self.recover()?;
        let mut names = self.scan()?;
        let mut settling = BTreeSet::new();
        let progress = Progress::counting("enqueued", None);
        while !stop.is_set() {
            self.check_is_in_place()?;
            let mut unfinished = Vec::new();
            while let Some(name) = names.pop_front() {
                match self.take_persistently(&name, &stop) {
                    Ok(Outcome::Taken) => progress.advance(1),
                    Ok(Outcome::Passed) => {}
                    Ok(Outcome::NotYet) if unfinished.contains(&name) => {}
                    Ok(Outcome::NotYet) => unfinished.push(name),
                    Ok(Outcome::SettlesAt(time)) => _ = settling.insert((time, name)),
                    Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
                    Err(error) => return Err(error),
                }
            }
            let pause = if unfinished.is_empty() { FOLDER_CHECK_INTERVAL } else { RETRY_INTERVAL };
            let first_due = settling.first().map(|(time, _)| time.saturating_sub(wall_clock()));
            let pause = pause.min(first_due.unwrap_or(pause));
            await_readable([Some(events.as_fd()), Some(stop.as_fd())], Some(pause))?;
            names.extend(unfinished);
            let later = settling.split_off(&(wall_clock(), OsString::new()));
            names.extend(std::mem::replace(&mut settling, later).into_iter().map(|(_, name)| name));
            names.extend(self.arrivals(&mut events)?);
        }
        Ok(())
    }

    fn listen(&self) -> io::Result<Inotify> {
        let events = Inotify::init()?;
        let completions = WatchMask::CLOSE_WRITE | WatchMask::MOVED_TO | WatchMask::CREATE;
        events.watches().add(self.path, completions | WatchMask::ONLYDIR)?;
        Ok(events)
    }

    /// The names that the kernel has announced, or all names if it has lost count.
    fn arrivals(&self, events: &mut Inotify) -> Result<VecDeque<OsString>> {
        let (mut names, mut buffer) = (VecDeque::new(), [0; 4096]);
        let batch = match events.read_events(&mut buffer) {
            Err(error) if error.kind() == Os::WouldBlock => return Ok(names),
            batch => batch.cannot(format_args!("watch {:?}", self.path))?,
        };
        for event in batch {
            if event.mask.contains(EventMask::Q_OVERFLOW) {
                return self.scan();
            }
            let is_due = |name: &&OsStr| {
                !event.mask.contains(EventMask::CREATE) || may_be_link(&self.path.join(name))
            };
            names.extend(event.name.filter(is_due).map(OsStr::to_owned));
        }
        Ok(names)
    }

    /// The names in the folder, oldest first.
    fn scan(&self) -> Result<VecDeque<OsString>> {
        let dated = |entry: fs::DirEntry| {
            (entry.metadata().and_then(|metadata| metadata.modified()).ok(), entry.file_name())
        };
        let mut entries: Vec<_> = fs::read_dir(self.path)
            .and_then(|entries| entries.map(|entry| entry.map(dated)).collect())
            .cannot(format_args!("list {:?}", self.path))?;
        entries.sort();
        Ok(entries.into_iter().map(|(_, name)| name).collect())
    }

    fn check_is_in_place(&self) -> Result<()> {
        if self.path.metadata().is_ok_and(|now| identity(&now) + "/" == self.identity) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::NotFound, format_args!("{:?} was moved or removed", self.path)))
    }

    /// An outage is met as a crash is: the notes say how far things got.
    fn take_persistently(&self, name: &OsStr, stop: &Latch) -> Result<Outcome> {
        let mut is_retry = false;
        persist(self.store, stop, || {
            loop {
                let txn = self.store.begin();
                stop.check()?;
                if std::mem::replace(&mut is_retry, true) {
                    self.recover()?;
                }
                match self.take(name, txn) {
                    // A commit that we had given up on has reached the server after all.
                    Err(error) if error.kind() == ErrorKind::Conflict => {}
                    outcome => return outcome,
                }
            }
        })
    }

    /// Step 1, and then the rest. Trouble with the file is reported; only the store's is returned.
    fn take(&self, name: &OsStr, mut txn: Transaction) -> Result<Outcome> {
        if self.rules.ignores(name) {
            return Ok(Outcome::Passed);
        }
        let path = self.path.join(name);
        if let Some(time) = self.rules.settles_at(&path) {
            return Ok(Outcome::SettlesAt(time));
        }
        let (body, fingerprint, options) = match (examine(&path), (self.options_for)(&path)) {
            (Ok(Found::Nothing), _) => return Ok(Outcome::Passed),
            (Ok(Found::Unfinished), _) => return Ok(Outcome::NotYet),
            (Ok(Found::Complete { body, fingerprint }), Ok(options)) => {
                (body, fingerprint, options)
            }
            (Err(error), _) | (_, Err(error)) => {
                note(format_args!("skipping a file: {error}"));
                return Ok(Outcome::Passed);
            }
        };
        let key = self.key_of(name);
        let is_new = notes(&mut txn)?.get(&key)?.as_deref() != Some(fingerprint.as_bytes());
        if is_new {
            txn.enqueue(self.queue, body, &options)?;
            notes(&mut txn)?.put(&key, &fingerprint)?;
            txn.commit()?;
        }
        self.finish(name, fingerprint.as_bytes())?;
        Ok(if is_new { Outcome::Taken } else { Outcome::Passed })
    }

    /// Finishes with the files that an earlier watcher enqueued.
    fn recover(&self) -> Result<()> {
        let left = notes(&mut self.store.begin())?.scan(&self.identity, None, usize::MAX)?;
        left.iter().try_for_each(|(key, fingerprint)| {
            self.finish(OsStr::from_bytes(&key[self.identity.len()..]), fingerprint)
        })
    }

    /// Steps 2 to 4. A file that has to stay keeps its note.
    fn finish(&self, name: &OsStr, fingerprint: &[u8]) -> Result<()> {
        let is_gone = self.remove(name, fingerprint).unwrap_or_else(|error| {
            note(format_args!(
                "cannot remove {:?}, which is enqueued: {error}",
                self.path.join(name)
            ));
            false
        });
        self.folder.sync_all().cannot(format_args!("sync {:?}", self.path))?;
        let mut txn = self.store.begin();
        if is_gone {
            notes(&mut txn)?.delete(self.key_of(name))?;
        }
        txn.commit()
    }

    /// Step 2. Says whether the file is gone.
    fn remove(&self, name: &OsStr, enqueued: &[u8]) -> io::Result<bool> {
        let aside = self.path.join(format!(".lq-taken-{:032x}", xxh3_128(name.as_bytes())));
        // After a crash it may be there already.
        if aside.symlink_metadata().is_err() {
            match fs::rename(self.path.join(name), &aside) {
                Err(error) if error.kind() == Os::NotFound => return Ok(true),
                renamed => renamed?,
            }
        }
        if let Ok(Found::Complete { fingerprint, .. }) = examine(&aside)
            && fingerprint.as_bytes() == enqueued
        {
            return fs::remove_file(&aside).map(|()| true);
        }
        let numbered = (2..).map(|n| PathBuf::from(format!("{}.{n}", name.display())));
        rename_to_free_name(&aside, self.path, [name.into()].into_iter().chain(numbered.take(1000)))
            .map(|_| false)
    }

    fn key_of(&self, name: &OsStr) -> Vec<u8> {
        [self.identity.as_bytes(), name.as_bytes()].concat()
    }
}

fn notes(txn: &mut Transaction) -> Result<Table<'_>> {
    txn.table(NOTES).map(Table::for_library)
}

/// Tells a file from a later one with the same inode number. Device numbers change at a reboot.
fn identity(metadata: &Metadata) -> String {
    let born =
        metadata.created().ok().and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
    format!("{}-{}", metadata.ino(), born.unwrap_or_default().as_nanos())
}

/// Whether to examine a name that has just been created. A hard link gets no later event, but
/// another user's new file must wait for its close, since we cannot see its writer.
fn may_be_link(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| {
        [0, file.uid()].contains(&effective_user())
            || file.nlink() > 1
            || (file.ctime(), file.ctime_nsec()) != (file.mtime(), file.mtime_nsec())
    })
}

fn examine(path: &Path) -> Result<Found> {
    let opened = path.symlink_metadata().and_then(|metadata| match metadata.file_type() {
        kind if kind.is_dir() => Err(Os::NotFound.into()),
        kind if !kind.is_file() => Err(io::Error::other("it is not a regular file")),
        // The flags are in case it has just become a link or a pipe.
        _ => open_no_follow(path),
    });
    let (file, metadata) = match opened.and_then(|file| file.metadata().map(|it| (file, it))) {
        Err(error) if error.kind() == Os::NotFound => return Ok(Found::Nothing),
        Err(error) if error.kind() == Os::WouldBlock => return Ok(Found::Unfinished),
        opened => opened.cannot(format_args!("read {path:?}"))?,
    };
    let age = metadata.modified().ok().and_then(|at| at.elapsed().ok());
    let has_settled = age.is_none_or(|age| age >= FALLBACK_SETTLING_TIME);
    let is_complete = match has_writer(&file) {
        Some(true) => false,
        // A new file can be seen an instant before its creator counts as a writer.
        Some(false) => metadata.len() > 0 || has_settled,
        None => has_settled,
    };
    if !is_complete {
        return Ok(Found::Unfinished);
    }
    let body = read_body(&file, format_args!("{path:?}"))?;
    // A writer may have come, or come and gone, while we read.
    let version = |metadata: &Metadata| (metadata.len(), metadata.mtime(), metadata.mtime_nsec());
    let is_unchanged = file.metadata().is_ok_and(|now| version(&now) == version(&metadata));
    if !is_unchanged || has_writer(&file) == Some(true) {
        return Ok(Found::Unfinished);
    }
    let (_, seconds, nanos) = version(&metadata);
    let fingerprint = format!("{} {seconds}.{nanos} {:x}", identity(&metadata), xxh3_128(&body));
    Ok(Found::Complete { body, fingerprint })
}
