//! The features that a format 2 store can use, by name.
//!
//! A store lists a feature from its first use, and a libqueue that does not know the name then
//! refuses the store. So anything that an older libqueue would erase, ignore or misread needs one.

use super::SettingSpec;
use crate::error::{Error, ErrorKind};

/// A commit that puts a row here takes the feature of the row's key into use.
pub const TABLE: &str = "lq.features";
/// Runs that have branches, or wait for several things at once.
pub const CONCURRENCY: &str = "concurrency";

/// Each setting that format 1 lacks is a feature of its own name.
pub fn is_known(feature: &str) -> bool {
    feature == CONCURRENCY || SettingSpec::find(feature).is_some()
}

pub fn needs_upgrade(what: &str) -> Error {
    let message = format_args!(
        "the store has format 1, which cannot hold {what}; \
         stop what else uses the store, and run `lq upgrade`"
    );
    Error::new(ErrorKind::Version, message)
}
