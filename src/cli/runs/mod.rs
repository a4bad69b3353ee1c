//! `lq runs`. It speaks JSON and previews, and never unpickles.

mod config;
mod events;
pub mod flags;
pub mod list;
mod logs;
pub mod show;
mod steer;
mod timeline;
mod wait;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand};

use self::flags::{RunFlags, StartFlags, json};
use super::args::parse_wait;
use super::output::{print, write_line};
use super::terminal::{self, Consent, note};
use super::{Location, command, text};
use crate::types::parse_duration;
use crate::{Encoding, Error, ErrorKind, Outcome, Result, RunOptions, Store, Value};

/// List, start, inspect and steer the runs of tasks, workflows and commands
#[derive(Args)]
#[command(after_help = "\
Example:
  lq runs start order '{\"teas\": 2}' --id order-7
  lq runs
  lq runs show order-7")]
pub struct Runs {
    #[command(subcommand)]
    verb: Option<Verb>,
    #[command(flatten)]
    list: list::List,
}

#[derive(Subcommand)]
enum Verb {
    /// List the runs, in the order of their ids
    #[command(after_help = "Example:\n  lq runs start order\n  lq runs list --state ready")]
    List(list::List),
    /// Start a run for a worker to execute, and print its id
    #[command(after_help = "Example:\n  lq runs start order '{\"teas\": 2}' --id order-7")]
    Start {
        /// The workflow's name
        workflow: String,
        /// Its input, or - for stdin [default: none]
        #[arg(value_name = "JSON", allow_negative_numbers = true)]
        input: Option<String>,
        /// The run's id. Starting it again does nothing [default: a UUID]
        #[arg(long)]
        id: Option<String>,
        /// Wait for the result, for ever or for this long, and print it
        #[arg(long, value_name = "DURATION", value_parser = parse_wait)]
        #[arg(num_args = 0..=1, default_missing_value = "forever")]
        wait: Option<Duration>,
        #[command(flatten)]
        flags: RunFlags,
        #[command(flatten)]
        start_flags: StartFlags,
    },
    Work(command::Work),
    Exec(command::Exec),
    Show(show::Show),
    Logs(logs::Logs),
    Wait(wait::Wait),
    Events(events::Events),
    /// Wait for a run, and print its result or fail with its traceback
    #[command(after_help = "\
Example:
  lq runs start order --id order-7
  lq runs result order-7 --timeout 100ms || echo 'not yet'")]
    Result {
        /// The run
        id: String,
        /// Give up after this long, with status 75
        #[arg(long, value_name = "DURATION", value_parser = parse_wait, default_value = "forever")]
        timeout: Duration,
    },
    /// Send a run a signal, which is kept until it asks for it
    #[command(after_help = "\
Example:
  lq runs start order --id order-7
  lq runs signal order-7 approved '{\"by\": \"Ann\"}' --key click-1")]
    Signal {
        /// The run
        id: String,
        /// The signal's name
        name: String,
        /// Its value, or - for stdin [default: none]
        #[arg(value_name = "JSON", allow_negative_numbers = true)]
        value: Option<String>,
        /// Drop it if the run has had this key under this name
        #[arg(long)]
        key: Option<String>,
    },
    Cancel(steer::Cancel),
    Retry(steer::Retry),
    /// Start a copy of a run that keeps its earlier steps, and print its id
    #[command(after_help = "\
Example:
  lq runs start order --id order-7
  lq runs fork order-7 --from 1 --id order-7b")]
    Fork {
        /// The run
        id: String,
        /// The number of the first step to make anew
        #[arg(long, value_name = "STEP")]
        from: u64,
        /// The copy's id [default: a UUID]
        #[arg(long = "id", value_name = "ID")]
        new_id: Option<String>,
    },
    /// Delete finished runs with their journals, which frees their ids
    #[command(after_help = "Example:\n  lq runs prune --older-than 30d --yes")]
    Prune {
        /// Only those that finished at least this long ago
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        older_than: Option<Duration>,
        #[command(flatten)]
        consent: Consent,
    },
    Config(config::Config),
}

impl Runs {
    /// Whether it runs users' programs.
    pub fn has_jobs(&self) -> bool {
        matches!(self.verb, Some(Verb::Work(_) | Verb::Exec(_)))
    }

    pub fn run(self, location: &Location) -> Result<ExitCode> {
        // clap can refuse this too, but then also refuses `lq runs --store S show`.
        if self.verb.is_some() && self.list != list::List::default() {
            return Err(Error::invalid(
                "a command's flags go after it, as in `lq runs list --json`",
            ));
        }
        match self.verb.unwrap_or(Verb::List(self.list)) {
            Verb::Exec(exec) => return exec.run(&location.open()?),
            Verb::Work(work) => work.run(&location.open()?),
            verb => location.visit(|store| verb.run(store)),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

impl Verb {
    fn run(self, store: &Store) -> Result<()> {
        match self {
            Verb::Exec(_) | Verb::Work(_) => unreachable!("they create the store"),
            Verb::Logs(logs) => logs.run(store),
            Verb::Wait(wait) => wait.run(store),
            Verb::List(list) => list.run(store),
            Verb::Show(show) => show.run(store),
            Verb::Events(events) => events.run(store),
            Verb::Config(config) => config.run(store),
            Verb::Start { workflow, input, id, wait, flags, start_flags } => {
                let options = RunOptions { id: id.clone(), ..start_flags.over(flags.to_options()) };
                let started = store.start_with(&workflow, &json(input)?, &options)?;
                let Some(wait) = wait else { return print_id(&started) };
                if id.is_none() {
                    note(format_args!("started the run {started}"));
                }
                print_result(store, &started, wait)
            }
            Verb::Result { id, timeout } => print_result(store, &id, timeout),
            Verb::Signal { id, name, value, key } => {
                store.signal(&id, &name, &json(value)?, key.as_deref().map(str::as_bytes))
            }
            Verb::Cancel(cancel) => cancel.run(store),
            Verb::Retry(retry) => retry.run(store),
            Verb::Fork { id, from, new_id } => {
                print_id(&store.fork(&id, from, new_id.as_deref())?)
            }
            Verb::Prune { older_than, consent } => prune(store, older_than, &consent),
        }
    }
}

fn print_id(id: &str) -> Result<()> {
    print(|out| writeln!(out, "{id}"))
}

fn print_result(store: &Store, id: &str, timeout: Duration) -> Result<()> {
    match store.result(id, timeout)? {
        Outcome::Failed(failure) => {
            terminal::write(text::escape_lines(&failure.preview).as_bytes());
            Err(Error::new(ErrorKind::Failed, format_args!("run {id:?} has failed")))
        }
        Outcome::Done(Value { encoding: Encoding::Pickle, preview, .. }) => {
            Err(Error::invalid(format_args!(
                "run {id:?} is done, but its result, {preview}, is pickled; read it from Python"
            )))
        }
        Outcome::Done(Value { encoding, bytes, .. }) => {
            print(|out| match (io::stdout().is_terminal(), encoding) {
                (true, _) => out.write_all(text::escape_lines(&bytes).as_bytes()),
                (false, Encoding::Json) => write_line(out, &bytes),
                (false, _) => out.write_all(&bytes),
            })
        }
    }
}

fn prune(store: &Store, older_than: Option<Duration>, consent: &Consent) -> Result<()> {
    let when = older_than.map(|age| format!("finished at least {} ago", text::exactly(age)));
    let when = when.as_deref().unwrap_or("has finished");
    consent.ask(format_args!("Delete every run that {when}, with its journal?"))?;
    let count = store.prune(older_than.unwrap_or_default())?;
    note(format_args!("deleted {}", text::counted(count, "run")));
    Ok(())
}
