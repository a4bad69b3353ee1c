//! The kernel's random numbers.

use crate::error::{Error, ErrorKind, Result};

pub fn random() -> Result<u64> {
    getrandom::u64().map_err(|cause| {
        Error::new(ErrorKind::Io, format_args!("cannot get random bytes: {cause}"))
    })
}
