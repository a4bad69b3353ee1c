//! Letting most of a handle's waiters rest.
//!
//! Some things wake nobody: the removal of the store, and the death of a waiter that had been woken.
//! Of the waiters that want the same, only one, the *lookout*, needs to keep waking to look for those.

use std::collections::{BTreeSet, HashSet};
use std::sync::Mutex;

use crate::mutex::lock;
use crate::storage::Ticket;

#[derive(Default)]
pub struct Lookouts(Mutex<Crowd>);

#[derive(Default)]
struct Crowd {
    /// The classes that have a lookout.
    watched: HashSet<u64>,
    resting: BTreeSet<Ticket>,
}

/// One waiter's part in that, from its first sleep to the end of its wait.
#[derive(Default)]
pub struct Duty {
    is_lookout: bool,
    ticket: Option<Ticket>,
}

impl Lookouts {
    /// Whether the waiter that is about to sleep with `ticket` may sleep long.
    pub fn may_rest(&self, duty: &mut Duty, ticket: Ticket) -> bool {
        let mut crowd = lock(&self.0);
        duty.ticket.replace(ticket).map(|last| crowd.resting.remove(&last));
        duty.is_lookout = duty.is_lookout || crowd.watched.insert(ticket.class);
        !duty.is_lookout && crowd.resting.insert(ticket)
    }

    /// Ends a waiter's duty. Gives one to wake, if the others would be left with no lookout.
    pub fn relieve(&self, duty: Duty) -> Option<Ticket> {
        let (ticket, mut crowd) = (duty.ticket?, lock(&self.0));
        crowd.resting.remove(&ticket);
        if duty.is_lookout {
            crowd.watched.remove(&ticket.class);
        }
        let neighbours =
            [crowd.resting.range(ticket..).next(), crowd.resting.range(..ticket).next_back()];
        let next = neighbours.into_iter().flatten().find(|other| other.class == ticket.class);
        next.filter(|_| !crowd.watched.contains(&ticket.class)).copied()
    }
}
