//! A connection that any number of threads share.
//!
//! A caller that expects its response soon reads it itself, which saves a switch of threads. Any
//! other sleeps on a futex, which a signal handler can ring, while the connection's own thread reads
//! for it. That thread also keeps the heartbeat when there are no calls.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufReader, ErrorKind as Os, Read, Write};
use std::net::Shutdown;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{MAX_MESSAGE_BYTES, MISSED_BEATS, Message, NO_TAG, Request, Response, Socket};
use crate::mutex::lock;
use crate::sys::fork::Uninherited;
use crate::sys::futex::{ANYONE, Futex, ring};
use crate::sys::poll::has_hung_up;
use crate::sys::signal::with_signals_blocked;
use crate::types::Stop;

/// The heartbeat is a flush of nothing, under a tag that no caller gets.
const HEARTBEAT_TAG: u16 = 0;

pub struct Client {
    shared: Arc<Shared>,
    input: Arc<Mutex<Input>>,
    keeper: Option<JoinHandle<()>>,
}

type Input = BufReader<Pulse>;

struct Shared {
    socket: Uninherited<Socket>,
    sending: Mutex<()>,
    /// Every tag in use, and its response once that has come.
    responses: Mutex<HashMap<u16, Option<Response>>>,
    bell: Arc<AtomicU32>,
    /// The tags whose responses the keeper has yet to read for their callers.
    sleepers: Mutex<HashSet<u16>>,
    heartbeat: Mutex<Duration>,
    /// Why the connection ended.
    ending: OnceLock<io::Error>,
}

/// A response that has yet to be collected.
pub struct Reply<'c> {
    client: &'c Client,
    tag: u16,
}

impl Client {
    /// Ringing `bell` makes the callers ask their `Stop` again.
    pub fn new(socket: Socket, bell: Arc<AtomicU32>, heartbeat: Duration) -> io::Result<Self> {
        socket.set_read_timeout(Some(heartbeat))?;
        let shared = Arc::new(Shared {
            socket: Uninherited::new(|| Ok(socket))?,
            sending: Mutex::default(),
            responses: Mutex::default(),
            bell,
            sleepers: Mutex::default(),
            heartbeat: Mutex::new(heartbeat),
            ending: OnceLock::new(),
        });
        let pulse = Pulse { shared: shared.clone(), last_beat: Instant::now(), unanswered: 0 };
        let input = Arc::new(Mutex::new(BufReader::new(pulse)));
        let theirs = (shared.clone(), input.clone());
        let builder = thread::Builder::new().name("libqueue 9P".into());
        let keeper = with_signals_blocked(|| builder.spawn(move || theirs.0.keep(&theirs.1)))?;
        Ok(Self { shared, input, keeper: Some(keeper) })
    }

    pub fn set_heartbeat(&self, interval: Duration) -> io::Result<()> {
        *lock(&self.shared.heartbeat) = interval;
        self.shared.socket.get()?.set_read_timeout(Some(interval))?;
        // The keeper may be asleep for the old interval, parked or reading.
        self.summon_keeper();
        self.shared.beat()
    }

    fn summon_keeper(&self) {
        self.keeper.iter().for_each(|keeper| keeper.thread().unpark());
    }

    /// Whether a new request could be answered, as far as anybody knows.
    pub fn is_open(&self) -> bool {
        !self.shared.has_ended() && self.shared.socket.get().is_ok_and(|it| !has_hung_up(it))
    }

    pub fn hang_up(&self, cause: io::Error) -> io::Error {
        self.shared.end(cause);
        self.shared.failure()
    }

    pub fn call(&self, request: Request) -> io::Result<Response> {
        let [reply] = self.send([request]);
        reply.wait(None)
    }

    /// Sends `requests` together. A failure shows in their replies.
    pub fn send<const N: usize>(&self, requests: [Request; N]) -> [Reply<'_>; N] {
        let mut bytes = Vec::new();
        let replies = requests.map(|request| {
            let tag = self.shared.new_tag();
            request.encode(tag, &mut bytes);
            Reply { client: self, tag }
        });
        let _sending = lock(&self.shared.sending);
        if let Err(cause) = self.shared.socket.get().and_then(|mut socket| socket.write_all(&bytes))
        {
            self.shared.end(cause);
        }
        replies
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.shared.end(Os::ConnectionAborted.into());
        self.summon_keeper();
        let _ = self.keeper.take().map(JoinHandle::join);
    }
}

impl Reply<'_> {
    /// Waits for the response, which takes a `stop` if that may be long. If `stop` asks for it, the
    /// request is flushed: our server then answers at once, and says how far it got.
    pub fn wait(self, stop: Option<Stop>) -> io::Result<Response> {
        let Client { shared, input, .. } = self.client;
        if let Some(outcome) = self.outcome() {
            return outcome;
        }
        if stop.is_none()
            && let Ok(mut input) = input.try_lock()
        {
            loop {
                match self.outcome() {
                    Some(outcome) => return outcome,
                    None => shared.receive(&mut input),
                }
            }
        }
        lock(&shared.sleepers).insert(self.tag);
        self.client.summon_keeper();
        let outcome = self.sleep(stop.unwrap_or(Stop::NEVER));
        lock(&shared.sleepers).remove(&self.tag);
        outcome
    }

    fn sleep(&self, mut stop: Stop) -> io::Result<Response> {
        let bell = &self.client.shared.bell;
        loop {
            let rung = bell.load(SeqCst);
            if let Some(outcome) = self.outcome() {
                return outcome;
            } else if (stop.is_wanted)() {
                stop = Stop::NEVER;
                let _ = self.client.call(Request::Flush { old_tag: self.tag });
            } else {
                bell.sleep(rung, mask(self.tag), stop.ask_every);
            }
        }
    }

    fn outcome(&self) -> Option<io::Result<Response>> {
        let shared = &self.client.shared;
        // Asked first, since a response can come just before the end.
        let has_ended = shared.has_ended();
        let response = lock(&shared.responses).get_mut(&self.tag).and_then(Option::take);
        response.map(Response::into_result).or_else(|| has_ended.then(|| Err(shared.failure())))
    }
}

impl Drop for Reply<'_> {
    fn drop(&mut self) {
        lock(&self.client.shared.responses).remove(&self.tag);
    }
}

impl Response {
    fn into_result(self) -> io::Result<Self> {
        match self {
            Self::Lerror { errno } => Err(io::Error::from_raw_os_error(errno as i32)),
            response => Ok(response),
        }
    }
}

impl Shared {
    fn new_tag(&self) -> u16 {
        let mut responses = lock(&self.responses);
        let mut tags = HEARTBEAT_TAG + 1..NO_TAG;
        let tag = tags.find(|tag| !responses.contains_key(tag)).expect("fewer threads than tags");
        responses.insert(tag, None);
        tag
    }

    /// The keeper reads while anybody sleeps, and otherwise once a heartbeat.
    fn keep(&self, input: &Mutex<Input>) {
        let mut last_read = Instant::now();
        while !self.has_ended() {
            let rest = lock(&self.heartbeat).saturating_sub(last_read.elapsed());
            if rest.is_zero() || !lock(&self.sleepers).is_empty() {
                self.receive(&mut lock(input));
                last_read = Instant::now();
            } else {
                thread::park_timeout(rest);
            }
        }
    }

    /// Files the next response, or ends the connection.
    fn receive(&self, input: &mut Input) {
        match Response::read_from(input, MAX_MESSAGE_BYTES) {
            Ok((tag, Some(response))) => {
                lock(&self.responses).entry(tag).and_modify(|slot| *slot = Some(response));
                if lock(&self.sleepers).remove(&tag) {
                    ring(&self.bell, mask(tag));
                }
            }
            Ok((_, None)) => self.end(io::Error::other("the server sent a malformed message")),
            Err(cause) if cause.kind() == Os::UnexpectedEof => {
                self.end(io::Error::other("the other end closed the connection"));
            }
            Err(cause) => self.end(cause),
        }
    }

    fn has_ended(&self) -> bool {
        self.ending.get().is_some()
    }

    fn beat(&self) -> io::Result<()> {
        // Whoever is sending already shows that we live.
        let Ok(_sending) = self.sending.try_lock() else { return Ok(()) };
        let mut bytes = Vec::new();
        Request::Flush { old_tag: NO_TAG }.encode(HEARTBEAT_TAG, &mut bytes);
        self.socket.get()?.write_all(&bytes)
    }

    fn end(&self, cause: io::Error) {
        self.ending.get_or_init(|| cause);
        let _ = self.socket.get().and_then(|socket| socket.shutdown(Shutdown::Both));
        ring(&self.bell, ANYONE);
    }

    fn failure(&self) -> io::Error {
        let cause = self.ending.get().expect("the connection has ended");
        io::Error::new(cause.kind(), cause.to_string())
    }
}

/// Spares most callers the wake-up for another's response.
fn mask(tag: u16) -> u32 {
    1 << (tag % 32)
}

/// The incoming bytes. Waiting for them sends heartbeats, and fails if too many go unanswered.
struct Pulse {
    shared: Arc<Shared>,
    last_beat: Instant,
    unanswered: u32,
}

impl Read for Pulse {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let interval = *lock(&self.shared.heartbeat);
        let mut is_due = self.last_beat.elapsed() >= interval;
        while self.unanswered < MISSED_BEATS {
            if is_due {
                (self.last_beat, self.unanswered) = (Instant::now(), self.unanswered + 1);
                self.shared.beat()?;
            }
            match self.shared.socket.get()?.read(buffer) {
                Err(cause) if cause.kind() == Os::WouldBlock => is_due = true,
                read => return read.inspect(|_| self.unanswered = 0),
            }
        }
        let silence = humantime::format_duration(interval * MISSED_BEATS);
        Err(io::Error::new(Os::TimedOut, format!("the server was silent for {silence}")))
    }
}
