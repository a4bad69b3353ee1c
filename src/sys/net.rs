//! Sockets.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::fs::Mode;
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg, sockopt,
};
use rustix::process::umask;

/// Room for a process's three streams.
const STREAMS_SPACE: usize = rustix::cmsg_space!(ScmRights(3));

/// Sends the start of `bytes` with up to three descriptors, and says how many bytes that was.
pub fn send_with(socket: &UnixStream, bytes: &[u8], files: &[BorrowedFd]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); STREAMS_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(files.is_empty() || control.push(SendAncillaryMessage::ScmRights(files)));
    let bytes = [IoSlice::new(bytes)];
    Ok(retry_on_intr(|| sendmsg(socket, &bytes, &mut control, SendFlags::NOSIGNAL))?)
}

/// Reads into `buffer`, and gives the count with any descriptors that came along.
pub fn receive_with(socket: &UnixStream, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); STREAMS_SPACE];
    let (mut control, mut buffers) =
        (RecvAncillaryBuffer::new(&mut space), [IoSliceMut::new(buffer)]);
    let flags = RecvFlags::CMSG_CLOEXEC;
    let count = retry_on_intr(|| recvmsg(socket, &mut buffers, &mut control, flags))?.bytes;
    let files = control.drain().flat_map(|message| match message {
        RecvAncillaryMessage::ScmRights(files) => files.collect(),
        _ => Vec::new(),
    });
    Ok((count, files.collect()))
}

/// Makes each new connection to `listener` fail.
pub fn refuse_connections(listener: &UnixListener) {
    let _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
}

/// The effective user of the process that made the connection.
pub fn peer_user(socket: &UnixStream) -> io::Result<u32> {
    Ok(sockopt::socket_peercred(socket)?.uid.as_raw())
}

/// Binds a socket that only its owner can connect to. No other thread may be creating files.
pub fn bind_privately(path: &Path) -> io::Result<UnixListener> {
    let before = umask(Mode::from(0o177));
    let listener = UnixListener::bind(path);
    umask(before);
    listener
}

/// Gives the connections of `listener` no delay, and a probe after each `keepalive` of silence.
pub fn tune_connections(listener: &TcpListener, keepalive: Duration) -> io::Result<()> {
    sockopt::set_tcp_nodelay(listener, true)?;
    sockopt::set_socket_keepalive(listener, true)?;
    sockopt::set_tcp_keepidle(listener, keepalive)?;
    Ok(sockopt::set_tcp_keepintvl(listener, keepalive)?)
}

/// Gives `listener` the longest backlog that there is, and keeps `accept` from blocking.
pub fn listen_without_blocking(listener: impl AsFd) -> io::Result<()> {
    rustix::net::listen(&listener, libc::SOMAXCONN)?;
    Ok(rustix::io::ioctl_fionbio(&listener, true)?)
}

/// Wakes one waiting thread when a socket has bytes, and then no other until it is armed again.
pub struct OneShot<'s> {
    epoll: OwnedFd,
    socket: BorrowedFd<'s>,
}

impl<'s> OneShot<'s> {
    const NO_DATA: EventData = EventData::new_u64(0);
    const READABLE: EventFlags = EventFlags::IN.union(EventFlags::ONESHOT);

    pub fn armed(socket: BorrowedFd<'s>) -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, socket, Self::NO_DATA, Self::READABLE)?;
        Ok(Self { epoll, socket })
    }

    /// With `or_writable`, room to write sets it off too.
    pub fn arm(&self, or_writable: bool) {
        let events = if or_writable { Self::READABLE | EventFlags::OUT } else { Self::READABLE };
        let _ = epoll::modify(&self.epoll, self.socket, Self::NO_DATA, events);
    }

    /// Waits to be woken, and says whether all of `timeout` passed instead.
    pub fn times_out(&self, timeout: Duration) -> bool {
        let (mut events, timeout) = (Vec::with_capacity(1), Timespec::try_from(timeout).ok());
        epoll::wait(&self.epoll, spare_capacity(&mut events), timeout.as_ref()) == Ok(0)
    }
}
