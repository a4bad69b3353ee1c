//! Ending the claims of holders that have died, and the receipts of an earlier boot.
//!
//! A receipt's lease is on the boot clock, so it must not outlast its boot. The store keeps the id
//! of the boot that its receipts date from. A process in a container may not know that id: it
//! leaves the stored one alone, or removes it when it makes a receipt. With no two ids to compare,
//! a receipt ends only if its lease began later than now. One that a reboot leaves that way still
//! ends within the length of its lease.

use super::keys::{self, Compose};
use super::records::{ClaimRecord, Lease};
use super::{Engine, Poll, SLICE};
use crate::error::Result;
use crate::types::{Receipt, Release};

/// What a sweep knows of the machine.
pub struct Sweep<'s> {
    /// The machine's own, if this process can see it.
    pub boot_id: Option<u64>,
    /// Whether the handle has yet to sweep. Only then can there have been a reboot.
    pub is_first: bool,
    /// The end of the run of live tokens that a token is in, if it is alive.
    pub alive_until: &'s dyn Fn(u64) -> Result<Option<u64>>,
}

impl Engine<'_, '_, '_> {
    pub fn sweep(&mut self, sweep: &Sweep) -> Result<Poll<()>> {
        if self.go_on_ending()? {
            return Ok(Poll::Again);
        }
        let stored: Option<u64> = self.read(&keys::boot())?;
        let has_rebooted = match (stored, sweep.boot_id) {
            (Some(then), Some(now)) => Some(then != now),
            _ => (!sweep.is_first).then_some(false),
        };
        let (all, mut from, mut budget) = (keys::claims(), Some(0), SLICE);
        while let Some(start) = from
            && let Some(key) = self.kv.seek(&all, &all.clone().number(start))?
        {
            let (token, _) = keys::last_two_numbers(&key);
            if Receipt::from_token(token).is_some() {
                // Receipts sort last.
                if has_rebooted == Some(false) {
                    break;
                } else if has_rebooted.is_none() && !self.lease_begins_later(&key)? {
                    from = token.checked_add(1);
                    continue;
                }
            } else if let Some(end) = (sweep.alive_until)(token)? {
                from = Some(end);
                continue;
            }
            let claims = self.claims_under(token, budget)?;
            self.release(&claims, Release::revoked("its holder died"))?;
            budget -= claims.len();
            if budget == 0 {
                return Ok(Poll::Again);
            }
        }
        if let Some(id) = sweep.boot_id.filter(|&id| stored != Some(id)) {
            self.write(keys::boot(), &id);
        }
        self.forget_expired_keys(SLICE)?;
        Ok(Poll::Done(()))
    }

    /// For a process that makes a receipt, and cannot tell whether the stored id is this boot's.
    pub fn forget_boot(&mut self) {
        self.kv.delete(keys::boot());
    }

    fn lease_begins_later(&self, claim: &[u8]) -> Result<bool> {
        let lease = self.read_existing::<ClaimRecord>(claim)?.lease;
        Ok(lease.is_some_and(|Lease { length, ends_at }| {
            ends_at.saturating_sub(length) > self.now.boot
        }))
    }
}
