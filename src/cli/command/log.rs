//! A command's output, on its way to the run's events. Those are named `stdout` and `stderr`.

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

use crate::cli::process::{LastWords, Sink, Stream};
use crate::cli::terminal;

/// An event that comes before the output of a command which begins again from nothing.
pub const RESTART_EVENT: &str = "restart";
/// Of each stream, so much is kept of the start, and as much of the end.
pub const KEPT_BYTES: usize = 8 << 20;
const EVENT_BYTES: usize = 1 << 20;
/// Each turn from one stream to the other takes an event. After so many, only each one's order is kept.
const ORDERED_EVENTS: u32 = 10_000;
/// It grows with each event, so that a command that prints for weeks stays within a run's limit.
const FIRST_INTERVAL: Duration = Duration::from_millis(100);
const INTERVAL_PER_EVENT: Duration = Duration::from_micros(100);

pub struct Log {
    unsaved: Vec<(Stream, Vec<u8>)>,
    streams: [Excerpt; 2],
    events: u32,
    saved_at: Instant,
    /// Whether it is printed here too.
    is_echoed: bool,
    pub last_words: LastWords,
}

#[derive(Default)]
struct Excerpt {
    start_bytes: usize,
    left_out_bytes: usize,
    end: VecDeque<u8>,
}

impl Sink for Log {
    fn take(&mut self, stream: Stream, bytes: &[u8]) {
        if self.is_echoed {
            // The log has it even if nobody reads this.
            let _ = stream.write(bytes);
        }
        if stream == Stream::Stderr {
            self.last_words.add(bytes);
        }
        let excerpt = &mut self.streams[stream as usize];
        let (start, end) = bytes.split_at(bytes.len().min(KEPT_BYTES - excerpt.start_bytes));
        excerpt.start_bytes += start.len();
        excerpt.end.extend(end);
        let excess = excerpt.end.len().saturating_sub(KEPT_BYTES);
        excerpt.end.drain(..excess);
        excerpt.left_out_bytes += excess;
        self.append(stream, start);
    }
}

impl Log {
    pub fn new(is_echoed: bool) -> Self {
        let (unsaved, streams, events, last_words) = Default::default();
        Self { unsaved, streams, events, saved_at: Instant::now(), is_echoed, last_words }
    }

    fn append(&mut self, stream: Stream, bytes: &[u8]) {
        let reach = if self.events < ORDERED_EVENTS { 1 } else { usize::MAX };
        for piece in bytes.chunks(EVENT_BYTES) {
            match self.unsaved.iter_mut().rev().take(reach).find(|event| event.0 == stream) {
                Some((_, event)) if event.len() + piece.len() <= EVENT_BYTES => event.extend(piece),
                _ => {
                    self.unsaved.push((stream, piece.into()));
                    self.events += 1;
                }
            }
        }
    }

    pub fn is_due(&self) -> bool {
        self.saved_at.elapsed() >= FIRST_INTERVAL.max(INTERVAL_PER_EVENT * self.events)
    }

    /// The events to save.
    pub fn take_unsaved(&mut self) -> Vec<(&'static str, Vec<u8>)> {
        self.saved_at = Instant::now();
        self.unsaved.drain(..).map(|(stream, bytes)| (stream.name(), bytes)).collect()
    }

    /// Drops all that it has, which a replay has printed for the second time.
    pub fn forget(&mut self) {
        (self.unsaved, self.streams) = Default::default();
    }

    /// Adds a line of our own.
    pub fn note(&mut self, line: &str) {
        if self.is_echoed {
            terminal::note(line);
        }
        self.append(Stream::Stderr, format!("lq: {line}\n").as_bytes());
    }

    /// Adds the ends. What comes after this has a start and an end of its own.
    pub fn close(&mut self) {
        for stream in Stream::BOTH {
            let Excerpt { left_out_bytes, end, .. } = mem::take(&mut self.streams[stream as usize]);
            if left_out_bytes > 0 {
                self.append(stream, left_out(left_out_bytes).as_bytes());
            }
            self.append(stream, &Vec::from(end));
        }
    }
}

/// What stands in a stream for the bytes that were not kept.
pub fn left_out(count: usize) -> String {
    format!("\n[lq: {count} bytes are left out here]\n")
}
