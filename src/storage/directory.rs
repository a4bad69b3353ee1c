//! A store's directory: recognising one, and creating one without touching anybody's files.
//!
//! A directory is a store once it has its format file. Creation writes that file first under
//! another name, which marks the files beside it as ours to redo, and renames it last.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::host::Host;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::sys::mounts::network_file_system;

/// Covers every file, the engine's keys and values, and the locks.
const FORMAT_VERSION: u32 = 1;
const FORMAT_PREFIX: &str = "libqueue store, format ";

const FORMAT: &str = "libqueue.format";
const FORMAT_WHILE_CREATING: &str = "libqueue.creating";
pub const LOCK: &str = "libqueue.lock";
pub const LOG: &str = "log";
pub const INDEX: &str = "index";
pub const DATA: &str = "data.mdb";
/// Scratch, which only whoever is making a copy needs.
pub const NOTES: &str = "libqueue.notes";
pub const NEW_DATA: &str = "libqueue.compacting";
pub const IMPORT: &str = "libqueue.importing";

pub struct Directory {
    path: PathBuf,
    file_mode: u32,
}

impl Directory {
    /// Finds or makes a directory that is a store or may become one, with its lock file.
    pub fn prepare(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path).cannot("resolve the path")?;
        let existing = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(&path);
        if !existing.is_dir() {
            return Err(Error::invalid(format_args!(
                "{existing:?} is a file, and a store is a directory"
            )));
        }
        if let Some(name) = network_file_system(existing).cannot("read the directory")? {
            return Err(Error::invalid(format_args!(
                "it is on {name}, where locks and shared memory do not reach other machines; \
                 keep the store on a local disk, and share it with `lq serve`"
            )));
        }
        if existing != path {
            make_private_directory(&path, existing).cannot("create the directory")?;
        }
        let mode = fs::metadata(&path).cannot("read the directory")?.permissions().mode();
        let directory = Self { path, file_mode: mode & 0o666 };
        // The lock file is looked for last: a creator makes it before anything that we could list.
        if !directory.has_format()? && !directory.is_vacant()? && !directory.join(LOCK).exists() {
            return Err(not_a_store());
        }
        directory.open_or_create(LOCK)?;
        Ok(directory)
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Makes the store with `fill`, unless it is there. Nobody else may be opening it.
    pub fn create_once(&self, host: &dyn Host, fill: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.has_format()? {
            return Ok(());
        }
        let marker = self.join(FORMAT_WHILE_CREATING);
        if !marker.exists() && !self.is_vacant()? {
            return Err(missing(FORMAT));
        }
        let format = self.create(FORMAT_WHILE_CREATING)?;
        host.write(&format, format!("{FORMAT_PREFIX}{FORMAT_VERSION}\n").as_bytes(), 0)
            .and_then(|()| host.sync(&format))
            .cannot("write the format file")?;
        self.sync(host)?;
        fill()?;
        self.sync(host)?;
        fs::rename(marker, self.join(FORMAT)).cannot("write the format file")?;
        self.sync(host)
    }

    /// Opens a file that no store can be without.
    pub fn open(&self, name: &str) -> Result<File> {
        match File::options().read(true).write(true).open(self.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(missing(name)),
            opened => opened.cannot(format_args!("open its file {name}")),
        }
    }

    /// Opens a file that holds nothing of lasting value.
    pub fn open_or_create(&self, name: &str) -> Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create_new(true).mode(self.file_mode);
        match options.open(self.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => self.open(name),
            // The directory decides who may use the store, whatever this process's umask is.
            created => created
                .and_then(|file| {
                    file.set_permissions(Permissions::from_mode(self.file_mode)).map(|()| file)
                })
                .cannot(format_args!("create its file {name}")),
        }
    }

    /// Opens an empty file, discarding what an interrupted creation left in it.
    pub fn create(&self, name: &str) -> Result<File> {
        let file = self.open_or_create(name)?;
        file.set_len(0).cannot(format_args!("create its file {name}"))?;
        Ok(file)
    }

    pub fn sync(&self, host: &dyn Host) -> Result<()> {
        sync_directory(&self.path, host)
    }

    /// What cannot be removed now only takes space until the next try.
    pub fn remove_scratch(&self) {
        let _ = [NOTES, NEW_DATA].map(|name| fs::remove_file(self.join(name)));
        let _ = fs::remove_dir_all(self.join(IMPORT));
    }

    fn has_format(&self) -> Result<bool> {
        let mut text = Vec::new();
        match File::open(self.join(FORMAT)).and_then(|file| file.take(100).read_to_end(&mut text)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            read => read.cannot("read the format file")?,
        };
        let text = String::from_utf8_lossy(&text);
        match text.strip_prefix(FORMAT_PREFIX).and_then(|number| number.trim().parse().ok()) {
            Some(FORMAT_VERSION) => Ok(true),
            Some(newer) if newer > FORMAT_VERSION => Err(Error::new(
                ErrorKind::Version,
                format_args!(
                    "it has format {newer}, and libqueue {} knows formats up to {FORMAT_VERSION}; \
                     upgrade libqueue",
                    env!("CARGO_PKG_VERSION")
                ),
            )),
            _ => Err(Error::corrupt(format_args!("its file {FORMAT} names no format"))),
        }
    }

    fn is_vacant(&self) -> Result<bool> {
        for entry in fs::read_dir(&self.path).cannot("read the directory")? {
            let name = entry.cannot("read the directory")?.file_name();
            if name != LOCK && name != "lost+found" {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

#[cfg(feature = "cli")]
impl Directory {
    /// Finds a store to read, however damaged, and creates nothing.
    pub fn existing(path: &Path, mut on_fault: impl FnMut(String)) -> Result<Self> {
        check_exists(path)?;
        let directory = Self { path: path.into(), file_mode: 0 };
        match directory.has_format() {
            Ok(true) => {}
            Err(error) if error.kind() != ErrorKind::Corrupt => return Err(error),
            _ => on_fault(format!("the file {FORMAT} is missing or damaged")),
        }
        Ok(directory)
    }

    /// Gives a new file the owner and mode of `data.mdb`, since root may be the one who made it.
    pub fn copy_ownership(&self, file: &File) -> Result<()> {
        use std::os::unix::fs::{MetadataExt, fchown};
        let model = fs::metadata(self.join(DATA)).cannot("read data.mdb")?;
        // Only root can give a file away, and the mode serves a group either way.
        let _ = fchown(file, None, Some(model.gid())).and(fchown(file, Some(model.uid()), None));
        file.set_permissions(model.permissions()).cannot("set the mode of a new file")
    }
}

pub fn sync_directory(path: &Path, host: &dyn Host) -> Result<()> {
    File::open(path).and_then(|file| host.sync(&file)).cannot("sync the directory")
}

/// Refuses a path that has no trace of a store.
#[cfg(feature = "cli")]
pub fn check_exists(path: &Path) -> Result<()> {
    let has = |name| path.join(name).try_exists().cannot(format_args!("read {path:?}"));
    match has(FORMAT)? || has(LOCK)? {
        true => Ok(()),
        false => {
            Err(Error::new(ErrorKind::NotFound, format_args!("there is no store in {path:?}")))
        }
    }
}

/// Moves a closed store into the directory `to`, which is no store until it has all of it.
#[cfg(feature = "cli")]
pub fn move_store(from: &Path, to: &Path) -> io::Result<()> {
    [DATA, LOG, LOCK, FORMAT].iter().try_for_each(|name| {
        fs::rename(from.join(name), to.join(name))?;
        File::open(to)?.sync_all()
    })
}

#[cfg(feature = "cli")]
pub fn is_store(path: &Path) -> bool {
    path.join(FORMAT).exists()
}

pub fn missing(name: &str) -> Error {
    Error::corrupt(format_args!("its file {name} is missing"))
}

fn not_a_store() -> Error {
    Error::invalid(
        "it is not a libqueue store, and holds other files; name an empty or a new directory",
    )
}

/// Makes `path` below its ancestor `existing`, so that it is still there after a power cut.
fn make_private_directory(path: &Path, existing: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let mut parents = path.ancestors().skip(1).take_while(|parent| parent.starts_with(existing));
    parents.try_for_each(|parent| File::open(parent)?.sync_all())
}
