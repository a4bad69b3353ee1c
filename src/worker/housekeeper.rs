//! What a worker does unasked, on a thread of its own: it lists itself, fires schedules and
//! deadlines, and prunes. A store of format 1 gets none of that.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::error::{ErrorKind, IoContext, Result};
use crate::journal::roster::{self, HEARTBEAT, WorkerRecord};
use crate::journal::{Backfill, Retention};
use crate::runtime::Control;
use crate::schedule::fire_next;
use crate::sys::fork::ForkEpoch;
use crate::sys::signal::with_signals_blocked;
use crate::types::{Holder, Stop};

const ROUND: Duration = Duration::from_secs(1);
/// The rest after a pass of pruning is this many times as long as the pass, within bounds.
const REST_AFTER_PRUNING: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(60);
const LOOK_FOR_THE_SILENT: Duration = Duration::from_secs(60);
/// Timers may fall due as fast as they are fired, and the worker must still begin.
const TIMERS_AT_THE_START: usize = 1000;

/// The thread ends when this is dropped.
pub struct Housekeeper {
    control: Arc<Control>,
    is_dismissed: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
    epoch: ForkEpoch,
}

impl Housekeeper {
    /// Lists the worker as serving these queues and workflows, if it is one. What is due already is
    /// done before this returns, so a worker that ends when idle does it too.
    pub fn start(
        control: &Arc<Control>,
        serves: Option<(Vec<String>, Vec<String>)>,
    ) -> Result<Self> {
        let (control, is_dismissed) = (control.clone(), Arc::<AtomicBool>::default());
        let mut housekeeper =
            Self { control, is_dismissed, thread: None, epoch: ForkEpoch::current() };
        if housekeeper.control.store().is_extensible()? {
            let mut chores = Chores::new(&housekeeper, serves)?;
            for _ in 0..TIMERS_AT_THE_START {
                if !chores.do_what_is_due(Duration::ZERO) {
                    break;
                }
            }
            let builder = thread::Builder::new().name("libqueue chores".into());
            let thread = with_signals_blocked(|| builder.spawn(move || chores.keep_doing()));
            housekeeper.thread = Some(thread.cannot("start a thread")?);
        }
        Ok(housekeeper)
    }
}

impl Drop for Housekeeper {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if !self.epoch.is_current() {
            return std::mem::forget(thread);
        }
        self.is_dismissed.store(true, SeqCst);
        self.control.store().backend().wake_waiters();
        thread.thread().unpark();
        let _ = thread.join();
    }
}

struct Chores {
    control: Arc<Control>,
    is_dismissed: Arc<AtomicBool>,
    /// The worker's key and row in the roster, and when that was written.
    entry: Option<([u8; 16], WorkerRecord, Option<Instant>)>,
    backfill: Backfill,
    /// The pass that is under way, and how long it has taken.
    pruning: Option<(Retention, Duration)>,
    prune_at: Instant,
    tidy_roster_at: Instant,
    last_complaint: Option<String>,
}

impl Chores {
    fn new(owner: &Housekeeper, serves: Option<(Vec<String>, Vec<String>)>) -> Result<Self> {
        let backend = owner.control.store().backend();
        let (key, started_at, Holder { host, pid }) =
            (*owner.control.store().new_id()?.as_bytes(), backend.now(), Holder::this_process());
        let entry = serves.map(|(queues, workflows)| {
            (
                key,
                WorkerRecord {
                    host,
                    pid,
                    queues,
                    workflows,
                    holds: Vec::new(),
                    started_at,
                    seen_at: 0,
                },
                None,
            )
        });
        Ok(Self {
            control: owner.control.clone(),
            is_dismissed: owner.is_dismissed.clone(),
            entry,
            backfill: Backfill::default(),
            pruning: None,
            prune_at: Instant::now(),
            tidy_roster_at: Instant::now(),
            last_complaint: None,
        })
    }

    fn keep_doing(mut self) {
        while !self.is_dismissed.load(SeqCst) {
            self.do_what_is_due(ROUND);
        }
        if let Some((key, ..)) = &self.entry {
            // A row that stays is soon too old to count.
            let _ = roster::write(self.control.store(), key, None);
        }
    }

    /// Waits up to `wait` for a timer, unless there is other work. Says whether it fired one.
    fn do_what_is_due(&mut self, wait: Duration) -> bool {
        let listed = self.list_the_worker();
        let tidied = self.tidy();
        let is_dismissed = || self.is_dismissed.load(SeqCst);
        let timeout = if let Ok(true) = tidied { Duration::ZERO } else { wait };
        let fired = fire_next(self.control.store(), timeout, Stop::when(&is_dismissed));
        match listed.and(tidied).and(fired.clone()) {
            Err(error) if error.kind() != ErrorKind::Interrupted => {
                // The worker's own loop tells of an outage.
                let is_told = self.entry.is_some() && self.control.waits_out(&error);
                let complaint = Some(error.to_string());
                if !is_told && complaint != self.last_complaint {
                    self.control.log(&error);
                }
                self.last_complaint = complaint;
                if fired.is_err() {
                    thread::park_timeout(wait / 4);
                }
            }
            Ok(true) => self.last_complaint = None,
            _ => {}
        }
        fired.unwrap_or(false)
    }

    fn list_the_worker(&mut self) -> Result<()> {
        let Some((key, record, written)) = &mut self.entry else { return Ok(()) };
        let (store, holds) = (self.control.store(), self.control.holdings());
        let interval = if holds == record.holds { HEARTBEAT } else { ROUND / 2 };
        if written.is_none_or(|at| at.elapsed() >= interval) {
            (record.holds, record.seen_at) = (holds, store.backend().now());
            roster::write(store, key, Some(record))?;
            *written = Some(Instant::now());
        }
        Ok(())
    }

    /// Does one commit's worth, and says whether there is more to do at once.
    fn tidy(&mut self) -> Result<bool> {
        let (store, began) = (self.control.store(), Instant::now());
        if self.tidy_roster_at <= began {
            self.tidy_roster_at = began + LOOK_FOR_THE_SILENT;
            roster::forget_the_silent(store)?;
        }
        if self.prune_at > began {
            return Ok(false);
        } else if self.backfill.advance(store)? {
            return Ok(true);
        }
        let (mut retention, spent) = match self.pruning.take() {
            Some(pass) => pass,
            None => (Retention::begin(store)?, Duration::ZERO),
        };
        let has_more = retention.advance(store)?;
        let spent = spent + began.elapsed();
        if has_more {
            self.pruning = Some((retention, spent));
        } else {
            self.prune_at =
                Instant::now() + (spent * REST_AFTER_PRUNING).clamp(ROUND / 2, LONGEST_REST);
        }
        Ok(has_more)
    }
}
