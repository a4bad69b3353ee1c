//! What the journal keeps of a step's command. Part of the format.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::log::{KEPT_BYTES, left_out};
use super::protocol::{FileId, ScriptFiles};
use super::redirection::{Change, has_been_appended};
use super::stdin::Consumed;
use crate::cli::process::{LastWords, Sink, Stream};
use crate::{Encoding, Value};

/// The status of a step that has reached its time limit, as with `timeout`.
pub const TIMED_OUT: u8 = 124;
/// The most that a step can print to where its script has redirected it.
pub const MAX_CAPTURED_BYTES: usize = 64 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Transcript {
    pub status: u8,
    output: Vec<(Stream, ByteBuf)>,
    left_out_bytes: [usize; 2],
    pub stdin: Consumed,
    /// Where in a file each stream was to be appended.
    pub appended_at: [Option<u64>; 2],
    pub changes: Vec<Change>,
}

impl Transcript {
    pub fn of_status(status: u8) -> Self {
        Self { status, ..Self::default() }
    }

    pub fn to_value(&self, preview: String) -> Value {
        Value { preview, ..Value::new(Encoding::Bytes, crate::journal::encode(self)) }
    }

    /// Whether it lacks some of a stream that is `needed`.
    pub fn is_incomplete(&self, needed: [bool; 2]) -> bool {
        self.left_out_bytes.iter().zip(needed).any(|(&count, is_needed)| count > 0 && is_needed)
    }

    /// Whether the file that `stream` appends to has this step's output from an earlier pass.
    pub fn has_been_appended(&self, stream: Stream) -> bool {
        self.appended_at[stream as usize].is_some_and(|offset| {
            let pieces = self.output.iter().filter(|piece| piece.0 == stream);
            has_been_appended(stream, &Vec::from_iter(pieces.map(|it| &it.1[..])).concat(), offset)
        })
    }

    /// Prints the streams that are `wanted`.
    pub fn print(&self, wanted: [bool; 2]) -> io::Result<()> {
        for (stream, bytes) in self.output.iter().filter(|(stream, _)| wanted[*stream as usize]) {
            stream.write(bytes)?;
        }
        for (stream, count) in Stream::BOTH.into_iter().zip(self.left_out_bytes) {
            if count > 0 && wanted[stream as usize] {
                stream.write(left_out(count).as_bytes())?;
            }
        }
        Ok(())
    }

    /// The start of stdout, for people.
    pub fn preview(&self) -> String {
        let stdout = self.output.iter().find(|(stream, _)| *stream == Stream::Stdout);
        let start = stdout.map_or(&[][..], |(_, bytes)| &bytes[..bytes.len().min(256)]);
        match String::from_utf8_lossy(start).trim() {
            "" => "exit status 0".into(),
            text => text.into(),
        }
    }
}

/// Where our stdout and our stderr lead.
#[derive(Clone, Copy, Default)]
pub struct Outlets {
    /// To where the script makes use of it, and so not straight to the log, a terminal or /dev/null.
    pub captured: [bool; 2],
    /// To where a replay must give all of it.
    pub needed: [bool; 2],
}

impl Outlets {
    pub fn of(script: &ScriptFiles) -> Self {
        let (stdout, stderr, null) =
            (io::stdout(), io::stderr(), File::open("/dev/null").map(FileId::of));
        let is_captured = |file: BorrowedFd| {
            let id = FileId::of(file);
            !(script.log.contains(&id)
                || file.is_terminal()
                || null.as_ref().is_ok_and(|it| *it == id))
        };
        let is_passed_on =
            |file: BorrowedFd| script.is_stdout_used && FileId::of(file) == script.log[0];
        let files = [stdout.as_fd(), stderr.as_fd()];
        Self {
            captured: files.map(is_captured),
            needed: files.map(|it| is_captured(it) || is_passed_on(it)),
        }
    }
}

/// Takes down a transcript, and passes on at once what is not captured.
pub struct Recorder {
    pub transcript: Transcript,
    pub last_words: LastWords,
    outlets: Outlets,
    kept_bytes: [usize; 2],
}

impl Recorder {
    pub fn new(outlets: Outlets) -> Self {
        let (transcript, last_words, kept_bytes) = Default::default();
        Self { transcript, last_words, outlets, kept_bytes }
    }
}

impl Sink for Recorder {
    fn take(&mut self, stream: Stream, bytes: &[u8]) {
        let (at, Transcript { output, left_out_bytes, .. }) =
            (stream as usize, &mut self.transcript);
        if !self.outlets.captured[at] {
            // If the log's reader has gone, the script is being killed.
            let _ = stream.write(bytes);
        }
        if stream == Stream::Stderr {
            self.last_words.add(bytes);
        }
        let limit = if self.outlets.needed[at] { MAX_CAPTURED_BYTES } else { KEPT_BYTES };
        let (kept, rest) = bytes.split_at(bytes.len().min(limit - self.kept_bytes[at]));
        self.kept_bytes[at] += kept.len();
        left_out_bytes[at] += rest.len();
        match output.last_mut() {
            Some((last, earlier)) if *last == stream => earlier.extend(kept),
            _ => output.extend((!kept.is_empty()).then(|| (stream, kept.to_vec().into()))),
        }
    }
}
