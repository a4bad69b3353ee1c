//! One connection to a server: logging in, and carrying a call's bytes there and back.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::endpoint::Endpoint;
use super::protocol::FILE;
use super::ssh::Tunnel;
use crate::mutex::lock;
use crate::ninep::{
    Client, Data, IO_HEADER_BYTES, MAX_MESSAGE_BYTES, NO_FID, Reply, Request, Response,
};
use crate::sys::memory;
use crate::types::Stop;

const ROOT: u32 = 0;
const PIECE_BYTES: u32 = MAX_MESSAGE_BYTES - IO_HEADER_BYTES;
/// Until the server names its own. Somebody may have to type a password for ssh.
const FIRST_HEARTBEAT: Duration = Duration::from_secs(5);
const FIRST_SSH_HEARTBEAT: Duration = Duration::from_secs(30);

pub struct Link {
    pub client: Client,
    /// What the server has announced.
    pub capabilities: Vec<String>,
    /// Open rpc files that carry no call at present.
    idle_fids: Mutex<Vec<u32>>,
    next_fid: AtomicU32,
    _tunnel: Option<Tunnel>,
}

impl Link {
    pub fn open(to: &Endpoint, token: &str, sync: bool, bell: Arc<AtomicU32>) -> io::Result<Self> {
        let (socket, tunnel) = to.dial(sync)?;
        let heartbeat = if tunnel.is_some() { FIRST_SSH_HEARTBEAT } else { FIRST_HEARTBEAT };
        let client = Client::new(socket, bell, heartbeat)?;
        let (msize, version) = (MAX_MESSAGE_BYTES, || "9P2000.L".into());
        if client.call(Request::Version { msize, version: version() })?
            != (Response::Version { msize, version: version() })
        {
            return Err(not_ours());
        }
        let aname = if tunnel.is_some() { String::new() } else { format!("token={token}") };
        let (uname, uid) = (String::new(), Some(u32::MAX));
        client.call(Request::Attach { fid: ROOT, afid: NO_FID, uname, aname, uid })?;
        let (idle_fids, next_fid) = (Mutex::default(), AtomicU32::new(ROOT + 1));
        Ok(Self { client, capabilities: Vec::new(), idle_fids, next_fid, _tunnel: tunnel })
    }

    pub fn offers(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|announced| announced == capability)
    }

    /// Makes a call. It takes one round trip, and another for each further piece.
    pub fn exchange(&self, call: &[u8], stop: Option<Stop>) -> io::Result<Vec<u8>> {
        let idle = lock(&self.idle_fids).pop();
        let fid = idle.map_or_else(|| self.open_file(), Ok)?;
        let answer = self.exchange_through(fid, call, stop);
        lock(&self.idle_fids).push(fid);
        answer
    }

    fn open_file(&self) -> io::Result<u32> {
        let fid = self.next_fid.fetch_add(1, Relaxed);
        self.client.call(Request::Walk { fid: ROOT, new_fid: fid, names: vec![FILE.into()] })?;
        self.client.call(Request::Lopen { fid, flags: libc::O_RDWR as u32 }).map(|_| fid)
    }

    fn exchange_through(&self, fid: u32, call: &[u8], stop: Option<Stop>) -> io::Result<Vec<u8>> {
        let read = |offset: usize| Request::Read { fid, offset: offset as u64, count: PIECE_BYTES };
        let mut writes = (0..).step_by(PIECE_BYTES as usize).zip(call.chunks(PIECE_BYTES as usize));
        let write = |(offset, piece): (u64, &[u8])| Request::Write {
            fid,
            offset,
            data: Data(piece.into()),
        };
        let mut next = writes.next().expect("a call has at least its version");
        for piece in writes {
            self.client.call(write(std::mem::replace(&mut next, piece)))?;
        }
        let [written, first] = self.client.send([write(next), read(0)]);
        let answer = data_of(first, stop);
        written.wait(None)?;
        let mut answer = answer?;
        let mut latest = answer.len();
        while latest == PIECE_BYTES as usize {
            let [more] = self.client.send([read(answer.len())]);
            let more = data_of(more, None)?;
            latest = more.len();
            memory::reserve(&mut answer, latest)?;
            answer.extend(more);
        }
        Ok(answer)
    }
}

fn data_of(reply: Reply, stop: Option<Stop>) -> io::Result<Vec<u8>> {
    match reply.wait(stop)? {
        Response::Read { data } => Ok(data.0),
        _ => Err(not_ours()),
    }
}

pub fn not_ours() -> io::Error {
    io::Error::other("the other end does not answer as `lq serve` does")
}
