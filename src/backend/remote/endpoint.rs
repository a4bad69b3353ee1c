//! Where a server is, and how to get a socket to it.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind as Os};
use std::net::ToSocketAddrs;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use super::ssh::{Tunnel, shell_text};
use crate::error::{Error, IoContext, Result};
use crate::ninep::Socket;
use crate::sys::fs::plug_closed_streams;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub enum Endpoint {
    /// An absolute path.
    Unix(PathBuf),
    /// `HOST:PORT`.
    Tcp(String),
    /// With no `path`, the other machine's default store.
    Ssh { destination: String, port: Option<u16>, path: Option<OsString> },
}

impl Endpoint {
    /// `None` if `location` is a plain path.
    pub fn parse(location: &OsStr) -> Result<Option<Self>> {
        let (bytes, text) = (location.as_bytes(), location.to_string_lossy());
        let Some((scheme, rest)) = text.split_once(':') else { return Ok(None) };
        let after = |separator: &str| &bytes[scheme.len() + separator.len()..];
        let (endpoint, form) = match (&*scheme.to_ascii_lowercase(), rest.strip_prefix("//")) {
            ("unix", _) if rest.is_empty() => (None, "unix:PATH"),
            ("unix", slashes) => {
                let path = OsStr::from_bytes(after(slashes.map_or(":", |_| "://")));
                let path = std::path::absolute(path).cannot("resolve the path")?;
                return Ok(Some(Self::Unix(path)));
            }
            ("tcp", Some(address)) => (Self::tcp(address.trim_end_matches('/')), "tcp://HOST:PORT"),
            ("ssh", Some(_)) => (Self::ssh(after("://")), "ssh://[USER@]HOST[:PORT]/PATH"),
            (_, Some(_)) if !scheme.contains('/') => {
                return Err(Error::invalid(format_args!(
                    "{scheme:?} is not a kind of location that this libqueue knows; \
                     name a directory, or use unix:, tcp://, ssh:// or postgres://"
                )));
            }
            _ => return Ok(None),
        };
        endpoint.map(Some).ok_or_else(|| Error::invalid(format_args!("write it as {form}")))
    }

    fn tcp(address: &str) -> Option<Self> {
        let (host, port) = split_port(address)?;
        (!host.is_empty() && port.is_some()).then(|| Self::Tcp(address.into()))
    }

    fn ssh(rest: &[u8]) -> Option<Self> {
        let slash = rest.iter().position(|&byte| byte == b'/').unwrap_or(rest.len());
        let (authority, path) = (str::from_utf8(&rest[..slash]).ok()?, &rest[slash..]);
        let (user, address) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let (host, port) = split_port(address).filter(|(host, _)| !host.is_empty())?;
        let path = match path {
            b"" | b"/" => None,
            // ssh starts its command in the home directory.
            [b'/', b'~', at_home @ ..] if at_home.starts_with(b"/") => {
                Some([b".", at_home].concat())
            }
            _ => Some(path.into()),
        };
        Some(Self::Ssh {
            destination: [user, host].concat(),
            port,
            path: path.map(OsString::from_vec),
        })
    }

    /// `sync` is for a server that this starts.
    pub(super) fn dial(&self, sync: bool) -> io::Result<(Socket, Option<Tunnel>)> {
        let _plugs = plug_closed_streams();
        match self {
            Self::Unix(path) => Ok((OwnedFd::from(UnixStream::connect(path)?).into(), None)),
            Self::Tcp(address) => Ok((dial_tcp(address)?, None)),
            Self::Ssh { destination, port, path } => {
                let (ours, theirs) = UnixStream::pair()?;
                let command = remote_command(path.as_deref(), sync);
                let tunnel = Tunnel::open(destination, *port, &command, theirs)?;
                Ok((OwnedFd::from(ours).into(), Some(tunnel)))
            }
        }
    }
}

/// Takes `HOST`, `[HOST]`, or either with `:PORT`.
fn split_port(address: &str) -> Option<(&str, Option<u16>)> {
    let (host, rest) = match address.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None => address.split_at(address.find(':').unwrap_or(address.len())),
    };
    let port = if rest.is_empty() { None } else { Some(rest.strip_prefix(':')?.parse().ok()?) };
    Some((host, port))
}

fn dial_tcp(address: &str) -> io::Result<Socket> {
    let mut outcome = Err(Os::AddrNotAvailable.into());
    for address in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| Socket::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    outcome.and_then(|socket| socket.set_nodelay(true).map(|()| socket))
}

fn remote_command(path: Option<&OsStr>, sync: bool) -> OsString {
    let mut command = shell_text("LQ_REMOTE_COMMAND", "lq");
    command.extend(if sync { " serve --stdio" } else { " serve --stdio --no-sync" }.bytes());
    if let Some(path) = path {
        command.extend([b" --store ", &quote(path.as_bytes())[..]].concat());
    }
    OsString::from_vec(command)
}

/// `text` as one word of a shell's command line.
pub fn quote(text: &[u8]) -> Vec<u8> {
    let pieces: Vec<&[u8]> = text.split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&br"'\''"[..])[..], b"'"].concat()
}

#[test]
fn locations_parse_as_people_write_them() {
    let parse = |text: &str| Endpoint::parse(text.as_ref()).map_err(|error| error.to_string());
    let ssh = |destination: &str, port, path: Option<&str>| {
        let (destination, path) = (destination.into(), path.map(OsString::from));
        Ok(Some(Endpoint::Ssh { destination, port, path }))
    };
    for path in ["spool", "./tcp://host:1", "notes: old", "/a:b"] {
        assert_eq!(parse(path), Ok(None));
    }
    for unix in ["unix:/run/lq", "unix:///run/lq"] {
        assert_eq!(parse(unix), Ok(Some(Endpoint::Unix("/run/lq".into()))));
    }
    assert_eq!(parse("TCP://[::1]:5640/"), Ok(Some(Endpoint::Tcp("[::1]:5640".into()))));
    assert_eq!(parse("ssh://host"), ssh("host", None, None));
    assert_eq!(parse("ssh://a@b@[::1]:22/x y"), ssh("a@b@::1", Some(22), Some("/x y")));
    assert_eq!(parse("ssh://host/~/-spool"), ssh("host", None, Some("./-spool")));
    for bad in ["unix:", "tcp://host", "tcp://:1", "tcp://host:65536", "ssh:///x", "ssh://host:x/y"]
    {
        assert!(parse(bad).unwrap_err().starts_with("write it as"), "{bad}");
    }
}
