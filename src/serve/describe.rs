//! Nodes and folders, as each dialect of 9P describes them.

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use crate::mutex::lock;
use crate::ninep::{Attributes, Counted, Qid, Stat, Wire};
use crate::tree::{Errno, File, Metadata, Node, Result};

/// In 9P2000's permissions. Its top byte is a qid's type.
pub const FOLDER_BIT: u32 = 1 << 31;
/// The fields of `Attributes` that `stat` has.
const BASIC_FIELDS: u64 = 0x7ff;
pub const BLOCK_BYTES: u32 = 128 << 10;
const NOBODY: u32 = 65_534;

fn folder_bit(node: &Node) -> u32 {
    if node.is_folder() { FOLDER_BIT } else { 0 }
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

/// Version 0 tells a kernel not to cache the file.
pub fn qid(node: &Node) -> Qid {
    Qid { kind: (folder_bit(node) >> 24) as u8, version: 0, path: node.id }
}

pub fn stat(node: &Node) -> Result<Counted<Stat>> {
    let Metadata { size, mtime } = node.metadata()?;
    let (mtime, owner) = (since_epoch(mtime).as_secs() as u32, || "lq".to_owned());
    Ok(Counted(Stat {
        qid: qid(node),
        mode: folder_bit(node) | u32::from(node.permissions()),
        atime: mtime,
        mtime,
        length: size,
        name: node.name(),
        uid: owner(),
        gid: owner(),
        muid: owner(),
        ..Stat::default()
    }))
}

pub fn attributes(node: &Node, uid: u32) -> Result<Attributes> {
    let Metadata { size, mtime } = node.metadata()?;
    let (mtime, uid) = (since_epoch(mtime), if uid == u32::MAX { NOBODY } else { uid });
    let kind = if node.is_folder() { libc::S_IFDIR } else { libc::S_IFREG };
    Ok(Attributes {
        valid: BASIC_FIELDS,
        qid: qid(node),
        mode: kind | u32::from(node.permissions()),
        uid,
        gid: uid,
        links: 1,
        size,
        block_size: BLOCK_BYTES.into(),
        blocks: size.div_ceil(512),
        times: [[mtime.as_secs(), mtime.subsec_nanos().into()]; 4],
        ..Attributes::default()
    })
}

/// 9P2000.L's entries of a folder, which carry their own positions.
pub fn entries(folder: &File, position: u64, count: usize) -> Result<Vec<u8>> {
    let packed = pack(folder, position, count, |node, next, out| {
        qid(node).put(out);
        next.put(out);
        (if node.is_folder() { libc::DT_DIR } else { libc::DT_REG }).put(out);
        node.name().put(out);
        Ok(())
    });
    packed.map(|(bytes, _)| bytes)
}

/// How far a folder has been read in 9P2000, which goes on from the last read or starts over:
/// as an offset in the bytes sent, and as a position in the folder.
#[derive(Default)]
pub struct Listing(Mutex<(u64, u64)>);

impl Listing {
    pub fn read(&self, folder: &File, offset: u64, count: usize) -> Result<Vec<u8>> {
        let mut reached = lock(&self.0);
        let position = match offset {
            0 => 0,
            _ if offset == reached.0 => reached.1,
            _ => return Err(Errno(libc::ESPIPE)),
        };
        let (bytes, next) =
            pack(folder, position, count, |node, _, out| stat(node).map(|stat| stat.put(out)))?;
        *reached = (offset + bytes.len() as u64, next);
        Ok(bytes)
    }
}

/// As many whole entries as fit in `count` bytes, and the position after them.
fn pack(
    folder: &File,
    mut position: u64,
    count: usize,
    put: impl Fn(&Node, u64, &mut Vec<u8>) -> Result<()>,
) -> Result<(Vec<u8>, u64)> {
    let mut bytes = Vec::new();
    folder.list(position, |node, next| {
        let before = bytes.len();
        put(node, next, &mut bytes)?;
        let fits = bytes.len() <= count;
        if fits {
            position = next;
        } else {
            bytes.truncate(before);
        }
        Ok(fits)
    })?;
    Ok((bytes, position))
}
