//! A store's directory: recognising one, and creating one without touching anybody's files.
//!
//! A directory is a store once it has its format file. Creation writes that file first under
//! another name, which marks the files beside it as ours to redo, and renames it last.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use super::format::Format;
use super::host::Host;
use super::identity::split;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::sys::fs::{FileId, has_writer, open_no_follow};
use crate::sys::mounts::network_file_system;

const FORMAT: &str = "libqueue.format";
const FORMAT_WHILE_CREATING: &str = "libqueue.creating";
const FORMAT_WHILE_UPGRADING: &str = "libqueue.upgrading";
pub const LOCK: &str = "libqueue.lock";
pub const LOG: &str = "log";
pub const INDEX: &str = "index";
pub const DATA: &str = "data.mdb";
/// Scratch, which only the holder of the lock needs.
pub const REPAGED_DATA: &str = "libqueue.repaging";
/// Scratch, which only whoever is making a copy needs.
pub const NOTES: &str = "libqueue.notes";
pub const NEW_DATA: &str = "libqueue.compacting";
pub const IMPORT: &str = "libqueue.importing";
/// Is in the root of many file systems.
const LOST_AND_FOUND: &str = "lost+found";

pub struct Directory {
    path: PathBuf,
    file_mode: u32,
    owner: (u32, u32),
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
        let found = fs::metadata(&path).cannot("read the directory")?;
        let directory =
            Self { path, file_mode: found.mode() & 0o666, owner: (found.uid(), found.gid()) };
        // The lock file is looked for last: a creator makes it before anything that we could list.
        if directory.read_format()?.is_none()
            && !directory.is_vacant()?
            && !directory.join(LOCK).exists()
        {
            return Err(not_a_store());
        } else if directory.has_lost_its_lock() {
            return Err(split());
        }
        directory.open_or_create(LOCK)?;
        Ok(directory)
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Makes a store of `format` with `fill`, unless one is there, and says which format it has.
    /// Nobody else may be opening it.
    pub fn create_once(
        &self,
        host: &dyn Host,
        format: Format,
        fill: impl FnOnce() -> Result<()>,
    ) -> Result<Format> {
        if let Some(found) = self.read_format()? {
            return Ok(found);
        }
        let marker = self.join(FORMAT_WHILE_CREATING);
        if !marker.exists() && !self.is_vacant()? {
            return Err(missing(FORMAT));
        }
        self.write_format(host, FORMAT_WHILE_CREATING, format)?;
        self.sync(host)?;
        fill()?;
        self.sync(host)?;
        fs::rename(marker, self.join(FORMAT)).cannot("write the format file")?;
        self.sync(host).map(|()| format)
    }

    /// Leaves the old format file or the new, wherever it is cut short.
    pub fn replace_format(&self, host: &dyn Host, format: Format) -> Result<()> {
        // One that a killed upgrade left may be another user's.
        let _ = fs::remove_file(self.join(FORMAT_WHILE_UPGRADING));
        self.copy_ownership(&self.write_format(host, FORMAT_WHILE_UPGRADING, format)?)?;
        fs::rename(self.join(FORMAT_WHILE_UPGRADING), self.join(FORMAT))
            .cannot("write the format file")?;
        self.sync(host)
    }

    fn write_format(&self, host: &dyn Host, name: &str, format: Format) -> Result<File> {
        let file = self.create(name)?;
        (host.write(&file, format.line().as_bytes(), 0).and_then(|()| host.sync(&file)))
            .cannot("write the format file")?;
        Ok(file)
    }

    /// Fails unless `name` still leads to the file that a handle has `opened`.
    pub fn check_still_has(&self, name: &str, opened: FileId) -> Result<()> {
        if self.file_id(name)? == opened { Ok(()) } else { Err(self.gone(name, "replaced")) }
    }

    pub fn check_still_a_store(&self) -> Result<()> {
        self.file_id(FORMAT).map(drop)
    }

    fn file_id(&self, name: &str) -> Result<FileId> {
        use io::ErrorKind::{NotADirectory, NotFound};
        match fs::metadata(self.join(name)) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {
                Err(self.gone(name, "moved or removed"))
            }
            found => found.map(|it| FileId::of(&it)).cannot(format_args!("find its file {name}")),
        }
    }

    fn gone(&self, name: &str, how: &str) -> Error {
        let message = format_args!(
            "the store in {:?}, or its file {name}, was {how} while it was open; open it again",
            self.path
        );
        Error::new(ErrorKind::Io, message)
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
                    file.set_permissions(Permissions::from_mode(self.file_mode))?;
                    give_away_if_roots(&file, self.owner).map(|()| file)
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

    /// Gives a new file the owner and mode of `data.mdb`, since root may be the one who made it.
    pub fn copy_ownership(&self, file: &File) -> Result<()> {
        let model = fs::metadata(self.join(DATA)).cannot("read data.mdb")?;
        // Only root can give a file away, and the mode serves a group either way.
        let _ = fchown(file, None, Some(model.gid())).and(fchown(file, Some(model.uid()), None));
        file.set_permissions(model.permissions()).cannot("set the mode of a new file")
    }

    pub fn sync(&self, host: &dyn Host) -> Result<()> {
        sync_directory(&self.path, host)
    }

    /// What cannot be removed now only takes space until the next try.
    pub fn remove_scratch(&self) {
        let _ = [NOTES, NEW_DATA].map(|name| fs::remove_file(self.join(name)));
        let _ = fs::remove_dir_all(self.join(IMPORT));
    }

    /// `None` if there is no format file.
    fn read_format(&self) -> Result<Option<Format>> {
        let mut text = Vec::new();
        match File::open(self.join(FORMAT)).and_then(|file| file.take(100).read_to_end(&mut text)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.cannot("read the format file")?,
        };
        let format = Format::from_line(&String::from_utf8_lossy(&text))?;
        format
            .map(Some)
            .ok_or_else(|| Error::corrupt(format_args!("its file {FORMAT} names no format")))
    }

    /// Whether the lock file was removed from under a process, which may be too old to mark files.
    fn has_lost_its_lock(&self) -> bool {
        let is_missing = || !self.join(LOCK).exists();
        // Asked twice, since the writer may be a handle that has just made a new lock file.
        is_missing()
            && File::open(self.join(LOG)).is_ok_and(|log| has_writer(&log) == Some(true))
            && is_missing()
    }

    fn is_vacant(&self) -> Result<bool> {
        for entry in fs::read_dir(&self.path).cannot("read the directory")? {
            let name = entry.cannot("read the directory")?.file_name();
            if name != LOCK && name != LOST_AND_FOUND {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Directory {
    /// Finds a store to read, however damaged, and creates nothing.
    #[cfg(feature = "cli")]
    pub fn existing(path: &Path, mut on_fault: impl FnMut(String)) -> Result<Self> {
        check_exists(path)?;
        let directory = Self { path: path.into(), file_mode: 0, owner: (0, 0) };
        match directory.read_format() {
            Ok(Some(_)) => {}
            Err(error) if error.kind() != ErrorKind::Corrupt => return Err(error),
            _ => on_fault(format!("the file {FORMAT} is missing or damaged")),
        }
        Ok(directory)
    }
}

pub fn sync_directory(path: &Path, host: &dyn Host) -> Result<()> {
    File::open(path).and_then(|file| host.sync(&file)).cannot("sync the directory")
}

/// Whether opening `path` would create a store, and not find one or fail.
pub fn would_be_new(path: &Path) -> bool {
    match fs::read_dir(path) {
        Ok(mut entries) => {
            entries.all(|it| it.is_ok_and(|entry| entry.file_name() == LOST_AND_FOUND))
        }
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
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
    let owner = fs::metadata(existing).map(|found| (found.uid(), found.gid()))?;
    let missing: Vec<&Path> =
        path.ancestors().take_while(|&ancestor| ancestor != existing).collect();
    for directory in missing.into_iter().rev() {
        match DirBuilder::new().mode(0o700).create(directory) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            made => give_away_if_roots(&made.and_then(|()| open_no_follow(directory))?, owner)?,
        }
        File::open(directory.parent().expect("it is below `existing`"))?.sync_all()?;
    }
    Ok(())
}

/// Gives a directory that root has just made to the owner of its `parent`.
pub fn inherit_owner(directory: &Path, parent: &Path) -> io::Result<()> {
    let owner = fs::metadata(parent).map(|found| (found.uid(), found.gid()))?;
    give_away_if_roots(&open_no_follow(directory)?, owner)
}

/// What root makes in a service's directory must not lock the service out.
fn give_away_if_roots(file: &File, (user, group): (u32, u32)) -> io::Result<()> {
    if file.metadata()?.uid() == 0 {
        // Fails if root lacks the capability, or the owner has no id in this namespace.
        let _ = fchown(file, Some(user), Some(group));
    }
    Ok(())
}
