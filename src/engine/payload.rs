//! Bodies and table values. A short one follows its record's head; a long one is cut into chunks,
//! which are written once and stay where they are when a message changes queue.

use serde::{Serialize, de::DeserializeOwned};

use super::records::Chunks;
use super::{Engine, decode, encode, keys, missing_record};
use crate::error::Result;
use crate::storage::Key;
use crate::sys::memory;
use crate::types::{CHUNK_BYTES, Payload};

/// The bytes that go with a record.
pub enum Body {
    InMemory(Payload),
    /// Already in the store.
    Stored(Chunks),
}

impl Chunks {
    pub(super) fn keys(self) -> impl Iterator<Item = Key> {
        (self.first..).take(self.bytes.div_ceil(CHUNK_BYTES)).map(keys::content)
    }
}

impl Body {
    pub(super) fn chunks(&self) -> Option<Chunks> {
        if let Self::Stored(chunks) = self { Some(*chunks) } else { None }
    }
}

impl Engine<'_, '_, '_> {
    pub(super) fn write_with_payload(
        &mut self,
        key: Key,
        head: &impl Serialize,
        payload: Body,
    ) -> Result<()> {
        let (chunks, inline) = match payload {
            Body::InMemory(Payload::Inline(bytes)) => (None, bytes),
            Body::Stored(chunks) => (Some(chunks), Vec::new()),
            Body::InMemory(Payload::Chunked(pieces)) => {
                let first = self.take_numbers(pieces.len())?;
                let chunks = Chunks { first, bytes: pieces.iter().map(Vec::len).sum() };
                chunks.keys().zip(pieces).for_each(|(key, piece)| self.kv.put(key, piece));
                (Some(chunks), Vec::new())
            }
        };
        self.kv.put(key, encode(&(head, chunks), &inline));
        Ok(())
    }

    pub(super) fn read_with_payload<T: DeserializeOwned>(
        &self,
        key: &[u8],
    ) -> Result<Option<(T, Body)>> {
        let Some(value) = self.kv.get(key)? else { return Ok(None) };
        let ((head, chunks), inline): ((T, Option<Chunks>), _) = decode(value)?;
        Ok(Some((
            head,
            chunks.map_or_else(|| Body::InMemory(Payload::Inline(inline.to_vec())), Body::Stored),
        )))
    }

    /// The bytes of a payload that `read_with_payload` returned.
    pub(super) fn load(&self, payload: Body) -> Result<Vec<u8>> {
        let chunks = match payload {
            Body::InMemory(Payload::Inline(bytes)) => return Ok(bytes),
            Body::InMemory(chunked) => return chunked.to_vec(),
            Body::Stored(chunks) => chunks,
        };
        let mut bytes = memory::with_capacity(chunks.bytes)?;
        for key in chunks.keys() {
            bytes.extend_from_slice(self.kv.get(&key)?.ok_or_else(missing_record)?);
        }
        Ok(bytes)
    }

    pub(super) fn delete_chunks(&mut self, chunks: Option<Chunks>) {
        chunks.into_iter().flat_map(Chunks::keys).for_each(|key| self.kv.delete(key));
    }
}
