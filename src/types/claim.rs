//! Asking for messages, and naming the claims on them.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::limits::{self, MAX_JOINED_QUEUES, MAX_WAITED_QUEUES};
use super::{Filter, MessageId, Micros, Receipt};
use crate::error::{Error, Result};

/// Names one claim.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClaimKey {
    pub token: u64,
    pub sequence: u64,
}

/// The process that a claim is made for.
#[derive(Clone, Default)]
pub struct Holder {
    pub host: String,
    pub pid: u32,
}

impl Holder {
    pub fn this_process() -> Self {
        Self { host: crate::sys::host_name(), pid: std::process::id() }
    }
}

pub struct ClaimRequest<'r> {
    /// For a join, all of them. Otherwise the first that has what is wanted.
    pub queues: &'r [&'r str],
    pub wanted: Selector<'r>,
    pub lease: Option<Micros>,
    /// A server's client. `None` is this process.
    pub holder: Option<&'r Holder>,
}

impl<'r> ClaimRequest<'r> {
    pub fn new(queues: &'r [&'r str], wanted: Selector<'r>, lease: Option<Micros>) -> Self {
        Self { queues, wanted, lease, holder: None }
    }

    /// The conditions that every message which it could claim passes.
    pub fn filter(&self) -> &'r Filter {
        static ANY: Filter = Filter::new();
        if let Selector::Batch { filter, .. } = self.wanted { filter } else { &ANY }
    }

    /// The fewest and the most messages that it takes from one queue.
    pub fn bounds(&self) -> (usize, usize) {
        match self.wanted {
            Selector::Batch { at_least, limit, .. } => (at_least, limit),
            _ => (1, 1),
        }
    }

    pub fn check(&self) -> Result<()> {
        let queues = self.queues;
        queues.iter().try_for_each(|queue| limits::check_queue_name(queue))?;
        limits::check_positive("lease", self.lease)?;
        limits::check_size("the list", queues.len(), MAX_WAITED_QUEUES, "queues")?;
        match self.wanted {
            Selector::Join { tag } => {
                limits::check_size("the join", queues.len(), MAX_JOINED_QUEUES, "queues")?;
                let has_twins = (1..queues.len()).any(|at| queues[..at].contains(&queues[at]));
                if queues.len() < 2 || has_twins {
                    return Err(Error::invalid("a join needs two or more queues, all different"));
                }
                limits::check_tag(tag, "")
            }
            _ if queues.is_empty() => Err(Error::invalid("a dequeue needs at least one queue")),
            Selector::Batch { at_least, limit, .. } if !(1..=limit).contains(&at_least) => {
                Err(Error::invalid(format_args!(
                    "at_least is {at_least}, and must be from 1 to the limit of {limit}"
                )))
            }
            Selector::Batch { filter, limit, .. } => {
                filter.check().and(limits::check_transaction(limit, 0))
            }
            Selector::AnyOf { tag, values } => {
                values.iter().try_for_each(|value| limits::check_tag(tag, value))
            }
            Selector::Exactly(address) | Selector::Withdrawal(address) => address.check(),
        }
    }
}

#[derive(Clone, Copy, Hash)]
pub enum Selector<'r> {
    /// From `at_least` to `limit` messages of one queue. Neither is zero.
    Batch { filter: &'r Filter, at_least: usize, limit: usize },
    /// One message of each queue.
    Join { tag: &'r str },
    /// The foremost message of one queue whose `tag` has any of `values`.
    AnyOf { tag: &'r str, values: &'r [String] },
    /// This message of one queue, even if it is delayed.
    Exactly(&'r Address),
    /// The same, whatever the queue's limits, and even if it is behind its group.
    Withdrawal(&'r Address),
}

/// The message of `queue` whose `tag` is `value`, and which, if it is delayed, is due at `due_at`.
#[derive(Clone, Hash)]
pub struct Address {
    pub queue: String,
    pub tag: String,
    pub value: String,
    pub due_at: Micros,
}

impl Address {
    /// What a message in a group needs as its `KEY_TAG`, to be found while it is behind.
    pub fn key(&self) -> String {
        format!("{:032x}", xxhash_rust::xxh3::xxh3_128(self.value.as_bytes()))
    }

    pub fn check(&self) -> Result<()> {
        limits::check_queue_name(&self.queue).and(limits::check_tag(&self.tag, &self.value))
    }
}

/// A claim that is to outlast its server.
pub struct Tether<'t> {
    pub claim: ClaimKey,
    pub queue: &'t str,
    pub receipt: Receipt,
    /// `None` leaves it to the queue, and then to the server.
    pub lease: Option<Micros>,
}

/// Where a message that nobody holds is.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Ready,
    Delayed,
}

/// Who holds a message, and since when.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Claim {
    /// The message's queue.
    pub queue: String,
    /// The message.
    pub id: MessageId,
    /// Which attempt this is.
    pub attempt: u32,
    /// The id of the process that dequeued it, as that process saw it.
    pub pid: u32,
    /// The name of that process's machine. `None` where the store has format 1.
    pub host: Option<String>,
    /// The receipt that holds it now, if it was detached.
    pub receipt: Option<Receipt>,
    /// When it was dequeued.
    pub claimed_at: SystemTime,
    /// What is left of its lease, if it has one. Zero means overdue.
    pub lease_left: Option<Duration>,
    /// The message's, which a server does not send.
    #[serde(skip)]
    pub(crate) tags: Option<super::Tags>,
}
