//! The `lq` program: its commands, and how their outcomes become exit statuses.
//!
//! Data goes to stdout through `output`, and all that is meant for a person through `terminal`.

mod admin;
mod args;
#[cfg(feature = "bridge")]
mod bridge;
mod browse;
mod command;
mod counts;
mod crew;
mod dequeue;
mod enqueue;
mod inbox;
mod input;
mod json;
mod manual;
mod message;
mod metrics;
mod mount;
mod outage;
mod outbox;
mod output;
mod process;
mod receipts;
mod runs;
mod schedule;
mod serve;
mod signals;
mod table;
mod terminal;
mod text;
mod version;
#[cfg(feature = "web")]
pub(crate) mod web;
mod whole;
mod work;
mod workers;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

#[cfg(any(test, feature = "_fuzzing"))]
pub(crate) use self::command::Spec;
use crate::backend::{Create, Whereabouts, whereabouts};
pub use crate::sys::memory::ExitWhenExhausted;
use crate::types::hide_passwords;
use crate::types::refusals::left_to_the_database;
use crate::{Error, ErrorKind, OpenOptions, Result, Store};

const NOTHING_TO_DEQUEUE: u8 = 3;
/// `EX_TEMPFAIL` of sysexits.h.
const TRY_AGAIN: u8 = 75;

/// Transactional queues in a directory, with no server to run
#[derive(Parser)]
#[command(name = "lq", version, long_version = version::in_full(), max_term_width = 100)]
#[command(after_help = "\
Exit status: 0 success, 1 failure, 2 usage, 3 nothing to dequeue, 75 try again.

Example:
  echo hello | lq enqueue jobs
  lq work jobs --to results --until-empty -- tr a-z A-Z
  lq dequeue results")]
struct Cli {
    #[command(flatten)]
    location: Location,
    #[command(subcommand)]
    command: Command,
}

// Which store to use, and how. (clap would show a doc comment here as the help of `lq`.)
#[derive(Args)]
#[command(next_help_heading = "Store")]
pub(crate) struct Location {
    /// A directory, unix:PATH, tcp://HOST:PORT, ssh://[USER@]HOST[:PORT]/PATH or postgres://...
    /// [default: $LQ_STORE, else $XDG_DATA_HOME/libqueue]
    #[arg(long, global = true, value_name = "LOCATION")]
    store: Option<PathBuf>,
    /// Do not wait for the disk: a power cut may lose the newest commits
    #[arg(long, global = true)]
    no_sync: bool,
}

impl Location {
    fn open(&self) -> Result<Store> {
        self.open_creating(Create::AtOnce)
    }

    /// Runs a command that may only read, and so must not make a store at a mistyped path.
    fn visit(&self, command: impl FnOnce(&Store) -> Result<()>) -> Result<()> {
        let store = self.open_creating(Create::WhenNeeded)?;
        let outcome = command(&store);
        let may_be_empty = outcome
            .as_ref()
            .err()
            .is_none_or(|it| matches!(it.kind(), ErrorKind::NotFound | ErrorKind::Lost));
        if may_be_empty && !store.backend().exists().unwrap_or(true) {
            let location = store.location();
            terminal::note(format_args!("there is no store at {location:?}, and none was made"));
        }
        outcome
    }

    fn open_creating(&self, create: Create) -> Result<Store> {
        let mut options = OpenOptions::new();
        options.sync(!self.no_sync).create = create;
        self.store.as_ref().map_or_else(|| options.open_default(), |store| options.open(store))
    }

    fn is_in_a_database(&self) -> Result<bool> {
        Ok(matches!(whereabouts(self.store.as_deref())?, Whereabouts::Database))
    }

    fn directory(&self, command: &str) -> Result<PathBuf> {
        match whereabouts(self.store.as_deref())? {
            Whereabouts::Directory(path) => Ok(path),
            Whereabouts::Served => Err(Error::invalid(format_args!(
                "`lq {command}` works on a store's files; run it on the store's machine, with its path"
            ))),
            Whereabouts::Database => Err(left_to_the_database(command)),
        }
    }
}

#[derive(Subcommand)]
enum Command {
    Enqueue(enqueue::Enqueue),
    Dequeue(dequeue::Dequeue),
    Work(work::Work),
    Commit(receipts::Commit),
    Rollback(receipts::Rollback),
    Extend(receipts::Extend),
    Show(receipts::Show),
    Ls(counts::Ls),
    Stats(counts::Stats),
    Peek(browse::Peek),
    Claims(browse::Claims),
    Config(admin::Config),
    Move(admin::Move),
    Purge(admin::Purge),
    Rm(admin::Rm),
    Table(table::Table),
    Submit(command::Submit),
    Step(command::Step),
    Runs(runs::Runs),
    Schedule(schedule::Schedules),
    Workers(workers::Workers),
    #[cfg(feature = "web")]
    Web(web::Web),
    Serve(serve::Serve),
    Mount(mount::Mount),
    #[cfg(feature = "bridge")]
    Bridge(bridge::Bridge),
    Check(whole::Check),
    Backup(whole::Backup),
    Compact(whole::Compact),
    Export(whole::Export),
    Import(whole::Import),
    Upgrade(whole::Upgrade),
    Completions(manual::Completions),
    ManPages(manual::ManPages),
}

impl Cli {
    fn run(self) -> Result<ExitCode> {
        let has_jobs = match &self.command {
            Command::Runs(runs) => runs.has_jobs(),
            command => matches!(command, Command::Work(_)),
        };
        if has_jobs && std::process::id() == 1 {
            return process::init::run_as_a_child();
        }
        let location = &self.location;
        let store = || location.open();
        match self.command {
            Command::Enqueue(command) => command.run(&store()?),
            Command::Dequeue(command) => match command.run(&store()?, location)? {
                dequeue::Outcome::Done => Ok(()),
                dequeue::Outcome::Empty => return Ok(NOTHING_TO_DEQUEUE.into()),
            },
            Command::Work(command) => command.run(&store()?, location),
            Command::Commit(command) => location.visit(|store| command.run(store)),
            Command::Rollback(command) => location.visit(|store| command.run(store)),
            Command::Extend(command) => location.visit(|store| command.run(store)),
            Command::Show(command) => location.visit(|store| command.run(store)),
            Command::Ls(command) => location.visit(|store| command.run(store)),
            Command::Stats(command) => location.visit(|store| command.run(store)),
            Command::Peek(command) => location.visit(|store| command.run(store)),
            Command::Claims(command) => location.visit(|store| command.run(store)),
            Command::Config(command) => location.visit(|store| command.run(store)),
            Command::Move(command) => location.visit(|store| command.run(store)),
            Command::Purge(command) => location.visit(|store| command.run(store)),
            Command::Rm(command) => location.visit(|store| command.run(store)),
            Command::Table(command) => location.visit(|store| command.run(store)),
            Command::Submit(command) => command.run(&store()?),
            Command::Step(command) => return command.run(),
            Command::Runs(command) => return command.run(location),
            Command::Schedule(command) => location.visit(|store| command.run(store)),
            Command::Workers(command) => location.visit(|store| command.run(store)),
            #[cfg(feature = "web")]
            Command::Web(command) => command.run(&location.open_creating(Create::WhenNeeded)?),
            Command::Serve(command) => {
                let store = location.open_creating(command.creates())?;
                command.run(&store)
            }
            Command::Mount(command) => command.run(&store()?),
            #[cfg(feature = "bridge")]
            Command::Bridge(command) => command.run(&store()?),
            Command::Check(command) => command.run(location),
            Command::Backup(command) => command.run(location),
            Command::Compact(command) => command.run(location),
            Command::Export(command) => command.run(location),
            Command::Import(command) => command.run(location),
            Command::Upgrade(command) => location.visit(|store| command.run(store)),
            Command::Completions(command) => command.run(),
            Command::ManPages(command) => command.run(),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

fn without_passwords(error: clap::Error) -> clap::Error {
    let said = error.to_string();
    match hide_passwords(&said, std::env::args_os()) {
        hidden if hidden == said => error,
        hidden => clap::Error::raw(error.kind(), hidden.trim_start_matches("error: ")),
    }
}

/// Runs `lq`. Public only so that the binary can call it.
pub fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == process::keeper::ROLE) {
        // Its usual end is an error: the socket has closed.
        return process::keeper::keep().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let cli = Cli::try_parse().unwrap_or_else(|error| without_passwords(error).exit());
    cli.run().unwrap_or_else(|error| {
        terminal::note(hide_passwords(&error.to_string(), std::env::args_os()));
        match error.kind() {
            ErrorKind::Busy
            | ErrorKind::Full
            | ErrorKind::Conflict
            | ErrorKind::Timeout
            | ErrorKind::Disconnected => TRY_AGAIN.into(),
            _ => ExitCode::FAILURE,
        }
    })
}
