//! A step's stdin, which it shares with its script. A replay must leave that as the command did, and
//! a retry must find it as the first attempt did.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;

use serde::{Deserialize, Serialize};

use super::protocol::FileId;
use crate::sys::poll::{bytes_waiting, has_no_writer};

/// How much of it a command has read. Part of the format.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub enum Consumed {
    /// Or an unknown part of a pipe.
    #[default]
    Nothing,
    Bytes(u64),
    All,
}

pub struct Stdin {
    file: File,
    before: Position,
}

#[derive(Clone, Copy, PartialEq)]
enum Position {
    File(u64),
    Pipe {
        waiting: u64,
        is_complete: bool,
    },
    /// Such as a terminal, where each attempt can read for itself.
    Device,
}

const SPENT: Position = Position::Pipe { waiting: 0, is_complete: true };

impl Stdin {
    pub fn now() -> io::Result<Self> {
        let file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        Ok(Self { before: position(&file)?, file })
    }

    pub fn consumed(&self) -> io::Result<Consumed> {
        Ok(match (self.before, position(&self.file)?) {
            (Position::File(before), Position::File(now)) => {
                Consumed::Bytes(now.saturating_sub(before))
            }
            (before, SPENT) if before != SPENT => Consumed::All,
            _ => Consumed::Nothing,
        })
    }

    /// Whether [`rewind`](Self::rewind) gives another attempt the same input. Nothing is expected on the
    /// script's own stdin, `of_the_script`, while that is idle.
    pub fn can_be_read_again(&self, of_the_script: FileId) -> io::Result<bool> {
        let Position::Pipe { is_complete, .. } = self.before else { return Ok(true) };
        Ok(position(&self.file)? == self.before
            && (is_complete || FileId::of(&self.file) == of_the_script))
    }

    pub fn rewind(&mut self) -> io::Result<()> {
        let Position::File(start) = self.before else { return Ok(()) };
        self.file.seek(SeekFrom::Start(start)).map(drop)
    }

    /// Reads as much as the command did.
    pub fn replay(&mut self, consumed: Consumed) -> io::Result<()> {
        match (consumed, self.before) {
            (Consumed::Bytes(count), Position::File(start)) => {
                self.file.seek(SeekFrom::Start(start + count))
            }
            (Consumed::All, Position::Pipe { .. }) => io::copy(&mut self.file, &mut io::sink()),
            _ => Ok(0),
        }
        .map(drop)
    }
}

fn position(mut file: &File) -> io::Result<Position> {
    let kind = file.metadata()?.file_type();
    Ok(if kind.is_file() {
        Position::File(file.stream_position()?)
    } else if kind.is_fifo() {
        let is_complete = has_no_writer(file);
        Position::Pipe { waiting: bytes_waiting(file)?, is_complete }
    } else {
        Position::Device
    })
}
