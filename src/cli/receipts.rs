//! `lq commit`, `rollback`, `extend` and `show`: what can be done with the receipt of `--hold`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args};

use super::args::{MessageFlags, parse_positive};
use super::input::Source;
use super::message::MessageRow;
use super::output::Format;
use crate::types::limits::check_users_queue;
use crate::types::parse_duration;
use crate::{EnqueueOptions, Message, Receipt, ReleaseOptions, Result, Store, Tags, Transaction};

/// Consume the messages that a receipt holds, and with --to, enqueue a result as well
#[derive(Args)]
#[command(group(ArgGroup::new("result")
    .args(["file", "tags", "priority", "delay", "at", "group", "ttl", "key", "replace", "wait"])
    .multiple(true)
    .requires("to")))]
#[command(after_help = "\
Example:
  echo hello | lq enqueue jobs
  receipt=$(lq dequeue jobs --hold job.txt)
  tr a-z A-Z < job.txt > result.txt
  lq commit \"$receipt\" --to results result.txt")]
pub struct Commit {
    /// What `lq dequeue --hold` printed
    receipt: Receipt,
    /// Enqueue FILE here in the same transaction, with the tags that the held messages share
    #[arg(long, value_name = "QUEUE")]
    to: Option<String>,
    /// The result [default: stdin]
    file: Option<PathBuf>,
    #[command(flatten)]
    message: MessageFlags,
}

impl Commit {
    pub fn run(self, store: &Store) -> Result<()> {
        let Some(queue) = &self.to else { return store.resume(self.receipt)?.commit() };
        check_users_queue(queue)?;
        let body = Source::new(self.file.as_deref()).read()?;
        let (txn, _) = try_resumed(store, self.receipt, |txn| {
            let mut options = EnqueueOptions::new();
            options.inherit_tags(&shared_tags(txn.messages()?));
            txn.enqueue(queue, body, &self.message.over(options))
        })?;
        txn.commit()
    }
}

fn shared_tags(messages: Vec<Message>) -> Tags {
    let intersect = |mut shared: Tags, tags: Tags| {
        shared.retain(|key, value| tags.get(key) == Some(value));
        shared
    };
    messages.into_iter().map(|message| message.tags).reduce(intersect).unwrap_or_default()
}

/// Give back the messages that a receipt holds, counting an attempt
#[derive(Args)]
#[command(after_help = "\
Example:
  echo hello | lq enqueue jobs
  receipt=$(lq dequeue jobs --hold job.txt)
  lq rollback \"$receipt\" --delay 5m")]
pub struct Rollback {
    /// What `lq dequeue --hold` printed
    receipt: Receipt,
    /// Keep them back for this long [default: the queue's backoff]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    delay: Option<Duration>,
}

impl Rollback {
    pub fn run(self, store: &Store) -> Result<()> {
        let mut options = ReleaseOptions::new();
        if let Some(delay) = self.delay {
            options.delay(delay);
        }
        store.resume(self.receipt)?.rollback_with(&options)
    }
}

/// Restart the lease of a receipt
#[derive(Args)]
#[command(after_help = "\
Example:
  echo hello | lq enqueue jobs
  receipt=$(lq dequeue jobs --hold job.txt --lease 1m)
  lq extend \"$receipt\" --lease 2h")]
pub struct Extend {
    /// What `lq dequeue --hold` printed
    receipt: Receipt,
    /// How long from now [default: as long as before]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive)]
    lease: Option<Duration>,
}

impl Extend {
    pub fn run(self, store: &Store) -> Result<()> {
        let (txn, ()) = try_resumed(store, self.receipt, |txn| txn.extend(self.lease))?;
        txn.detach().map(drop)
    }
}

/// List the messages that a receipt holds
#[derive(Args)]
#[command(after_help = "\
Example:
  echo hello | lq enqueue jobs --tag kind=greeting
  receipt=$(lq dequeue jobs --hold job.txt)
  lq show \"$receipt\" --json")]
pub struct Show {
    /// What `lq dequeue --hold` printed
    receipt: Receipt,
    #[command(flatten)]
    format: Format,
}

impl Show {
    pub fn run(self, store: &Store) -> Result<()> {
        let (txn, messages) = try_resumed(store, self.receipt, |txn| txn.messages())?;
        txn.detach()?;
        self.format.list(messages.into_iter().map(MessageRow::from).map(Ok))
    }
}

/// Resumes `receipt` and tries `step`. If that fails the receipt stays as it was, where merely
/// dropping the transaction would roll it back.
fn try_resumed<T>(
    store: &Store,
    receipt: Receipt,
    step: impl FnOnce(&mut Transaction) -> Result<T>,
) -> Result<(Transaction, T)> {
    let mut txn = store.resume(receipt)?;
    match step(&mut txn) {
        Ok(answer) => Ok((txn, answer)),
        Err(error) => txn.detach().and(Err(error)),
    }
}
