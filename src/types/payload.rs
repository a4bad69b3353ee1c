//! A body or a table value on its way into the store.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::{IoContext, Result};
use crate::sys::memory;

/// With its head, still fits one page. A search reads heads, and should not have to read much more.
const INLINE_BYTES: usize = 4000;
/// With a page's header and the entry's checksum, fills 16 of LMDB's pages exactly.
pub const CHUNK_BYTES: usize = (64 << 10) - 16 - 4;

/// The bytes are copied once, into pieces that the commit can free one by one as LMDB takes them.
pub enum Payload {
    Inline(Vec<u8>),
    Chunked(Vec<Vec<u8>>),
}

impl Payload {
    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        if bytes.len() <= INLINE_BYTES {
            return Ok(Self::Inline(bytes.to_vec()));
        }
        // The error is made once the chunks have been freed, since it too needs memory.
        let copy = |chunk: &[u8]| {
            let mut copy = Vec::new();
            memory::reserve(&mut copy, chunk.len())?;
            copy.extend_from_slice(chunk);
            Ok(copy)
        };
        let chunks: std::io::Result<_> = bytes.chunks(CHUNK_BYTES).map(copy).collect();
        chunks.map(Self::Chunked).cannot("hold a body or a value")
    }

    pub fn try_clone(&self) -> Result<Self> {
        let copy = |piece| memory::concat(std::slice::from_ref(piece));
        match self {
            Self::Inline(bytes) => Ok(Self::Inline(bytes.clone())),
            Self::Chunked(chunks) => {
                chunks.iter().map(copy).collect::<Result<_>>().map(Self::Chunked)
            }
        }
    }

    pub fn to_vec(&self) -> Result<Vec<u8>> {
        memory::concat(self.pieces())
    }

    /// How many bytes it stands for.
    pub fn size(&self) -> usize {
        self.pieces().iter().map(Vec::len).sum()
    }

    fn pieces(&self) -> &[Vec<u8>] {
        match self {
            Self::Inline(bytes) => std::slice::from_ref(bytes),
            Self::Chunked(chunks) => chunks,
        }
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, sink: S) -> Result<S::Ok, S::Error> {
        sink.serialize_bytes(&self.to_vec().map_err(serde::ser::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        Self::copy_of(<&[u8]>::deserialize(source)?).map_err(serde::de::Error::custom)
    }
}
