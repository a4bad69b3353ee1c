//! Getting the log onto the disk: one waiter syncs for all, whatever process they are in.
//!
//! A sync that fails, or whose process dies, is never tried again. Linux may have dropped the pages
//! and would then report success. The log is poisoned instead, and only a checkpoint, made
//! from values that pass their checksums, can confirm what it holds.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::Storage;
use super::log::Position;
use super::shared::Header;
use crate::error::Result;
use crate::sys::futex::Futex;

/// How often a waiter checks that the syncer is alive.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// How long a waiter gives a syncer that is alive, and perhaps stopped, before going around it.
/// Later waiters then go around it at once, so it costs the store one pause.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);
/// About how long a Python program takes from one commit's return to its next commit.
const LINGER: Duration = Duration::from_micros(300);

/// Lets the end of a sync wake only those that it has served, and one other to run the next.
///
/// A waiter sleeps with the mask of the round that will cover it: this one, or the next.
#[repr(C, align(64))]
pub struct Rounds {
    /// The count of finished rounds, above the masks that somebody may be asleep with.
    word: AtomicU32,
    /// The `Position` that the sync in progress covers.
    covering: AtomicU64,
    /// The `number` of the last round that somebody gave up on. Release 0.1.0 ignores it.
    stalled: AtomicU32,
}

impl Rounds {
    const ONE_ROUND: u32 = 4;

    /// Tells a round from those before it, and is never zero.
    fn number(word: u32) -> u32 {
        word | (Self::ONE_ROUND - 1)
    }

    /// Those of this round and of the next.
    fn masks(word: u32) -> (u32, u32) {
        if word & Self::ONE_ROUND == 0 { (1, 2) } else { (2, 1) }
    }

    /// Returns at once if the word is no longer `seen`.
    fn sleep(&self, seen: u32, mask: u32, timeout: Duration) {
        if self.word.compare_exchange(seen, seen | mask, SeqCst, SeqCst).is_ok() {
            self.word.sleep(seen | mask, mask, timeout);
        }
    }

    fn finish(&self) {
        let advance = |word: u32| Some((word & !Self::masks(word).0).wrapping_add(Self::ONE_ROUND));
        let (Ok(word) | Err(word)) = self.word.fetch_update(SeqCst, SeqCst, advance);
        let (served, next) = Self::masks(word);
        for (count, mask) in [(1, next), (i32::MAX, served)] {
            if word & mask != 0 {
                self.word.wake(count, mask);
            }
        }
    }
}

impl Storage {
    /// Returns once everything up to `position` is on disk, or at once if the handle does not sync.
    pub fn confirm(&self, position: Position) -> Result<()> {
        let Header { log: state, sync_lock, rounds, .. } = self.shared.header();
        let is_synced = || state.synced.get() >= position.0;
        if !self.syncs || is_synced() {
            return Ok(());
        }
        let checkpoint = || {
            let mut locked = self.lock()?;
            if is_synced() { Ok(()) } else { locked.checkpoint() }
        };
        let mut first_sleep: Option<Instant> = None;
        loop {
            let seen = rounds.word.load(SeqCst);
            let waited = first_sleep.map_or(Duration::ZERO, |start| start.elapsed());
            let is_stalled =
                waited > STALL_TIMEOUT || rounds.stalled.load(SeqCst) == Rounds::number(seen);
            if is_synced() {
                return Ok(());
            } else if state.is_poisoned(position) {
                return checkpoint();
            } else if sync_lock.try_acquire(&self.liveness) {
                if !is_synced() {
                    self.sync_log();
                }
            } else if (waited > CHECK_INTERVAL || is_stalled)
                && sync_lock.take_from_the_dead(&self.liveness)?
            {
                state.poison_log();
            } else if is_stalled {
                rounds.stalled.store(Rounds::number(seen), SeqCst);
                return checkpoint();
            } else {
                first_sleep.get_or_insert_with(Instant::now);
                let is_covered = rounds.covering.load(SeqCst) >= position.0;
                let (this, next) = Rounds::masks(seen);
                rounds.sleep(seen, if is_covered { this } else { next }, CHECK_INTERVAL);
                if !is_covered && is_synced() && sync_lock.is_free() {
                    // We may have been woken to run the next round, and have no need to.
                    rounds.word.wake(1, next);
                }
                continue;
            }
            sync_lock.release();
            rounds.finish();
        }
    }

    /// Comes before `confirm`, for a commit that is in no hurry. If it has just missed a sync, it
    /// gives the writers that this serves a moment to come back, and to share the next with it.
    /// Otherwise the two sides would take turns for ever, each waiting for the other's sync.
    pub fn linger(&self, position: Position) {
        let Header { log: state, sync_lock, rounds, .. } = self.shared.header();
        let missed = rounds.word.load(SeqCst);
        let is_stalled = rounds.stalled.load(SeqCst) == Rounds::number(missed);
        if !self.syncs || sync_lock.is_free() || is_stalled {
            return;
        }
        // With the mask of the round that ends next, so that it is never woken to run one.
        rounds.sleep(missed, Rounds::masks(missed).0, CHECK_INTERVAL);
        let seen = rounds.word.load(SeqCst);
        if state.synced.get() < position.0 && sync_lock.is_free() {
            rounds.sleep(seen, Rounds::masks(seen).0, LINGER);
        }
    }

    fn sync_log(&self) {
        let Header { log: state, rounds, .. } = self.shared.header();
        // Read first: only what was written before the sync began is covered by it.
        let written = state.written();
        rounds.covering.store(written.0, SeqCst);
        if !state.is_poisoned(written) && self.log.sync(&*self.host).is_ok() {
            state.synced.raise_to(written.0);
        } else {
            state.poison_log();
        }
    }
}
