//! `lq import`.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::fd::AsFd;
use std::path::PathBuf;

use clap::Args;

use super::Tally;
use crate::cli::Location;
use crate::cli::signals::{Latch, cleaning_up};
use crate::cli::terminal::{self, Progress};
use crate::error::IoContext;
use crate::sys::poll::await_readable;
use crate::{Result, export};

/// Fill a new or empty store from an export: all of it, or nothing
#[derive(Args)]
#[command(after_help = "\
Example:
  echo hello | lq enqueue jobs
  lq export | lq import --store elsewhere")]
pub struct Import {
    /// What `lq export` wrote [default: stdin]
    file: Option<PathBuf>,
}

impl Import {
    pub fn run(self, location: &Location) -> Result<()> {
        let input = match self.file.filter(|file| file.as_os_str() != "-") {
            Some(file) => File::open(&file).cannot(format_args!("open {file:?}"))?,
            None => io::stdin().as_fd().try_clone_to_owned().cannot("read stdin")?.into(),
        };
        let (progress, mut tally) = (Progress::counting("lines", None), Tally::default());
        let count = &mut |item: &_| {
            tally.count(item);
            progress.advance(1);
        };
        if location.is_in_a_database()? {
            export::import_through(&location.open()?, BufReader::new(input), count)?;
        } else {
            let storage = super::open(&location.directory("import")?)?;
            cleaning_up(|latch| {
                export::import(&storage, BufReader::new(Input(input, latch)), count)
            })?;
        }
        drop(progress);
        terminal::note(format_args!("imported {tally}"));
        Ok(())
    }
}

/// A file whose reads fail once the latch is set, even one that is waiting.
struct Input<'l>(File, &'l Latch);

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let [_, is_set] = await_readable([Some(self.0.as_fd()), Some(self.1.as_fd())], None)?;
        if is_set { Err(io::Error::other("interrupted")) } else { self.0.read(buffer) }
    }
}
