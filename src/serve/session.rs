//! What each 9P request means. A client has no fid until it has attached, and so reaches nothing.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use constant_time_eq::constant_time_eq;

use super::Server;
use super::describe::{self, FOLDER_BIT, Listing, qid};
use super::rpc::{Caller, Channel};
use crate::mutex::lock;
use crate::ninep::{Counted, Data, IO_HEADER_BYTES, MAX_MESSAGE_BYTES, Request, Response, Stat};
use crate::tree::{Access, Errno, File, MAX_NAME_BYTES, Node, Result, Share, View};
use crate::types::Stop;

const MAX_FIDS: usize = 65_536;
const MAX_WALK_NAMES: usize = 16;
/// Every response but a read's fits in this.
const MIN_MESSAGE_BYTES: u32 = 512;
/// The limit for a client that has yet to show its token.
const STRANGER_MESSAGE_BYTES: u32 = 8 << 10;
const SIZE_IS_SET: u32 = 1 << 3;
const V9FS_MAGIC: u32 = 0x0102_1997;
const BAD_FID: Errno = Errno(libc::EBADF);

pub struct Session<'s> {
    server: &'s Server,
    pub peer: &'s str,
    /// Zero until the version is agreed.
    message_bytes: AtomicU32,
    speaks_linux: AtomicBool,
    has_attached: AtomicBool,
    private_view: OnceLock<Arc<View>>,
    fids: Mutex<HashMap<u32, Fid>>,
    /// By folder and name. The kernel walks to a file that it has just created, and has to find it.
    deeds: Mutex<HashMap<(u64, String), Arc<Node>>>,
    caller: Caller<'s>,
}

#[derive(Clone)]
struct Fid {
    node: Arc<Node>,
    /// Whoever attached. Every file is shown as theirs, so that the kernel lets them set its times.
    uid: u32,
    opened: Option<Opened>,
    /// Pays for the names that it keeps.
    _share: Arc<Share>,
}

#[derive(Clone)]
enum Opened {
    File(Arc<File>, Arc<Listing>),
    Rpc(Arc<Channel>),
}

impl<'s> Session<'s> {
    pub fn new(server: &'s Server, peer: &'s str) -> Self {
        let (message_bytes, speaks_linux, has_attached, private_view, fids, deeds) =
            Default::default();
        let caller = Caller::new(&server.tree.store, server.heartbeat);
        Self {
            server,
            peer,
            message_bytes,
            speaks_linux,
            has_attached,
            private_view,
            fids,
            deeds,
            caller,
        }
    }

    pub fn has_attached(&self) -> bool {
        self.has_attached.load(SeqCst)
    }

    pub fn expects_heartbeat(&self) -> bool {
        self.caller.has_greeted.load(SeqCst)
    }

    pub fn is_closing(&self) -> bool {
        self.caller.is_leaving.load(SeqCst)
    }

    pub fn close(&self) {
        self.caller.is_leaving.store(true, SeqCst);
    }

    /// Makes the requests that sleep ask whether they are still wanted.
    pub fn wake_waiters(&self) {
        self.server.tree.store.backend().wake_waiters();
    }

    pub fn message_limit(&self) -> u32 {
        if self.has_attached() { self.message_bytes.load(SeqCst) } else { STRANGER_MESSAGE_BYTES }
    }

    /// Whether later requests need not wait for this one.
    pub fn may_overtake(&self, request: &Request) -> bool {
        use Request::{Attach, Clunk, Version, Write};
        self.has_attached()
            && !matches!(request, Version { .. } | Attach { .. } | Write { .. } | Clunk { .. })
    }

    /// Whether this request ends the session, and is the first of a new one.
    pub fn is_reset_by(&self, request: &Request) -> bool {
        self.has_attached()
            && matches!(request, Request::Version { msize, .. } if *msize >= MIN_MESSAGE_BYTES)
    }

    pub fn refusal(&self, errno: Errno) -> Response {
        match self.speaks_linux.load(SeqCst) {
            true => Response::Lerror { errno: errno.0 as u32 },
            false => Response::Error { text: errno.to_string() },
        }
    }

    pub fn answer(&self, request: Request, stop: Stop) -> Result<Response> {
        let (node, iounit) = (|fid| self.fid(fid).map(|fid| fid.node), 0);
        Ok(match request {
            Request::Version { msize, version } => self.agree(msize, &version)?,
            _ if self.message_bytes.load(SeqCst) == 0 => return Err(Errno(libc::EPROTO)),
            // This is how diod's tools are told that there is no such step.
            Request::Auth { .. } => return Err(Errno(libc::ENOENT)),
            Request::Attach { fid, aname, uid, .. } => {
                let (root, uid) = (Node::root(self.admit(&aname)?), uid.unwrap_or(u32::MAX));
                self.bind(fid, Fid::new(root.clone(), uid)?)?;
                self.has_attached.store(true, SeqCst);
                Response::Attach { qid: qid(&root) }
            }
            Request::Walk { fid, new_fid, names } => self.walk(fid, new_fid, &names)?,
            Request::Clunk { fid } => self.clunk(fid).map(|_| Response::Clunk)?,

            Request::Open { fid, mode } => {
                Response::Open { qid: qid(&*self.open(fid, access(mode)?)?), iounit }
            }
            Request::Lopen { fid, flags } => Response::Lopen {
                qid: qid(&*self.open(fid, Access::from_flags(flags as i32))?),
                iounit,
            },
            Request::Create { fid, name, permissions, mode } => {
                let created = self.create(fid, |folder| match permissions & FOLDER_BIT {
                    0 => folder.create(&name, access(mode)?),
                    _ => File::open(folder.make_folder(&name)?, Access::default()),
                })?;
                Response::Create { qid: qid(&created), iounit }
            }
            Request::Lcreate { fid, name, flags, .. } => {
                let access = Access::from_flags(flags as i32);
                Response::Lcreate {
                    qid: qid(&*self.create(fid, |folder| folder.create(&name, access))?),
                    iounit,
                }
            }
            Request::Mkdir { fid, name, .. } => {
                Response::Mkdir { qid: qid(&*node(fid)?.make_folder(&name)?) }
            }

            Request::Read { fid, offset, count } => {
                Response::Read { data: Data(self.read(fid, offset, count, stop)?) }
            }
            Request::Readdir { fid, offset, count } => {
                let Some(Opened::File(folder, _)) = self.fid(fid)?.opened else {
                    return Err(BAD_FID);
                };
                Response::Readdir {
                    data: Data(describe::entries(&folder, offset, self.fit(count))?),
                }
            }
            Request::Write { fid, offset, data: Data(data) } => {
                match self.fid(fid)?.opened.ok_or(BAD_FID)? {
                    Opened::File(file, _) => file.write(offset, &data)?,
                    Opened::Rpc(channel) => channel.write(offset, &data)?,
                }
                Response::Write { count: data.len() as u32 }
            }
            Request::Fsync { fid, .. } => node(fid).map(|_| Response::Fsync)?,

            Request::Stat { fid } => {
                Response::Stat { stat: Counted(describe::stat(&*node(fid)?)?) }
            }
            Request::Getattr { fid, .. } => {
                let Fid { node, uid, .. } = self.fid(fid)?;
                Response::Getattr { attributes: describe::attributes(&node, uid)? }
            }
            Request::Statfs { fid } => node(fid).map(|_| Response::Statfs {
                kind: V9FS_MAGIC,
                block_size: 4096,
                counts: [0; 6],
                name_max: MAX_NAME_BYTES as u32,
            })?,
            Request::Wstat { fid, stat: Counted(Counted(stat)) } => {
                change(&*node(fid)?, &stat).map(|()| Response::Wstat)?
            }
            Request::Setattr { fid, valid, size, .. } => {
                let size = (valid & SIZE_IS_SET != 0).then_some(size);
                node(fid)?.set_attributes(size).map(|()| Response::Setattr)?
            }

            Request::Remove { fid } => self.clunk(fid)?.remove().map(|()| Response::Remove)?,
            Request::Unlinkat { fid, name, .. } => {
                node(fid)?.lookup(&name)?.remove().map(|()| Response::Unlinkat)?
            }
            Request::Rename { fid, to_fid, to_name } => {
                node(fid)?.rename(Some(&*node(to_fid)?), &to_name).map(|()| Response::Rename)?
            }
            Request::Renameat { fid, name, to_fid, to_name } => {
                node(fid)?.lookup(&name)?.rename(Some(&*node(to_fid)?), &to_name)?;
                Response::Renameat
            }
            Request::Flush { .. } | Request::Other { .. } => return Err(Errno(libc::EOPNOTSUPP)),
        })
    }

    fn agree(&self, msize: u32, offered: &str) -> Result<Response> {
        if msize < MIN_MESSAGE_BYTES {
            return Err(Errno(libc::EPROTO));
        }
        let msize = msize.min(MAX_MESSAGE_BYTES);
        let (version, agreed) = match offered {
            "9P2000.L" => (offered, msize),
            _ if offered.split('.').next() == Some("9P2000") => ("9P2000", msize),
            _ => ("unknown", 0),
        };
        self.speaks_linux.store(version == "9P2000.L", SeqCst);
        self.message_bytes.store(agreed, SeqCst);
        Ok(Response::Version { msize, version: version.into() })
    }

    /// Checks the token in `aname`, and finds the view that it names.
    fn admit(&self, aname: &str) -> Result<Arc<View>> {
        let words = || aname.split([':', ',']).filter(|word| !matches!(*word, "" | "/"));
        let value_of = |key| words().find_map(|word| word.strip_prefix(key));
        let given = value_of("token=").unwrap_or_default().as_bytes();
        if self
            .server
            .token
            .as_ref()
            .is_some_and(|token| !constant_time_eq(token.as_bytes(), given))
        {
            tracing::warn!(peer = self.peer, "refused, for a wrong or missing token");
            return Err(Errno(libc::EACCES));
        }
        if !words().all(|word| word.starts_with("token=") || word.starts_with("view=")) {
            tracing::warn!(peer = self.peer, "refused an aname that is not view=NAME:token=TOKEN");
            return Err(Errno(libc::EINVAL));
        }
        match value_of("view=") {
            Some(name) => self.server.tree.shared_view(name),
            None => Ok(self.private_view.get_or_init(|| self.server.tree.private_view()).clone()),
        }
    }

    fn fid(&self, fid: u32) -> Result<Fid> {
        lock(&self.fids).get(&fid).cloned().ok_or(BAD_FID)
    }

    fn unopened(&self, fid: u32) -> Result<Fid> {
        Some(self.fid(fid)?).filter(|fid| fid.opened.is_none()).ok_or(BAD_FID)
    }

    fn bind(&self, number: u32, fid: Fid) -> Result<()> {
        let mut fids = lock(&self.fids);
        if fids.len() >= MAX_FIDS {
            return Err(Errno(libc::EMFILE));
        }
        let Entry::Vacant(entry) = fids.entry(number) else { return Err(BAD_FID) };
        entry.insert(fid);
        Ok(())
    }

    fn rebind(&self, number: u32, fid: Fid) -> Result<()> {
        lock(&self.fids).get_mut(&number).map(|bound| *bound = fid).ok_or(BAD_FID)
    }

    fn clunk(&self, fid: u32) -> Result<Arc<Node>> {
        let Fid { node, .. } = lock(&self.fids).remove(&fid).ok_or(BAD_FID)?;
        if node.is_deed() {
            lock(&self.deeds).retain(|_, deed| deed.id != node.id);
        }
        Ok(node)
    }

    fn walk(&self, fid: u32, new_fid: u32, names: &[String]) -> Result<Response> {
        let (Fid { mut node, uid, .. }, mut qids) = (self.fid(fid)?, Vec::new());
        if names.len() > MAX_WALK_NAMES {
            return Err(Errno(libc::E2BIG));
        }
        for name in names {
            let deed = lock(&self.deeds).remove(&(node.id, name.clone()));
            node = match deed.map_or_else(|| node.lookup(name), Ok) {
                Ok(child) => child,
                Err(errno) if qids.is_empty() => return Err(errno),
                Err(_) => return Ok(Response::Walk { qids }),
            };
            qids.push(qid(&node));
        }
        let bind = if new_fid == fid { Self::rebind } else { Self::bind };
        bind(self, new_fid, Fid::new(node, uid)?).map(|()| Response::Walk { qids })
    }

    fn open(&self, number: u32, access: Access) -> Result<Arc<Node>> {
        let fid = self.unopened(number)?;
        let node = fid.node.clone();
        let opened = match node.is_rpc() {
            true => Opened::Rpc(Arc::new(Channel::new(node.quota())?)),
            false => Opened::File(Arc::new(File::open(node.clone(), access)?), Arc::default()),
        };
        self.rebind(number, Fid { opened: Some(opened), ..fid }).map(|()| node)
    }

    fn create(
        &self,
        number: u32,
        create: impl FnOnce(&Arc<Node>) -> Result<File>,
    ) -> Result<Arc<Node>> {
        let folder = self.unopened(number)?;
        let (file, folder_id) = (create(&folder.node)?, folder.node.id);
        let node = file.node.clone();
        let opened = Some(Opened::File(Arc::new(file), Arc::default()));
        self.rebind(number, Fid { node: node.clone(), opened, ..folder })?;
        if node.is_deed() {
            lock(&self.deeds).insert((folder_id, node.name()), node.clone());
        }
        Ok(node)
    }

    fn read(&self, fid: u32, offset: u64, count: u32, stop: Stop) -> Result<Vec<u8>> {
        let count = self.fit(count);
        match self.fid(fid)?.opened.ok_or(BAD_FID)? {
            Opened::Rpc(channel) => {
                Ok(channel.read(offset, count, |call| self.caller.answer(call, stop)))
            }
            Opened::File(folder, listing)
                if folder.node.is_folder() && !self.speaks_linux.load(SeqCst) =>
            {
                listing.read(&folder, offset, count)
            }
            Opened::File(file, _) => file.read(offset, count, stop),
        }
    }

    /// As much of `count` as a response can carry.
    fn fit(&self, count: u32) -> usize {
        count.min(self.message_bytes.load(SeqCst) - IO_HEADER_BYTES) as usize
    }
}

impl Fid {
    fn new(node: Arc<Node>, uid: u32) -> Result<Self> {
        Ok(Self {
            _share: Arc::new(node.quota().take(node.name().len())?),
            node,
            uid,
            opened: None,
        })
    }
}

/// From 9P2000's mode of opening.
fn access(mode: u8) -> Result<Access> {
    const TRUNCATE: u8 = 0x10;
    const REMOVE_ON_CLOSE: u8 = 0x40;
    if mode & REMOVE_ON_CLOSE != 0 {
        return Err(Errno(libc::EOPNOTSUPP));
    }
    Ok(Access {
        writes: matches!(mode & 3, 1 | 2),
        appends: false,
        truncates: mode & TRUNCATE != 0,
    })
}

/// Carries out a `Wstat`. One that changes nothing asks for a sync.
fn change(node: &Node, stat: &Stat) -> Result<()> {
    let size = Some(stat.length).filter(|&length| length != u64::MAX);
    if size.is_some() || [stat.mode, stat.atime, stat.mtime] != [u32::MAX; 3] {
        node.set_attributes(size)?;
    }
    if stat.name.is_empty() { Ok(()) } else { node.rename(None, &stat.name) }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if !self.server.is_stopping.load(SeqCst) {
            self.caller.shorten_tethers();
        }
    }
}
