//! `lq table`. Each verb is one transaction, but for a scan, which takes one for each page.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::iter;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use clap::{Args, Subcommand};
use serde::Serialize;

use super::input::Source;
use super::json::BytesField;
use super::output::{Cell, Format, Row, cell, print, write_line};
use super::terminal::Consent;
use super::text;
use crate::types::limits::users_own;
use crate::{Error, ErrorKind, Result, Store};

/// Few, since each value can be as long as a body.
const PAGE_ROWS: usize = 16;

/// Read and write tables: ordered maps of bytes
#[derive(Args)]
#[command(after_help = "\
Example:
  lq table put prices apple 30
  lq table get prices apple
  lq table scan prices")]
pub struct Table {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// List the tables
    #[command(after_help = "Example:\n  lq table put prices apple 30\n  lq table ls")]
    Ls {
        #[command(flatten)]
        format: Format,
    },
    /// Print the value of a key, or fail if it has none
    #[command(after_help = "Example:\n  lq table put prices apple 30\n  lq table get prices apple")]
    Get {
        #[command(flatten)]
        place: Place,
    },
    /// Set the value of a key
    #[command(after_help = "Example:\n  date | lq table put state last-run")]
    Put {
        #[command(flatten)]
        place: Place,
        /// The value [default: stdin]
        #[arg(allow_negative_numbers = true)]
        value: Option<OsString>,
    },
    /// Delete a key, if it is there
    #[command(after_help = "Example:\n  lq table delete prices apple --yes")]
    Delete {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        consent: Consent,
    },
    /// List the rows of a table, in the order of their keys
    #[command(after_help = "Example:\n  lq table put prices apple 30\n  lq table scan prices app")]
    Scan {
        /// The table
        table: String,
        /// Only the keys that start so
        prefix: Option<OsString>,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
struct Place {
    /// The table, which exists while it has rows
    table: String,
    /// The key
    key: OsString,
}

impl Table {
    pub fn run(self, store: &Store) -> Result<()> {
        let mut txn = store.begin();
        match self.verb {
            Verb::Ls { format } => {
                format.list(users_own(store.tables()?).into_iter().map(|name| Ok(Name { name })))
            }
            Verb::Get { place: Place { table, key } } => {
                let value = txn.table(&table)?.get(key.as_bytes())?.ok_or_else(|| {
                    Error::new(ErrorKind::NotFound, format_args!("{table:?} has no key {key:?}"))
                })?;
                print(|out| match io::stdout().is_terminal() {
                    true => write_line(out, &value),
                    false => out.write_all(&value),
                })
            }
            Verb::Put { place: Place { table, key }, value } => {
                let value = value.map_or_else(|| Source::Stdin.read(), |it| Ok(it.into_vec()))?;
                txn.table(&table)?.put(key.as_bytes(), value)?;
                txn.commit()
            }
            Verb::Delete { place: Place { table, key }, consent } => {
                txn.table(&table)?.delete(key.as_bytes())?;
                consent.ask(format_args!("Delete the key {key:?} of {table:?}?"))?;
                txn.commit()
            }
            Verb::Scan { table, prefix, format } => {
                let prefix = prefix.unwrap_or_default();
                format.list_pages(pages(store, &table, prefix.as_bytes(), None))
            }
        }
    }
}

/// Each page is read in a transaction of its own, since one could not hold a large table.
pub fn pages(
    store: &Store,
    table: &str,
    prefix: &[u8],
    mut after: Option<Vec<u8>>,
) -> impl Iterator<Item = Result<Vec<Entry>>> {
    iter::from_fn(move || {
        let mut read = || {
            let rows = store.begin().table(table)?.scan(prefix, after.as_deref(), PAGE_ROWS)?;
            let Some((last, _)) = rows.last() else { return Ok(None) };
            after = Some(last.clone());
            Ok(Some(rows.into_iter().map(Entry::from).collect()))
        };
        read().transpose()
    })
}

#[derive(Serialize)]
pub struct Name {
    pub name: String,
}

impl Row for Name {
    const HEADINGS: &[&str] = &["NAME"];

    fn cells(&self) -> Vec<Cell<'_>> {
        vec![cell(&self.name)]
    }
}

#[derive(Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub key: BytesField,
    #[serde(flatten)]
    pub value: BytesField,
}

impl From<(Vec<u8>, Vec<u8>)> for Entry {
    fn from((key, value): (Vec<u8>, Vec<u8>)) -> Self {
        Self { key: BytesField("key", key), value: BytesField("value", value) }
    }
}

impl Row for Entry {
    const HEADINGS: &[&str] = &["KEY", "BYTES", "VALUE"];

    fn cells(&self) -> Vec<Cell<'_>> {
        vec![Cell::from(&self.key.1), cell(self.value.1.len()), text::preview(&self.value.1)]
    }
}
