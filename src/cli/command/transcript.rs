//! What the journal keeps of a step's command. Part of the format.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::log::{KEPT_BYTES, left_out};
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
}

impl Transcript {
    pub fn of_status(status: u8) -> Self {
        Self { status, ..Self::default() }
    }

    pub fn to_value(&self, preview: String) -> Value {
        Value { preview, ..Value::new(Encoding::Bytes, crate::journal::encode(self)) }
    }

    /// Whether it lacks some of a stream that is not `logged`, and so is the script's to use.
    pub fn is_incomplete(&self, logged: [bool; 2]) -> bool {
        self.left_out_bytes.iter().zip(logged).any(|(&count, is_logged)| count > 0 && !is_logged)
    }

    /// Prints the streams that are `wanted`.
    pub fn print(&self, wanted: [bool; 2]) -> std::io::Result<()> {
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

/// Takes down a transcript, and passes on at once what is bound for the run's log.
pub struct Recorder {
    pub transcript: Transcript,
    pub last_words: LastWords,
    logged: [bool; 2],
    kept_bytes: [usize; 2],
}

impl Recorder {
    pub fn new(logged: [bool; 2]) -> Self {
        let (transcript, last_words, kept_bytes) = Default::default();
        Self { transcript, last_words, logged, kept_bytes }
    }
}

impl Sink for Recorder {
    fn take(&mut self, stream: Stream, bytes: &[u8]) {
        let (at, Transcript { output, left_out_bytes, .. }) =
            (stream as usize, &mut self.transcript);
        if self.logged[at] {
            // If the log's reader has gone, the script is being killed.
            let _ = stream.write(bytes);
        }
        if stream == Stream::Stderr {
            self.last_words.add(bytes);
        }
        let limit = if self.logged[at] { KEPT_BYTES } else { MAX_CAPTURED_BYTES };
        let (kept, rest) = bytes.split_at(bytes.len().min(limit - self.kept_bytes[at]));
        self.kept_bytes[at] += kept.len();
        left_out_bytes[at] += rest.len();
        match output.last_mut() {
            Some((last, earlier)) if *last == stream => earlier.extend(kept),
            _ => output.extend((!kept.is_empty()).then(|| (stream, kept.to_vec().into()))),
        }
    }
}
