//! The end of a job's stderr, which most often says why it failed.

use crate::cli::text;

/// What fits in a tag after our cause and the core's own preamble.
const REASON_BYTES: usize = 190;
/// How much of it a failure keeps.
const TAIL_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct LastWords(Vec<u8>);

impl LastWords {
    pub fn add(&mut self, bytes: &[u8]) {
        let Self(tail) = self;
        tail.extend(bytes);
        if let Some(excess) = tail.len().checked_sub(TAIL_BYTES) {
            let cut = tail[excess..].iter().position(|&byte| !text::is_continuation(byte));
            tail.drain(..excess + cut.unwrap_or(0));
        }
    }

    /// The account of a failure. Its first paragraph is for a dead letter's tag, and has the very end.
    pub fn after(&self, cause: &str) -> String {
        let tail = self.text();
        let end = tail[tail.ceil_char_boundary(tail.len().saturating_sub(REASON_BYTES))..].trim();
        match tail.trim() {
            "" => cause.into(),
            whole if whole == end => format!("{cause}: {end}"),
            whole => format!("{cause}: {}\n\nstderr:\n{whole}", end.replace("\n\n", "\n")),
        }
    }

    /// The same, for a run, whose log has the rest: one line, with the last that is not blank.
    pub fn briefly_after(&self, cause: &str) -> String {
        match self.text().split(['\r', '\n']).map(str::trim).rfind(|line| !line.is_empty()) {
            Some(line) => format!("{cause}: {}", &line[..line.floor_char_boundary(REASON_BYTES)]),
            None => cause.into(),
        }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).replace('\u{fffd}', "?")
    }
}
