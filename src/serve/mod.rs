//! The tree, served: over 9P to anybody, and through FUSE to this machine's kernel.

mod connection;
mod describe;
mod fuse;
mod listener;
mod rpc;
mod session;
mod turnstile;

use std::collections::HashMap;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

pub use fuse::mount;
pub use listener::{Listener, stdio};
#[cfg(any(test, feature = "_fuzzing"))]
pub use rpc::Caller;

use crate::Store;
use crate::mutex::lock;
use crate::ninep::Socket;
use crate::tree::Tree;

const MAX_CONNECTIONS: usize = 4096;
/// How long a server that is stopping gives its clients to take their last answers.
const PARTING_TIME: Duration = Duration::from_secs(2);

pub struct Server {
    tree: Arc<Tree>,
    token: Option<String>,
    heartbeat: Duration,
    connections: Mutex<HashMap<RawFd, Arc<Socket>>>,
    one_has_ended: Condvar,
    is_stopping: AtomicBool,
}

impl Server {
    pub fn new(store: Store, token: Option<String>, heartbeat: Duration) -> crate::Result<Self> {
        let (connections, one_has_ended, is_stopping) = Default::default();
        Ok(Self {
            tree: Tree::new(store)?,
            token,
            heartbeat,
            connections,
            one_has_ended,
            is_stopping,
        })
    }

    /// Serves `socket` on a thread of `scope`.
    pub fn admit<'s>(&'s self, scope: &'s thread::Scope<'s, '_>, socket: Socket, peer: String) {
        let (key, socket, mut connections) =
            (socket.as_raw_fd(), Arc::new(socket), lock(&self.connections));
        if connections.len() >= MAX_CONNECTIONS {
            return tracing::warn!(peer, "refused, since there are {MAX_CONNECTIONS} connections");
        }
        let theirs = socket.clone();
        let serve = move || {
            if let Err(error) = connection::serve(self, &theirs, &peer) {
                tracing::warn!(peer, "cannot be served: {error}");
            }
            lock(&self.connections).remove(&key);
            self.one_has_ended.notify_all();
        };
        match thread::Builder::new().spawn_scoped(scope, serve) {
            Ok(_) => drop(connections.insert(key, socket)),
            Err(error) => tracing::warn!("cannot start a thread: {error}"),
        }
    }

    /// Ends every connection, once the requests that it has made are answered.
    pub fn dismiss_all(&self) {
        self.is_stopping.store(true, SeqCst);
        let shut = |connections: &HashMap<_, Arc<Socket>>, how| {
            connections.values().for_each(|socket| drop(socket.shutdown(how)));
        };
        let connections = lock(&self.connections);
        shut(&connections, Shutdown::Read);
        let waited = self
            .one_has_ended
            .wait_timeout_while(connections, PARTING_TIME, |left| !left.is_empty());
        waited.iter().for_each(|(left, _)| shut(left, Shutdown::Both));
    }
}
