//! `lq runs logs`.

use std::io::{self, IsTerminal};

use clap::Args;

use super::events::pages;
use crate::cli::command::RESTART_EVENT;
use crate::cli::process::Stream;
use crate::cli::terminal::note;
use crate::cli::text;
use crate::error::IoContext;
use crate::{Result, Store};

/// Print a command's stdout and stderr, each to its like
#[derive(Args)]
#[command(after_help = "\
Example:
  id=$(lq submit -- echo hello)
  lq runs work --until-idle
  lq runs logs \"$id\"")]
pub struct Logs {
    /// The run
    id: String,
    /// Go on until the run is over
    #[arg(long, short)]
    follow: bool,
    /// Begin with its first attempt, and not with the latest
    #[arg(long)]
    all: bool,
}

impl Logs {
    pub fn run(self, store: &Store) -> Result<()> {
        let after = if self.all { 0 } else { self.latest_restart(store)? };
        let mut screens = [io::stdout().is_terminal(), io::stderr().is_terminal()]
            .map(|is_a_terminal| is_a_terminal.then(Vec::new));
        for page in pages(store, &self.id, after, self.follow) {
            for event in page? {
                let Some(stream) = Stream::BOTH.into_iter().find(|it| it.name() == event.name)
                else {
                    if event.name == RESTART_EVENT {
                        note(format_args!("the command began again at {}", text::time(event.at)));
                    }
                    continue;
                };
                let bytes = match &mut screens[stream as usize] {
                    Some(unfinished) => harmless(unfinished, &event.value.bytes).into_bytes(),
                    None => event.value.bytes,
                };
                match stream.write(&bytes) {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                    written => written.cannot(format_args!("write to {}", stream.name()))?,
                }
            }
        }
        Ok(())
    }

    fn latest_restart(&self, store: &Store) -> Result<u64> {
        pages(store, &self.id, 0, false).try_fold(0, |latest, page| {
            Ok(page?.iter().rfind(|it| it.name == RESTART_EVENT).map_or(latest, |it| it.number))
        })
    }
}

/// `bytes` with their lines and tabs, and nothing else that steers a terminal. A character that an
/// event cuts in two waits in `unfinished`.
fn harmless(unfinished: &mut Vec<u8>, bytes: &[u8]) -> String {
    let mut bytes = [&unfinished[..], bytes].concat();
    let cut = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
    *unfinished = bytes.split_off(bytes.len() - cut);
    let pieces = bytes.split_inclusive(|byte| b"\n\t".contains(byte));
    let piece = |piece: &[u8]| match piece {
        [text @ .., b'\r', b'\n'] => text::escape(text) + "\n",
        [text @ .., end @ (b'\n' | b'\t')] => format!("{}{}", text::escape(text), char::from(*end)),
        text => text::escape(text),
    };
    pieces.map(piece).collect()
}
