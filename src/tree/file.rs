//! An open file or folder.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::blob::Blob;
use super::node::{Kind, Node};
use super::report::Report;
use super::{Errno, MISSING, Result, STALE, text};
use crate::mutex::lock;
use crate::types::Stop;

/// The kernel's 9P client gives up a read only for a fatal signal.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Default)]
pub struct Access {
    pub writes: bool,
    pub appends: bool,
    pub truncates: bool,
}

impl Access {
    /// From the flags of `open`, of which these have the same values on the wire as in Linux.
    pub fn from_flags(flags: i32) -> Self {
        let (writes, has) = (flags & libc::O_ACCMODE != libc::O_RDONLY, |flag| flags & flag != 0);
        Self { writes, appends: has(libc::O_APPEND), truncates: has(libc::O_TRUNC) }
    }
}

pub struct File {
    pub node: Arc<Node>,
    access: Access,
    is_creator: bool,
    /// What a read from the start saw, so that later reads agree with it. A folder's has its names,
    /// each followed by a slash.
    snapshot: Mutex<Option<Arc<Blob>>>,
}

impl File {
    pub fn open(node: Arc<Node>, access: Access) -> Result<Self> {
        match &node.kind {
            Kind::Claimed(blob) if blob.strong_count() == 0 => return Err(STALE),
            _ if access.writes && node.is_folder() => return Err(Errno(libc::EISDIR)),
            _ if access.writes && !node.is_writable() => return Err(Errno(libc::EACCES)),
            _ if access.truncates => node.set_attributes(Some(0))?,
            _ => {}
        }
        Ok(Self { node, access, is_creator: false, snapshot: Mutex::default() })
    }

    pub(super) fn created(node: Arc<Node>, access: Access) -> Self {
        let file = Self { node, access, is_creator: true, snapshot: Mutex::default() };
        file.mark_as_new(true);
        file
    }

    fn mark_as_new(&self, is_new: bool) {
        if let Kind::Claimed(blob) = &self.node.kind
            && let Some(blob) = blob.upgrade().filter(|_| self.is_creator)
        {
            blob.is_new.store(is_new, SeqCst);
        }
    }

    pub fn read(&self, offset: u64, count: usize, stop: Stop) -> Result<Vec<u8>> {
        let scope = &self.node.scope;
        let blob = match &self.node.kind {
            Kind::Draft(blob) | Kind::Claimed(blob) | Kind::Meta(_, blob) => Blob::reach(blob),
            Kind::Row(row) => self
                .snapshot(offset, || scope.read_tables(|tables| tables.get(row, <[u8]>::to_vec))),
            Kind::Report(report) => {
                self.snapshot(offset, || report.write(&scope.store)?.ok_or(Errno(libc::ENODATA)))
            }
            Kind::Wait(selection) => {
                let (queue, filter) = (&selection.queue, &selection.filter);
                scope.store.backend().await_match(queue, filter, LONGEST_WAIT, stop)?;
                return Ok(Vec::new());
            }
            _ if self.node.is_folder() => Err(Errno(libc::EISDIR)),
            _ => return Ok(Vec::new()),
        };
        Ok(blob?.read(offset, count))
    }

    pub fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        let (scope, offset) = (&self.node.scope, Some(offset).filter(|_| !self.access.appends));
        match &self.node.kind {
            _ if !self.access.writes => Err(Errno(libc::EBADF)),
            Kind::Draft(blob) => Blob::reach(blob)?.write(offset, data),
            Kind::Row(row) => scope.write_tables(|tables| tables.edit(row))?.write(offset, data),
            Kind::Meta(key, shown) => {
                Blob::reach(shown)?;
                scope
                    .edit(key, |operation| operation.draft.get()?.add_meta(&scope.store, key, data))
            }
            Kind::Report(Report::Config(queue)) => {
                let settings: crate::Result<Vec<_>> = text::lines(data)?.map(str::parse).collect();
                Ok(scope.store.change_settings(queue, &settings?)?)
            }
            Kind::Join => text::lines(data)?.try_for_each(|line| {
                let words: Vec<_> =
                    line.split_whitespace().map(text::decode_text).collect::<crate::Result<_>>()?;
                let words: Vec<&str> = words.iter().map(String::as_str).collect();
                scope.join(words[0], &words[1..])
            }),
            // `echo > commit/N` has acted by now, and must not seem to have failed.
            Kind::Deed => Ok(()),
            _ => Err(Errno(libc::EACCES)),
        }
    }

    /// Offers a folder's children to `take`, from `position` on, until it says false.
    /// Each comes with the position that follows it.
    pub fn list(
        &self,
        position: u64,
        mut take: impl FnMut(&Node, u64) -> Result<bool>,
    ) -> Result<()> {
        if !self.node.is_folder() {
            return Err(Errno(libc::ENOTDIR));
        }
        let all = || {
            Ok(self
                .node
                .candidates()?
                .into_iter()
                .map(|name| name + "/")
                .collect::<String>()
                .into())
        };
        self.snapshot(position, all)?.with(|names| {
            let mut next = position;
            for name in
                super::part_of(names, position, usize::MAX).split_inclusive(|&byte| byte == b'/')
            {
                next += name.len() as u64;
                let name = String::from_utf8_lossy(&name[..name.len() - 1]);
                match self.node.lookup(&name).and_then(|child| take(&child, next)) {
                    Ok(true) | Err(MISSING | STALE) => {}
                    last => return last.map(drop),
                }
            }
            Ok(())
        })
    }

    fn snapshot(&self, offset: u64, take: impl FnOnce() -> Result<Vec<u8>>) -> Result<Arc<Blob>> {
        let mut snapshot = lock(&self.snapshot);
        match &*snapshot {
            Some(taken) if offset > 0 => Ok(taken.clone()),
            _ => Ok(snapshot.insert(Blob::new(take()?, self.node.quota())?).clone()),
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        self.mark_as_new(false);
    }
}
