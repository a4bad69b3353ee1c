//! What every handle does for a copy that another is making: it notes the keys that it changes in
//! LMDB, and opens `data.mdb` again once that has been replaced. See `copy`.

use super::Storage;
use super::base::Base;
use super::directory::NOTES;
use super::locked::Locked;
use super::shared::Word;
use crate::error::{IoContext, Result};

/// In `noted`: some changes are missing from the notes.
pub const GIVEN_UP: u64 = u64::MAX;

#[repr(C)]
pub struct CopyState {
    /// The token of whoever is making a copy, or zero.
    pub copier: Word,
    /// How many bytes of the notes are whole.
    pub noted: Word,
    /// Changes whenever `data.mdb` may have become another file.
    pub replacements: Word,
}

impl Storage {
    /// Called under the lock, before LMDB is written. A failure is the copy's, and not the writer's.
    pub(super) fn note_changes<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) {
        let state = &self.shared.header().copy;
        if state.copier.get() == 0 {
            return;
        }
        if let Ok(None) = self.liveness.alive_until(state.copier.get()) {
            state.copier.set(0);
            return self.directory.remove_scratch();
        }
        if state.noted.get() == GIVEN_UP {
            return;
        }
        let mut notes = Vec::new();
        for key in keys {
            notes.extend((key.len() as u16).to_le_bytes());
            notes.extend_from_slice(key);
        }
        let written = (self.directory.open(NOTES))
            .and_then(|file| self.host.write(&file, &notes, state.noted.get()).cannot("note"));
        match written {
            Ok(()) => state.noted.set(state.noted.get() + notes.len() as u64),
            Err(_) => state.noted.set(GIVEN_UP),
        }
    }
}

/// The whole keys at the start of `notes`, each with the bytes that it takes there.
pub fn noted_keys(mut notes: &[u8]) -> impl Iterator<Item = (&[u8], usize)> {
    std::iter::from_fn(move || {
        let (length, rest) = notes.split_first_chunk()?;
        let key;
        (key, notes) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
        Some((key, length.len() + key.len()))
    })
}

impl Locked<'_> {
    pub(super) fn follow_replacement(&mut self) -> Result<()> {
        let replacements = self.storage.shared.header().copy.replacements.get();
        if self.private.replacements != Some(replacements) {
            self.storage.check_in_place()?;
            let base = Base::open(&self.storage.directory)?;
            self.storage.identity.mark(base.file())?;
            (self.private.base, self.private.checked_until) = (base, 0);
            self.private.replacements = Some(replacements);
        }
        Ok(())
    }
}
