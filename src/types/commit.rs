//! What a transaction gathers for its commit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};

use super::limits::{self, MAX_BODY_BYTES};
use super::{Address, ClaimKey, MessageId, Micros, Observation, Payload, Tags};

/// All that a transaction has gathered.
#[derive(Default)]
pub struct Commit {
    /// Each claim to consume, or with a reason, to send to the dead queue.
    pub claims: BTreeMap<ClaimKey, Option<String>>,
    /// By queue, each in the order of the calls.
    pub enqueues: BTreeMap<String, Vec<Enqueue>>,
    pub observations: BTreeSet<Observation>,
    /// By table and key. None deletes.
    pub writes: BTreeMap<String, BTreeMap<Vec<u8>, Option<Payload>>>,
    /// A claim that must still stand, and that a refused commit leaves alone.
    pub fence: Option<(ClaimKey, FenceAction)>,
    /// Messages whose delay the commit ends.
    pub wakes: Vec<Address>,
    /// Whether it need not survive a power cut. Such a commit is also no sign that a run progresses.
    pub is_provisional: bool,
    /// Whether it would rather wait a moment than have a sync to itself.
    pub lingers: bool,
}

/// What a commit does with its fence.
#[derive(Clone, Copy, PartialEq)]
pub enum FenceAction {
    Keep,
    Consume,
    /// Send it to the dead queue.
    Reject,
}

#[derive(Clone, Copy)]
pub enum Due {
    After(Micros),
    At(Micros),
}

impl Commit {
    pub fn held(&self) -> Vec<ClaimKey> {
        self.claims.keys().copied().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.claims.is_empty()
            && self.observations.is_empty()
            && self.fence.is_none()
            && !self.has_writes()
    }

    /// Whether it would leave an empty store as it is.
    pub fn only_deletes(&self) -> bool {
        self.claims.is_empty()
            && self.fence.is_none()
            && self.enqueues.is_empty()
            && self.writes.values().flat_map(BTreeMap::values).all(Option::is_none)
    }

    /// A copy of all but its claims.
    pub fn try_clone(&self) -> Result<Self> {
        let mut copy = Self {
            observations: self.observations.clone(),
            wakes: self.wakes.clone(),
            is_provisional: self.is_provisional,
            lingers: self.lingers,
            ..Self::default()
        };
        for (queue, enqueues) in &self.enqueues {
            let enqueues = enqueues.iter().map(Enqueue::try_clone).collect::<Result<_>>()?;
            copy.enqueues.insert(queue.clone(), enqueues);
        }
        for (table, rows) in &self.writes {
            let copies = copy.writes.entry(table.clone()).or_default();
            for (key, value) in rows {
                copies.insert(key.clone(), value.as_ref().map(Payload::try_clone).transpose()?);
            }
        }
        Ok(copy)
    }

    pub fn has_writes(&self) -> bool {
        !self.enqueues.is_empty() || !self.writes.is_empty()
    }
}

pub struct Enqueue {
    pub id: MessageId,
    pub body: Payload,
    pub tags: Tags,
    pub priority: i32,
    pub due: Due,
    pub ttl: Option<Micros>,
    pub key: Option<Vec<u8>>,
    pub wait: Duration,
    pub group: Option<String>,
    pub replace: bool,
}

impl Enqueue {
    /// An empty message, with every option at its default.
    pub fn new(id: MessageId) -> Self {
        Self {
            id,
            body: Payload::Inline(Vec::new()),
            tags: Tags::new(),
            priority: 0,
            due: Due::After(0),
            ttl: None,
            key: None,
            wait: Duration::ZERO,
            group: None,
            replace: false,
        }
    }

    /// Checks it as if its body had `body_bytes`, and says how many bytes it adds to a transaction.
    pub fn check(&self, body_bytes: usize) -> Result<usize> {
        self.tags.keys().try_for_each(|key| limits::check_not_reserved(key))?;
        self.check_as_the_librarys(body_bytes)
    }

    /// Like `check`, and allows reserved tags.
    pub fn check_as_the_librarys(&self, body_bytes: usize) -> Result<usize> {
        let Self { tags, key, group, .. } = self;
        limits::check_size("the body", body_bytes, MAX_BODY_BYTES, "bytes")?;
        limits::check_tags(tags.iter().map(|(key, value)| (&**key, &**value)))?;
        key.as_deref().map_or(Ok(()), limits::check_dedup_key)?;
        group.as_deref().map_or(Ok(()), limits::check_group)?;
        limits::check_positive("ttl", self.ttl)?;
        if self.replace && key.is_none() {
            return Err(Error::invalid("replace needs a key, which names the message to replace"));
        }
        let tag_bytes: usize = tags.iter().map(|(key, value)| key.len() + value.len()).sum();
        Ok(body_bytes + tag_bytes + key.as_ref().map_or(0, Vec::len))
    }

    /// The name of an option that it uses, and that release 0.1.0 lacks.
    pub fn newer_option(&self) -> Option<&'static str> {
        self.group.as_ref().map(|_| "group").or(self.replace.then_some("replace"))
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { body: self.body.try_clone()?, ..self.without_body() })
    }

    pub fn without_body(&self) -> Self {
        Self {
            body: Payload::Inline(Vec::new()),
            tags: self.tags.clone(),
            key: self.key.clone(),
            group: self.group.clone(),
            ..*self
        }
    }
}

/// What a commit that succeeded has to tell.
#[derive(Clone, Debug)]
pub struct Committed {
    /// `None` from a server that is too old to say.
    pub(crate) duplicates: Option<Vec<MessageId>>,
}

impl Committed {
    pub(crate) const WHOLE: Self = Self { duplicates: Some(Vec::new()) };

    /// The ids of the enqueues that were dropped because their queue had seen their `key`.
    /// Fails with `Version` if a server of release 0.1.0 made the commit.
    pub fn duplicates(&self) -> Result<&[MessageId]> {
        self.duplicates.as_deref().ok_or_else(|| {
            let message = "the commit happened, but the server is too old to report duplicates; \
                           upgrade libqueue on its machine";
            Error::new(ErrorKind::Version, message)
        })
    }
}
