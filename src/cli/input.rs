//! Reading bodies from files and stdin, never further than the limit.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;

use super::terminal;
use crate::error::IoContext;
use crate::types::limits::{MAX_BODY_BYTES, check_size};
use crate::{Error, ErrorKind, Result};

pub const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";
const UTF16_BOMS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

/// A file named on the command line, where `-` is stdin.
#[derive(Clone, Copy)]
pub enum Source<'p> {
    Stdin,
    File(&'p Path),
}

/// What ends each of the items in a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Separator {
    Newline,
    Nul,
}

impl Separator {
    /// From the flags `--lines` and `-0`.
    pub fn chosen(lines: bool, null: bool) -> Option<Self> {
        lines.then_some(Self::Newline).or(null.then_some(Self::Nul))
    }
}

impl<'p> Source<'p> {
    pub fn new(path: Option<&'p Path>) -> Self {
        path.filter(|path| path.as_os_str() != "-").map_or(Self::Stdin, Self::File)
    }

    pub fn is_typed(self) -> bool {
        matches!(self, Self::Stdin) && io::stdin().is_terminal()
    }

    /// Reads it all, as one body.
    pub fn read(self) -> Result<Vec<u8>> {
        read_body(&self.open()?, self)
    }

    /// Calls `take` with each name that is not empty, or each line that is not blank, less its end
    /// and any byte order mark.
    pub fn each_item(
        self,
        separator: Separator,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut reader, mut buffer) = (BufReader::new(self.open()?), Vec::new());
        let longest = (UTF8_BOM.len() + MAX_BODY_BYTES + b"\r\n".len()) as u64;
        let (end, noun) =
            if separator == Separator::Newline { (b'\n', "line") } else { (0, "name") };
        for number in 1u64.. {
            buffer.clear();
            let read = reader.by_ref().take(longest + 1).read_until(end, &mut buffer);
            if read.cannot(format_args!("read {self}"))? == 0 {
                break;
            }
            match separator {
                Separator::Newline => {
                    split_line(&buffer).and_then(|mut lines| lines.try_for_each(&mut take))
                }
                Separator::Nul => {
                    without_nul(&buffer).and_then(|name| name.map_or(Ok(()), &mut take))
                }
            }
            .map_err(|error| error.during(format_args!("{self}, {noun} {number}")))?;
        }
        Ok(())
    }

    fn open(self) -> Result<File> {
        if self.is_typed() {
            terminal::note("reading from the terminal; end with Ctrl-D");
        }
        match self {
            Self::Stdin => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            Self::File(path) => File::open(path),
        }
        .cannot(format_args!("read {self}"))
    }
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stdin => formatter.write_str("stdin"),
            Self::File(path) => write!(formatter, "{path:?}"),
        }
    }
}

/// The lines in what ends at a newline: usually one, but a carriage return also ends a line.
fn split_line(line: &[u8]) -> Result<impl Iterator<Item = &[u8]>> {
    if line.contains(&0) || UTF16_BOMS.iter().any(|bom| line.starts_with(bom)) {
        return Err(Error::invalid(
            "this is UTF-16 or binary, and --lines takes text; try `iconv -f UTF-16 -t UTF-8`, or -0",
        ));
    }
    // Files that were joined with `cat` have a mark at each seam.
    let line = line.strip_prefix(UTF8_BOM).unwrap_or(line);
    if line.len() > MAX_BODY_BYTES + b"\r\n".len() {
        return Err(too_long("it"));
    }
    Ok(line.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.trim_ascii().is_empty()))
}

/// The name in what ends at a NUL, or at the end of the input.
fn without_nul(item: &[u8]) -> Result<Option<&[u8]>> {
    let name = match item {
        [name @ .., 0] => name,
        _ if item.len() > MAX_BODY_BYTES => return Err(too_long("it")),
        // Lines would silently become one long name.
        [.., b'\n'] => {
            return Err(Error::invalid(
                "it ends in a newline, and -0 takes a NUL; try --lines, or `find -print0`",
            ));
        }
        name => name,
    };
    Ok(Some(name).filter(|name| !name.is_empty()))
}

/// Reads the rest of `file`. One that is known to be too long is not read at all.
pub fn read_body(mut file: &File, name: impl fmt::Display) -> Result<Vec<u8>> {
    let metadata = file.metadata().cannot(format_args!("read {name}"))?;
    let known = if metadata.is_file() { metadata.len() } else { 0 };
    let known = known.saturating_sub(file.stream_position().unwrap_or(0));
    let known = usize::try_from(known).unwrap_or(usize::MAX);
    check_size(&name.to_string(), known, MAX_BODY_BYTES, "bytes")?;

    let mut body = Vec::with_capacity(known);
    let read = file.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut body);
    if read.cannot(format_args!("read {name}"))? > MAX_BODY_BYTES {
        return Err(too_long(name));
    }
    Ok(body)
}

/// For a stream that was not read to its end, so that its length is unknown.
pub fn too_long(name: impl fmt::Display) -> Error {
    let message = format_args!("{name} is longer than the limit of {MAX_BODY_BYTES} bytes");
    Error::new(ErrorKind::TooLarge, message)
}

/// The value of the tag `name` for the file at `path`.
pub fn name_of(path: &Path) -> Result<&str> {
    path.file_name().unwrap_or_default().to_str().ok_or_else(|| {
        Error::invalid(format_args!(
            "the name of {path:?} is not UTF-8, as a tag must be; rename it, or give --tag name=..."
        ))
    })
}
