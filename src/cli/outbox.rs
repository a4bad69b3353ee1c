//! `lq dequeue --into`: a folder in which messages become files.
//!
//! A body is written and synced under a hidden name, and then renamed, but never over anything.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::terminal::note;
use super::text::is_steering;
use crate::Message;
use crate::sys::fs::rename_to_free_name;
use crate::tree::NAME_TAG;

pub struct Outbox {
    path: PathBuf,
    folder: File,
    sync: bool,
}

impl Outbox {
    pub fn open(path: &Path, sync: bool) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
        fs::create_dir_all(&path)?;
        // A new folder is only as durable as its entry in the folder above.
        for parent in path.ancestors().skip(1).take(if sync { missing } else { 0 }) {
            File::open(parent)?.sync_all()?;
        }
        Ok(Self { folder: File::open(&path)?, path, sync })
    }

    pub fn write(&self, message: &Message) -> io::Result<()> {
        let mut draft = tempfile::Builder::new()
            .prefix(".lq-part-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(&self.path)?;
        draft.as_file_mut().write_all(&message.body)?;
        if self.sync {
            draft.as_file().sync_all()?;
        }
        let mut draft = draft.into_temp_path();
        let name = rename_to_free_name(&draft, &self.path, names_for(message))?;
        draft.disable_cleanup(true);
        if let Some(wanted) = message.tags.get(NAME_TAG)
            && name.as_os_str() != wanted.as_str()
        {
            note(format_args!("the name {wanted:?} is taken or unusable; wrote {name:?}"));
        }
        Ok(())
    }

    /// Makes the names of the files written so far durable.
    pub fn sync(&self) -> io::Result<()> {
        if self.sync { self.folder.sync_all() } else { Ok(()) }
    }
}

/// The names to try, in order: `a.txt`, `a.ID.txt`, `ID`, `ID.2`, `ID.3`... None has a slash.
fn names_for(message: &Message) -> impl Iterator<Item = PathBuf> {
    let id = message.id;
    let name = (message.tags.get(NAME_TAG))
        .filter(|name| !matches!(name.as_str(), "" | "." | ".."))
        .map(|name| name.replace(|character| character == '/' || is_steering(character), "_"));
    let with_id = name.as_ref().map(|name| match name.rsplit_once('.') {
        Some((stem, extension)) if !stem.is_empty() => format!("{stem}.{id}.{extension}"),
        _ => format!("{name}.{id}"),
    });
    let numbered = (2..1000).map(move |number| format!("{id}.{number}"));
    [name, with_id, Some(id.to_string())].into_iter().flatten().chain(numbered).map(PathBuf::from)
}
