//! The files that a script redirects its steps to. The shell opens those again on every pass.
//!
//! After `>>`, a replay must not append what is there already. After `>` the file is empty again, and
//! a replay fills it as it first was, which undoes whatever a later step did to it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::cli::process::Stream;

const DESCRIPTORS: &str = "/proc/self/fd";

/// The regular file that `descriptor` was opened to write, and whether that was to append.
fn written_through(descriptor: u32) -> Option<(PathBuf, bool)> {
    let link = PathBuf::from(format!("{DESCRIPTORS}/{descriptor}"));
    link.metadata().ok().filter(|it| it.is_file() && it.nlink() > 0)?;
    let info = fs::read_to_string(format!("{DESCRIPTORS}info/{descriptor}")).ok()?;
    let flags = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
    let flags = i32::from_str_radix(flags.trim(), 8).ok()?;
    (flags & libc::O_ACCMODE == libc::O_WRONLY).then_some((link, flags & libc::O_APPEND != 0))
}

/// The files that this process has been given by `>`.
pub fn truncated_files() -> Vec<OsString> {
    let descriptors = fs::read_dir(DESCRIPTORS).into_iter().flatten().flatten();
    let files =
        descriptors.filter_map(|it| written_through(it.file_name().to_str()?.parse().ok()?));
    files
        .filter(|(_, appends)| !appends)
        .filter_map(|(link, _)| Some(link.read_link().ok()?.into()))
        .collect()
}

/// The length of the file, if `stream` has been given one by `>>`.
pub fn appends_at(stream: Stream) -> Option<u64> {
    let (link, _) = written_through(stream as u32 + 1).filter(|(_, appends)| *appends)?;
    Some(link.metadata().ok()?.len())
}

/// Whether `stream` appends to a file that has `bytes` at `offset`.
pub fn has_been_appended(stream: Stream, bytes: &[u8], offset: u64) -> bool {
    let Some((link, true)) = written_through(stream as u32 + 1) else { return false };
    let mut found = vec![0; bytes.len()];
    File::open(link).and_then(|file| file.read_exact_at(&mut found, offset)).is_ok()
        && found == bytes
}

/// What a step did to a file that its script truncates. Part of the format.
#[derive(Serialize, Deserialize)]
pub struct Change {
    path: OsString,
    is_removal: bool,
}

/// Such files, as they were before a command.
pub struct Watched(Vec<(OsString, Version)>);

type Version = (u64, u64, i64, i64);

fn version(path: &OsString) -> Option<Version> {
    fs::metadata(path).ok().map(|it| (it.ino(), it.len(), it.mtime(), it.mtime_nsec()))
}

impl Watched {
    pub fn new(paths: Vec<OsString>) -> Self {
        Self(paths.into_iter().filter_map(|path| version(&path).map(|it| (path, it))).collect())
    }

    pub fn changes(self) -> Vec<Change> {
        let change = |(path, before)| {
            let now = version(&path);
            (now != Some(before)).then(|| Change { is_removal: now.is_none(), path })
        };
        self.0.into_iter().filter_map(change).collect()
    }
}

impl Change {
    /// Makes a removal again, of a file that this pass has `truncated`. Any other change cannot be.
    pub fn replay(&self, truncated: &[OsString]) -> Result<(), String> {
        let path = &self.path;
        if !truncated.contains(path) {
            return Ok(());
        } else if self.is_removal {
            let removed = fs::remove_file(path)
                .or_else(|it| if it.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(it) });
            return removed.map_err(|cause| format!("cannot remove {path:?} again: {cause}"));
        }
        Err(format!(
            "changed {path:?}, which the script's `>` has now written afresh; `lq runs retry --from` this \
             step makes it again. To keep a file, redirect inside the command: `-- sh -c '... > FILE'`"
        ))
    }
}
