//! Importing: a second store is filled, and the real one then takes its contents at once.

use std::io::{BufRead, Read};

use super::lines::{FORMAT, Line};
use crate::Store;
use crate::backend::Ids;
use crate::engine::{Engine, Item, Now, check_next_sequence};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::journal::old_clients;
use crate::schedule;
use crate::storage::{Storage, Txn};
use crate::types::Micros;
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
    read_items(input, storage.host.wall_clock(), |items| {
        let (is_extensible, next_sequence) = (storage.is_extensible()?, items.next_sequence);
        storage.transact(|txn| {
            engine(storage, txn).reserve_sequences(next_sequence);
            Ok(())
        })?;
        let mut batch = |txn: &mut Txn| {
            let (mut engine, enough) = (engine(storage, txn), items.lines.bytes_read + BATCH_BYTES);
            while items.lines.bytes_read < enough {
                let Some(item) = items.next()? else { return Ok(false) };
                if let Item::Row { table, value, .. } = &item
                    && !is_extensible
                    && !(schedule::suits_format_1(table)?
                        && old_clients::suits_format_1(table, value)?)
                {
                    continue;
                }
                on_item(&item);
                engine.restore(item)?;
            }
            Ok(true)
        };
        while storage.transact(&mut batch)?.answer {}
        Ok(())
    })
}

/// Like `import`, for a store that has no files here.
pub fn import_through(
    store: &Store,
    input: impl BufRead,
    on_item: &mut dyn FnMut(&Item),
) -> Result<()> {
    read_items(input, store.backend().now(), |items| {
        let next_sequence = items.next_sequence;
        let mut next = || Ok(items.next()?.inspect(|item| on_item(item)));
        store.backend().import(next_sequence, &mut next)
    })
}

/// The items of an export, each of them checked.
struct Items<'l, R> {
    lines: &'l mut Lines<R>,
    next_sequence: u64,
    ids: Ids,
    now: Micros,
}

/// An error says which line `restore` had got to.
fn read_items<R: BufRead>(
    input: R,
    now: Micros,
    restore: impl FnOnce(&mut Items<R>) -> Result<()>,
) -> Result<()> {
    let mut lines = Lines { input, number: 0, bytes_read: 0 };
    let restored = read_header(&mut lines).and_then(|next_sequence| {
        restore(&mut Items { lines: &mut lines, next_sequence, ids: Ids::new()?, now })
    });
    restored.map_err(|error| match error.kind() {
        ErrorKind::UnknownOutcome => error,
        _ => error.during(format_args!("nothing was imported; line {}", lines.number)),
    })
}

fn read_header(lines: &mut Lines<impl BufRead>) -> Result<u64> {
    match lines.next()? {
        Some(Line::Libqueue { format: FORMAT, next_sequence }) => {
            check_next_sequence(next_sequence).map(|()| next_sequence)
        }
        Some(Line::Libqueue { format, .. }) => {
            let message = format_args!(
                "it has format {format}, and this lq knows only {FORMAT}; upgrade libqueue"
            );
            Err(Error::new(ErrorKind::Version, message))
        }
        _ => Err(Error::invalid(r#"an export begins with {"libqueue": {"format": 1}}"#)),
    }
}

impl<R: BufRead> Items<'_, R> {
    /// `None` comes once, at the end of an export that is whole.
    fn next(&mut self) -> Result<Option<Item>> {
        match self.lines.next()? {
            Some(Line::End {}) => match self.lines.next()? {
                None => Ok(None),
                Some(_) => Err(Error::invalid("it comes after the export's end")),
            },
            Some(line) => {
                let item = line.into_item(self.ids.next(self.now), self.now)?;
                item.check(self.next_sequence).map(|()| Some(item))
            }
            None => {
                Err(Error::invalid(r#"the export is cut short: its last line is not {"end": {}}"#))
            }
        }
    }
}
