//! The backend for a store that `lq serve` exports. Each call is one round trip.
//!
//! A call is never sent twice. One that finds the connection ended makes a new one first, and the
//! server refuses the claims of any connection but the caller's own.

mod endpoint;
#[cfg(test)]
mod frozen;
mod link;
pub mod protocol;
mod ssh;

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, io};

pub use endpoint::Endpoint;
#[cfg(feature = "cli")]
pub use endpoint::quote;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

use self::link::{Link, not_ours};
use self::protocol::{Call, VERSION, encode};
use super::ids::Ids;
use super::per_process::PerProcess;
use super::{Backend, in_doubt, interrupted};
use crate::error::{Error, ErrorKind, Result};
use crate::mutex::lock;
use crate::storage::Host;
use crate::sys::futex::{ANYONE, ring};
use crate::types::limits::check_size;
use crate::types::{
    Address, Claim, ClaimKey, ClaimRequest, Commit, Cursor, Disposal, Filter, KeyRange, Message,
    MessageId, Micros, Observation, Page, Place, Receipt, Release, Row, Setting, Settings, Stats,
    Stop,
};

pub const MAX_TOKEN_BYTES: usize = 1024;
/// A commit that takes longer than this is taken to be waiting for room.
const COMMIT_TIME: Duration = Duration::from_millis(100);

pub struct Remote {
    location: PathBuf,
    endpoint: Endpoint,
    token: String,
    sync: bool,
    host: Arc<dyn Host>,
    bell: Arc<AtomicU32>,
    /// The server's wall clock less our boot clock, as of its latest answer.
    clock_offset: AtomicU64,
    lines: PerProcess<Line>,
}

/// What a forked child cannot share.
struct Line {
    ids: Ids,
    link: Mutex<Option<Arc<Link>>>,
}

impl Line {
    fn new() -> Result<Self> {
        Ok(Self { ids: Ids::new()?, link: Mutex::default() })
    }
}

impl Remote {
    pub fn open(
        location: &Path,
        endpoint: Endpoint,
        sync: bool,
        host: Arc<dyn Host>,
    ) -> Result<Self> {
        let location = match &endpoint {
            Endpoint::Unix(path) => ["unix:".as_ref(), path.as_os_str()].join("".as_ref()).into(),
            _ => location.into(),
        };
        let token = clean_token(&env::var("LQ_TOKEN").unwrap_or_default()).to_owned();
        check_size("$LQ_TOKEN", token.len(), MAX_TOKEN_BYTES, "bytes")?;
        let (bell, clock_offset) = Default::default();
        let lines = PerProcess::new(Line::new()?);
        let remote = Self { location, endpoint, token, sync, host, bell, clock_offset, lines };
        remote.link()?;
        Ok(remote)
    }

    /// The connection, made anew if it has ended.
    fn link(&self) -> Result<Arc<Link>> {
        let mut current = lock(&self.lines.ours(Line::new)?.link);
        if let Some(link) = current.as_ref().filter(|link| link.client.is_open()) {
            return Ok(link.clone());
        }
        *current = None;
        let link = Link::open(&self.endpoint, &self.token, self.sync, self.bell.clone());
        let link = link.map_err(|cause| self.unreachable(cause))?;
        let heartbeat = self.call_on(&link, Call::Hello, None)?;
        link.client.set_heartbeat(heartbeat).map_err(disconnected)?;
        Ok(current.insert(Arc::new(link)).clone())
    }

    fn unreachable(&self, cause: io::Error) -> Error {
        let (kind, advice) = match &self.endpoint {
            Endpoint::Ssh { .. } if cause.kind() == io::ErrorKind::InvalidData => {
                (ErrorKind::Disconnected, "the account's login scripts must print nothing")
            }
            _ if cause.kind() == io::ErrorKind::InvalidData => {
                (ErrorKind::Disconnected, "something other than `lq serve` is listening there")
            }
            Endpoint::Ssh { .. } => (
                ErrorKind::Disconnected,
                "ssh must log in and find lq there, which LQ_REMOTE_COMMAND can name",
            ),
            _ if cause.kind() == io::ErrorKind::PermissionDenied => (
                ErrorKind::Denied,
                "LQ_TOKEN must hold the server's token, and its socket be yours",
            ),
            _ => (ErrorKind::Disconnected, "is `lq serve` listening there?"),
        };
        Error::new(kind, format_args!("cannot reach the server: {cause}; {advice}"))
    }

    fn call_on<T: DeserializeOwned>(
        &self,
        link: &Link,
        call: Call,
        stop: Option<Stop>,
    ) -> Result<T> {
        let request = encode(&(VERSION, &call));
        drop(call);
        // After any failure, only a hang-up makes sure that the server holds no claim for us.
        let hang_up = |cause| disconnected(link.client.hang_up(cause));
        let answer = link.exchange(&request, stop).map_err(hang_up)?;
        let (now, outcome): (Micros, Result<T>) =
            postcard::from_bytes(&answer).map_err(|_| hang_up(not_ours()))?;
        self.clock_offset.store(now.wrapping_sub(self.host.boot_clock()), SeqCst);
        outcome
    }

    fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        self.call_on(&*self.link()?, call, None)
    }

    /// Makes a call that may sleep. A `stop` says yes only once, so that counts even if the answer
    /// was already on its way, and the answer is then left to `undo`.
    fn wait<T: DeserializeOwned>(&self, call: Call, stop: Stop, undo: impl FnOnce(T)) -> Result<T> {
        let was_wanted = Cell::new(false);
        let is_wanted = || {
            was_wanted.set((stop.is_wanted)());
            was_wanted.get()
        };
        let answer =
            self.call_on(&*self.link()?, call, Some(Stop { is_wanted: &is_wanted, ..stop }));
        if !was_wanted.get() {
            return answer;
        }
        let _ = answer.map(undo);
        Err(interrupted())
    }
}

fn disconnected(cause: io::Error) -> Error {
    Error::new(ErrorKind::Disconnected, format_args!("lost the connection to the server: {cause}"))
}

/// A token as it was meant, however its file was saved.
pub fn clean_token(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

impl Backend for Remote {
    fn location(&self) -> &Path {
        &self.location
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn new_id(&self) -> Result<MessageId> {
        Ok(self.lines.ours(Line::new)?.ids.next(self.now()))
    }

    fn now(&self) -> Micros {
        self.host.boot_clock().wrapping_add(self.clock_offset.load(SeqCst))
    }

    fn claim(&self, request: &ClaimRequest, wait: Duration, stop: Stop) -> Result<Vec<Message>> {
        let ClaimRequest { queues, ref wanted, lease } = *request;
        let call = |wait| Call::Claim { queues: queues.into(), wanted: wanted.into(), lease, wait };
        // As on a local store, `stop` has no say about a message that is ready.
        let ready: Vec<Message> = self.call(call(Duration::ZERO))?;
        if !ready.is_empty() || wait.is_zero() {
            return Ok(ready);
        }
        self.wait(call(wait), stop, |messages: Vec<Message>| {
            let claims: Vec<ClaimKey> =
                messages.iter().filter_map(|message| message.claim).collect();
            let _ = self.release(&claims, Release::UNCOUNTED);
        })
    }

    fn commit(&self, commit: Commit, stop: Stop) -> Result<()> {
        let may_wait = commit.enqueues.values().flatten().any(|enqueue| !enqueue.wait.is_zero());
        let (link, began) = (self.link()?, Instant::now());
        let is_wanted = || began.elapsed() >= COMMIT_TIME && (stop.is_wanted)();
        let stop = may_wait.then_some(Stop { is_wanted: &is_wanted, ask_every: COMMIT_TIME });
        self.call_on(&link, Call::Commit(commit), stop).map_err(|error| match error.kind() {
            ErrorKind::Disconnected => in_doubt(error),
            _ => error,
        })
    }

    fn release(&self, claims: &[ClaimKey], release: Release) -> Result<()> {
        self.call(Call::Release { claims: claims.into(), release })
    }

    fn extend(&self, claims: &[ClaimKey], lease: Option<Micros>) -> Result<()> {
        self.call(Call::Extend { claims: claims.into(), lease })
    }

    fn detach(&self, claims: &[ClaimKey], receipt: Option<Receipt>) -> Result<Receipt> {
        self.call(Call::Detach { claims: claims.into(), receipt })
    }

    fn resume(&self, receipt: Receipt) -> Result<Vec<ClaimKey>> {
        self.call(Call::Resume(receipt))
    }

    fn claimed_messages(&self, claims: &[ClaimKey]) -> Result<Vec<Message>> {
        self.call(Call::ClaimedMessages(claims.into()))
    }

    fn read_rows(
        &self,
        table: &str,
        range: &KeyRange,
        limit: usize,
    ) -> Result<(Vec<Row>, Observation)> {
        let (rows, seen): (Vec<(Vec<u8>, ByteBuf)>, _) =
            self.call(Call::ReadRows { table, range: range.clone(), limit })?;
        Ok((rows.into_iter().map(|(key, value)| (key, value.into_vec())).collect(), seen))
    }

    fn await_row(&self, seen: &Observation, wait: Duration, stop: Stop) -> Result<()> {
        self.wait(Call::AwaitRow { seen: seen.clone(), wait }, stop, drop)
    }

    fn locate(&self, address: &Address) -> Result<Option<Place>> {
        self.call(Call::Locate(address.clone()))
    }

    fn await_readiness(&self, queues: &[&str], known: Option<bool>, stop: Stop) -> Result<bool> {
        self.wait(Call::AwaitReadiness { queues: queues.into(), known }, stop, drop)
    }

    fn await_match(&self, queue: &str, filter: &Filter, wait: Duration, stop: Stop) -> Result<()> {
        self.wait(Call::AwaitMatch { queue, filter: filter.clone(), wait }, stop, drop)
    }

    fn wake_waiters(&self) {
        ring(&self.bell, ANYONE);
    }

    fn has_queue(&self, queue: &str) -> Result<bool> {
        self.call(Call::HasQueue(queue))
    }

    fn stats(&self, queue: &str) -> Result<Stats> {
        self.call(Call::Stats(queue))
    }

    fn oldest_age(&self, queue: &str) -> Result<Option<Duration>> {
        self.call(Call::OldestAge(queue))
    }

    fn settings(&self, queue: &str) -> Result<Settings> {
        self.call(Call::Settings(queue))
    }

    fn configure(&self, queue: &str, settings: &[Setting]) -> Result<()> {
        self.call(Call::Configure { queue, settings: settings.into() })
    }

    fn queues(&self) -> Result<Vec<String>> {
        self.call(Call::Queues)
    }

    fn tables(&self) -> Result<Vec<String>> {
        self.call(Call::Tables)
    }

    fn claims(&self) -> Result<Vec<Claim>> {
        self.call(Call::Claims)
    }

    fn peek(&self, queue: &str, filter: &Filter, from: Cursor, limit: usize) -> Result<Page> {
        self.call(Call::Peek { queue, filter: filter.clone(), from, limit })
    }

    fn transfer(&self, queue: &str, filter: &Filter, to: Disposal, limit: u64) -> Result<u64> {
        self.call(Call::Transfer { queue, filter: filter.clone(), to, limit })
    }

    fn remove(&self, queue: &str, purges: bool) -> Result<u64> {
        self.call(Call::Remove { queue, purges })
    }
}
