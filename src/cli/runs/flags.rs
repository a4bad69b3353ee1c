//! The flags that say where a run goes, and which runs are meant.

use std::time::{Duration, SystemTime};

use clap::Args;

use crate::cli::args::{Tag, parse_positive, parse_tag};
use crate::cli::input::{Source, UTF8_BOM};
use crate::types::{parse_duration, parse_time};
use crate::{Error, Result, RunFilter, RunOptions, RunState, Tags, Value};

// The options of a new run that a schedule can give it too.
#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Run")]
pub struct RunFlags {
    /// Its queue [default: default]
    #[arg(long)]
    queue: Option<String>,
    /// Higher is taken first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Keep it in order with the other runs of this group
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Add a tag (repeatable)
    #[arg(long = "tag", value_name = "KEY=VALUE", value_parser = parse_tag)]
    tags: Vec<Tag>,
    /// Cancel it unless it has finished this long after it was due
    #[arg(long, value_name = "DURATION", value_parser = parse_positive)]
    deadline: Option<Duration>,
}

impl RunFlags {
    pub fn to_options(&self) -> RunOptions {
        RunOptions {
            queue: self.queue.clone(),
            priority: self.priority.unwrap_or(0),
            group: self.group.clone(),
            tags: self.tags.iter().cloned().collect(),
            deadline: self.deadline,
            ..RunOptions::new()
        }
    }
}

// When a new run may begin.
#[derive(Args)]
#[command(next_help_heading = "Run")]
pub struct StartFlags {
    /// Keep it from beginning for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// Keep it from beginning before this time, such as 2030-01-31T09:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "delay")]
    at: Option<SystemTime>,
}

impl StartFlags {
    pub fn over(&self, options: RunOptions) -> RunOptions {
        RunOptions { delay: self.delay.unwrap_or_default(), at: self.at, ..options }
    }
}

// Conditions on a run, all of which must hold.
#[derive(Args, Default, PartialEq)]
pub struct Conditions {
    /// Only those that are ready, running, waiting, blocked, done, failed or cancelled
    #[arg(long)]
    state: Option<RunState>,
    /// Only those of this workflow or task
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Only those that wait for this signal
    #[arg(long, value_name = "NAME")]
    signal: Option<String>,
    /// Only those in this queue
    #[arg(long)]
    queue: Option<String>,
    /// Only those with exactly this tag (repeatable)
    #[arg(long = "match", value_name = "KEY=VALUE", value_parser = parse_tag)]
    tags: Vec<Tag>,
    /// Only those started within this long, or since a time such as 2030-01-31T09:00:00Z
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<SystemTime>,
}

impl Conditions {
    /// Whether the runs are given by their ids. They must be given in one way.
    pub fn yield_to_ids(&self, has_ids: bool) -> Result<bool> {
        match (has_ids, *self == Self::default()) {
            (true, false) => Err(Error::invalid("give a run's id or conditions, not both")),
            (false, true) => {
                Err(Error::invalid("give a run's id, or conditions such as --workflow NAME"))
            }
            _ => Ok(has_ids),
        }
    }

    pub fn to_filter(&self) -> Result<RunFilter> {
        Ok(RunFilter {
            state: self.state,
            workflow: self.workflow.clone(),
            signal: self.signal.clone(),
            queue: self.queue.clone(),
            tags: tags_of_a_run(&self.tags)?,
            since: self.since,
            newest_first: false,
        })
    }
}

pub fn tags_of_a_run(wanted: &[Tag]) -> Result<Tags> {
    let tags: Tags = wanted.iter().cloned().collect();
    match wanted.iter().find(|(key, value)| tags[key] != *value) {
        Some((key, _)) => {
            Err(Error::invalid(format_args!("no run has two values of the tag {key:?}")))
        }
        None => Ok(tags),
    }
}

pub fn parse_since(text: &str) -> Result<SystemTime> {
    if text.contains('-') {
        return parse_time(text);
    }
    Ok(SystemTime::now().checked_sub(parse_duration(text)?).unwrap_or(SystemTime::UNIX_EPOCH))
}

/// A value given as JSON, or as `-` for stdin.
pub fn json(argument: Option<String>) -> Result<Value> {
    let text = match argument {
        None => return Ok(Value::default()),
        Some(text) if text == "-" => Source::Stdin.read()?,
        Some(text) => text.into_bytes(),
    };
    Ok(Value::json(text.strip_prefix(UTF8_BOM).unwrap_or(&text).trim_ascii()))
}
