//! All that goes to stderr: notes, questions and progress, kept out of each other's way.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use tracing::Level;

use super::text;
use crate::error::IoContext;
use crate::mutex::lock;
use crate::{Error, ErrorKind, Result};

/// Work that is over sooner shows no progress.
const LONG_WORK: Duration = Duration::from_millis(500);
const REDRAW_INTERVAL: Duration = Duration::from_millis(200);

static SCREEN: Mutex<Screen> = Mutex::new(Screen { bar: None, is_mid_line: false });

struct Screen {
    bar: Option<ProgressBar>,
    /// A bar drawn now would wipe out somebody's unfinished line.
    is_mid_line: bool,
}

impl Screen {
    fn clear_bar(&mut self) {
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
    }
}

/// Writes to stderr. If that fails there is nowhere to say so, and the work goes on.
pub fn write(bytes: &[u8]) {
    let Some(&last) = bytes.last() else { return };
    let mut screen = lock(&SCREEN);
    screen.clear_bar();
    screen.is_mid_line = last != b'\n';
    let _ = io::stderr().write_all(bytes);
}

/// Tells the user something, on one line.
pub fn note(message: impl Display) {
    write(format!("lq: {}\n", text::escape(message.to_string())).as_bytes());
}

// The user's leave to destroy data.
#[derive(Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Fails unless the user agrees. A script has nobody to ask, and is taken at its word.
    pub fn ask(&self, question: impl Display) -> Result<()> {
        if self.yes || !io::stdin().is_terminal() {
            return Ok(());
        }
        write(format!("{} [y/N] ", text::escape(question.to_string())).as_bytes());
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).cannot("read the answer")?;
        lock(&SCREEN).is_mid_line = false;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Error::new(ErrorKind::Interrupted, "nothing was changed")),
        }
    }
}

/// A count of work done, which a terminal shows until this is dropped. The default shows nothing.
#[derive(Default)]
pub struct Progress {
    done: Arc<AtomicU64>,
    painter: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    /// For work that calls `advance`.
    pub fn counting(label: &'static str, total: Option<u64>) -> Self {
        let mut progress = Self::default();
        let done = progress.done.clone();
        progress.paint(label, total, move || done.load(Relaxed));
        progress
    }

    /// For work that can only be observed from outside.
    pub fn measuring(label: &'static str, done: impl Fn() -> u64 + Send + 'static) -> Self {
        let mut progress = Self::default();
        progress.paint(label, None, done);
        progress
    }

    pub fn advance(&self, count: u64) {
        self.done.fetch_add(count, Relaxed);
    }

    fn paint(
        &mut self,
        label: &'static str,
        total: Option<u64>,
        done: impl Fn() -> u64 + Send + 'static,
    ) {
        if !io::stderr().is_terminal() {
            return;
        }
        let (working, finished) = mpsc::channel();
        let painter = thread::spawn(move || {
            let mut pause = LONG_WORK;
            while finished.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let (done, mut screen) = (done(), lock(&SCREEN));
                if !screen.is_mid_line {
                    screen.bar.get_or_insert_with(|| new_bar(label, total)).set_position(done);
                }
                pause = REDRAW_INTERVAL;
            }
            lock(&SCREEN).clear_bar();
        });
        self.painter = Some((working, painter));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((working, painter)) = self.painter.take() {
            drop(working);
            let _ = painter.join();
        }
    }
}

fn new_bar(label: &'static str, total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{bar:30} {human_pos} of {human_len} {prefix}"),
        None => (ProgressBar::no_length(), "{spinner} {human_pos} {prefix}"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are fixed");
    bar.with_style(style).with_prefix(label)
}

/// Sends what the server and the tree log to stderr.
pub fn start_logging(level: Level) {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .with_max_level(level)
        .init();
}
