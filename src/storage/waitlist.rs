//! Waking one of many waiters that want the same thing.
//!
//! Each waiter takes a *seat* with a futex of its own, and names its topics and its *class*: those
//! of one class can stand in for each other. A notice wakes, in each class, the one that has sat
//! longest. No wake-up is lost, because:
//!
//! 1. Seats are taken, and notices given, under the store's lock.
//! 2. The kernel says whether a wake found a sleeper. If it did not, the waiter may be dead or
//!    stopped, and the next is woken too.
//! 3. A waiter that stops waiting, for any reason, wakes the next of its class. That one takes
//!    what is left, and learns of the timers and the claims that somebody must keep an eye on.
//! 4. Each handle has a waiter of the class that wakes within a second, which covers one that dies
//!    between its waking and rule 3.

use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use super::notifier::{TOPICS, Topic, sleep_until};
use crate::sys::futex::{ANYONE, ring};
use crate::types::{Micros, Stop};

const SEATS: usize = 1024;
const TOPICS_PER_SEAT: usize = 18;
const NO_TOPIC: u16 = u16::MAX;
/// Far longer than any sleep, so whoever has sat so long has died.
const ABANDONED_AFTER: Micros = 30_000_000;

#[repr(C, align(64))]
struct Seat {
    /// Odd while it is taken. The other fields are written only while it is even.
    ticket: AtomicU32,
    bell: AtomicU32,
    class: AtomicU64,
    /// On the boot clock.
    taken_at: AtomicU64,
    pid: AtomicU32,
    topics: [AtomicU16; TOPICS_PER_SEAT],
}

#[repr(C)]
pub struct Waitlist {
    seats: [Seat; SEATS],
    /// Not zero for each topic that a seat may have.
    is_awaited: [AtomicU8; TOPICS],
    /// No seat from this one on is taken.
    end: AtomicU32,
}

/// One sitting in one seat. Those of one class sort together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub class: u64,
    seat: usize,
    number: u32,
}

impl Waitlist {
    /// `None` if there is no room for the waiter, or for so many topics. Needs the store's lock.
    pub fn take_seat(&self, topics: &[Topic], class: u64, now: Micros) -> Option<Ticket> {
        if topics.len() > TOPICS_PER_SEAT {
            return None;
        }
        let is_free = |&at: &usize| {
            self.ticket_of(at).is_none_or(|ticket| {
                let is_abandoned =
                    now.abs_diff(self.seats[at].taken_at.load(SeqCst)) > ABANDONED_AFTER;
                is_abandoned && self.vacate(ticket)
            })
        };
        let at = (0..SEATS).find(is_free)?;
        let seat = &self.seats[at];
        for (index, field) in seat.topics.iter().enumerate() {
            field.store(topics.get(index).map_or(NO_TOPIC, |topic| topic.0 as u16), SeqCst);
        }
        topics.iter().for_each(|topic| self.is_awaited[topic.0].store(1, SeqCst));
        seat.class.store(class, SeqCst);
        seat.taken_at.store(now, SeqCst);
        seat.pid.store(std::process::id(), SeqCst);
        self.end.fetch_max(at as u32 + 1, SeqCst);
        Some(Ticket { seat: at, number: seat.ticket.fetch_add(1, SeqCst).wrapping_add(1), class })
    }

    pub fn is_empty(&self) -> bool {
        self.end.load(SeqCst) == 0
    }

    pub fn is_awaited(&self, topic: Topic) -> bool {
        self.is_awaited[topic.0].load(SeqCst) != 0
    }

    /// Wakes one waiter in each class that has one of `topics`. Needs the store's lock.
    pub fn notify(&self, topics: &[Topic]) {
        if !topics.iter().any(|&topic| self.is_awaited(topic)) {
            return;
        }
        let (mut waiting, mut end) = (Vec::new(), 0);
        let mut unheard = topics.to_vec();
        for ticket in self.tickets() {
            end = ticket.seat + 1;
            let own = self.seats[ticket.seat].topics.iter().map(|topic| topic.load(SeqCst));
            let own = own.take_while(|&topic| topic != NO_TOPIC).map(|topic| Topic(topic.into()));
            for topic in own.filter(|topic| topics.contains(topic)) {
                unheard.retain(|&other| other != topic);
                waiting.push(ticket);
            }
        }
        unheard.iter().for_each(|topic| self.is_awaited[topic.0].store(0, SeqCst));
        self.end.store(end as u32, SeqCst);
        self.wake_one_per_class(waiting);
    }

    /// For a waiter of `class` that has stopped waiting.
    pub fn wake_next(&self, class: u64) {
        self.wake_one_per_class(self.tickets().filter(|ticket| ticket.class == class).collect());
    }

    pub fn notify_everyone(&self) {
        self.tickets().for_each(|ticket| _ = self.wake(ticket));
    }

    /// Makes this process's sleepers ask their `stop` again. Safe in a signal handler.
    pub fn wake_waiters(&self) {
        let pid = std::process::id();
        for seat in self.tickets().map(|ticket| &self.seats[ticket.seat]) {
            if seat.pid.load(SeqCst) == pid {
                ring(&seat.bell, ANYONE);
            }
        }
    }

    /// Sleeps until a notice or the timeout, and gives the seat up. False if `stop` ended the sleep.
    pub fn sleep(&self, ticket: Ticket, timeout: Duration, stop: Stop) -> bool {
        let seat = &self.seats[ticket.seat];
        let has_notice = || seat.ticket.load(SeqCst) != ticket.number;
        let has_slept = sleep_until(has_notice, (&seat.bell, ANYONE), timeout, stop);
        self.vacate(ticket);
        has_slept
    }

    fn wake_one_per_class(&self, mut waiting: Vec<Ticket>) {
        waiting.sort_by_cached_key(|it| (it.class, self.seats[it.seat].taken_at.load(SeqCst)));
        for class in waiting.chunk_by(|a, b| a.class == b.class) {
            let _ = class.iter().any(|&ticket| self.wake(ticket));
        }
    }

    /// Says whether the waiter was asleep, and so is known to be alive.
    pub fn wake(&self, ticket: Ticket) -> bool {
        self.vacate(ticket) && ring(&self.seats[ticket.seat].bell, ANYONE)
    }

    /// False if that sitting had ended already.
    fn vacate(&self, Ticket { seat, number, .. }: Ticket) -> bool {
        let ticket = &self.seats[seat].ticket;
        ticket.compare_exchange(number, number.wrapping_add(1), SeqCst, SeqCst).is_ok()
    }

    fn tickets(&self) -> impl Iterator<Item = Ticket> {
        (0..SEATS.min(self.end.load(SeqCst) as usize)).filter_map(|at| self.ticket_of(at))
    }

    fn ticket_of(&self, seat: usize) -> Option<Ticket> {
        let Seat { ticket, class, .. } = &self.seats[seat];
        let number = ticket.load(SeqCst);
        (number % 2 == 1).then(|| Ticket { seat, number, class: class.load(SeqCst) })
    }
}
