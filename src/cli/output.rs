//! Listings on stdout: columns for people, and JSON for programs.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};

use clap::Args;
use serde::ser::{Serialize, SerializeSeq, Serializer};
use unicode_width::UnicodeWidthStr;

use super::json::{OneLine, write_json};
use super::text;
use crate::error::IoContext;
use crate::{Error, ErrorKind, Result};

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
#[derive(Args, Default, PartialEq)]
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
