//! What it means to create, remove, rename or touch each kind of node.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::blob::Blob;
use super::node::{Kind, Node, Verb, check_name};
use super::tables::Row;
use super::{Access, Errno, File, MISSING, Result, STALE, serial, text};
use crate::ErrorKind;
use crate::mutex::lock;

const REFUSED: Errno = Errno(libc::EPERM);

impl Node {
    pub fn create(self: &Arc<Self>, name: &str, access: Access) -> Result<File> {
        self.check_is_free(name)?;
        let scope = &self.scope;
        match &self.kind {
            Kind::Folder(selection, verb) => {
                let (key, filter) = (selection.key(name), &selection.filter);
                match verb {
                    Verb::Enqueue => scope.draft(&key, filter),
                    Verb::Dequeue => scope.dequeue(&key, filter, false),
                    Verb::Commit => scope.commit(&key),
                    Verb::Rollback => scope.roll_back(&key),
                    Verb::Extend => scope.extend(&key),
                    Verb::Meta => Err(MISSING),
                }
            }
            // Those inside a transaction are for that one alone.
            Kind::Endings(_)
                if scope.is_transaction && self.view.transaction(name)?.id != scope.id =>
            {
                Err(MISSING)
            }
            Kind::Endings(verb) => self.view.end(name, *verb == Verb::Commit),
            Kind::Table(table) => {
                scope.write_tables(|tables| tables.edit(&row(table, name)).map(drop))
            }
            _ => Err(REFUSED),
        }?;
        let node = match self.kind {
            Kind::Folder(_, Verb::Enqueue | Verb::Dequeue) | Kind::Table(_) => self.lookup(name)?,
            _ => Arc::new(self.child(name, Kind::Deed, serial())),
        };
        Ok(File::created(node, access))
    }

    pub fn make_folder(self: &Arc<Self>, name: &str) -> Result<Arc<Self>> {
        self.check_is_free(name)?;
        match &self.kind {
            Kind::Queues => self.scope.open_queue(name),
            Kind::Transactions => self.view.begin(name),
            Kind::Folder(selection, Verb::Dequeue) => {
                self.scope.dequeue(&selection.key(name), &selection.filter, true)
            }
            _ => Err(REFUSED),
        }?;
        self.lookup(name)
    }

    fn check_is_free(self: &Arc<Self>, name: &str) -> Result<()> {
        check_name(name)?;
        match self.lookup(name) {
            Ok(_) => Err(Errno(libc::EEXIST)),
            Err(MISSING) => Ok(()),
            Err(other) => Err(other),
        }
    }

    /// Its folder and its name there, unless it has gone.
    fn place(&self) -> Result<(&Arc<Self>, String)> {
        let (folder, name) = (self.parent.as_ref().ok_or(REFUSED)?, self.name());
        if folder.lookup(&name)?.id == self.id { Ok((folder, name)) } else { Err(STALE) }
    }

    pub fn remove(&self) -> Result<()> {
        let ((folder, name), scope) = (self.place()?, &self.scope);
        match (&folder.kind, &self.kind) {
            (Kind::Folder(selection, Verb::Enqueue), _) => {
                scope.edit(&selection.key(&name), |operation| operation.draft.take()).map(drop)
            }
            (Kind::Folder(selection, Verb::Dequeue), _) => {
                scope.edit(&selection.key(&name), |operation| operation.dequeued.take()).map(drop)
            }
            (Kind::Batch(key, Verb::Dequeue), _) => {
                scope.edit(key, |operation| operation.dequeued.get()?.release(&name))
            }
            (Kind::Queues, _) if !scope.is_transaction => self.remove_queue(&name),
            (_, Kind::Transaction) => self.view.end(&name, false),
            (_, Kind::Row(row)) => scope.write_tables(|tables| tables.set(row, None)),
            _ => Err(REFUSED),
        }
    }

    fn remove_queue(&self, queue: &str) -> Result<()> {
        let has_drafts = self.scope.look(|pending| {
            let mut operations = pending.named.iter_mut().filter(|(key, _)| key.queue == queue);
            Ok(operations.any(|(_, operation)| operation.draft.get().is_ok()))
        })?;
        match (!has_drafts).then(|| self.scope.store.remove_queue(queue, false)) {
            Some(Ok(_)) => Ok(()),
            Some(Err(error)) if error.kind() != ErrorKind::Conflict => Err(error.into()),
            _ => Err(Errno(libc::ENOTEMPTY)),
        }
    }

    /// Renames it within its folder: `to_folder`, if that is given.
    pub fn rename(&self, to_folder: Option<&Self>, to: &str) -> Result<()> {
        check_name(to)?;
        let (folder, name) = self.place()?;
        // On `EXDEV`, `mv` would create the file there, which acts, and then report a failure.
        let acts_on_creation = |other: &Self| {
            matches!(other.kind, Kind::Folder(_, Verb::Commit | Verb::Rollback | Verb::Dequeue))
        };
        match (&folder.kind, &self.kind) {
            _ if to_folder.is_some_and(acts_on_creation) => Err(REFUSED),
            _ if to_folder.is_some_and(|other| other.id != folder.id) => Err(Errno(libc::EXDEV)),
            _ if to == name => Ok(()),
            (Kind::Folder(selection, Verb::Enqueue), _) => {
                self.scope.rename(&selection.key(&name), &selection.key(to))
            }
            // A row's node is its key, and cannot follow it. `mv` copies in that case.
            (_, Kind::Row(_)) => Err(Errno(libc::EXDEV)),
            _ => Err(REFUSED),
        }?;
        *lock(&self.name) = to.into();
        Ok(())
    }

    /// Sets the size, or with none, accepts and forgets a mode, an owner or a time.
    pub fn set_attributes(&self, size: Option<u64>) -> Result<()> {
        match (&self.kind, size) {
            (Kind::Draft(blob), _) => {
                let blob = Blob::reach(blob)?;
                size.map_or(Ok(()), |size| blob.resize(size))
            }
            (Kind::Row(row), Some(size)) => {
                self.scope.write_tables(|tables| tables.edit(row))?.resize(size)
            }
            (Kind::Meta(key, _), Some(0)) => {
                self.scope.edit(key, |operation| operation.draft.get()?.meta.resize(0))
            }
            // Otherwise a second `touch` would seem to have claimed a second message.
            (Kind::Claimed(blob), None) if Blob::reach(blob)?.is_new.load(SeqCst) => Ok(()),
            (Kind::Batch(..), _) => Err(REFUSED),
            (Kind::Deed, _) => Ok(()),
            (_, None | Some(0)) if self.is_writable() => Ok(()),
            (_, None) if self.is_folder() => Ok(()),
            _ => Err(REFUSED),
        }
    }
}

fn row(table: &str, name: &str) -> Row {
    Row { table: table.into(), key: text::decode(name) }
}
