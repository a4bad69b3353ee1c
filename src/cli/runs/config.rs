//! `lq runs config`.

use clap::Args;

use crate::cli::args::{Tag, parse_tag};
use crate::cli::json::{Described, write_json};
use crate::cli::output::{Format, print};
use crate::cli::text::exactly;
use crate::{Result, RunSettings, Store};

/// Show or change the settings of a queue of runs
#[derive(Args)]
#[command(after_help = "\
The settings are max_attempts, lease, paused, group_limit, max_claimed, rate and keep.

Example:
  lq runs config mail rate=5/s max_claimed=10 keep=30d
  lq runs config mail")]
pub struct Config {
    /// The queue
    queue: String,
    /// The changes. Without any, the settings are shown
    #[arg(value_name = "NAME=VALUE", value_parser = parse_tag, conflicts_with = "json")]
    settings: Vec<Tag>,
    #[command(flatten)]
    format: Format,
}

impl Config {
    pub fn run(self, store: &Store) -> Result<()> {
        if !self.settings.is_empty() {
            let settings =
                Vec::from_iter(self.settings.iter().map(|(name, value)| (&**name, &**value)));
            return store.configure_runs(&self.queue, &settings);
        }
        let settings = store.run_settings(&self.queue)?;
        if self.format.json {
            return print(|out| write_json(out, &Described(settings)));
        }
        let RunSettings { max_attempts, lease, paused, group_limit, max_claimed, rate, keep } =
            settings;
        print(|out| {
            writeln!(
                out,
                "max_attempts={max_attempts}\nlease={}\npaused={paused}",
                exactly(lease)
            )?;
            writeln!(out, "group_limit={group_limit}\nmax_claimed={max_claimed}\nrate={rate}")?;
            writeln!(out, "keep={}", exactly(keep))
        })
    }
}
