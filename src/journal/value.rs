//! What the journal keeps of an input, a result or a signal: bytes that name their encoding, and a
//! preview that any tool can show without decoding them.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::canonical::canonical;
use crate::error::{Error, ErrorKind, Result};
use crate::types::limits::MAX_BODY_BYTES;

const PREVIEW_BYTES: usize = 200;
/// A failure's preview has room for a traceback.
const FAILURE_PREVIEW_BYTES: usize = 16 << 10;

/// How a [`Value`] is to be read. libqueue itself never unpickles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Encoding {
    /// Plain bytes. No bytes at all stand for no value.
    #[default]
    Bytes,
    /// JSON, which every language reads.
    Json,
    /// Python's pickle.
    Pickle,
}

impl Encoding {
    /// `"bytes"`, `"json"` or `"pickle"`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bytes => "bytes",
            Self::Json => "json",
            Self::Pickle => "pickle",
        }
    }
}

/// An input, a result, a failure or a signal. The default is no value.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Value {
    /// How to read `bytes`.
    pub encoding: Encoding,
    /// The value itself.
    pub bytes: Vec<u8>,
    /// For people. The journal keeps 200 bytes of it, and 16 KiB of a failure's, whose first line
    /// should sum it up. Left empty, it is the start of `bytes`.
    pub preview: String,
    /// What makes two inputs the same, for an encoding in which equal values can differ.
    /// It is not kept.
    #[doc(hidden)]
    pub identity: Option<Vec<u8>>,
}

impl Value {
    /// A value in any encoding. The call that takes it checks it.
    pub fn new(encoding: Encoding, bytes: impl Into<Vec<u8>>) -> Self {
        Self { encoding, bytes: bytes.into(), ..Self::default() }
    }

    /// A value that is JSON text.
    pub fn json(text: impl Into<Vec<u8>>) -> Self {
        Self::new(Encoding::Json, text)
    }

    /// `what` names the value in the error.
    pub(crate) fn check(&self, what: impl std::fmt::Display) -> Result<()> {
        let size = self.bytes.len();
        if size > MAX_BODY_BYTES {
            return Err(Error::new(
                ErrorKind::TooLarge,
                format_args!(
                    "{what} has {size} bytes, and the limit is {MAX_BODY_BYTES}; \
                     keep the data in a file, and pass its name"
                ),
            ));
        }
        if self.encoding == Encoding::Json {
            let text = str::from_utf8(&self.bytes).map_err(|cause| cause.to_string());
            text.and_then(|text| {
                serde_json::from_str::<IgnoredAny>(text).map_err(|cause| cause.to_string())
            })
            .map_err(|cause| {
                let is_bare = self.bytes.first().is_some_and(u8::is_ascii_alphabetic);
                let remedy = if is_bare { "; text needs double quotes around it" } else { "" };
                Error::invalid(format_args!("{what} is not JSON: {cause}{remedy}"))
            })?;
        }
        Ok(())
    }

    /// Equal for equal values, however each language spaces its JSON or orders its keys.
    pub(super) fn digest(&self) -> u128 {
        let json = (self.encoding == Encoding::Json).then(|| canonical(&self.bytes)).flatten();
        let bytes = self.identity.as_deref().or(json.as_ref().map(String::as_bytes));
        let bytes = bytes.unwrap_or(&self.bytes);
        xxh3_128_with_seed(bytes, self.encoding as u64)
    }

    pub(super) fn stored_preview(&self, is_failure: bool) -> String {
        let limit = if is_failure { FAILURE_PREVIEW_BYTES } else { PREVIEW_BYTES };
        if self.preview.is_empty() && self.encoding != Encoding::Pickle {
            let start = &self.bytes[..self.bytes.len().min(limit + 4)];
            return shortened(&String::from_utf8_lossy(start), limit);
        }
        shortened(&self.preview, limit)
    }
}

pub(super) fn shortened(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.into();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit - '…'.len_utf8())])
}

/// How a step or a run ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// It returned this.
    Done(Value),
    /// It raised this.
    Failed(Value),
}

impl Outcome {
    /// The value, or a `Failed` error whose message is the failure's preview.
    pub fn into_result(self) -> Result<Value> {
        match self {
            Self::Done(value) => Ok(value),
            Self::Failed(failure) => {
                Err(Error::new(ErrorKind::Failed, failure.stored_preview(true)))
            }
        }
    }

    pub(crate) fn value(&self) -> &Value {
        let (Self::Done(value) | Self::Failed(value)) = self;
        value
    }

    pub(super) fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_))
    }

    /// A failure that libqueue itself reports.
    pub(super) fn failure(text: impl ToString) -> Self {
        Self::Failed(Value::new(Encoding::Bytes, text.to_string()))
    }
}
