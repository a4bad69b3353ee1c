//! `lq import`: fills a store beside the real one, which then takes its contents at once.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use clap::Args;

use super::Tally;
use super::lines::{FORMAT, Line};
use crate::backend::Ids;
use crate::cli::Location;
use crate::cli::input::UTF8_BOM;
use crate::cli::terminal::{self, Progress};
use crate::engine::{Engine, Now};
use crate::error::IoContext;
use crate::storage::{Storage, Txn};
use crate::types::limits::{self, MAX_BODY_BYTES};
use crate::{Error, ErrorKind, Result};

/// Room for the largest body with every byte escaped once, and for the rest of its line.
const MAX_LINE_BYTES: usize = 2 * MAX_BODY_BYTES + (1 << 20);
const BATCH_BYTES: usize = 1 << 20;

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
        storage.replace_contents(
            |txn| engine(&storage, txn).check_is_empty(),
            |other| fill(other, BufReader::new(input), &mut tally),
        )?;
        terminal::note(format_args!("imported {tally}"));
        Ok(())
    }
}

fn engine<'t, 'a, 'l>(storage: &Storage, txn: &'t mut Txn<'a, 'l>) -> Engine<'t, 'a, 'l> {
    let now = Now { wall: storage.host.wall_clock(), boot: storage.host.boot_clock() };
    Engine::new(txn, now, now)
}

struct Lines<R> {
    input: R,
    number: u64,
    bytes_read: usize,
}

impl<R: BufRead> Lines<R> {
    fn next(&mut self) -> Result<Option<Line>> {
        loop {
            let (mut line, limit) = (Vec::new(), MAX_LINE_BYTES as u64 + 1);
            self.number += 1;
            if (&mut self.input)
                .take(limit)
                .read_until(b'\n', &mut line)
                .cannot("read the export")?
                == 0
            {
                return Ok(None);
            }
            self.bytes_read += line.len();
            limits::check_size("it", line.len(), MAX_LINE_BYTES, "bytes or more")?;
            let text = line.strip_prefix(UTF8_BOM).unwrap_or(&line).trim_ascii();
            if !text.is_empty() {
                let text = str::from_utf8(text).map_err(|_| Error::invalid("it is not UTF-8"))?;
                return serde_json::from_str(text).map(Some).map_err(|cause| {
                    Error::invalid(cause.to_string().replace(" at line 1 column ", ", at column "))
                });
            }
        }
    }
}

pub fn fill(storage: &Storage, input: impl BufRead, tally: &mut Tally) -> Result<()> {
    let mut lines = Lines { input, number: 0, bytes_read: 0 };
    restore_all(storage, &mut lines, tally)
        .map_err(|error| error.during(format_args!("nothing was imported; line {}", lines.number)))
}

fn restore_all(
    storage: &Storage,
    lines: &mut Lines<impl BufRead>,
    tally: &mut Tally,
) -> Result<()> {
    let reserved = match lines.next()? {
        Some(Line::Libqueue { format: FORMAT, next_sequence }) => next_sequence,
        Some(Line::Libqueue { format, .. }) => {
            let message = format_args!(
                "it has format {format}, and this lq knows only {FORMAT}; upgrade libqueue"
            );
            return Err(Error::new(ErrorKind::Version, message));
        }
        _ => return Err(Error::invalid(r#"an export begins with {"libqueue": {"format": 1}}"#)),
    };
    storage.transact(|txn| engine(storage, txn).reserve_sequences(reserved))?;
    let (ids, progress) = (Ids::new()?, Progress::counting("lines", None));
    let mut batch = |txn: &mut Txn| {
        let (mut engine, now) = (engine(storage, txn), storage.host.wall_clock());
        let enough = lines.bytes_read + BATCH_BYTES;
        while lines.bytes_read < enough {
            let item = match lines.next()? {
                Some(Line::End {}) => return Ok(false),
                Some(line) => line.into_item(ids.next(now), now)?,
                None => {
                    return Err(Error::invalid(
                        r#"the export is cut short: its last line is not {"end": {}}"#,
                    ));
                }
            };
            tally.count(&item);
            progress.advance(1);
            engine.restore(item, reserved)?;
        }
        Ok(true)
    };
    while storage.transact(&mut batch)?.answer {}
    lines.next()?.map_or(Ok(()), |_| Err(Error::invalid("it comes after the export's end")))
}
