//! `lq serve`. It opens no TCP port without a token, unless told to, and never logs the token.

use std::ffi::OsString;
use std::io::ErrorKind as Os;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use clap::Args;
use tracing::Level;

use super::args::{misuse, parse_positive};
use super::schedule::start_firing;
use super::signals::{Latch, await_readable, stop_on_signal_or_hang_up};
use super::terminal::start_logging;
use crate::backend::Create;
use crate::backend::remote::{Endpoint, MAX_TOKEN_BYTES, clean_token, quote};
use crate::error::IoContext;
use crate::ninep::Socket;
use crate::serve::{self, Listener, Server};
use crate::sys::process::raise_descriptor_limit;
use crate::{Error, Result, Store};

const DEFAULT_SOCKET: &str = "lq.sock";
/// When descriptors run out, accepting fails at once until some are closed.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Serve the store over 9P, to mounts and to programs on other machines
#[derive(Args)]
#[command(after_help = "\
Example:
  lq serve --listen unix:lq.sock &
  until lq --store unix:lq.sock ls 2>/dev/null; do sleep 0.1; done
  echo hello | lq --store unix:lq.sock enqueue jobs
  kill $!; wait")]
pub struct Serve {
    /// unix:PATH or tcp://HOST:PORT (repeatable) [default: unix:STORE/lq.sock]
    #[arg(long, value_name = "ADDRESS")]
    listen: Vec<OsString>,
    /// Serve one client on stdin and stdout, and exit when it leaves
    #[arg(long)]
    stdio: bool,
    /// Admit only clients that give the token in FILE
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Admit anybody who can reach a TCP address
    #[arg(long, conflicts_with = "token_file")]
    no_auth: bool,
    /// How often a program shows that it lives. After four silences it loses its claims
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_positive)]
    heartbeat: Duration,
}

impl Serve {
    /// The client of `ssh://` may have come only to read.
    pub fn creates(&self) -> Create {
        if self.stdio && self.listen.is_empty() { Create::WhenNeeded } else { Create::AtOnce }
    }

    pub fn run(self, store: &Store) -> Result<()> {
        let token = self.token_file.as_deref().map(read_token).transpose()?;
        let stop = stop_on_signal_or_hang_up()?;
        let listeners = self.addresses(store).iter().map(listen).collect::<Result<Vec<_>>>()?;
        // The stderr of `ssh://` is the user's terminal.
        start_logging(if listeners.is_empty() { Level::WARN } else { Level::INFO });
        // Each connection takes two descriptors, and the usual soft limit is 1024.
        raise_descriptor_limit();
        let server = &Server::new(store.clone(), token, self.heartbeat)?;
        // The server of one `ssh://` client must change nothing that it has not been asked to.
        let fire = || start_firing(store, |line| tracing::warn!("{line:?}"));
        let _firing = (!listeners.is_empty()).then(fire).transpose()?;
        let ended = stop.clone();
        let stdio = self
            .stdio
            .then(|| serve::stdio(move || ended.set()))
            .transpose()
            .cannot("serve stdio")?;

        thread::scope(|scope| {
            stdio.into_iter().for_each(|socket| server.admit(scope, socket, "stdio".into()));
            thread::scope(|accepting| {
                for listener in &listeners {
                    tracing::info!("listening on {listener}");
                    tracing::info!("mount it with: {}", self.mount_command(listener));
                    accepting.spawn(|| {
                        accept(listener, &stop, |socket, peer| server.admit(scope, socket, peer))
                    });
                }
            });
            let stopped = stop.wait();
            tracing::info!("stopping, and rolling back what is pending");
            server.dismiss_all();
            stopped
        })
    }

    fn addresses(&self, store: &Store) -> Vec<Endpoint> {
        if self.listen.is_empty() && !self.stdio {
            if store.backend().is_remote() {
                misuse("serve", "a remote store has no directory for the socket; give --listen");
            }
            return vec![Endpoint::Unix(store.location().join(DEFAULT_SOCKET))];
        }
        let parse = |address: &OsString| match Endpoint::parse(address) {
            Ok(Some(Endpoint::Tcp(_))) if self.token_file.is_none() && !self.no_auth => {
                misuse("serve", "anybody can reach a TCP port; give --token-file, or --no-auth")
            }
            Ok(Some(endpoint @ (Endpoint::Tcp(_) | Endpoint::Unix(_)))) => endpoint,
            _ => misuse("serve", "--listen takes unix:PATH or tcp://HOST:PORT"),
        };
        self.listen.iter().map(parse).collect()
    }

    /// It names the token's file, and so keeps the token out of the log.
    fn mount_command(&self, listener: &Listener) -> String {
        let word = |path: &Path| {
            String::from_utf8_lossy(&quote(path.as_os_str().as_encoded_bytes())).into_owned()
        };
        let (transport, source) = match listener {
            Listener::Unix(_, path) => ("unix".into(), word(path)),
            Listener::Tcp(_, address) if address.ip().is_unspecified() => {
                (format!("tcp,port={}", address.port()), "127.0.0.1".into())
            }
            Listener::Tcp(_, address) => {
                (format!("tcp,port={}", address.port()), address.ip().to_string())
            }
        };
        let file = self.token_file.as_deref().and_then(|file| std::path::absolute(file).ok());
        let aname =
            file.map(|file| format!(",aname=token=\"$(cat {})\"", word(&file))).unwrap_or_default();
        format!("mount -t 9p -o trans={transport},version=9p2000.L{aname} {source} /mnt")
    }
}

fn listen(address: &Endpoint) -> Result<Listener> {
    match address {
        Endpoint::Unix(path) => Listener::unix(path).cannot(format_args!("listen on {path:?}")),
        Endpoint::Tcp(address) => {
            Listener::tcp(address).cannot(format_args!("listen on {address}"))
        }
        Endpoint::Ssh { .. } => unreachable!("`addresses` has refused it"),
    }
}

fn accept(listener: &Listener, stop: &Latch, admit: impl Fn(Socket, String)) {
    while let Ok([_, false]) = await_readable([Some(listener.as_fd()), Some(stop.as_fd())], None) {
        match listener.accept() {
            Ok((socket, peer)) => admit(socket, peer),
            Err(error) if error.kind() == Os::WouldBlock => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                thread::sleep(PAUSE_AFTER_FAILURE);
            }
        }
    }
}

pub fn read_token(file: &Path) -> Result<String> {
    let text = fs::read_to_string(file).cannot(format_args!("read the token in {file:?}"))?;
    let token = clean_token(&text);
    let fits_an_aname = |byte: u8| byte.is_ascii_graphic() && !b",:".contains(&byte);
    if (1..=MAX_TOKEN_BYTES).contains(&token.len()) && token.bytes().all(fits_an_aname) {
        return Ok(token.into());
    }
    Err(Error::invalid(format_args!(
        "{file:?} must hold one word of at most {MAX_TOKEN_BYTES} ASCII characters, with no comma \
         or colon; make one with `head -c 24 /dev/urandom | base64`"
    )))
}
