//! Receipts: claims that belong to no process, and last as long as their lease.
//!
//! A receipt is a token from outside the range that processes hold. All the claims under one token
//! end together, so a receipt that can be resumed at all is whole. One that is too large to end in
//! a slice is first marked as *ending*. It cannot be resumed then, and a sweep finishes the work.

use super::keys::{self, Compose};
use super::records::Ending;
use super::{Engine, Poll, SLICE};
use crate::error::Result;
use crate::storage::{TOKENS, successor};
use crate::types::refusals::{empty_receipt, lost};
use crate::types::{ClaimKey, Receipt, Release, Retry};

const _: () = assert!(TOKENS.end <= Receipt::from_random(0).token());

impl Engine<'_, '_, '_> {
    /// Hands `claims` over to `receipt`. Each that was not yet its own starts a fresh lease.
    pub fn detach(&mut self, claims: &[ClaimKey], receipt: Receipt) -> Result<()> {
        for &claim in claims {
            let is_held = if claim.token == receipt.token() {
                self.kv.get(&claim.key())?.is_some()
            } else {
                self.withdraw(&[claim], |engine, queue, _, record| {
                    let length = record.lease.map(|lease| lease.length);
                    let length =
                        length.or(queue.record.settings.lease()).unwrap_or(Receipt::DEFAULT_LEASE);
                    engine.file_claim(
                        queue,
                        ClaimKey { token: receipt.token(), ..claim },
                        record,
                        Some(length),
                    );
                    Ok(())
                })?
            };
            if !is_held {
                return Err(lost());
            }
        }
        Ok(())
    }

    /// Adds one slice's worth of the receipt's claims to those `found` so far.
    pub fn resume(&mut self, receipt: Receipt, found: &mut Vec<ClaimKey>) -> Result<Poll<()>> {
        let all = keys::claims().number(receipt.token());
        let from = found.last().map_or_else(|| all.clone(), |last| successor(&last.key()));
        let more = self.keys_from(&all, &from, SLICE)?;
        found.extend(more.iter().map(|key| ClaimKey::from_key(key)));
        self.check_is_whole(
            receipt,
            found.first().ok_or_else(|| empty_receipt(receipt))?.sequence,
        )?;
        Ok(if more.len() < SLICE { Poll::Done(()) } else { Poll::Again })
    }

    /// Fails if `receipt` is ending, or has ended since it had the message `sequence`.
    pub fn check_is_whole(&self, receipt: Receipt, sequence: u64) -> Result<()> {
        let token = receipt.token();
        let is_whole = self.kv.get(&keys::endings().number(token))?.is_none()
            && self.kv.get(&ClaimKey { token, sequence }.key())?.is_some();
        if is_whole { Ok(()) } else { Err(empty_receipt(receipt)) }
    }

    /// False if the claims under `token` must end in one piece, as a receipt's must in format 1.
    pub(super) fn prepare_to_end_in_slices(&mut self, token: u64, release: Release) -> bool {
        if Receipt::from_token(token).is_none() {
            return true;
        } else if self.kv.is_extensible() {
            let Release { retry, delay, cause } = release;
            let ending =
                Ending { is_counted: retry != Retry::Uncounted, delay, cause: cause.into() };
            self.write(keys::endings().number(token), &ending);
        }
        self.kv.is_extensible()
    }

    /// Does one slice of the work that ending receipts have left. False if there was none.
    pub(super) fn go_on_ending(&mut self) -> Result<bool> {
        let endings = keys::endings();
        let Some(key) = self.kv.seek(&endings, &endings)? else { return Ok(false) };
        let Ending { is_counted, delay, cause } = self.read_existing(&key)?;
        let retry = if is_counted { Retry::Counted } else { Retry::Uncounted };
        let claims = self.claims_under(keys::last_number(&key), SLICE)?;
        if claims.is_empty() {
            self.kv.delete(key);
        }
        self.release(&claims, Release { retry, delay, cause: &cause }).map(|()| true)
    }
}
