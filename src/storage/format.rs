//! The formats of a store, and all that differs between them.
//!
//! Format 1 is release 0.1.0's. Its processes erase what they do not know, and read the format's
//! number only when they open, so nothing is ever added to a store that they can share. Format 2
//! has the same bytes, the state of flow control, and a list of the further features in use.
//!
//! The list is an entry of `data.mdb`, which only a checkpoint writes. Every handle notices a
//! checkpoint at its next lock, and reads the list before anything else. So a feature can be taken
//! into use while others have the store open: those that do not know it fail with `Version`.

use std::collections::BTreeSet;

use super::directory::LOCK;
use super::liveness::Gate;
use super::{Key, Storage, Txn};
use crate::error::{Error, ErrorKind, Result};
use crate::types::features;

/// The names of the features, a line each.
pub const FEATURES_KEY: &[u8] = &[0, 1];
const LINE_START: &str = "libqueue store, format ";
const RELEASE: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    One = 1,
    Two = 2,
}

impl Format {
    pub const NEWEST: Self = Self::Two;

    /// All that the format file holds.
    pub(super) fn line(self) -> String {
        format!("{LINE_START}{}\n", self as u32)
    }

    /// `None` if `line` names no format at all.
    pub(super) fn from_line(line: &str) -> Result<Option<Self>> {
        match line.strip_prefix(LINE_START).and_then(|number| number.trim().parse::<u32>().ok()) {
            None | Some(0) => Ok(None),
            Some(1) => Ok(Some(Self::One)),
            Some(2) => Ok(Some(Self::Two)),
            Some(newer) => Err(too_new(format_args!(
                "it has format {newer}, and libqueue {RELEASE} knows formats up to {}",
                Self::NEWEST as u32
            ))),
        }
    }
}

fn too_new(what: std::fmt::Arguments) -> Error {
    Error::new(ErrorKind::Version, format_args!("{what}; upgrade libqueue"))
}

fn parse_list(stored: Option<&[u8]>) -> BTreeSet<String> {
    String::from_utf8_lossy(stored.unwrap_or_default()).lines().map(String::from).collect()
}

/// Refuses a store whose list, the value of `FEATURES_KEY`, has a feature that we do not know.
pub fn check_features(stored: Option<&[u8]>) -> Result<()> {
    match parse_list(stored).into_iter().find(|feature| !features::is_known(feature)) {
        None => Ok(()),
        Some(unknown) => Err(too_new(format_args!(
            "the store uses the feature {unknown:?}, which libqueue {RELEASE} does not know"
        ))),
    }
}

impl Txn<'_, '_> {
    /// Whether the store can hold what release 0.1.0 does not know.
    pub fn is_extensible(&self) -> bool {
        self.format != Format::One
    }

    /// Fails with `Version`, naming `what`, unless the store is extensible.
    pub fn require_extensible(&self, what: &str) -> Result<()> {
        if self.is_extensible() {
            return Ok(());
        }
        Err(features::needs_upgrade(what))
    }

    /// Lists `feature` as used by the store, if the transaction commits.
    pub fn use_feature(&mut self, feature: &str) -> Result<()> {
        self.require_extensible(feature)?;
        let mut list = parse_list(self.get(FEATURES_KEY)?);
        if list.insert(feature.into()) {
            let lines: String = list.into_iter().map(|name| name + "\n").collect();
            self.put(Key::from_slice(FEATURES_KEY), lines.into_bytes());
            self.changes.needs_checkpoint = true;
        }
        Ok(())
    }
}

impl Storage {
    /// Brings the store to the newest format. One rename does it, so it is safe to kill.
    pub fn upgrade(&self) -> Result<()> {
        if self.format()? == Format::NEWEST {
            return Ok(());
        }
        // Every release reads the format once it is through the gate.
        let _gate = Gate::close(&self.directory.join(LOCK), self.host.lock_timeout())?;
        if self.liveness.has_company()? {
            let message = "the store is open elsewhere, and an upgrade needs it to itself; \
                           stop its other processes, and close its other handles";
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        let mut locked = self.lock()?;
        locked.check_files()?;
        self.directory.replace_format(&*self.host, Format::NEWEST)?;
        locked.private.format = Format::NEWEST;
        Ok(())
    }

    pub fn is_extensible(&self) -> Result<bool> {
        Ok(self.format()? != Format::One)
    }

    pub fn format(&self) -> Result<Format> {
        Ok(self.lock()?.private.format)
    }
}
