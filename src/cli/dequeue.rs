//! `lq dequeue`.
//!
//! A message is consumed only once its body has been written and flushed. If that fails it goes
//! back with no attempt counted, since the fault was not the message's.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;

use super::Location;
use super::args::{FilterFlags, misuse, parse_positive, parse_wait};
use super::json::write_json;
use super::message::MessageRow;
use super::outage::{DurableClaims, persist};
use super::outbox::Outbox;
use super::output::write_line;
use super::signals::{Latch, stop_on_signal};
use super::terminal::{Progress, note};
use crate::error::IoContext;
use crate::runtime::Terms;
use crate::types::Stop;
use crate::{Error, ErrorKind, FOREVER, Message, Result, Store, Transaction};

/// With `--all`, messages share a commit, up to these bounds on what a crash can make us repeat.
const MESSAGES_PER_COMMIT: u64 = 256;
const TIME_PER_COMMIT: Duration = Duration::from_millis(50);

/// Take the next message and print its body
#[derive(Args)]
#[command(after_help = "\
Exits with 3 if there was nothing to take.

Example:
  seq 5 | lq enqueue jobs --lines
  lq dequeue jobs --wait 5s
  lq dequeue jobs --all --into out/")]
pub struct Dequeue {
    /// The queue, or several in order of preference
    #[arg(value_name = "QUEUE", required = true)]
    queues: Vec<String>,
    /// Wait this long, or "forever", whenever there is nothing to take
    #[arg(long, value_name = "DURATION", value_parser = parse_wait)]
    wait: Option<Duration>,
    /// Give up the claim after this long [default: the queue's; with --hold, else 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive)]
    lease: Option<Duration>,
    #[command(flatten)]
    filter: FilterFlags,
    /// Take up to N messages together [default: 1, or --at-least]
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// Take none unless there are N
    #[arg(long, value_name = "N", default_value = "1", hide_default_value = true)]
    at_least: NonZeroUsize,
    /// Take one message from each QUEUE, all with the same value for this tag
    #[arg(long, value_name = "TAG")]
    #[arg(conflicts_with_all = ["limit", "at_least", "exact", "prefixes", "id"])]
    join: Option<String>,
    /// Go on until there is nothing to take
    #[arg(long, conflicts_with_all = ["limit", "id"])]
    all: bool,
    /// Go on for ever, taking messages as they come
    #[arg(long, conflicts_with_all = ["limit", "wait", "id"])]
    watch: bool,

    /// End each body with a newline, if it has none
    #[arg(long, help_heading = "Output")]
    lines: bool,
    /// Print each whole message as one line of JSON
    #[arg(long, conflicts_with = "lines", help_heading = "Output")]
    json: bool,
    /// Write each body to a file in DIR, named by its tag `name` or else its id
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    #[arg(conflicts_with_all = ["lines", "json"])]
    into: Option<PathBuf>,
    /// Write to FILE, and print a receipt for `lq commit` or `lq rollback` in place of committing
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    #[arg(conflicts_with_all = ["all", "watch", "into"])]
    hold: Option<PathBuf>,
}

impl Dequeue {
    pub fn run(self, store: &Store, location: &Location) -> Result<Outcome> {
        if self.join.is_some() && self.queues.len() < 2 {
            misuse("dequeue", "--join needs several queues");
        }
        if self.limit.is_some_and(|limit| limit < self.at_least) {
            misuse("dequeue", "--at-least cannot be more than --limit");
        }
        let sync = !location.no_sync;
        match &self.hold {
            Some(file) => self.hold(store, file),
            None => self.consume(store, self.open_sink(sync)?),
        }
    }

    fn consume(&self, store: &Store, mut sink: Sink) -> Result<Outcome> {
        let repeats = self.all || self.watch;
        let stop = (repeats || self.into.is_some()).then(|| stop_on_signal(store)).transpose()?;
        let shares_the_screen = self.into.is_none() && io::stdout().is_terminal();
        let progress = match repeats && !shares_the_screen {
            true => Progress::counting("dequeued", None),
            false => Progress::default(),
        };
        if let Some(stop) = stop.as_ref().filter(|_| self.watch && store.backend().is_remote()) {
            return self.watch_remote(store, sink, stop, &progress);
        }
        let mut outcome = Outcome::Empty;
        loop {
            let mut txn = store.begin();
            let delivered = (stop.iter().try_for_each(Latch::check))
                .and_then(|()| self.deliver(&mut txn, &mut sink, repeats));
            let count = match delivered {
                Ok(0) => return Ok(outcome),
                Ok(count) => count,
                Err(error) if self.watch && error.kind() == ErrorKind::Interrupted => {
                    return Ok(Outcome::Done);
                }
                Err(error) => return Err(give_back(txn, error)),
            };
            txn.commit()?;
            progress.advance(count);
            outcome = Outcome::Done;
            if !repeats {
                return Ok(outcome);
            }
        }
    }

    /// Holds each message by a receipt, so that an outage does not deliver it twice.
    fn watch_remote(
        &self,
        store: &Store,
        mut sink: Sink,
        stop: &Latch,
        progress: &Progress,
    ) -> Result<Outcome> {
        let mut deliver = || {
            let mut txn = store.begin();
            stop.check()?;
            let lease = Terms::for_a_message(self.lease).lease_in(store, &self.queues)?;
            let messages = self.claim(&mut txn, FOREVER, lease)?;
            let (claims, count) = (DurableClaims::new(txn, stop)?, messages.len() as u64);
            messages.into_iter().try_for_each(|message| sink.write(message))?;
            sink.flush()?;
            claims.settle(Transaction::commit).map(|()| progress.advance(count))
        };
        loop {
            match persist(store, stop, &mut deliver) {
                Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(Outcome::Done),
                Err(error) if error.kind() == ErrorKind::Lost => note(error),
                delivered => delivered?,
            }
        }
    }

    /// Claims, writes and flushes one commit's worth of messages, and says how many.
    fn deliver(&self, txn: &mut Transaction, sink: &mut Sink, repeats: bool) -> Result<u64> {
        let mut messages = self.claim(txn, self.wait(), self.lease)?;
        let (began, mut count) = (Instant::now(), 0);
        while !messages.is_empty() {
            for message in messages.drain(..) {
                sink.write(message)?;
                count += 1;
            }
            // Files cannot be taken back, so a failure with one must not undo those before it.
            let may_share = repeats && self.into.is_none();
            if may_share && count < MESSAGES_PER_COMMIT && began.elapsed() < TIME_PER_COMMIT {
                messages = self.claim(txn, Duration::ZERO, self.lease)?;
            }
        }
        if count > 0 {
            sink.flush()?;
        }
        Ok(count)
    }

    fn hold(&self, store: &Store, path: &Path) -> Result<Outcome> {
        let mut txn = store.begin();
        let messages = self.claim(&mut txn, self.wait(), self.lease)?;
        if messages.is_empty() {
            return Ok(Outcome::Empty);
        }
        // Nothing is consumed yet, so the file need not survive a power cut.
        let written =
            self.stream(File::create(path), format!("{path:?}"), false).and_then(|mut sink| {
                messages.into_iter().try_for_each(|message| sink.write(message))?;
                sink.flush()
            });
        if let Err(error) = written {
            return Err(give_back(txn, error));
        }
        let receipt = txn.detach()?;
        match writeln!(io::stdout(), "{receipt}").cannot("print the receipt") {
            Ok(()) => Ok(Outcome::Done),
            Err(error) => Err(give_back(store.resume(receipt)?, error)),
        }
    }

    fn wait(&self) -> Duration {
        if self.watch { FOREVER } else { self.wait.unwrap_or_default() }
    }

    fn claim(
        &self,
        txn: &mut Transaction,
        wait: Duration,
        lease: Option<Duration>,
    ) -> Result<Vec<Message>> {
        let mut options = self.filter.to_options();
        options.wait(wait);
        if let Some(lease) = lease {
            options.lease(lease);
        }
        let queues: Vec<&str> = self.queues.iter().map(String::as_str).collect();
        let limit = self.limit.unwrap_or(self.at_least);
        match &self.join {
            Some(tag) => txn.join(&queues, tag, &options).map(Option::unwrap_or_default),
            None => txn.dequeue_batch(
                &queues,
                (self.at_least.get(), limit.get()),
                &options,
                Stop::NEVER,
            ),
        }
    }

    fn open_sink(&self, sync: bool) -> Result<Sink> {
        let Some(folder) = &self.into else {
            let stdout = io::stdout().as_fd().try_clone_to_owned().map(File::from);
            return self.stream(stdout, "stdout".into(), sync);
        };
        let name = format!("{folder:?}");
        let outbox = Outbox::open(folder, sync).cannot(format_args!("write to {name}"))?;
        Ok(Sink { name, target: Target::Folder(outbox) })
    }

    fn stream(&self, file: io::Result<File>, name: String, sync: bool) -> Result<Sink> {
        let file = file.cannot(format_args!("write to {name}"))?;
        let framing = match self.json {
            true => Framing::Json,
            false if self.lines || file.is_terminal() => Framing::Lines,
            false => Framing::None,
        };
        let sync = sync && file.metadata().is_ok_and(|metadata| metadata.is_file());
        Ok(Sink { name, target: Target::Stream { out: BufWriter::new(file), framing, sync } })
    }
}

pub enum Outcome {
    Done,
    /// There was nothing to take.
    Empty,
}

/// Returns the messages of `txn` as if they had never been claimed, and passes `cause` on.
fn give_back(txn: Transaction, cause: Error) -> Error {
    txn.abandon();
    cause
}

/// Where bodies go.
struct Sink {
    name: String,
    target: Target,
}

enum Target {
    Folder(Outbox),
    Stream { out: BufWriter<File>, framing: Framing, sync: bool },
}

enum Framing {
    None,
    Lines,
    Json,
}

impl Sink {
    fn write(&mut self, message: Message) -> Result<()> {
        match &mut self.target {
            Target::Folder(outbox) => outbox.write(&message),
            Target::Stream { out, framing, .. } => framing.write(out, message),
        }
        .cannot(format_args!("write to {}", self.name))
    }

    fn flush(&mut self) -> Result<()> {
        match &mut self.target {
            Target::Folder(outbox) => outbox.sync(),
            Target::Stream { out, sync: false, .. } => out.flush(),
            Target::Stream { out, .. } => out.flush().and_then(|()| out.get_ref().sync_data()),
        }
        .cannot(format_args!("write to {}", self.name))
    }
}

impl Framing {
    fn write(&self, out: &mut impl Write, message: Message) -> io::Result<()> {
        match self {
            Self::None => out.write_all(&message.body),
            Self::Lines => write_line(out, &message.body),
            Self::Json => write_json(out, &MessageRow::from(message)),
        }
    }
}
