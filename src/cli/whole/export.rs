//! `lq check` and `lq export`, which read a store's files without changing them.

use std::path::Path;

use clap::Args;

use super::Tally;
use crate::backend::Create;
use crate::cli::signals::cleaning_up;
use crate::cli::terminal::{self, Progress};
use crate::cli::{Location, output, text};
use crate::engine::{Finding, survey};
use crate::error::IoContext;
use crate::storage::{self, Image};
use crate::types::Stop;
use crate::{Error, Result, export};

/// More would bury the first, which name the cause.
const MAX_FAULTS_SHOWN: usize = 100;

/// Verify every checksum, index, count and claim, and report any damage
#[derive(Args)]
#[command(after_help = "\
It changes nothing. A store that is being written quickly is checked through a copy in $TMPDIR.

Example:
  echo hello | lq enqueue jobs
  lq check")]
pub struct Check {}

impl Check {
    pub fn run(self, location: &Location) -> Result<()> {
        let path = location.directory("check")?;
        let image = Image::read(&path)?;
        let mut findings = examine(&image)?;
        if image.check_fresh().is_err() {
            findings = examine(&image_of_a_copy(&path)?)?;
        }
        let (tally, faults, count) = findings;
        output::print(|out| {
            faults.iter().try_for_each(|fault| writeln!(out, "{}", text::escape(fault)))?;
            match count - faults.len() {
                _ if count == 0 => writeln!(out, "ok: {tally}"),
                0 => Ok(()),
                more => writeln!(out, "and {more} more"),
            }
        })?;
        if count == 0 {
            Ok(())
        } else {
            Err(damaged("restore a backup, or rescue what is left with `lq export --salvage`"))
        }
    }
}

fn damaged(remedy: impl std::fmt::Display) -> Error {
    Error::new(crate::ErrorKind::Corrupt, format_args!("the store is damaged; {remedy}"))
}

/// What the store holds, its first faults, and how many it has.
fn examine(image: &Image) -> Result<(Tally, Vec<String>, usize)> {
    let (mut tally, mut faults, mut count) = (Tally::default(), Vec::new(), 0);
    let progress = Progress::counting("checked", None);
    survey(image, &mut |finding| {
        progress.advance(1);
        match finding {
            Finding::Item(item) => tally.count(&item),
            Finding::Fault(fault) => {
                count += 1;
                faults.extend((count <= MAX_FAULTS_SHOWN).then_some(fault));
            }
        }
        Ok(())
    })?;
    Ok((tally, faults, count))
}

/// The copy has no name, so it is gone when we are, however we end.
fn image_of_a_copy(path: &Path) -> Result<Image> {
    let file = tempfile::tempfile().cannot("make room for a copy in $TMPDIR")?;
    let storage = super::open(path)?;
    cleaning_up(|latch| storage.image_in(file, Stop::when(&|| latch.is_set())))
}

/// Write the whole store to stdout as JSON Lines, as it was at one moment
#[derive(Args)]
#[command(after_help = "\
A store that is in use is read through a copy in $TMPDIR.

Example:
  echo hello | lq enqueue jobs
  lq export > store.jsonl")]
pub struct Export {
    /// Go on past damage, and say on stderr what is lost. The exit status is then 1
    #[arg(long)]
    salvage: bool,
}

impl Export {
    pub fn run(self, location: &Location) -> Result<()> {
        if location.is_in_a_database()? {
            let store = location.open_creating(Create::WhenNeeded)?;
            return output::print_json_lines(|write| export::export_through(&store, write));
        }
        let path = location.directory("export")?;
        let needs_a_copy = !self.salvage && storage::is_in_use(&path);
        let image = if needs_a_copy { image_of_a_copy(&path) } else { Image::read(&path) }?;
        let (mut tally, mut is_damaged) = (Tally::default(), false);
        output::print_json_lines(|write| {
            export::export(&image, write, |finding| {
                match finding {
                    Finding::Item(item) => tally.count(item),
                    Finding::Fault(fault) => {
                        terminal::note(fault);
                        is_damaged = true;
                    }
                }
                match is_damaged && !self.salvage {
                    true => Err(damaged("--salvage rescues what is left")),
                    false => Ok(()),
                }
            })
        })?;
        if is_damaged { Err(damaged(format_args!("rescued {tally}"))) } else { Ok(()) }
    }
}
