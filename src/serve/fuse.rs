//! The tree as a FUSE file system, with nothing cached.
//!
//! One thread takes the requests in order, so a file's release is seen before whatever its closer
//! does next. Those that may sync or sleep get a thread of their own.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};
use std::{io, thread};

use fuser::{
    BsdFileFlags, Config, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation,
    INodeNo, LockOwner, MountOption, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate,
    ReplyData, ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyWrite, Request, RequestId,
    Session, TimeOrNow, WriteFlags,
};

use super::describe::BLOCK_BYTES;
use crate::mutex::lock;
use crate::sys::process::user_and_group;
use crate::tree::{Access, Errno, File, Metadata, Node, Result, STALE, Tree};
use crate::types::Stop;

const UNCACHED: Duration = Duration::ZERO;

pub struct Fuse(Arc<State>);

struct State {
    tree: Arc<Tree>,
    /// Each with the number of lookups that the kernel has yet to forget.
    nodes: Mutex<HashMap<INodeNo, (Arc<Node>, u64)>>,
    files: Mutex<HashMap<FileHandle, Arc<File>>>,
    numbers_given: AtomicU64,
    /// The reads that sleep, until they are interrupted.
    sleepers: Mutex<HashSet<RequestId>>,
}

/// Mounts a private view of `tree`. The session then has to be run.
pub fn mount(tree: Arc<Tree>, folder: &Path) -> io::Result<Session<Fuse>> {
    let nodes = Mutex::new([(INodeNo::ROOT, (Node::root(tree.private_view()), 1))].into());
    let (files, numbers_given, sleepers) = Default::default();
    let mut config = Config::default();
    config.mount_options = vec![MountOption::FSName("libqueue".into())];
    Session::new(
        Fuse(Arc::new(State { tree, nodes, files, numbers_given, sleepers })),
        folder,
        &config,
    )
}

impl State {
    fn node(&self, inode: INodeNo) -> Result<Arc<Node>> {
        lock(&self.nodes).get(&inode).map(|(node, _)| node.clone()).ok_or(STALE)
    }

    fn child(&self, folder: INodeNo, name: &OsStr) -> Result<Arc<Node>> {
        self.node(folder)?.lookup(text(name)?)
    }

    /// Describes `node` to the kernel, which will name it by its id until it forgets it.
    fn introduce(&self, node: Arc<Node>) -> Result<FileAttr> {
        // Sleepers that shared a page could not be woken one by one.
        let id = if node.may_sleep() { node.id.wrapping_add(self.next_number()) } else { node.id };
        let attributes = attributes(INodeNo(id), &node, true)?;
        lock(&self.nodes).entry(attributes.ino).or_insert((node, 0)).1 += 1;
        Ok(attributes)
    }

    fn attributes(&self, inode: INodeNo) -> Result<FileAttr> {
        let node = self.node(inode)?;
        let is_open = || lock(&self.files).values().any(|file| Arc::ptr_eq(&file.node, &node));
        attributes(inode, &node, node.may_sleep() && is_open())
    }

    fn next_number(&self) -> u64 {
        self.numbers_given.fetch_add(1, Relaxed)
    }

    fn file(&self, handle: FileHandle) -> Result<Arc<File>> {
        lock(&self.files).get(&handle).cloned().ok_or(STALE)
    }

    fn keep(&self, file: File) -> FileHandle {
        let handle = FileHandle(self.next_number());
        lock(&self.files).insert(handle, Arc::new(file));
        handle
    }

    fn open(&self, inode: INodeNo, flags: OpenFlags) -> Result<FileHandle> {
        Ok(self.keep(File::open(self.node(inode)?, Access::from_flags(flags.0))?))
    }
}

impl Fuse {
    /// If no thread can be started, dropping the work's reply answers with `EIO`.
    fn aside(&self, work: impl FnOnce(&State) + Send + 'static) {
        let state = self.0.clone();
        let _ = thread::Builder::new().spawn(move || work(&state));
    }
}

/// Replies to the kernel with the error, or else with `$success`.
macro_rules! reply {
    ($reply:ident, $outcome:expr, $value:pat => $success:expr) => {
        match $outcome {
            Ok($value) => $success,
            Err(Errno(number)) => $reply.error(fuser::Errno::from_i32(number)),
        }
    };
}

#[rustfmt::skip]
impl Filesystem for Fuse {
    fn lookup(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let found = self.0.child(folder, name).and_then(|node| self.0.introduce(node));
        reply!(reply, found, found => reply.entry(&UNCACHED, &found, Generation(0)));
    }

    fn forget(&self, _: &Request, inode: INodeNo, lookups: u64) {
        let mut nodes = lock(&self.0.nodes);
        if let Some((_, count)) = nodes.get_mut(&inode) {
            *count = count.saturating_sub(lookups);
            if *count == 0 {
                nodes.remove(&inode);
            }
        }
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply!(reply, self.0.attributes(inode), found => reply.attr(&UNCACHED, &found));
    }

    fn setattr(
        &self, request: &Request, inode: INodeNo, _: Option<u32>, _: Option<u32>, _: Option<u32>,
        size: Option<u64>, _: Option<TimeOrNow>, _: Option<TimeOrNow>, _: Option<SystemTime>,
        _: Option<FileHandle>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>,
        _: Option<BsdFileFlags>, _: bool, reply: ReplyAttr,
    ) {
        let changed = self.0.node(inode).and_then(|node| node.set_attributes(size));
        reply!(reply, changed, () => self.getattr(request, inode, None, reply));
    }

    fn create(
        &self, _: &Request, folder: INodeNo, name: &OsStr, _: u32, _: u32, flags: i32, _: bool,
        _: Owner, reply: ReplyCreate,
    ) {
        let name = name.to_owned();
        self.aside(move |state| {
            let create = || {
                let file = state.node(folder)?.create(text(&name)?, Access::from_flags(flags))?;
                Ok((state.introduce(file.node.clone())?, state.keep(file)))
            };
            let direct = FopenFlags::FOPEN_DIRECT_IO;
            reply!(reply, create(), (new, handle) => reply.created(&UNCACHED, &new, Generation(0), handle, direct));
        });
    }

    fn mkdir(&self, _: &Request, folder: INodeNo, name: &OsStr, _: u32, _: u32, _: Owner, reply: ReplyEntry) {
        let name = name.to_owned();
        self.aside(move |state| {
            let make = || state.introduce(state.node(folder)?.make_folder(text(&name)?)?);
            reply!(reply, make(), new => reply.entry(&UNCACHED, &new, Generation(0)));
        });
    }

    fn unlink(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        reply!(reply, self.0.child(folder, name).and_then(|node| node.remove()), () => reply.ok());
    }

    fn rmdir(&self, request: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.unlink(request, folder, name, reply);
    }

    fn rename(
        &self, _: &Request, folder: INodeNo, name: &OsStr, to_folder: INodeNo, to: &OsStr,
        flags: RenameFlags, _: Option<Owner>, reply: ReplyEmpty,
    ) {
        // The kernel itself sees to NOREPLACE.
        let rename = || match flags.difference(RenameFlags::RENAME_NOREPLACE).is_empty() {
            true => self.0.child(folder, name)?.rename(Some(&*self.0.node(to_folder)?), text(to)?),
            false => Err(Errno(libc::EINVAL)),
        };
        reply!(reply, rename(), () => reply.ok());
    }

    fn open(&self, _: &Request, inode: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        reply!(reply, self.0.open(inode, flags), handle => reply.opened(handle, FopenFlags::FOPEN_DIRECT_IO));
    }

    fn read(
        &self, request: &Request, _: INodeNo, handle: FileHandle, offset: u64, count: u32,
        _: OpenFlags, _: Option<LockOwner>, reply: ReplyData,
    ) {
        let (id, may_sleep) = (request.request_id(), self.0.file(handle).is_ok_and(|file| file.node.may_sleep()));
        lock(&self.0.sleepers).insert(id);
        let read = move |state: &State| {
            let is_interrupted = || !lock(&state.sleepers).contains(&id);
            let read = state.file(handle).and_then(|file| file.read(offset, count as usize, Stop::when(&is_interrupted)));
            lock(&state.sleepers).remove(&id);
            reply!(reply, read, bytes => reply.data(&bytes));
        };
        if may_sleep { self.aside(read) } else { read(&self.0) }
    }

    fn interrupt(&self, _: &Request, id: RequestId) -> std::result::Result<(), fuser::Errno> {
        if lock(&self.0.sleepers).remove(&id) {
            self.0.tree.store.backend().wake_waiters();
        }
        Ok(())
    }

    fn write(
        &self, _: &Request, _: INodeNo, handle: FileHandle, offset: u64, data: &[u8], _: WriteFlags,
        _: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let written = self.0.file(handle).and_then(|file| file.write(offset, data));
        reply!(reply, written, () => reply.written(data.len() as u32));
    }

    fn release(
        &self, _: &Request, _: INodeNo, handle: FileHandle, _: OpenFlags, _: Option<LockOwner>,
        _: bool, reply: ReplyEmpty,
    ) {
        lock(&self.0.files).remove(&handle);
        reply.ok();
    }

    fn opendir(&self, _: &Request, inode: INodeNo, flags: OpenFlags, reply: ReplyOpen) {
        reply!(reply, self.0.open(inode, flags), handle => reply.opened(handle, FopenFlags::empty()));
    }

    fn readdir(&self, _: &Request, _: INodeNo, handle: FileHandle, position: u64, mut reply: ReplyDirectory) {
        let add = |node: &Node, next| Ok(!reply.add(INodeNo(node.id), next, kind(node), node.name()));
        let listed = self.0.file(handle).and_then(|folder| folder.list(position, add));
        reply!(reply, listed, () => reply.ok());
    }

    fn releasedir(&self, request: &Request, inode: INodeNo, handle: FileHandle, flags: OpenFlags, reply: ReplyEmpty) {
        self.release(request, inode, handle, flags, None, false, reply);
    }
}

fn text(name: &OsStr) -> Result<&str> {
    name.to_str().ok_or(Errno(libc::EINVAL))
}

fn kind(node: &Node) -> FileType {
    if node.is_folder() { FileType::Directory } else { FileType::RegularFile }
}

/// `wait` claims one byte when it `may_be_read`, that is at a lookup and while it is open, because
/// busybox's `cat` goes through the page cache, which does not ask about an empty file.
/// A `stat` of its name finds it empty, or tar would wait for that byte.
fn attributes(ino: INodeNo, node: &Node, may_be_read: bool) -> Result<FileAttr> {
    let Metadata { size, mtime } = node.metadata()?;
    let size = if node.may_sleep() && may_be_read { 1 } else { size };
    let (uid, gid) = user_and_group();
    Ok(FileAttr {
        ino,
        size,
        blocks: size.div_ceil(512),
        atime: mtime,
        mtime,
        ctime: mtime,
        crtime: mtime,
        kind: kind(node),
        perm: node.permissions(),
        nlink: 1,
        uid,
        gid,
        rdev: 0,
        blksize: BLOCK_BYTES,
        flags: 0,
    })
}
