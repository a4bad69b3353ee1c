//! The options of each call. Setting one never fails; the call that uses it checks it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Store;
use crate::backend::{self, Create};
use crate::error::{Error, Result};
use crate::storage::{Host, ManualClock, RealHost};
use crate::types::limits::RESERVED_PREFIX;
use crate::types::{Due, Enqueue, Filter, MessageId, Tags, micros, wall_time};

/// A wait with no end.
pub const FOREVER: Duration = Duration::MAX;

/// How to open a [`Store`].
#[derive(Clone, Debug)]
pub struct OpenOptions {
    sync: bool,
    pub(crate) create: Create,
    interrupt_check: Option<fn() -> bool>,
    clock: Option<Arc<ManualClock>>,
}

impl Default for OpenOptions {
    fn default() -> Self {
        Self { sync: true, create: Create::AtOnce, interrupt_check: None, clock: None }
    }
}

impl OpenOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether a commit waits for the disk, as it does by default. Without that it still survives
    /// a killed process, and a power cut may lose the newest commits but never damages the store.
    pub fn sync(&mut self, sync: bool) -> &mut Self {
        self.sync = sync;
        self
    }

    /// Ends a wait with `Interrupted` once `check` returns true. The waiting thread asks it after
    /// each signal and at least once a second, holding no lock. For runtimes that handle signals.
    #[doc(hidden)]
    pub fn interrupt_when(&mut self, check: fn() -> bool) -> &mut Self {
        self.interrupt_check = Some(check);
        self
    }

    /// Gives a local store a clock that a test owns.
    #[doc(hidden)]
    pub fn clock(&mut self, clock: Arc<ManualClock>) -> &mut Self {
        self.clock = Some(clock);
        self
    }

    /// Opens the store at `location`, as [`Store::open`] does.
    pub fn open(&self, location: impl AsRef<Path>) -> Result<Store> {
        self.connect(Some(location.as_ref()))
    }

    /// Opens the store that `$LQ_STORE` names, or else `$XDG_DATA_HOME/libqueue`.
    pub fn open_default(&self) -> Result<Store> {
        self.connect(None)
    }

    fn connect(&self, location: Option<&Path>) -> Result<Store> {
        let host = self.clock.clone().map_or(Arc::new(RealHost) as Arc<dyn Host>, |clock| clock);
        let backend = backend::connect(location, self.sync, self.create, host)?;
        Ok(Store::with_clock(backend, self.interrupt_check, self.clock.is_some()))
    }
}

/// How to enqueue a message.
#[derive(Clone, Debug, Default)]
pub struct EnqueueOptions {
    tags: Tags,
    priority: i32,
    delay: Duration,
    at: Option<SystemTime>,
    ttl: Option<Duration>,
    key: Option<Vec<u8>>,
    replace: bool,
    group: Option<String>,
    wait: Duration,
}

impl EnqueueOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tag, or replaces its value.
    pub fn tag(&mut self, key: impl Into<String>, value: impl Into<String>) -> &mut Self {
        self.tags.insert(key.into(), value.into());
        self
    }

    /// Adds the tags of another message, except those that libqueue gave it.
    pub fn inherit_tags(&mut self, tags: &Tags) -> &mut Self {
        let is_own = |(key, _): &(&String, _)| !key.starts_with(RESERVED_PREFIX);
        self.tags
            .extend(tags.iter().filter(is_own).map(|(key, value)| (key.clone(), value.clone())));
        self
    }

    /// Higher leaves first. The default is 0.
    pub fn priority(&mut self, priority: i32) -> &mut Self {
        self.priority = priority;
        self
    }

    /// Keeps the message from being ready until this long after the commit.
    pub fn delay(&mut self, delay: Duration) -> &mut Self {
        self.delay = delay;
        self
    }

    /// Keeps the message from being ready before this time. It cannot have a `delay` too.
    pub fn at(&mut self, time: SystemTime) -> &mut Self {
        self.at = Some(time);
        self
    }

    /// Puts the message in a group, whose messages leave in commit order, `group_limit` at a time.
    pub fn group(&mut self, group: impl Into<String>) -> &mut Self {
        self.group = Some(group.into());
        self
    }

    /// Sends the message to the dead queue if it is unclaimed this long after the commit, or later.
    pub fn ttl(&mut self, ttl: Duration) -> &mut Self {
        self.ttl = Some(ttl);
        self
    }

    /// Drops the message if one with this key was enqueued on the queue within its `dedup_window`.
    pub fn key(&mut self, key: impl Into<Vec<u8>>) -> &mut Self {
        self.key = Some(key.into());
        self
    }

    /// Makes the message take the place of the unclaimed one that has its `key`, if there is one.
    /// It is then never dropped as a duplicate.
    pub fn replace(&mut self, replace: bool) -> &mut Self {
        self.replace = replace;
        self
    }

    /// Lets the commit wait this long for room in a queue that is at its `max_length`.
    pub fn wait(&mut self, wait: Duration) -> &mut Self {
        self.wait = wait;
        self
    }

    /// The message that these describe, as yet with no body.
    pub(super) fn to_enqueue(&self, id: MessageId) -> Result<Enqueue> {
        let due = match self.at {
            None => Due::After(micros(self.delay)),
            Some(time) if self.delay.is_zero() => Due::At(wall_time(time)),
            Some(_) => return Err(Error::invalid("give a message a delay or a time, not both")),
        };
        Ok(Enqueue {
            tags: self.tags.clone(),
            priority: self.priority,
            due,
            ttl: self.ttl.map(micros),
            key: self.key.clone(),
            wait: self.wait,
            group: self.group.clone(),
            replace: self.replace,
            ..Enqueue::new(id)
        })
    }
}

/// How to dequeue or join.
#[derive(Clone, Debug, Default)]
pub struct DequeueOptions {
    pub(super) wait: Duration,
    pub(super) lease: Option<Duration>,
    pub(super) filter: Filter,
}

impl DequeueOptions {
    /// The defaults: any message, at once, with the queue's lease.
    pub fn new() -> Self {
        Self::default()
    }

    #[cfg(feature = "cli")]
    pub(crate) fn with_filter(filter: Filter) -> Self {
        Self { filter, ..Self::default() }
    }

    /// Waits this long for something to claim, or [`FOREVER`].
    pub fn wait(&mut self, wait: Duration) -> &mut Self {
        self.wait = wait;
        self
    }

    /// Ends the claim after this long, even if its process lives, unless it is extended.
    pub fn lease(&mut self, lease: Duration) -> &mut Self {
        self.lease = Some(lease);
        self
    }

    /// Takes only messages whose tag `key` is exactly `value`.
    pub fn matching(&mut self, key: impl Into<String>, value: impl Into<String>) -> &mut Self {
        self.filter.matching(key, value);
        self
    }

    /// Takes only messages whose tag `key` starts with `prefix`.
    pub fn prefix(&mut self, key: impl Into<String>, prefix: impl Into<String>) -> &mut Self {
        self.filter.prefix(key, prefix);
        self
    }

    /// Takes only the message with this id, once it is ready. See [`Filter::id`].
    pub fn id(&mut self, id: MessageId) -> &mut Self {
        self.filter.id(id);
        self
    }
}

/// How to give a message back.
#[derive(Clone, Debug)]
pub struct ReleaseOptions {
    pub(super) delay: Option<Duration>,
    pub(super) count_attempt: bool,
}

impl Default for ReleaseOptions {
    fn default() -> Self {
        Self { delay: None, count_attempt: true }
    }
}

impl ReleaseOptions {
    /// The defaults, which are a rollback's: the attempt counts, and the queue's backoff applies.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps the message back for this long, in place of the queue's backoff.
    pub fn delay(&mut self, delay: Duration) -> &mut Self {
        self.delay = Some(delay);
        self
    }

    /// Whether the attempt counts towards `max_attempts`. One that does not has no backoff.
    pub fn count_attempt(&mut self, count_attempt: bool) -> &mut Self {
        self.count_attempt = count_attempt;
        self
    }
}
