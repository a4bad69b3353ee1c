//! A step's stdin, which it shares with its script. A replay must leave that as the command did, and
//! a retry must find it as the first attempt did.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::thread;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::cli::signals::Latch;
use crate::error::IoContext;
use crate::sys::pipe::{lend, narrow_pipe};

/// How much of it a command has read. Part of the format.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Consumed {
    bytes: u64,
    /// Whether that was all of a pipe, which may be longer on a replay.
    is_all: bool,
}

pub struct Stdin {
    file: File,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    File {
        start: u64,
    },
    Pipe,
    /// Such as a terminal, where each attempt can read for itself.
    Device,
}

impl Stdin {
    pub fn now() -> io::Result<Self> {
        let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let kind = match file.metadata()?.file_type() {
            kind if kind.is_file() => Kind::File { start: file.stream_position()? },
            kind if kind.is_fifo() => Kind::Pipe,
            _ => Kind::Device,
        };
        Ok(Self { file, kind })
    }

    /// Lets `attempt` give a command its stdin, and says how much that has read.
    pub fn measure<T>(
        &self,
        attempt: impl FnOnce(BorrowedFd) -> Result<T>,
    ) -> Result<(T, Consumed)> {
        let mut file = &self.file;
        match self.kind {
            Kind::Device => Ok((attempt(file.as_fd())?, Consumed::default())),
            Kind::File { start } => {
                file.seek(SeekFrom::Start(start)).cannot("rewind stdin")?;
                let outcome = attempt(file.as_fd())?;
                let bytes = file.stream_position().cannot("examine stdin")?.saturating_sub(start);
                Ok((outcome, Consumed { bytes, is_all: false }))
            }
            Kind::Pipe => {
                let ((reader, writer), done) =
                    (narrow_pipe().cannot("make a pipe")?, Latch::new()?);
                thread::scope(|scope| {
                    let lender =
                        thread::Builder::new().spawn_scoped(scope, || lend(file, writer, &done));
                    let (lender, outcome) =
                        (lender.cannot("start a thread")?, attempt(reader.as_fd()));
                    done.set();
                    let (bytes, has_ended) =
                        lender.join().expect("it panicked").cannot("read stdin")?;
                    Ok((outcome?, Consumed { bytes, is_all: has_ended && bytes > 0 }))
                })
            }
        }
    }

    /// Whether another attempt would get the same input.
    pub fn can_be_read_again(&self, consumed: Consumed) -> bool {
        self.kind != Kind::Pipe || consumed.bytes == 0
    }

    /// Reads as much as the command did.
    pub fn replay(&self, Consumed { bytes, is_all }: Consumed) -> io::Result<()> {
        let mut file = &self.file;
        match self.kind {
            Kind::File { start } => file.seek(SeekFrom::Start(start + bytes)).map(drop),
            Kind::Pipe => {
                io::copy(&mut file.take(if is_all { u64::MAX } else { bytes }), &mut io::sink())
                    .map(drop)
            }
            Kind::Device => Ok(()),
        }
    }
}
