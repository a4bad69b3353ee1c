//! Reading a job's stdout and stderr, on any thread.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::IoContext;
use crate::mutex::lock;
use crate::sys::poll::{bytes_waiting, has_no_writer};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    pub fn name(self) -> &'static str {
        ["stdout", "stderr"][self as usize]
    }

    /// Writes to this process's own.
    pub fn write(self, bytes: &[u8]) -> io::Result<()> {
        use io::Write;
        match self {
            Self::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
            Self::Stderr => io::stderr().write_all(bytes),
        }
    }
}

pub trait Sink {
    fn take(&mut self, stream: Stream, bytes: &[u8]);
}

/// Two pipes, and where their bytes go.
pub struct Streams<S> {
    pipes: [(PipeReader, AtomicBool); 2],
    sink: Mutex<S>,
}

impl<S: Sink> Streams<S> {
    /// Also gives the ends for the job, which must be dropped once it has them.
    pub fn new(sink: S) -> Result<(Self, [PipeWriter; 2])> {
        let [stdout, stderr] =
            [io::pipe().cannot("make a pipe")?, io::pipe().cannot("make a pipe")?];
        let pipes = [stdout.0, stderr.0].map(|pipe| (pipe, AtomicBool::new(true)));
        Ok((Self { pipes, sink: Mutex::new(sink) }, [stdout.1, stderr.1]))
    }

    /// The pipe, unless it has been read to its end.
    pub fn open(&self, stream: Stream) -> Option<BorrowedFd<'_>> {
        let (pipe, is_open) = &self.pipes[stream as usize];
        is_open.load(SeqCst).then(|| pipe.as_fd())
    }

    pub fn are_closed(&self) -> bool {
        Stream::BOTH.iter().all(|&stream| self.open(stream).is_none())
    }

    pub fn sink(&self) -> MutexGuard<'_, S> {
        lock(&self.sink)
    }

    /// Gives the sink all that has been written so far, without waiting, and lends it out.
    pub fn drain(&self) -> Result<MutexGuard<'_, S>> {
        let mut sink = self.sink();
        for (stream, (pipe, is_open)) in Stream::BOTH.into_iter().zip(&self.pipes) {
            let is_last = has_no_writer(pipe);
            let read = || {
                let mut bytes = vec![0; bytes_waiting(pipe)? as usize];
                (&*pipe).read_exact(&mut bytes).map(|()| bytes)
            };
            let bytes = read().cannot("read from the command")?;
            if !bytes.is_empty() {
                sink.take(stream, &bytes);
            }
            is_open.fetch_and(!is_last, SeqCst);
        }
        Ok(sink)
    }
}
