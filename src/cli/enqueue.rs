//! `lq enqueue`. All of its input is committed, or none. `inbox` has `--watch`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use globset::{Glob, GlobMatcher};

use super::args::{MessageFlags, misuse};
use super::inbox::{FileRules, Inbox};
use super::input::{Separator, Source, name_of};
use super::output::print;
use super::terminal::{Progress, note};
use crate::tree::NAME_TAG;
use crate::types::limits::{MAX_BODY_BYTES, MAX_TRANSACTION_BYTES, check_size, check_users_queue};
use crate::types::parse_duration;
use crate::{EnqueueOptions, Error, FOREVER, Result, Store};

/// Add files, stdin or lines to a queue, all in one transaction
#[derive(Args)]
#[command(after_help = "\
Example:
  echo 'resize 7' | lq enqueue jobs --tag kind=image --priority 5
  seq 100 | lq enqueue numbers --lines")]
pub struct Enqueue {
    /// The queue, which exists from its first use
    queue: String,
    /// Each becomes a message, with its name as the tag `name` [default: stdin]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Make a message of each line that is not blank
    #[arg(long, conflicts_with = "key")]
    lines: bool,
    /// Make a message of each name that ends in a NUL, as from `find -print0`
    #[arg(long, short = '0', conflicts_with_all = ["key", "lines", "watch"])]
    null: bool,
    /// Print each message's id, unless it was dropped as a duplicate
    #[arg(long, conflicts_with = "watch")]
    print_id: bool,
    /// Keep taking the files that appear in DIR, and remove each once it is enqueued
    #[arg(long, value_name = "DIR", conflicts_with_all = ["files", "lines", "key"])]
    watch: Option<PathBuf>,
    /// With --watch, leave the files whose names match, such as '*.part' (repeatable)
    #[arg(long, value_name = "GLOB", value_parser = parse_glob)]
    #[arg(requires = "watch", conflicts_with_all = ["files", "lines", "key"])]
    ignore: Vec<GlobMatcher>,
    /// With --watch, take a file only once it has been unchanged for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    #[arg(requires = "watch", conflicts_with_all = ["files", "lines", "key"])]
    settle: Option<Duration>,
    #[command(flatten)]
    message: MessageFlags,
}

impl Enqueue {
    pub fn run(self, store: &Store) -> Result<()> {
        if self.message.key.is_some() && self.files.len() > 1 {
            misuse("enqueue", "--key names one message, and would drop every file but the first");
        }
        check_users_queue(&self.queue)?;
        match &self.watch {
            Some(folder) => self.watch(store, folder),
            None => self.enqueue_all(store),
        }
    }

    fn watch(&self, store: &Store, folder: &Path) -> Result<()> {
        let mut patient = EnqueueOptions::new();
        patient.wait(FOREVER);
        // Flags that no file could satisfy should fail now, in a transaction that is thrown away.
        let specimen = self.options_for(Source::File(NAME_TAG.as_ref()), &patient)?;
        store.begin().enqueue(&self.queue, "", &specimen)?;
        let options_for = |path: &Path| self.options_for(Source::File(path), &patient);
        let rules = FileRules { ignore: &self.ignore, settle: self.settle };
        Inbox::open(store, folder, &self.queue, rules, &options_for)?.watch()
    }

    fn enqueue_all(&self, store: &Store) -> Result<()> {
        let mut sources: Vec<_> = self.files.iter().map(|path| Source::new(Some(path))).collect();
        if sources.is_empty() {
            sources.push(Source::Stdin);
        }
        self.check_sizes()?;
        let separator = Separator::chosen(self.lines, self.null);
        let total = separator.is_none().then_some(sources.len() as u64);
        let is_typed = sources.iter().any(|source| source.is_typed());
        let progress =
            if is_typed { Progress::default() } else { Progress::counting("read", total) };

        let (mut txn, mut ids) = (store.begin(), Vec::new());
        for source in sources {
            let options = self.options_for(source, &EnqueueOptions::new())?;
            let mut add = |body: &[u8]| {
                ids.push(txn.enqueue(&self.queue, body, &options)?);
                progress.advance(1);
                Ok(())
            };
            match separator {
                Some(separator) => source.each_item(separator, add),
                None => add(&source.read()?),
            }?;
        }
        let committed = txn.commit_and_report()?;
        drop(progress);
        if !self.print_id {
            return Ok(());
        }
        // A key names one message.
        if self.message.key.is_some() && !committed.duplicates()?.is_empty() {
            note("dropped as a duplicate: the queue has seen this key");
            return Ok(());
        }
        print(|out| ids.iter().try_for_each(|id| writeln!(out, "{id}")))
    }

    /// Refuses files that cannot fit before any is read. Reading reports all other trouble.
    fn check_sizes(&self) -> Result<()> {
        let mut total = 0usize;
        for path in &self.files {
            let size = path.metadata().map_or(0, |metadata| metadata.len());
            let size = usize::try_from(size).unwrap_or(usize::MAX);
            if !self.lines && !self.null {
                check_size(&format!("{path:?}"), size, MAX_BODY_BYTES, "bytes")?;
            }
            total = total.saturating_add(size);
        }
        check_size("the transaction", total, MAX_TRANSACTION_BYTES, "bytes")
    }

    fn options_for(&self, source: Source, defaults: &EnqueueOptions) -> Result<EnqueueOptions> {
        let mut options = self.message.over(defaults.clone());
        if let Source::File(path) = source
            && !self.message.has_tag(NAME_TAG)
        {
            options.tag(NAME_TAG, name_of(path)?);
        }
        Ok(options)
    }
}

fn parse_glob(text: &str) -> Result<GlobMatcher> {
    if text.is_empty() || text.contains('/') {
        return Err(Error::invalid(
            "it must match a file's name, with no folder, such as '*.part'",
        ));
    }
    Ok(Glob::new(text).map_err(|mistake| Error::invalid(mistake.kind()))?.compile_matcher())
}
