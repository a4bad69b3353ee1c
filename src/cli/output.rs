//! Listings on stdout: columns for people, and JSON for programs.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};
use std::time::{Duration, SystemTime};

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use clap::Args;
use serde::ser::{Serialize, SerializeMap, SerializeSeq, Serializer};
use unicode_width::UnicodeWidthStr;

use super::text;
use crate::error::IoContext;
use crate::{Error, ErrorKind, Message, MessageId, Result, Tags};

/// One item of a listing. What it serializes to is a promise; its cells are not.
pub trait Row: Serialize {
    const HEADINGS: &[&str];

    /// One for each heading, not yet escaped.
    fn cells(&self) -> Vec<Cell<'_>>;
}

pub type Cell<'r> = Cow<'r, [u8]>;

pub fn cell(value: impl ToString) -> Cell<'static> {
    value.to_string().into_bytes().into()
}

pub fn optional_cell(value: Option<impl ToString>) -> Cell<'static> {
    value.map_or_else(|| cell("-"), cell)
}

// How to print a listing.
#[derive(Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn list<R: Row>(&self, rows: impl IntoIterator<Item = Result<R>>) -> Result<()> {
        self.list_pages(rows.into_iter().map(|row| row.map(|row| vec![row])))
    }

    /// Holds one page at a time, since each row may carry a body. If a page cannot be read, JSON
    /// is left unclosed, so that no program takes it for the whole.
    pub fn list_pages<R: Row>(&self, pages: impl Iterator<Item = Result<Vec<R>>>) -> Result<()> {
        if !self.json {
            let mut lines = vec![R::HEADINGS.iter().map(text::escape).collect()];
            for page in pages {
                lines
                    .extend(page?.iter().map(|row| row.cells().iter().map(text::escape).collect()));
            }
            return print(|out| write_columns(out, &lines));
        }
        let mut outcome = Ok(());
        print(|out| {
            let mut json = serde_json::Serializer::with_formatter(&mut *out, OneLine);
            let mut array = json.serialize_seq(None)?;
            for page in pages {
                let Ok(rows) = page.map_err(|error| outcome = Err(error)) else { return Ok(()) };
                rows.iter().try_for_each(|row| array.serialize_element(row))?;
            }
            SerializeSeq::end(array)?;
            writeln!(out)
        })?;
        outcome
    }
}

/// Prints a report. A reader that has seen enough, as `head` has, is no failure.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.cannot("write to stdout"),
    }
}

/// Prints a line of JSON for each value that `list` gives, and stops it once a write has failed.
pub fn print_json_lines<T: Serialize>(
    list: impl FnOnce(&mut dyn FnMut(T) -> Result<()>) -> Result<()>,
) -> Result<()> {
    let mut outcome = Ok(());
    print(|out| {
        let mut written = Ok(());
        let listed = list(&mut |value| {
            written = write_json(out, &value);
            written.as_ref().copied().map_err(|cause| Error::new(ErrorKind::Io, cause))
        });
        written.map(|()| outcome = listed)
    })?;
    outcome
}

pub fn write_columns(out: &mut dyn Write, lines: &[Vec<String>]) -> io::Result<()> {
    let widest = |column: usize| lines.iter().map(|line| line[column].width()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..lines[0].len()).map(widest).collect();
    for line in lines {
        let pad =
            |(cell, width): (&String, &usize)| cell.clone() + &" ".repeat(width - cell.width());
        let padded: Vec<String> = line.iter().zip(&widths).map(pad).collect();
        writeln!(out, "{}", padded.join("  ").trim_end())?;
    }
    Ok(())
}

/// Writes `bytes`, and a newline unless they end with one.
pub fn write_line(out: &mut dyn Write, bytes: &[u8]) -> io::Result<()> {
    out.write_all(bytes)?;
    if bytes.ends_with(b"\n") { Ok(()) } else { writeln!(out) }
}

/// Writes `value` as one line of JSON.
pub fn write_json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, OneLine))?;
    writeln!(out)
}

/// A duration in JSON. Dividing whole microseconds gives a number that prints short.
pub fn seconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e6
}

/// JSON that people can read too: spaced, and with nothing in it that steers a terminal.
struct OneLine;

impl serde_json::ser::Formatter for OneLine {
    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        out.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.begin_array_value(out, first)
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }

    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        mut rest: &str,
    ) -> io::Result<()> {
        while let Some((at, found)) = rest.char_indices().find(|&(_, it)| text::is_steering(it)) {
            write!(out, "{}\\u{:04x}", &rest[..at], u32::from(found))?;
            rest = &rest[at + found.len_utf8()..];
        }
        out.write_all(rest.as_bytes())
    }
}

/// Bytes in a JSON object: the field `NAME` if they are UTF-8, and otherwise `NAME_base64`.
pub struct BytesField(pub &'static str, pub Vec<u8>);

impl Serialize for BytesField {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Self(name, bytes), mut map) = (self, serializer.serialize_map(Some(1))?);
        match str::from_utf8(bytes) {
            Ok(text) => map.serialize_entry(name, text)?,
            Err(_) => map.serialize_entry(
                &format_args!("{name}_base64"),
                &format_args!("{}", Base64Display::new(bytes, &BASE64_STANDARD)),
            )?,
        }
        map.end()
    }
}

/// A time, which serializes as RFC 3339 in UTC.
pub struct Timestamp(pub SystemTime);

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // RFC 3339 ends with the year 9999, and a delay need not.
        let last = SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799);
        serializer.collect_str(&humantime::format_rfc3339_micros(self.0.min(last)))
    }
}

impl<'de> serde::Deserialize<'de> for Timestamp {
    fn deserialize<D: serde::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let text = String::deserialize(source)?;
        // After a fraction of a second, the parser would take any offset for zero.
        let in_utc = Some(text.trim_end_matches("+00:00")).filter(|time| !time.contains('+'));
        in_utc.and_then(|time| humantime::parse_rfc3339_weak(time).ok()).map(Self).ok_or_else(
            || {
                serde::de::Error::custom(format_args!(
                    "{text:?} is not a time in UTC, as 2025-01-31T08:00:00Z is"
                ))
            },
        )
    }
}

/// A message, as every command shows one.
#[derive(serde::Serialize)]
pub struct MessageRow {
    #[serde(serialize_with = "as_text")]
    id: MessageId,
    queue: String,
    priority: i32,
    attempt: u32,
    enqueued_at: Timestamp,
    due_at: Option<Timestamp>,
    tags: Tags,
    #[serde(flatten)]
    body: BytesField,
}

fn as_text<S: Serializer>(id: &MessageId, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(id)
}

impl From<Message> for MessageRow {
    fn from(message: Message) -> Self {
        Self {
            id: message.id,
            queue: message.queue,
            priority: message.priority,
            attempt: message.attempt,
            enqueued_at: Timestamp(message.enqueued_at),
            due_at: message.due_at.map(Timestamp),
            tags: message.tags,
            body: BytesField("body", message.body),
        }
    }
}

impl Row for MessageRow {
    const HEADINGS: &[&str] =
        &["ID", "QUEUE", "PRIORITY", "ATTEMPT", "AGE", "DUE", "BYTES", "TAGS", "BODY"];

    fn cells(&self) -> Vec<Cell<'_>> {
        let due_in = |due: &Timestamp| due.0.duration_since(SystemTime::now()).unwrap_or_default();
        vec![
            cell(self.id),
            cell(&self.queue),
            cell(self.priority),
            cell(self.attempt),
            cell(text::roughly(self.enqueued_at.0.elapsed().unwrap_or_default())),
            optional_cell(self.due_at.as_ref().map(due_in).map(text::roughly)),
            cell(self.body.1.len()),
            optional_cell((!self.tags.is_empty()).then(|| text::tags(&self.tags))),
            text::preview(&self.body.1),
        ]
    }
}
