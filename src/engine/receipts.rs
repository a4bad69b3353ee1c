//! Receipts: claims that belong to no process, and last as long as their lease.
//!
//! A receipt is a token from outside the range that processes hold. All the claims under one token
//! end together, so a receipt that can be resumed at all is whole.

use super::Engine;
use super::claims::lost;
use crate::error::{Error, ErrorKind, Result};
use crate::storage::TOKENS;
use crate::types::{ClaimKey, Micros, Receipt};

pub const DEFAULT_LEASE: Micros = 3600 * 1_000_000;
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
                    let length = length.or(queue.record.settings.lease()).unwrap_or(DEFAULT_LEASE);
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

    pub fn resume(&mut self, receipt: Receipt) -> Result<Vec<ClaimKey>> {
        let claims = self.claims_under(receipt.token(), usize::MAX)?;
        if claims.is_empty() { Err(empty_receipt(receipt)) } else { Ok(claims) }
    }
}

pub fn empty_receipt(receipt: Receipt) -> Error {
    Error::new(
        ErrorKind::Lost,
        format_args!(
            "receipt {receipt} holds nothing: it was committed or rolled back, \
                 its lease ran out, or it is not from this store"
        ),
    )
}
