//! Lets the free threads of a connection go to read, one for each arrival.
//!
//! Queueing on the input's lock alone would wake a spare thread at every request. Here it sleeps on
//! unless a second request comes, and the thread that answered one request gets the next. This is
//! only an economy: after a quiet moment every thread goes ahead anyway, and the lock keeps order.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::ninep::Socket;
use crate::sys::net::OneShot;

const QUIET_TIME: Duration = Duration::from_millis(20);

pub struct Turnstile<'s> {
    arrival: OneShot<'s>,
    turns: AtomicU64,
}

impl<'s> Turnstile<'s> {
    pub fn new(socket: &'s Socket) -> io::Result<Self> {
        Ok(Self { arrival: OneShot::armed(socket.as_fd())?, turns: AtomicU64::new(0) })
    }

    pub fn await_turn(&self) {
        loop {
            let turns = self.turns.load(Relaxed);
            if !self.arrival.times_out(QUIET_TIME) || self.turns.load(Relaxed) == turns {
                return;
            }
        }
    }

    /// Lets one thread through when bytes come, or if some `have_come`, once it could answer.
    pub fn admit_next(&self, have_come: bool) {
        self.turns.fetch_add(1, Relaxed);
        self.arrival.arm(have_come);
    }
}
