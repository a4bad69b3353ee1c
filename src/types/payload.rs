//! A body or a table value on its way into the store.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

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
    pub fn copy_of(bytes: &[u8]) -> Self {
        if bytes.len() <= INLINE_BYTES {
            Self::Inline(bytes.to_vec())
        } else {
            Self::Chunked(bytes.chunks(CHUNK_BYTES).map(<[u8]>::to_vec).collect())
        }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.pieces().concat()
    }

    /// How many bytes it stands for.
    #[cfg(feature = "cli")]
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
        sink.serialize_bytes(&self.to_vec())
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(source).map(Self::copy_of)
    }
}
