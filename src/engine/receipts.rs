//! Receipts: claims that belong to no process, and last as long as their lease.
//!
//! A receipt is a token from outside the range that processes hold. All the claims under one token
//! end together, so a receipt that can be resumed at all is whole.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Engine;
use super::claims::{ClaimKey, lost};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::{Micros, TOKENS};

pub const DEFAULT_LEASE: Micros = 3600 * 1_000_000;
const RECEIPT_BIT: u64 = 1 << 63;
const _: () = assert!(TOKENS.end <= RECEIPT_BIT);

/// Stands for the claims of a detached transaction. It displays as, and parses from, one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Receipt(#[serde(deserialize_with = "receipts_only")] u64);

fn receipts_only<'de, D: serde::Deserializer<'de>>(source: D) -> Result<u64, D::Error> {
    u64::deserialize(source).map(|token| token | RECEIPT_BIT)
}

impl Receipt {
    pub(crate) fn from_random(random: u64) -> Self {
        Self(random | RECEIPT_BIT)
    }

    pub(crate) fn from_token(token: u64) -> Option<Self> {
        (token & RECEIPT_BIT != 0).then_some(Self(token))
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "r{:016x}", self.0)
    }
}

impl FromStr for Receipt {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        (text.trim().strip_prefix(['r', 'R']))
            .and_then(|digits| Self::from_token(u64::from_str_radix(digits, 16).ok()?))
            .ok_or_else(|| {
                Error::invalid(format_args!(
                    "{text:?} is not a receipt, which is \"r\" and 16 hexadecimal digits"
                ))
            })
    }
}

impl Engine<'_, '_, '_> {
    /// Hands `claims` over to `receipt`. Each that was not yet its own starts a fresh lease.
    pub fn detach(&mut self, claims: &[ClaimKey], receipt: Receipt) -> Result<()> {
        for &claim in claims {
            let is_held = if claim.token == receipt.0 {
                self.kv.get(&claim.key())?.is_some()
            } else {
                self.withdraw(&[claim], |engine, queue, _, record| {
                    let length = record.lease.map(|lease| lease.length);
                    let length = length.or(queue.record.chosen.lease()).unwrap_or(DEFAULT_LEASE);
                    engine.file_claim(
                        queue,
                        ClaimKey { token: receipt.0, ..claim },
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
        let claims = self.claims_under(receipt.0, usize::MAX)?;
        if !claims.is_empty() {
            return Ok(claims);
        }
        Err(Error::new(
            ErrorKind::Lost,
            format_args!(
                "receipt {receipt} holds nothing: it was committed or rolled back, \
                 its lease ran out, or it is not from this store"
            ),
        ))
    }
}
