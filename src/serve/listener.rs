//! Where connections come from.

use std::io::{self, ErrorKind as Os, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs, thread};

use crate::ninep::Socket;
use crate::sys::net;

/// A kernel's client sends no heartbeat, so TCP itself has to notice that its machine has gone.
const KEEPALIVE_TIME: Duration = Duration::from_secs(30);

pub enum Listener {
    Unix(UnixListener, PathBuf),
    Tcp(TcpListener, SocketAddr),
}

impl Listener {
    /// Only its owner can connect. It replaces a socket that a dead server has left.
    pub fn unix(path: &Path) -> io::Result<Self> {
        if path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket())
            && UnixStream::connect(path).is_err_and(|error| error.kind() == Os::ConnectionRefused)
        {
            fs::remove_file(path)?;
        }
        Self::Unix(net::bind_privately(path)?, path.into()).prepared()
    }

    pub fn tcp(address: &str) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        net::tune_connections(&listener, KEEPALIVE_TIME)?;
        let address = listener.local_addr()?;
        Self::Tcp(listener, address).prepared()
    }

    fn prepared(self) -> io::Result<Self> {
        // A whole cluster comes back at once after a restart.
        net::listen_without_blocking(&self).map(|()| self)
    }

    /// A connection that is waiting, and its origin for the log.
    pub fn accept(&self) -> io::Result<(Socket, String)> {
        match self {
            Self::Unix(listener, _) => {
                let socket = OwnedFd::from(listener.accept()?.0);
                Ok((socket.into(), self.to_string()))
            }
            Self::Tcp(listener, _) => {
                listener.accept().map(|(socket, peer)| (socket, peer.to_string()))
            }
        }
    }
}

/// As a location.
impl fmt::Display for Listener {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unix(_, path) => write!(formatter, "unix:{}", path.display()),
            Self::Tcp(_, address) => write!(formatter, "tcp://{address}"),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Unix(listener, _) => listener.as_fd(),
            Self::Tcp(listener, _) => listener.as_fd(),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            let _ = fs::remove_file(path);
        }
    }
}

/// Stdin and stdout as a socket, which unlike a pipe can time out and be shut down.
/// Calls `ended` once the socket is closed and all that was sent on it has gone out.
pub fn stdio(ended: impl FnOnce() + Send + 'static) -> io::Result<Socket> {
    let (ours, incoming) = UnixStream::pair()?;
    let (outgoing, stdout) = (incoming.try_clone()?, io::stdout().as_fd().try_clone_to_owned()?);
    thread::Builder::new().spawn(move || {
        relay(&mut io::stdin(), &mut &incoming);
        incoming.shutdown(Shutdown::Write)
    })?;
    thread::Builder::new().spawn(move || {
        relay(&mut &outgoing, &mut fs::File::from(stdout));
        ended();
    })?;
    Ok(OwnedFd::from(ours).into())
}

/// The `dyn` keeps `copy` from splicing, which would lock a pipe for as long as it waits.
fn relay(from: &mut dyn Read, to: &mut dyn Write) {
    let _ = io::copy(from, to);
}
