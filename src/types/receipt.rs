//! The name of a detached transaction's claims.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// Sets a receipt apart from the tokens that processes hold.
const RECEIPT_BIT: u64 = 1 << 63;

/// Stands for the claims of a detached transaction. It displays as, and parses from, one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Receipt(#[serde(deserialize_with = "receipts_only")] u64);

fn receipts_only<'de, D: serde::Deserializer<'de>>(source: D) -> Result<u64, D::Error> {
    u64::deserialize(source).map(|token| token | RECEIPT_BIT)
}

impl Receipt {
    pub(crate) const DEFAULT_LEASE: super::Micros = 3600 * 1_000_000;

    pub(crate) const fn from_random(random: u64) -> Self {
        Self(random | RECEIPT_BIT)
    }

    pub(crate) const fn token(self) -> u64 {
        self.0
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
