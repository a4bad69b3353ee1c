//! Importing: a second store is filled, and the real one then takes its contents at once.

use std::io::{BufRead, Read};

use super::lines::{FORMAT, Line};
use crate::backend::Ids;
use crate::engine::{Engine, Item, Now};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::journal::old_clients;
use crate::schedule;
use crate::storage::{Storage, Txn};
use crate::types::limits::{self, MAX_BODY_BYTES};

/// Room for the largest body with every byte escaped once, and for the rest of its line.
const MAX_LINE_BYTES: usize = 2 * MAX_BODY_BYTES + (1 << 20);
const BATCH_BYTES: usize = 1 << 20;

/// Loads all of an export into an empty store, or nothing.
pub fn import(
    storage: &Storage,
    input: impl BufRead,
    on_item: &mut dyn FnMut(&Item),
) -> Result<()> {
    storage.replace_contents(
        |txn| engine(storage, txn).check_is_empty(),
        |other| fill(other, input, on_item),
    )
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
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if !text.is_empty() {
                let text = str::from_utf8(text).map_err(|_| Error::invalid("it is not UTF-8"))?;
                return serde_json::from_str(text).map(Some).map_err(|cause| {
                    Error::invalid(cause.to_string().replace(" at line 1 column ", ", at column "))
                });
            }
        }
    }
}

/// Restores an export to a store that is new, and of no use if this fails.
pub fn fill(storage: &Storage, input: impl BufRead, on_item: &mut dyn FnMut(&Item)) -> Result<()> {
    let mut lines = Lines { input, number: 0, bytes_read: 0 };
    restore_all(storage, &mut lines, on_item)
        .map_err(|error| error.during(format_args!("nothing was imported; line {}", lines.number)))
}

fn restore_all(
    storage: &Storage,
    lines: &mut Lines<impl BufRead>,
    on_item: &mut dyn FnMut(&Item),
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
    let (ids, is_extensible) = (Ids::new()?, storage.is_extensible()?);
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
            if let Item::Row { table, value, .. } = &item
                && !is_extensible
                && !(schedule::suits_format_1(table)? && old_clients::suits_format_1(table, value)?)
            {
                continue;
            }
            on_item(&item);
            engine.restore(item, reserved)?;
        }
        Ok(true)
    };
    while storage.transact(&mut batch)?.answer {}
    lines.next()?.map_or(Ok(()), |_| Err(Error::invalid("it comes after the export's end")))
}
