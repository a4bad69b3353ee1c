//! The commands on a store as a whole. On a directory, all but `upgrade` work on its files.

mod copy;
mod export;
mod import;
mod upgrade;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub use copy::{Backup, Compact};
pub use export::{Check, Export};
pub use import::Import;
pub use upgrade::Upgrade;

use super::text;
use crate::Result;
use crate::engine::Item;
use crate::storage::{RealHost, Storage};

fn open(path: &Path) -> Result<Storage> {
    Storage::open(path, true, Arc::new(RealHost))
        .map_err(|error| error.during(format_args!("cannot open {path:?}")))
}

#[derive(Default)]
struct Tally {
    queues: u64,
    messages: u64,
    rows: u64,
}

impl Tally {
    fn count(&mut self, item: &Item) {
        match item {
            Item::Queue { .. } => self.queues += 1,
            Item::Message(_) => self.messages += 1,
            Item::Row { .. } => self.rows += 1,
            Item::DedupKey { .. } | Item::Totals { .. } => {}
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (queues, messages) =
            (text::counted(self.queues, "queue"), text::messages(self.messages));
        let rows = text::counted(self.rows, "table row");
        write!(formatter, "{queues}, {messages} and {rows}")
    }
}
