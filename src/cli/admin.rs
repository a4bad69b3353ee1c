//! `lq config`, `move`, `purge` and `rm`: changing queues as a whole.

use clap::Args;

use super::args::FilterFlags;
use super::json::write_json;
use super::output::{Format, print};
use super::terminal::{Consent, Progress, note};
use super::text;
use crate::export::SettingFields;
use crate::types::{SettingChange, SettingSpec};
use crate::{Result, Store};

/// Show or change a queue's settings
#[derive(Args)]
#[command(after_help = settings_help())]
pub struct Config {
    /// The queue
    queue: String,
    /// The changes, made all or none. Without any, the settings are shown
    #[arg(value_name = "NAME=VALUE", conflicts_with = "json")]
    settings: Vec<SettingChange>,
    #[command(flatten)]
    format: Format,
}

impl Config {
    pub fn run(self, store: &Store) -> Result<()> {
        if !self.settings.is_empty() {
            return store.change_settings(&self.queue, &self.settings);
        }
        let settings = store.settings(&self.queue)?;
        print(|out| match self.format.json {
            true => write_json(out, &SettingFields::every(&settings)),
            false => out.write_all(settings.to_lines().as_bytes()),
        })
    }
}

fn settings_help() -> String {
    let line = |spec: &SettingSpec| {
        let default = Some(spec.default.to_string()).filter(|text| !text.is_empty());
        format!(
            "  {:13} {} [default: {}]\n",
            spec.name,
            spec.help,
            default.unwrap_or("none".into())
        )
    };
    format!(
        "Settings (0 turns one off, and \"default\" restores it):\n{}\n\
         Example:\n  lq config jobs max_attempts=3 backoff=10s\n  lq config jobs",
        SettingSpec::settable().map(line).collect::<String>()
    )
}

/// Move unclaimed messages to the end of another queue, in order, as if they were new
#[derive(Args)]
#[command(after_help = "\
Example:
  echo hello | lq enqueue jobs
  lq work jobs --until-empty -- sh -c 'exit 65'
  lq move jobs.dead jobs")]
pub struct Move {
    /// The queue to take from
    from: String,
    /// The queue to add to
    to: String,
    #[command(flatten)]
    filter: FilterFlags,
    /// Move at most N messages
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
}

impl Move {
    pub fn run(self, store: &Store) -> Result<()> {
        shrink(store, &self.from, "moved", || {
            store.move_messages(&self.from, &self.to, &self.filter.to_filter(), self.limit)
        })
    }
}

/// Delete a queue's unclaimed messages
#[derive(Args)]
#[command(after_help = "\
Example:
  seq 3 | lq enqueue jobs --lines --tag batch=7
  lq purge jobs --match batch=7 --yes")]
pub struct Purge {
    /// The queue, which keeps its settings
    queue: String,
    #[command(flatten)]
    filter: FilterFlags,
    #[command(flatten)]
    consent: Consent,
}

impl Purge {
    pub fn run(self, store: &Store) -> Result<()> {
        let (queue, filter) = (&self.queue, self.filter.to_filter());
        let count = unclaimed(store, queue)?;
        if let Some(id) = filter.id {
            // Fails, before anything is asked, if there is no such message.
            store.peek(queue, &filter, None, 1)?;
            self.consent.ask(format_args!("Delete message {id} in {queue:?}?"))?;
        } else if count > 0 {
            let which = if filter.is_empty() { "the" } else { "those that match, of the" };
            self.consent
                .ask(format_args!("Delete {which} {} in {queue:?}?", text::messages(count)))?;
        }
        shrink(store, queue, "deleted", || store.purge(queue, &filter))
    }
}

/// Delete a queue, with its messages, settings and dedup keys
#[derive(Args)]
#[command(after_help = "\
Example:
  seq 3 | lq enqueue jobs --lines
  lq rm jobs --yes")]
pub struct Rm {
    /// The queue. Its dead queue stays
    queue: String,
    #[command(flatten)]
    consent: Consent,
}

impl Rm {
    pub fn run(self, store: &Store) -> Result<()> {
        let queue = &self.queue;
        let count = text::messages(unclaimed(store, queue)?);
        // There is nothing to ask about a queue that is missing, and `remove` will say that it is.
        if store.queues()?.contains(queue) {
            self.consent.ask(format_args!("Delete the queue {queue:?} and its {count}?"))?;
        }
        shrink(store, queue, "deleted", || store.remove(queue))
    }
}

fn unclaimed(store: &Store, queue: &str) -> Result<u64> {
    store.stats(queue).map(|stats| stats.ready + stats.delayed + stats.behind)
}

/// Runs `work`, which takes messages out of `queue`, with progress and then a count.
fn shrink(
    store: &Store,
    queue: &str,
    verb: &'static str,
    work: impl FnOnce() -> Result<u64>,
) -> Result<()> {
    let before = unclaimed(store, queue)?;
    let (store, queue) = (store.clone(), queue.to_owned());
    let gone = move || unclaimed(&store, &queue).map_or(0, |now| before.saturating_sub(now));
    let progress = Progress::measuring(verb, gone);
    let count = work()?;
    drop(progress);
    note(format_args!("{verb} {}", text::messages(count)));
    Ok(())
}
