//! The `ssh` that carries a connection.
//!
//! The user's configuration is written for logins, so this overrides the parts that would break a
//! pipe to one command, as scp and sftp do. Only the options that the program knows can be given:
//! an older OpenSSH refuses the others, and `$LQ_SSH` need not be OpenSSH at all.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::sys::signal::shield_from_ctrl_c;

/// OpenSSH's major and minor version.
type Version = (u32, u32);

/// Each with a version from which OpenSSH knows it.
const OVERRIDES: [(&str, Version); 9] = [
    // An existing master is still used. Were ours the master, its end would end the others' sessions.
    ("ControlMaster=no", (4, 3)),
    ("ClearAllForwardings=yes", (4, 3)),
    ("ForwardX11=no", (4, 3)),
    ("PermitLocalCommand=no", (4, 3)),
    ("RequestTTY=no", (5, 9)),
    ("RemoteCommand=none", (7, 6)),
    ("ForkAfterAuthentication=no", (8, 7)),
    ("SessionType=default", (8, 7)),
    ("StdinNull=no", (8, 7)),
];
/// These bound a `$LQ_SSH` that takes no notice of `-V`.
const VERSION_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_VERSION_BYTES: u64 = 4096;

/// A running `ssh`, which is killed when this is dropped.
pub struct Tunnel(Child);

impl Tunnel {
    /// Runs `command` at `destination`, with `socket` as its stdin and stdout.
    pub fn open(
        destination: &str,
        port: Option<u16>,
        command: &OsStr,
        socket: UnixStream,
    ) -> io::Result<Self> {
        let mut ssh = ssh();
        ssh.args(overrides_for(&version_text()?));
        ssh.args(port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
        ssh.args(["--", destination]).arg(command);
        ssh.stdin(OwnedFd::from(socket.try_clone()?)).stdout(OwnedFd::from(socket));
        ssh.spawn().map(Self)
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A variable that holds a piece of shell, so that it can have arguments.
pub fn shell_text(variable: &str, default: &str) -> Vec<u8> {
    env::var_os(variable).filter(|text| !text.is_empty()).unwrap_or(default.into()).into_vec()
}

fn ssh() -> Command {
    let script = [b"exec ", &shell_text("LQ_SSH", "ssh")[..], b" \"$@\""].concat();
    let mut command = Command::new("/bin/sh");
    shield_from_ctrl_c(command.arg("-c").arg(OsString::from_vec(script)).arg("ssh"));
    command
}

/// What `ssh -V` prints.
fn version_text() -> io::Result<String> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(VERSION_TIMEOUT))?;
    let (stdout, stderr) = (OwnedFd::from(theirs.try_clone()?), OwnedFd::from(theirs));
    let _ssh = Tunnel(ssh().arg("-V").stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn()?);
    let mut text = Vec::new();
    // After a timeout, what has come is all that there is.
    let _ = ours.take(MAX_VERSION_BYTES).read_to_end(&mut text);
    Ok(String::from_utf8_lossy(&text).into())
}

fn overrides_for(version_text: &str) -> Vec<String> {
    let Some(version) = parse_version(version_text) else { return Vec::new() };
    let known = OVERRIDES.iter().filter(|(_, since)| *since <= version);
    known.map(|(option, _)| format!("-o{option}")).collect()
}

/// Reads "OpenSSH_9.2p1 Debian-2" or "OpenSSH_for_Windows_8.1p1".
fn parse_version(text: &str) -> Option<Version> {
    let name = text.lines().find_map(|line| line.strip_prefix("OpenSSH_"))?;
    let mut numbers = name.split(|it: char| !it.is_ascii_digit()).filter(|it| !it.is_empty());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

#[test]
fn an_ssh_gets_only_the_options_that_it_knows() {
    for (version_text, last) in [
        ("OpenSSH_10.0p2 Debian-7, OpenSSL 3.5.1", Some("-oStdinNull=no")),
        ("a warning\nOpenSSH_for_Windows_8.1p1, LibreSSL 3.0.2", Some("-oRemoteCommand=none")),
        ("OpenSSH_7.4p1, OpenSSL 1.0.2k-fips", Some("-oRequestTTY=no")),
        ("Dropbear v2022.83", None),
        ("", None),
    ] {
        assert_eq!(overrides_for(version_text).last().map(String::as_str), last, "{version_text}");
    }
}
