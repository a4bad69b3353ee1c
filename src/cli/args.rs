//! The flags and values that several commands share, so that they mean the same in all.

use std::time::{Duration, SystemTime};

use clap::error::ErrorKind as Mistake;
use clap::{Args, CommandFactory};

use crate::types::{parse_duration, parse_time};
use crate::{DequeueOptions, EnqueueOptions, Error, FOREVER, Filter, MessageId, Result};

pub type Tag = (String, String);

// The options of a new message.
#[derive(Args)]
#[command(next_help_heading = "Message")]
pub struct MessageFlags {
    /// Add a tag (repeatable)
    #[arg(long = "tag", value_name = "KEY=VALUE", value_parser = parse_tag)]
    tags: Vec<Tag>,
    /// Higher leaves first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Keep it from being ready for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// Keep it from being ready before this time, such as 2030-01-31T09:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "delay")]
    at: Option<SystemTime>,
    /// Keep it in order with the other messages of this group
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Send it to the dead queue if it is still waiting after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_positive)]
    ttl: Option<Duration>,
    /// Drop it if the queue has seen this key within its dedup_window
    #[arg(long)]
    pub key: Option<String>,
    /// Take the place of the unclaimed message that has this --key, and never be dropped
    #[arg(long, requires = "key")]
    replace: bool,
    /// Wait this long, or "forever", for room in a full queue
    #[arg(long, value_name = "DURATION", value_parser = parse_wait)]
    wait: Option<Duration>,
}

impl MessageFlags {
    /// Lays the flags that were given over `options`.
    pub fn over(&self, mut options: EnqueueOptions) -> EnqueueOptions {
        options.priority(self.priority.unwrap_or(0)).delay(self.delay.unwrap_or_default());
        for (key, value) in &self.tags {
            options.tag(key, value);
        }
        options.replace(self.replace);
        if let Some(time) = self.at {
            options.at(time);
        }
        if let Some(group) = &self.group {
            options.group(group);
        }
        if let Some(ttl) = self.ttl {
            options.ttl(ttl);
        }
        if let Some(key) = &self.key {
            options.key(key.as_bytes());
        }
        if let Some(wait) = self.wait {
            options.wait(wait);
        }
        options
    }

    pub fn has_tag(&self, key: &str) -> bool {
        self.tags.iter().any(|tag| tag.0 == key)
    }
}

// Conditions on a message, all of which must hold.
#[derive(Args)]
pub struct FilterFlags {
    /// Only messages with exactly this tag (repeatable)
    #[arg(long = "match", value_name = "KEY=VALUE", value_parser = parse_tag)]
    exact: Vec<Tag>,
    /// Only messages whose tag KEY starts so (repeatable)
    #[arg(long = "prefix", value_name = "KEY=START", value_parser = parse_tag)]
    prefixes: Vec<Tag>,
    /// Only the message with this id, which must be in the queue
    #[arg(long)]
    id: Option<MessageId>,
}

impl FilterFlags {
    pub fn to_filter(&self) -> Filter {
        let mut filter = Filter { id: self.id, ..Filter::new() };
        self.exact.iter().for_each(|(key, value)| _ = filter.matching(key, value));
        self.prefixes.iter().for_each(|(key, start)| _ = filter.prefix(key, start));
        filter
    }

    pub fn to_options(&self) -> DequeueOptions {
        DequeueOptions::with_filter(self.to_filter())
    }
}

pub fn parse_tag(text: &str) -> Result<Tag> {
    let (key, value) = text
        .split_once('=')
        .ok_or_else(|| Error::invalid("write KEY=VALUE, such as kind=image"))?;
    Ok((key.into(), value.into()))
}

pub fn parse_wait(text: &str) -> Result<Duration> {
    if text.trim().eq_ignore_ascii_case("forever") { Ok(FOREVER) } else { parse_duration(text) }
}

pub fn parse_positive(text: &str) -> Result<Duration> {
    Some(parse_duration(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| Error::invalid("it must be longer than zero"))
}

/// Exits as clap does, for a mistake in the arguments that clap cannot be told to look for.
pub fn misuse(command: &str, message: &str) -> ! {
    let mut lq = super::Cli::command();
    lq.build();
    let command = lq.find_subcommand_mut(command).expect("callers name their own command");
    command.error(Mistake::ArgumentConflict, message).exit()
}
