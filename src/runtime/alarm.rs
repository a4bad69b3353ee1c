//! Telling one call of the user's code that it should end.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::error::{Error, ErrorKind};
use crate::mutex::lock;
use crate::types::exactly;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interruption {
    /// It has reached this time limit.
    Timeout(Duration),
    Cancelled,
    /// The worker is giving its work back.
    Stopping,
    /// Its claim has ended.
    Lost,
}

impl From<Interruption> for Error {
    fn from(why: Interruption) -> Self {
        match why {
            Interruption::Timeout(limit) => {
                Self::new(ErrorKind::Timeout, format_args!("timed out after {}", exactly(limit)))
            }
            Interruption::Cancelled => Self::new(ErrorKind::Cancelled, "its run was cancelled"),
            Interruption::Stopping => super::stopping(),
            Interruption::Lost => {
                Self::new(ErrorKind::Lost, "its claim has ended, as when a lease runs out")
            }
        }
    }
}

/// Rings at most once, and only while its call lasts. Clones share it.
#[derive(Clone)]
pub struct Alarm(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    limit: Option<(Instant, Duration)>,
    rung: Option<(Interruption, Instant)>,
    hook: Option<Box<dyn FnOnce() + Send>>,
    is_over: bool,
}

impl State {
    fn ring(&mut self, why: Interruption) {
        if !self.is_over && self.rung.is_none() {
            self.rung = Some((why, Instant::now()));
            self.hook.take().into_iter().for_each(|hook| hook());
        }
    }

    fn reason(&mut self) -> Option<Interruption> {
        if let Some((_, limit)) = self.limit.filter(|&(ends_at, _)| ends_at <= Instant::now()) {
            self.ring(Interruption::Timeout(limit));
        }
        self.rung.map(|(why, _)| why)
    }
}

impl Alarm {
    pub(crate) fn new(timeout: Option<Duration>) -> Self {
        let limit = timeout.and_then(|limit| Some((Instant::now().checked_add(limit)?, limit)));
        Self(Arc::new(Mutex::new(State { limit, ..State::default() })))
    }

    /// Why the call should end, if it should.
    pub fn error(&self) -> Option<Error> {
        self.reason().map(Error::from)
    }

    /// Has `hook` called when it rings, which may be at once. It must not block, or use the alarm.
    pub fn on_ring(&self, hook: impl FnOnce() + Send + 'static) {
        let mut state = lock(&self.0);
        if state.rung.is_some() { hook() } else { state.hook = Some(Box::new(hook)) }
    }

    /// Says that the call has ended. No hook runs after this, and the answer no longer changes.
    pub fn end(&self) -> Option<Error> {
        self.end_with_reason().map(Error::from)
    }

    pub(crate) fn end_with_reason(&self) -> Option<Interruption> {
        let mut state = lock(&self.0);
        state.hook = None;
        let reason = state.reason();
        state.is_over = true;
        reason
    }

    pub(crate) fn reason(&self) -> Option<Interruption> {
        lock(&self.0).reason()
    }

    pub(crate) fn ring(&self, why: Interruption) {
        lock(&self.0).ring(why);
    }

    /// When it will ring by itself.
    pub(super) fn due_at(&self) -> Option<Instant> {
        let state = lock(&self.0);
        state.limit.filter(|_| state.rung.is_none() && !state.is_over).map(|(ends_at, _)| ends_at)
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Some, if the call has gone on for `patience` since the ring.
    pub(super) fn unheeded(&self, patience: fn(Interruption) -> Duration) -> Option<Unheeded<'_>> {
        let state = lock(&self.0);
        let (why, at) = state.rung.filter(|_| !state.is_over)?;
        (at.elapsed() >= patience(why)).then_some(Unheeded { why, _state: state })
    }
}

/// While this lasts, the call cannot end.
pub(super) struct Unheeded<'a> {
    pub why: Interruption,
    _state: MutexGuard<'a, State>,
}
