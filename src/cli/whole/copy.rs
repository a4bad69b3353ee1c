//! `lq backup` and `lq compact`, which copy a store while others go on using it.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::HumanBytes;

use crate::cli::signals::cleaning_up;
use crate::cli::{Location, terminal};
use crate::error::IoContext;
use crate::storage::{self, Storage};
use crate::types::Stop;
use crate::{Error, Result};

/// Copy the store as it was at one moment, while writers keep working
#[derive(Args)]
#[command(after_help = "\
The copy is a store: to restore it, use it or move it into place.

Example:
  echo hello | lq enqueue jobs
  lq backup copy
  lq --store copy ls")]
pub struct Backup {
    /// A new or an empty directory
    destination: PathBuf,
}

fn open_existing(path: &Path) -> Result<Storage> {
    storage::check_exists(path)?;
    super::open(path)
}

impl Backup {
    pub fn run(self, location: &Location) -> Result<()> {
        let storage = open_existing(&location.directory("backup")?)?;
        cleaning_up(|latch| self.copy(&storage, Stop::when(&|| latch.is_set())))
    }

    fn copy(self, storage: &Storage, stop: Stop) -> Result<()> {
        let destination = std::path::absolute(self.destination).cannot("resolve the path")?;
        let is_vacant = fs::read_dir(&destination).is_ok_and(|mut names| names.next().is_none());
        // One that is there stays: it may be a mount point, or all that we are allowed to write in.
        let home = if is_vacant { Some(&*destination) } else { destination.parent() };
        let Some(home) = home.filter(|_| is_vacant || !destination.exists()) else {
            return Err(Error::invalid(format_args!(
                "{destination:?} exists; name a new or an empty directory"
            )));
        };
        // Under another name until it is whole, so that a part is never taken for a backup.
        let mut partial = tempfile::Builder::new();
        partial.prefix("lq-backup-partial-").permissions(PermissionsExt::from_mode(0o700));
        let partial = (fs::create_dir_all(home).and_then(|()| partial.tempdir_in(home)))
            .and_then(|made| storage::inherit_owner(made.path(), home).map(|()| made))
            .cannot(format_args!("write in {home:?}"))?;
        storage.copy_into(partial.path(), stop)?;
        let moved = match is_vacant {
            true => storage::move_store(partial.path(), home),
            false => {
                fs::rename(partial.path(), &destination).and_then(|()| File::open(home)?.sync_all())
            }
        };
        moved.cannot(format_args!("create {destination:?}"))
    }
}

/// Give the disk space that the store no longer needs back, while writers keep working
#[derive(Args)]
#[command(after_help = "\
It needs room for a second copy of what the store holds, and is safe to kill.

Example:
  echo hello | lq enqueue jobs
  lq compact")]
pub struct Compact {}

impl Compact {
    pub fn run(self, location: &Location) -> Result<()> {
        let path = location.directory("compact")?;
        let (storage, before) = (open_existing(&path)?, size_on_disk(&path)?);
        cleaning_up(|latch| storage.compact(Stop::when(&|| latch.is_set())))?;
        terminal::note(format_args!(
            "the store took {before}, and now takes {}",
            size_on_disk(&path)?
        ));
        Ok(())
    }
}

fn size_on_disk(path: &Path) -> Result<HumanBytes> {
    let files = fs::read_dir(path).cannot("read the directory")?;
    Ok(HumanBytes(files.filter_map(|file| Some(file.ok()?.metadata().ok()?.blocks() * 512)).sum()))
}
