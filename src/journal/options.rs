//! The options of runs and of steps.

use std::time::{Duration, SystemTime};

use xxhash_rust::xxh3::xxh3_128;

use super::layout::Placement;
use super::queues;
use crate::error::{Error, Result};
use crate::types::limits::{self, check_journal_name};
use crate::types::{DEFAULT_MAX_BACKOFF, JOB_BACKOFF, Micros, Tags, micros, wall_time};

/// Stands for a task's arguments, which are its run's input.
pub const TASK_DIGEST: u128 = u128::MAX;

/// How to start a run. All but `id` need a store of format 2.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    pub(crate) id: Option<String>,
    pub(crate) queue: Option<String>,
    pub(crate) priority: i32,
    pub(crate) delay: Duration,
    pub(crate) at: Option<SystemTime>,
    pub(crate) group: Option<String>,
    pub(crate) tags: Tags,
    pub(crate) deadline: Option<Duration>,
}

impl RunOptions {
    /// The defaults: a new UUID, in the queue `default`, and ready at once.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn with_id(id: Option<&str>) -> Self {
        Self { id: id.map(Into::into), ..Self::default() }
    }

    /// The run's id. Starting it again does nothing, whatever the other options.
    pub fn id(&mut self, id: impl Into<String>) -> &mut Self {
        self.id = Some(id.into());
        self
    }

    /// Its queue. Queues of runs are apart from queues of messages.
    pub fn queue(&mut self, queue: impl Into<String>) -> &mut Self {
        self.queue = Some(queue.into());
        self
    }

    /// Higher is taken first.
    pub fn priority(&mut self, priority: i32) -> &mut Self {
        self.priority = priority;
        self
    }

    /// Keeps it from beginning for this long.
    pub fn delay(&mut self, delay: Duration) -> &mut Self {
        self.delay = delay;
        self
    }

    /// Keeps it from beginning before this time. It cannot have a `delay` too.
    pub fn at(&mut self, time: SystemTime) -> &mut Self {
        self.at = Some(time);
        self
    }

    /// Puts it in a group, whose runs begin in order. No more than the queue's `group_limit` are
    /// under way at once, counting those that wait for something.
    pub fn group(&mut self, group: impl Into<String>) -> &mut Self {
        self.group = Some(group.into());
        self
    }

    /// Adds a tag to find it by, or replaces its value.
    pub fn tag(&mut self, key: impl Into<String>, value: impl Into<String>) -> &mut Self {
        self.tags.insert(key.into(), value.into());
        self
    }

    /// Cancels it unless it has finished this long after it was due.
    pub fn deadline(&mut self, deadline: Duration) -> &mut Self {
        self.deadline = Some(deadline);
        self
    }

    /// Refuses what a start would.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        self.id.iter().try_for_each(|id| check_journal_name("run", id))?;
        self.queue.as_deref().map_or(Ok(()), queues::check_name)?;
        self.group.as_deref().map_or(Ok(()), limits::check_group)?;
        limits::check_tags(self.tags.iter().map(|(key, value)| (&**key, &**value)))?;
        self.tags.keys().try_for_each(|key| limits::check_not_reserved(key))?;
        limits::check_positive("deadline", self.deadline.map(micros))?;
        if self.at.is_some() && !self.delay.is_zero() {
            return Err(Error::invalid("give a run a delay or a time, not both"));
        }
        Ok(())
    }

    pub(super) fn placement(&self, now: Micros) -> Placement {
        let after = |start: Micros, time| start.saturating_add(micros(time));
        let begins_at = self.at.map_or(after(now, self.delay), wall_time).max(now);
        Placement {
            queue: self.queue.clone().filter(|queue| queue != queues::DEFAULT),
            priority: self.priority,
            group: self.group.clone(),
            tags: self.tags.clone(),
            not_before: (begins_at > now).then_some(begins_at),
            deadline: self
                .deadline
                .map(|time| after(begins_at, time))
                .filter(|&at| at < Micros::MAX),
            groups_above: Vec::new(),
        }
    }
}

/// How to take a step.
#[derive(Clone, Debug)]
pub struct StepOptions {
    pub(super) digest: u128,
    pub(super) retries: u32,
    pub(super) backoff: Duration,
    pub(super) max_backoff: Duration,
    pub(super) timeout: Option<Duration>,
    pub(super) is_repeatable: bool,
    pub(super) is_deferred: bool,
}

impl Default for StepOptions {
    fn default() -> Self {
        Self {
            digest: 0,
            retries: 0,
            backoff: JOB_BACKOFF,
            max_backoff: DEFAULT_MAX_BACKOFF,
            timeout: None,
            is_repeatable: true,
            is_deferred: false,
        }
    }
}

impl StepOptions {
    /// The defaults: no arguments, and one attempt with no time limit.
    pub fn new() -> Self {
        Self::default()
    }

    /// The call's arguments, in any form that is the same on every replay. Only a digest is kept.
    pub fn arguments(&mut self, arguments: impl AsRef<[u8]>) -> &mut Self {
        self.digest = xxh3_128(arguments.as_ref());
        self
    }

    /// How many more attempts a failure gets. The count survives a crash.
    pub fn retries(&mut self, retries: u32) -> &mut Self {
        self.retries = retries;
        self
    }

    /// The pause before the first retry, 1 s by default. It grows as a queue's `backoff` does.
    pub fn backoff(&mut self, backoff: Duration) -> &mut Self {
        self.backoff = backoff;
        self
    }

    /// The longest that the pause grows to, 1 h by default.
    pub fn max_backoff(&mut self, max_backoff: Duration) -> &mut Self {
        self.max_backoff = max_backoff;
        self
    }

    /// An attempt that takes longer has failed. Cancelling the run interrupts it too.
    /// It learns of both from [`Run::should_stop`](crate::Run::should_stop).
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        self.timeout = Some(timeout);
        self
    }

    /// With false, an attempt that was cut short, and so may have had its effect, blocks the run
    /// until somebody retries it. That costs a sync before each attempt, and needs format 2.
    pub fn repeatable(&mut self, is_repeatable: bool) -> &mut Self {
        self.is_repeatable = is_repeatable;
        self
    }

    /// For a call with no effect, such as reading the clock. Such steps share one sync, which is
    /// made before the next step of any other kind starts.
    #[doc(hidden)]
    pub fn deferred(&mut self, is_deferred: bool) -> &mut Self {
        self.is_deferred = is_deferred;
        self
    }

    /// Makes the step all of its run, in place of giving `arguments`: to record its last attempt
    /// finishes the run, in the same commit.
    #[doc(hidden)]
    pub fn task(&mut self) -> &mut Self {
        self.digest = TASK_DIGEST;
        self
    }

    /// Refuses what a step would.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        limits::check_positive("timeout", self.timeout.map(micros)).map(drop)
    }

    pub(super) fn is_task(&self) -> bool {
        self.digest == TASK_DIGEST
    }
}

/// What should follow an attempt that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// Another attempt, if the step has retries left.
    Transient,
    /// No other attempt, since this is not an error to retry on.
    Permanent,
    /// No other attempt, since the call itself has said so. It is the only kind that a worker
    /// records while it is stopping: the signal that stops it may have caused any other.
    Rejected,
}
