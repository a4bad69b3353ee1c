//! `lq schedule`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};

use super::args::parse_positive;
use super::command::{COMMAND, CommandFlags};
use super::json::Described;
use super::output::{Cell, Format, Row, cell, optional_cell, print};
use super::runs::flags::{RunFlags, json};
use super::signals::stop_on_signal_or_hang_up;
use super::terminal::note;
use super::text;
use crate::runtime::{Logger, Runtime, RuntimeOptions};
use crate::worker::Housekeeper;
use crate::{Error, Missed, Overlap, Result, Schedule, ScheduleInfo, Store};

/// Start runs, submit commands and enqueue messages at set times
#[derive(Args)]
#[command(after_help = "\
Any worker fires the schedules, and so do `lq serve` and `lq schedule run`.

Example:
  lq schedule add nightly --cron '0 3 * * *' --tz Europe/Berlin --start report
  lq schedule ls")]
pub struct Schedules {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    Add(Box<Add>),
    /// List the schedules, with their last and next times
    #[command(after_help = "Example:\n  lq schedule ls --json")]
    Ls(Format),
    /// Delete a schedule. The runs that it has started go on
    #[command(after_help = example("rm"))]
    Rm(Named),
    /// Keep a schedule from firing
    #[command(after_help = example("pause"))]
    Pause(Named),
    /// Let a schedule fire again, from its next time on
    #[command(after_help = example("resume"))]
    Resume(Named),
    /// Fire a schedule now, and print the id of the run or the message
    #[command(after_help = example("trigger"))]
    Trigger(Named),
    /// Fire the schedules until a signal comes, where no worker does
    #[command(after_help = "\
Example:
  lq schedule add tick --every 100ms --enqueue beats
  lq schedule run &
  lq dequeue beats --wait 10s
  kill $!; wait")]
    Run,
}

fn example(verb: &str) -> String {
    format!(
        "Example:\n  lq schedule add tick --every 5m --enqueue beats\n  lq schedule {verb} tick"
    )
}

#[derive(Args)]
struct Named {
    /// The schedule
    name: String,
}

/// Add a schedule, or replace the one of that name
#[derive(Args)]
#[command(group = ArgGroup::new("when").required(true), group = ArgGroup::new("what").required(true))]
#[command(after_help = "\
Example:
  lq schedule add nightly --cron '0 3 * * *' --tz Europe/Berlin --start report
  lq schedule add tick --every 5m --enqueue heartbeats --body ping
  lq schedule add backup --cron @daily --timeout 1h -- tar -czf notes.tgz notes")]
struct Add {
    /// Its name
    name: String,
    /// Fire at the times of this crontab line, such as '0 3 * * mon-fri' or @daily
    #[arg(long, value_name = "LINE", group = "when")]
    cron: Option<String>,
    /// The zone of those times, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", conflicts_with = "every")]
    tz: Option<String>,
    /// Fire this often
    #[arg(long, value_name = "DURATION", value_parser = parse_positive, group = "when")]
    every: Option<Duration>,
    /// Start a run of this workflow or task
    #[arg(long, value_name = "WORKFLOW", group = "what")]
    start: Option<String>,
    /// The run's input, or - for stdin
    #[arg(long, value_name = "JSON", conflicts_with_all = ["enqueue", "command"], allow_negative_numbers = true)]
    input: Option<String>,
    /// Enqueue a message on this queue
    #[arg(long, value_name = "QUEUE", group = "what")]
    enqueue: Option<String>,
    /// The message's body [default: empty]
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["start", "command"])]
    body: Option<OsString>,
    /// For the times that passed with nobody there to fire them: one, all or none
    #[arg(long, value_name = "HOW_MANY", default_value = "one")]
    missed: Missed,
    /// At a time when the last run is unfinished: allow or skip
    #[arg(long, value_name = "WHAT", default_value = "allow")]
    overlap: Overlap,
    /// Submit this command, for `lq runs work`
    #[arg(last = true, group = "what")]
    command: Vec<OsString>,
    #[command(flatten)]
    command_flags: CommandFlags,
    #[command(flatten)]
    flags: RunFlags,
}

impl Schedules {
    pub fn run(self, store: &Store) -> Result<()> {
        match self.verb {
            Verb::Add(add) => add.run(store),
            Verb::Ls(format) => {
                format.list(store.schedules()?.into_iter().map(|it| Ok(Described(it))))
            }
            Verb::Rm(Named { name }) => store.remove_schedule(&name),
            Verb::Pause(Named { name }) => store.pause_schedule(&name),
            Verb::Resume(Named { name }) => store.resume_schedule(&name),
            Verb::Trigger(Named { name }) => {
                let id = store.trigger_schedule(&name)?;
                print(|out| writeln!(out, "{id}"))
            }
            Verb::Run => {
                store.require_extensible("schedules")?;
                store.backend().check_can_claim()?;
                let stop = stop_on_signal_or_hang_up()?;
                let _firing = start_firing(store, |line| note(line))?;
                stop.wait()
            }
        }
    }
}

/// Fires schedules and deadlines, and prunes, for as long as what this gives is kept.
pub fn start_firing(store: &Store, log: fn(&str)) -> Result<Housekeeper> {
    let options = RuntimeOptions { log: Logger(Arc::new(log)), ..Default::default() };
    Housekeeper::start(&Runtime::for_worker(store, options), None)
}

impl Add {
    fn run(self, store: &Store) -> Result<()> {
        let mut schedule = Schedule::new();
        schedule.missed(self.missed).overlap(self.overlap);
        self.cron.map(|line| schedule.cron(line));
        self.tz.map(|zone| schedule.tz(zone));
        self.every.map(|interval| schedule.every(interval));
        if !self.command.is_empty() {
            let input = self.command_flags.to_spec(&self.command)?.to_value();
            schedule.start(COMMAND, &input, &self.flags.to_options());
        } else if self.command_flags != CommandFlags::default() {
            return Err(Error::invalid(
                "--dir, --env, --timeout, --retries, --backoff and --no-repeat go with a command",
            ));
        } else if let Some(workflow) = self.start {
            schedule.start(workflow, &json(self.input)?, &self.flags.to_options());
        } else if self.flags != RunFlags::default() {
            return Err(Error::invalid(
                "--queue, --priority, --group, --tag and --deadline go with --start or a command",
            ));
        }
        self.enqueue.map(|queue| schedule.enqueue(queue, self.body.unwrap_or_default().into_vec()));
        store.add_schedule(&self.name, &schedule)
    }
}

impl Row for Described<ScheduleInfo> {
    const HEADINGS: &[&str] = &["NAME", "WHEN", "WHAT", "LAST", "NEXT"];

    fn cells(&self) -> Vec<Cell<'_>> {
        let Self(it) = self;
        let every = it.every.map(|interval| format!("every {}", text::exactly(interval)));
        let when = Vec::from_iter([it.cron.clone(), it.tz.clone(), every].into_iter().flatten());
        let what = match it.workflow.as_deref() {
            Some(COMMAND) => format!("$ {}", it.input),
            Some(name) => format!("start {name}"),
            None => format!("enqueue {}", it.queue),
        };
        let next = it.next_at.map_or("paused".into(), text::time);
        vec![
            cell(&it.name),
            cell(when.join(" ")),
            cell(what),
            optional_cell(it.last_at.map(text::time)),
            cell(next),
        ]
    }
}
