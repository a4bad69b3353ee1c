//! `lq submit`.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use clap::Args;

use super::COMMAND;
use super::spec::{CommandFlags, Spec, Word};
use crate::cli::input::{Separator, Source};
use crate::cli::output::print;
use crate::cli::runs::flags::{RunFlags, StartFlags};
use crate::cli::terminal::note;
use crate::journal::atomically;
use crate::types::limits::{MAX_TRANSACTION_BYTES, check_size};
use crate::{Result, Store, Value};

const PLACEHOLDER: &[u8] = b"{}";
const MAX_BATCH: usize = 100_000;

/// Queue a command for `lq runs work`, and print the id of its run
#[derive(Args)]
#[command(after_help = "\
In a batch, each {} is replaced by the line or the name. If there is none, that is the last argument. \
A batch is one transaction, of up to 100,000 commands.

Example:
  id=$(lq submit --timeout 1h --retries 2 -- mkdir -p out)
  seq 3 | lq submit --lines --after \"$id\" --tag batch=b1 -- touch out/{}.txt
  lq runs work --jobs 2 --until-idle
  lq runs wait --match batch=b1")]
pub struct Submit {
    /// The run's id, or for a batch ID:1, ID:2 and so on. Submitting it again does nothing [default: a UUID]
    #[arg(long)]
    id: Option<String>,
    /// Begin once this run has succeeded, and be cancelled if it does not (repeatable)
    #[arg(long, value_name = "ID")]
    after: Vec<String>,
    /// Submit it once for each line of stdin that is not blank
    #[arg(long)]
    lines: bool,
    /// Submit it once for each name on stdin that ends in a NUL, as from `find -print0`
    #[arg(long, short = '0', conflicts_with = "lines")]
    null: bool,
    /// The command and its arguments, run with no shell
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    command_flags: CommandFlags,
    #[command(flatten)]
    run_flags: RunFlags,
    #[command(flatten)]
    start_flags: StartFlags,
}

impl Submit {
    pub fn run(self, store: &Store) -> Result<()> {
        store.require_extensible("commands")?;
        let mut options = self.start_flags.over(self.run_flags.to_options());
        options.check()?;
        self.after.iter().try_for_each(|id| store.run_info(id).map(drop))?;
        let mut spec = self.command_flags.to_spec(&self.command)?;
        spec.after.clone_from(&self.after);
        let separator = Separator::chosen(self.lines, self.null);
        let inputs =
            separator.map_or_else(|| Ok(vec![spec.to_value()]), |it| read_batch(&spec, it))?;
        let ids: Vec<String> = atomically(store, |txn| {
            let start = |(input, number): (&Value, u64)| {
                let numbered =
                    |id: &String| separator.map_or(id.clone(), |_| format!("{id}:{number}"));
                options.id = self.id.as_ref().map(numbered);
                txn.start_with(COMMAND, input, &options)
            };
            inputs.iter().zip(1..).map(start).collect()
        })?;
        if ids.is_empty() {
            note("stdin had nothing to submit");
        }
        print(|out| ids.iter().try_for_each(|id| writeln!(out, "{id}")))
    }
}

fn read_batch(template: &Spec, separator: Separator) -> Result<Vec<Value>> {
    let (mut spec, mut inputs, mut bytes) = (template.clone(), Vec::new(), 0);
    let mut words = Vec::from_iter(template.command.iter().map(|word| split(word.0.as_bytes())));
    if words.iter().all(|pieces| pieces.len() == 1) {
        words.push(split(PLACEHOLDER));
    }
    Source::Stdin.each_item(separator, |item| {
        check_size("the batch", inputs.len() + 1, MAX_BATCH, "commands")?;
        spec.command =
            words.iter().map(|pieces| Word(OsString::from_vec(pieces.join(item)))).collect();
        let input = spec.to_value();
        bytes += input.bytes.len();
        inputs.push(input);
        check_size("the transaction", bytes, MAX_TRANSACTION_BYTES, "bytes")
    })?;
    Ok(inputs)
}

/// What lies between the placeholders.
fn split(mut word: &[u8]) -> Vec<&[u8]> {
    let mut pieces = Vec::new();
    while let Some(at) = word.windows(PLACEHOLDER.len()).position(|it| it == PLACEHOLDER) {
        pieces.push(&word[..at]);
        word = &word[at + PLACEHOLDER.len()..];
    }
    pieces.push(word);
    pieces
}
