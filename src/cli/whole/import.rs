//! `lq import`.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::PathBuf;

use clap::Args;

use super::Tally;
use crate::cli::Location;
use crate::cli::terminal::{self, Progress};
use crate::error::IoContext;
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
        let input: Box<dyn Read> = match self.file.filter(|file| file.as_os_str() != "-") {
            Some(file) => Box::new(File::open(&file).cannot(format_args!("open {file:?}"))?),
            None => Box::new(io::stdin().lock()),
        };
        let (storage, mut tally) = (super::open(&location.directory("import")?)?, Tally::default());
        let progress = Progress::counting("lines", None);
        export::import(&storage, BufReader::new(input), &mut |item| {
            tally.count(item);
            progress.advance(1);
        })?;
        drop(progress);
        terminal::note(format_args!("imported {tally}"));
        Ok(())
    }
}
