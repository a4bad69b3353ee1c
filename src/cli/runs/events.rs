//! `lq runs events`.

use std::io::{self, Write};
use std::time::Duration;

use clap::Args;

use crate::cli::json::{Described, write_json};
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
    pub fn run(mut self, store: &Store) -> Result<()> {
        let (wait, mut listed) = (if self.follow { FOREVER } else { Duration::ZERO }, Ok(()));
        print(|out| {
            loop {
                let page = store.events(&self.id, self.after, PAGE_EVENTS, wait);
                let page = page.map_err(|error| listed = Err(error)).unwrap_or_default();
                let Some(last) = page.last() else { return Ok(()) };
                self.after = last.number;
                page.into_iter().try_for_each(|event| self.write(out, event))?;
                out.flush()?;
            }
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
