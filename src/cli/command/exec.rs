//! `lq runs exec`.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;

use super::SCRIPT;
use super::execution::{Executor, Fate};
use super::report::Report;
use super::spec::CommandFlags;
use crate::cli::process::{Slot, shell_status};
use crate::cli::runs::flags::RunFlags;
use crate::cli::signals::cleaning_up;
use crate::cli::terminal::note;
use crate::runtime::outage::is_outage;
use crate::{Error, ErrorKind, FOREVER, Outcome, Result, Store, Taken, Value};

/// A wait for the run that is over sooner is not mentioned.
const A_MOMENT: Duration = Duration::from_secs(2);

/// Run a script here and now, so that the same command resumes it after a kill
#[derive(Args)]
#[command(after_help = "\
The script marks what must not be repeated with `lq step`. The exit status is the script's.

Example:
  echo 'lq step greet -- echo hello' > deploy.sh
  lq runs exec --id deploy-7 -- sh -e deploy.sh")]
pub struct Exec {
    /// The run's id, by which it is resumed [default: a UUID]
    #[arg(long)]
    id: Option<String>,
    /// The script and its arguments, run with no shell
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    flags: RunFlags,
}

impl Exec {
    pub fn run(self, store: &Store) -> Result<ExitCode> {
        store.require_extensible("commands")?;
        let spec = CommandFlags::default().to_spec(&self.command)?;
        // It can be resumed from any directory, and goes on in the one where it began.
        let identity = Some(serde_json::to_vec(&spec.command).expect("words are JSON"));
        let (input, mut options) = (Value { identity, ..spec.to_value() }, self.flags.to_options());
        options.id.clone_from(&self.id);
        store.settle_id(&mut options)?;
        let id = options.id.clone().unwrap_or_default();
        if self.id.is_none() {
            note(format_args!("started the run {id}; give that as --id to resume it"));
        }
        let taken = match store.take_run_with(SCRIPT, &input, &options, A_MOMENT) {
            Err(error) if error.kind() == ErrorKind::Timeout => {
                note(format_args!("{error}; waiting"));
                store.take_existing_run(&id, FOREVER)
            }
            taken => taken,
        };
        let run = match taken? {
            Taken::Owned(run) => run,
            Taken::Finished(outcome) => return Ok(tell_of_its_end(&id, &outcome)),
        };
        let resumable = |how: &str| format!("{how}; the same command resumes run {id:?}");
        let fate = cleaning_up(|stop| {
            let (executor, set_stop) = (Executor { store, stop, is_in_place: true }, || stop.set());
            let fate = executor.execute(run, &mut Slot::in_the_foreground(&set_stop));
            if fate.is_err() && stop.is_set() {
                note(resumable("interrupted"));
            }
            fate
        });
        let explained = |error: Error| match is_outage(store, &error) {
            true => Error::new(ErrorKind::Disconnected, resumable(&error.to_string())),
            false => error,
        };
        match fate.map_err(explained)? {
            Fate::Ended(report) => Ok(exit_code(&report)),
            Fate::Died(how) => Err(Error::new(ErrorKind::Interrupted, resumable(&how))),
            Fate::Parked => unreachable!("only a worker parks a run"),
        }
    }
}

fn tell_of_its_end(id: &str, outcome: &Outcome) -> ExitCode {
    let report = Report::read(outcome.value());
    match outcome {
        Outcome::Done(_) => {
            note(format_args!("run {id:?} has finished already; `lq runs logs` has its output"))
        }
        Outcome::Failed(_) => {
            note(format_args!(
                "run {id:?} has failed, with {}; `lq runs retry` lets it go on",
                report.cause()
            ));
        }
    }
    exit_code(&report)
}

fn exit_code(report: &Report) -> ExitCode {
    report.status().map_or(ExitCode::FAILURE, |status| shell_status(status).into())
}
