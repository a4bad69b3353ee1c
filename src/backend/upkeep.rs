//! What can be done to a store as a whole. The defaults are for one that has the newest format.

use std::path::Path;

#[cfg(feature = "cli")]
use crate::engine::Item;
use crate::error::{Error, Result};
use crate::types::{Stop, features};

#[cfg(feature = "cli")]
#[cfg_attr(not(feature = "postgres"), expect(dead_code))]
pub enum Exported {
    /// This comes first.
    NextSequence(u64),
    Item(Box<Item>),
}

pub trait Upkeep {
    /// False while a store that is made `WhenNeeded` has not been.
    #[cfg_attr(not(any(feature = "cli", feature = "postgres")), expect(dead_code))]
    fn exists(&self) -> Result<bool>;

    /// Whether the store, and its server if it has one, can hold what release 0.1.0 does not know.
    fn is_extensible(&self) -> Result<bool> {
        Ok(true)
    }

    /// Why not, for a call that needs `what`.
    fn why_not_extensible(&self, what: &str) -> Error {
        features::needs_upgrade(what)
    }

    /// Brings the store to the newest format.
    fn upgrade(&self) -> Result<()> {
        Ok(())
    }

    /// Copies the store as it was at one moment to a new or an empty directory.
    fn backup(&self, destination: &Path, stop: Stop) -> Result<()>;

    /// Gives back the disk space that the store no longer needs.
    fn compact(&self, stop: Stop) -> Result<()>;

    /// Gives `write` all that the store held at one moment. A directory is read from its files.
    #[cfg(feature = "cli")]
    fn export(&self, _write: &mut dyn FnMut(Exported) -> Result<()>) -> Result<()> {
        Err(Error::invalid("only the files of this store can be exported"))
    }

    /// Fills an empty store with all that `next` gives, or with nothing.
    #[cfg(feature = "cli")]
    fn import(
        &self,
        _next_sequence: u64,
        _next: &mut dyn FnMut() -> Result<Option<Item>>,
    ) -> Result<()> {
        Err(Error::invalid("only the files of this store can be imported into"))
    }
}
