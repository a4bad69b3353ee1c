//! Conditions on a message's tags and its id.

use serde::{Deserialize, Serialize};

use super::{MessageId, Tags, limits};
use crate::error::Result;

/// Conditions on a message, all of which must hold.
#[derive(Clone, Debug, Default, Hash, Serialize, Deserialize)]
pub struct Filter {
    pub(crate) exact: Vec<(String, String)>,
    pub(crate) prefixes: Vec<(String, String)>,
    pub(crate) id: Option<MessageId>,
}

impl Filter {
    /// A filter that every message passes.
    pub const fn new() -> Self {
        Self { exact: Vec::new(), prefixes: Vec::new(), id: None }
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

    /// Requires the message with this id. The call searches its queue for it, and fails with
    /// `NotFound` if it is not there.
    pub fn id(&mut self, id: MessageId) -> &mut Self {
        self.id = Some(id);
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        [&self.exact, &self.prefixes].into_iter().try_for_each(|conditions| {
            limits::check_tags(conditions.iter().map(|(key, value)| (&**key, &**value)))
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.exact.is_empty() && self.prefixes.is_empty() && self.id.is_none()
    }

    /// The tags that it requires, unless it has another kind of condition.
    #[cfg(feature = "cli")]
    pub(crate) fn exact_tags(&self) -> Option<Tags> {
        self.is_exact().then(|| self.exact.iter().cloned().collect())
    }

    /// Whether it has only exact tags, which their indexes can answer for.
    pub(crate) fn is_exact(&self) -> bool {
        self.prefixes.is_empty() && self.id.is_none()
    }

    pub(crate) fn accepts(&self, id: &[u8; 16], tags: &Tags) -> bool {
        self.id.is_none_or(|wanted| wanted.as_bytes() == id)
            && self.exact.iter().all(|(key, value)| tags.get(key) == Some(value))
            && (self.prefixes.iter())
                .all(|(key, prefix)| tags.get(key).is_some_and(|value| value.starts_with(prefix)))
    }
}
