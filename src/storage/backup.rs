//! Putting a backup in its place, so that a part of one is never taken for the whole.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::Storage;
use super::directory::{inherit_owner, move_store};
use crate::error::{Error, IoContext, Result};
use crate::types::Stop;

impl Storage {
    /// Copies the store as it was at one moment to `destination`, a new or an empty directory.
    pub fn backup(&self, destination: &Path, stop: Stop) -> Result<()> {
        let destination = std::path::absolute(destination).cannot("resolve the path")?;
        let is_vacant = fs::read_dir(&destination).is_ok_and(|mut names| names.next().is_none());
        // One that is there stays: it may be a mount point, or all that we are allowed to write in.
        let home = if is_vacant { Some(&*destination) } else { destination.parent() };
        let Some(home) = home.filter(|_| is_vacant || !destination.exists()) else {
            return Err(Error::invalid(format_args!(
                "{destination:?} exists; name a new or an empty directory"
            )));
        };
        let mut partial = tempfile::Builder::new();
        partial.prefix("lq-backup-partial-").permissions(PermissionsExt::from_mode(0o700));
        let partial = (fs::create_dir_all(home).and_then(|()| partial.tempdir_in(home)))
            .and_then(|made| inherit_owner(made.path(), home).map(|()| made))
            .cannot(format_args!("write in {home:?}"))?;
        self.copy_into(partial.path(), stop)?;
        let moved = match is_vacant {
            true => move_store(partial.path(), home),
            false => {
                fs::rename(partial.path(), &destination).and_then(|()| File::open(home)?.sync_all())
            }
        };
        moved.cannot(format_args!("create {destination:?}"))
    }
}
