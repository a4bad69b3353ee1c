//! The thread that renews claims, rings alarms, and ends a process whose call ignores one.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::alarm::Unheeded;
use super::assignment::{Call, Held, LONGEST_RENEWAL_INTERVAL};
use super::{Control, Interruption, Logger, Subject};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::mutex::lock;
use crate::sys::child::exit_at_once;
use crate::sys::fork::ForkEpoch;
use crate::sys::signal::with_signals_blocked;
use crate::types::Release;

/// How soon a cancellation is noticed.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// How long a call has to heed its alarm before its process is replaced.
pub const TIME_TO_HEED: Duration = Duration::from_secs(3);
/// The same when the worker is stopping, since whoever stops it is about to kill it.
const TIME_TO_GIVE_BACK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Watchlist {
    held: Vec<Arc<Held>>,
    /// When the watchdog must look next.
    due_at: Option<Instant>,
    pub give_back_at: Option<Instant>,
    is_closed: bool,
}

/// Owns the thread, which starts with the first assignment.
pub struct Watchdog {
    pub control: Arc<Control>,
    thread: Mutex<Option<JoinHandle<()>>>,
    epoch: ForkEpoch,
}

impl Watchdog {
    pub fn new(control: Control) -> Self {
        Self { control: Arc::new(control), thread: Mutex::default(), epoch: ForkEpoch::current() }
    }

    pub(super) fn add(&self, held: Arc<Held>, look_by: Instant) -> Result<()> {
        let mut thread = lock(&self.thread);
        if thread.is_none() {
            let (control, builder) = (self.control.clone(), thread::Builder::new());
            let start = || builder.name("libqueue watchdog".into()).spawn(move || control.watch());
            *thread = Some(with_signals_blocked(start).cannot("start a thread")?);
        }
        let mut list = lock(&self.control.watchlist);
        list.held.push(held);
        self.control.look_by(&mut list, look_by);
        Ok(())
    }

    pub(super) fn remove(&self, held: &Arc<Held>) {
        // A forked child may find the lock taken for ever.
        if self.epoch.is_current() {
            lock(&self.control.watchlist).held.retain(|other| !Arc::ptr_eq(other, held));
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let Some(thread) = self.thread.get_mut().ok().and_then(Option::take) else { return };
        if !self.epoch.is_current() {
            return std::mem::forget(thread);
        }
        lock(&self.control.watchlist).is_closed = true;
        self.control.bell.notify_one();
        let _ = thread.join();
    }
}

impl Control {
    /// The ids of the runs or messages that the worker holds.
    pub(crate) fn holdings(&self) -> Vec<String> {
        lock(&self.watchlist).held.iter().map(|held| held.name.clone()).collect()
    }

    pub(super) fn look_by(&self, list: &mut Watchlist, at: Instant) {
        if list.due_at.is_none_or(|due_at| at < due_at) {
            list.due_at = Some(at);
            self.bell.notify_one();
        }
    }

    fn watch(self: &Arc<Self>) {
        let mut list = lock(&self.watchlist);
        while !list.is_closed {
            let left = list.due_at.map(|at| at.saturating_duration_since(Instant::now()));
            if left != Some(Duration::ZERO) {
                let woken = self.bell.wait_timeout(list, left.unwrap_or(Duration::MAX));
                list = woken.unwrap_or_else(PoisonError::into_inner).0;
                continue;
            }
            let (all, giving_back_for) = (
                list.held.clone(),
                list.give_back_at.and_then(|at| Instant::now().checked_duration_since(at)),
            );
            list.due_at = None;
            drop(list);
            let next = all.iter().map(|held| self.look_after(held, giving_back_for)).min();
            if self.options.is_supervised {
                self.exit_if_stuck(&all, giving_back_for >= Some(TIME_TO_GIVE_BACK));
            }
            list = lock(&self.watchlist);
            next.into_iter().for_each(|at| self.look_by(&mut list, at));
        }
    }

    /// Says when it needs looking after again.
    fn look_after(&self, held: &Held, giving_back_for: Option<Duration>) -> Instant {
        let calls = lock(&held.calls).clone();
        if giving_back_for.is_some() {
            self.store().interrupt();
            calls.iter().for_each(|call| call.alarm.ring(Interruption::Stopping));
        }
        calls.iter().for_each(|call| self.look_after_call(held, call));
        let renew_at = self.renew_if_due(held, calls.first());
        let sooner = calls.iter().filter_map(|call| call.alarm.due_at()).chain(renew_at);
        sooner.fold(Instant::now() + LOOK_EVERY, Instant::min)
    }

    fn look_after_call(&self, held: &Held, call: &Call) {
        if call.alarm.reason().is_none()
            && let Some(subject) = &call.subject
        {
            let is_lost = lock(&held.renew_at).is_none();
            if subject.is_cancelled(self.store()).unwrap_or(false) {
                call.alarm.ring(Interruption::Cancelled);
            } else if is_lost && subject.is_taken_over(self.store()).unwrap_or(false) {
                call.alarm.ring(Interruption::Lost);
            }
        }
    }

    fn renew_if_due(&self, held: &Held, call: Option<&Call>) -> Option<Instant> {
        let mut renew_at = lock(&held.renew_at);
        if renew_at.is_some_and(|at| at <= Instant::now()) {
            let interval = match held.renew(self.store()) {
                Ok(interval) => Some(interval),
                // A step goes on, since its run can often be claimed again to record it.
                Err(error) if error.kind() == ErrorKind::Lost => {
                    let job = call.filter(|call| call.subject.is_none());
                    job.into_iter().for_each(|job| job.alarm.ring(Interruption::Lost));
                    None
                }
                Err(_) => Some(LONGEST_RENEWAL_INTERVAL / 4),
            };
            *renew_at = interval.map(|interval| Instant::now() + interval);
        }
        *renew_at
    }

    /// Ends the process if a call ignores its alarm, once all other work has finished its step and
    /// gone back. `is_overdue` says that even work which is between calls has had its time.
    fn exit_if_stuck(self: &Arc<Self>, all: &[Arc<Held>], is_overdue: bool) {
        let patience =
            |why| if why == Interruption::Stopping { TIME_TO_GIVE_BACK } else { TIME_TO_HEED };
        let calls = Vec::from_iter(all.iter().map(|held| lock(&held.calls).clone()));
        if calls.iter().flatten().any(|call| call.alarm.unheeded(patience).is_some()) {
            self.retire(all.len() > 1 || calls.iter().any(|calls| calls.len() > 1));
        } else if !is_overdue || all.is_empty() {
            return;
        }
        let mut stuck = Vec::new();
        for calls in &calls {
            let unheeded: Option<Vec<_>> =
                calls.iter().map(|call| Some((call, call.alarm.unheeded(patience)?))).collect();
            match unheeded {
                Some(unheeded) if is_overdue || !unheeded.is_empty() => stuck.push(unheeded),
                _ => return,
            }
        }
        all.iter().zip(&stuck).for_each(|(held, calls)| self.abandon(held, calls));
        exit_at_once(1)
    }

    /// Stops, and has each run go back once it has finished its step.
    fn retire(self: &Arc<Self>, has_other_work: bool) {
        if self.is_retiring.swap(true, SeqCst) {
            return;
        }
        self.stop();
        if has_other_work {
            // The stuck call may have Python's lock, and then no other can finish. The logger needs
            // that lock too, and so tells.
            let (control, (logged, has_logged)) = (self.clone(), mpsc::channel());
            let _ = thread::Builder::new().spawn(move || {
                control.log("a call does not stop; the process exits once the others have ended");
                logged.send(())
            });
            if has_logged.recv_timeout(TIME_TO_GIVE_BACK).is_err() {
                self.give_back();
            }
        }
    }

    /// If the reason cannot be recorded, the exit counts as a death.
    fn abandon(&self, held: &Held, calls: &[(&Call, Unheeded)]) {
        let store = self.store();
        let record = |(call, unheeded): &(&Call, Unheeded)| {
            let record = |it: &Arc<dyn Subject>| it.record_exit(store, held.claim, unheeded.why);
            matches!(call.subject.as_ref().map_or(Ok(true), record), Ok(true))
        };
        if calls.iter().all(record) {
            let _ = store.backend().release(&[held.claim], Release::UNCOUNTED);
        }
        let why = Error::from(calls.first().map_or(Interruption::Stopping, |(_, it)| it.why));
        // The worker's own logger may need a lock that the stuck call has, as Python's does.
        Logger::default().0(&format!(
            "{:?} does not stop ({why}), so its process exits",
            held.name
        ));
    }
}
