//! `lq runs events`.

use std::io::{self, Write};
use std::time::Duration;
use std::{iter, mem};

use clap::Args;

use crate::cli::json::{Described, write_json};
use crate::cli::outage::persist_for;
use crate::cli::output::print;
use crate::cli::text;
use crate::{Encoding, Event, FOREVER, Result, Store};

/// Each may be a mebibyte.
const PAGE_EVENTS: usize = 100;

/// Print what a run has emitted, a line for each event
#[derive(Args)]
#[command(after_help = "Example:\n  lq runs start order --id order-7\n  lq runs events order-7")]
pub struct Events {
    /// The run
    id: String,
    /// Go on until the run is over
    #[arg(long, short)]
    follow: bool,
    /// Begin after the event of this number
    #[arg(long, value_name = "N", default_value = "0")]
    after: u64,
    /// Print a line of JSON for each
    #[arg(long)]
    json: bool,
}

impl Events {
    pub fn run(self, store: &Store) -> Result<()> {
        let mut listed = Ok(());
        print(|out| {
            for page in pages(store, &self.id, self.after, self.follow) {
                let Ok(page) = page.map_err(|error| listed = Err(error)) else { break };
                page.into_iter().try_for_each(|event| self.write(out, event))?;
                out.flush()?;
            }
            Ok(())
        })?;
        listed
    }

    fn write(&self, out: &mut dyn Write, event: Event) -> io::Result<()> {
        if self.json {
            return write_json(out, &Described(event));
        }
        let value = &event.value;
        let shown = if value.encoding == Encoding::Pickle {
            value.preview.as_bytes()
        } else {
            &value.bytes
        };
        let attempt = event
            .attempt
            .filter(|&it| it > 1)
            .map(|it| format!(" (attempt {it})"))
            .unwrap_or_default();
        let line =
            format!("{} {}{attempt} {}", text::time(event.at), event.name, text::escape(shown));
        writeln!(out, "{}", line.trim_end())
    }
}

/// The events after number `after`. With `follow` they go on until the run is over, through any outage.
pub fn pages(
    store: &Store,
    id: &str,
    mut after: u64,
    follow: bool,
) -> impl Iterator<Item = Result<Vec<Event>>> {
    // The store must be there to begin with.
    let mut wait = Duration::ZERO;
    iter::from_fn(move || {
        loop {
            let page = persist_for(store, wait, || store.events(id, after, PAGE_EVENTS, wait));
            let has_waited =
                mem::replace(&mut wait, if follow { FOREVER } else { Duration::ZERO }) == wait;
            match page.as_deref() {
                Ok([]) if has_waited => return None,
                Ok([]) => continue,
                Ok([.., last]) => after = last.number,
                Err(_) => {}
            }
            return Some(page);
        }
    })
}
