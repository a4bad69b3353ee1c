//! Conditions on tags.

use serde::{Deserialize, Serialize};

use super::{Tags, limits};
use crate::error::Result;

/// Conditions on a message's tags, all of which must hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filter {
    pub(crate) exact: Vec<(String, String)>,
    pub(crate) prefixes: Vec<(String, String)>,
}

impl Filter {
    /// A filter that every message passes.
    pub const fn new() -> Self {
        Self { exact: Vec::new(), prefixes: Vec::new() }
    }

    /// Requires the tag `key` to be exactly `value`.
    pub fn matching(&mut self, key: impl Into<String>, value: impl Into<String>) -> &mut Self {
        self.exact.push((key.into(), value.into()));
        self
    }

    /// Requires the tag `key` to start with `prefix`.
    pub fn prefix(&mut self, key: impl Into<String>, prefix: impl Into<String>) -> &mut Self {
        self.prefixes.push((key.into(), prefix.into()));
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        [&self.exact, &self.prefixes].into_iter().try_for_each(|conditions| {
            limits::check_tags(conditions.iter().map(|(key, value)| (&**key, &**value)))
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.exact.is_empty() && self.prefixes.is_empty()
    }

    /// The tags that it requires, unless it has a prefix.
    #[cfg(feature = "cli")]
    pub(crate) fn exact_tags(&self) -> Option<Tags> {
        self.prefixes.is_empty().then(|| self.exact.iter().cloned().collect())
    }

    pub(crate) fn accepts(&self, tags: &Tags) -> bool {
        self.exact.iter().all(|(key, value)| tags.get(key) == Some(value))
            && (self.prefixes.iter())
                .all(|(key, prefix)| tags.get(key).is_some_and(|value| value.starts_with(prefix)))
    }
}
