//! `lq backup` and `lq compact`, which copy a store while others go on using it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::HumanBytes;

use crate::Result;
use crate::backend::check_backup_destination;
use crate::cli::signals::cleaning_up;
use crate::cli::{Location, terminal};
use crate::error::IoContext;
use crate::storage::{self, Storage};
use crate::types::Stop;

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
        check_backup_destination(&self.destination)?;
        cleaning_up(|latch| storage.backup(&self.destination, Stop::when(&|| latch.is_set())))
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
