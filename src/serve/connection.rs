//! One 9P connection: its threads, its flushes and its timeouts.
//!
//! The threads take turns at reading. One that reads a request makes sure that another is free to
//! read the next, and then answers its own. A thread counts as free while it sends. That is
//! backpressure: we stop reading from a client that does not read its replies.
//!
//! A second `Tversion` ends the session as a hang-up would, and is then read again by a new one.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufReader, ErrorKind as Os, Read, Write};
use std::mem;
use std::net::Shutdown;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use super::Server;
use super::session::Session;
use super::turnstile::Turnstile;
use crate::mutex::lock;
use crate::ninep::{MISSED_BEATS, Message, Request, Response, Socket};
use crate::tree::Errno;
use crate::types::Stop;

const MAX_REQUESTS_AT_ONCE: usize = 1024;
const MAX_FREE_THREADS: usize = 4;

struct Connection<'c> {
    session: &'c Session<'c>,
    turnstile: Turnstile<'c>,
    input: Mutex<BufReader<Input<'c>>>,
    output: Mutex<&'c Socket>,
    /// The tags of the requests being answered, each with those of the flushes that wait for it.
    in_progress: Mutex<HashMap<u16, Vec<u16>>>,
    free_threads: AtomicUsize,
    /// Once the session is reset: what has been read that belongs to the next.
    next_input: OnceLock<VecDeque<u8>>,
}

/// Returns once the connection has ended, and all that was its own has been rolled back.
pub fn serve(server: &Server, socket: &Socket, peer: &str) -> io::Result<()> {
    let patience = server.heartbeat.saturating_mul(MISSED_BEATS);
    socket.set_read_timeout(Some(patience))?;
    socket.set_write_timeout(Some(patience))?;
    let mut next_input = Some(VecDeque::new());
    while let Some(read_ahead) = next_input {
        next_input = serve_session(&Session::new(server, peer), socket, read_ahead, patience)?;
    }
    Ok(())
}

/// Returns the start of the next session's input, if there is to be one.
fn serve_session(
    session: &Session,
    socket: &Socket,
    read_ahead: VecDeque<u8>,
    patience: Duration,
) -> io::Result<Option<VecDeque<u8>>> {
    let connection = Connection {
        session,
        turnstile: Turnstile::new(socket)?,
        input: Mutex::new(BufReader::new(Input {
            read_ahead,
            socket,
            session,
            opened_at: Instant::now(),
            patience,
        })),
        output: Mutex::new(socket),
        in_progress: Mutex::default(),
        free_threads: AtomicUsize::new(1),
        next_input: OnceLock::new(),
    };
    thread::scope(|scope| connection.work(scope));
    Ok(connection.next_input.into_inner())
}

impl Connection<'_> {
    fn work<'s>(&'s self, scope: &'s Scope<'s, '_>) {
        let mut unsent = Vec::new();
        while let Some((tag, request)) = self.take_turn(scope, &mut unsent) {
            let is_flushed = || lock(&self.in_progress).get(&tag).is_some_and(|by| !by.is_empty());
            let is_unwanted = || self.session.is_closing() || is_flushed();
            self.answer(request, Stop::when(&is_unwanted)).encode(tag, &mut unsent);
            let stays = self.free_threads.fetch_add(1, SeqCst) < MAX_FREE_THREADS;
            // Under one lock, or a flush could be answered ahead of the request that it missed.
            let output = lock(&self.output);
            let flushes = lock(&self.in_progress).remove(&tag).unwrap_or_default();
            flushes.into_iter().for_each(|flush| Response::Flush.encode(flush, &mut unsent));
            // A reset aborts the requests in progress, and its client expects no answer to them.
            if self.next_input.get().is_none() {
                send(&output, &mut unsent);
            }
            drop(output);
            let leave = |free: usize| (free > 1).then(|| free - 1);
            if !stays && self.free_threads.fetch_update(SeqCst, SeqCst, leave).is_ok() {
                return;
            }
        }
    }

    fn take_turn<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        unsent: &mut Vec<u8>,
    ) -> Option<(u16, Request)> {
        self.turnstile.await_turn();
        let mut input = lock(&self.input);
        let request = self.next_request(scope, &mut input, unsent);
        let is_urgent = request.is_none() || !input.buffer().is_empty();
        drop(input);
        self.turnstile.admit_next(is_urgent);
        request
    }

    /// Reads up to a request that gets this thread to itself, and answers those before it in order.
    fn next_request<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        input: &mut BufReader<Input>,
        unsent: &mut Vec<u8>,
    ) -> Option<(u16, Request)> {
        while !self.session.is_closing() {
            let (tag, response) = match Request::read_from(input, self.session.message_limit()) {
                Err(error) => return self.close(&error),
                Ok((tag, Some(request))) if self.session.is_reset_by(&request) => {
                    return self.reset(tag, &request, input);
                }
                Ok((tag, _)) if lock(&self.in_progress).contains_key(&tag) => {
                    return self.close(&io::Error::other("a tag was used twice at once"));
                }
                Ok((tag, None)) => (tag, self.session.refusal(Errno(libc::EINVAL))),
                Ok((tag, Some(Request::Flush { old_tag }))) => match self.flush(old_tag, tag) {
                    Some(response) => (tag, response),
                    None => continue,
                },
                Ok((tag, Some(request))) if self.begins_call(&request, input.buffer()) => {
                    self.answer(request, Stop::NEVER).encode(tag, unsent);
                    continue;
                }
                Ok((tag, Some(request))) if !self.session.may_overtake(&request) => {
                    (tag, self.answer(request, Stop::NEVER))
                }
                Ok((tag, Some(request))) if self.make_way(scope) => {
                    lock(&self.in_progress).insert(tag, Vec::new());
                    return Some((tag, request));
                }
                Ok((tag, Some(_))) => (tag, self.session.refusal(Errno(libc::EAGAIN))),
            };
            response.encode(tag, unsent);
            send(&lock(&self.output), unsent);
        }
        None
    }

    /// Whether this is the library's write of a call, with its read next in `following`.
    /// The two responses then share a packet, and wake the caller once.
    fn begins_call(&self, request: &Request, mut following: &[u8]) -> bool {
        let Request::Write { fid: written, .. } = request else { return false };
        let next = Request::read_from(&mut following, self.session.message_limit());
        matches!(next, Ok((_, Some(Request::Read { fid, .. }))) if fid == *written)
            && self.session.expects_heartbeat()
    }

    /// Leaves the reading to another thread, if there can be one.
    fn make_way<'s>(&'s self, scope: &'s Scope<'s, '_>) -> bool {
        let hand_over = |free: usize| (free > 1).then(|| free - 1);
        lock(&self.in_progress).len() < MAX_REQUESTS_AT_ONCE
            && (self.free_threads.fetch_update(SeqCst, SeqCst, hand_over).is_ok()
                || thread::Builder::new().spawn_scoped(scope, || self.work(scope)).is_ok())
    }

    /// Answers the flush, or leaves that to the request that it cuts short.
    fn flush(&self, old_tag: u16, tag: u16) -> Option<Response> {
        let mut in_progress = lock(&self.in_progress);
        let Some(flushes) = in_progress.get_mut(&old_tag) else { return Some(Response::Flush) };
        if !flushes.contains(&tag) {
            flushes.push(tag);
        }
        self.session.wake_waiters();
        None
    }

    fn answer(&self, request: Request, stop: Stop) -> Response {
        let answer = catch_unwind(AssertUnwindSafe(|| self.session.answer(request, stop)));
        answer.unwrap_or(Err(Errno(libc::EIO))).unwrap_or_else(|errno| self.session.refusal(errno))
    }

    fn reset<T>(&self, tag: u16, version: &Request, input: &BufReader<Input>) -> Option<T> {
        let mut unread = Vec::new();
        version.encode(tag, &mut unread);
        unread.extend(input.buffer().iter().chain(&input.get_ref().read_ahead));
        self.next_input.get_or_init(|| unread.into());
        self.end_session()
    }

    fn close<T>(&self, cause: &io::Error) -> Option<T> {
        if !matches!(cause.kind(), Os::UnexpectedEof | Os::ConnectionReset) {
            tracing::warn!(peer = self.session.peer, "disconnected: {cause}");
        }
        self.end_session()
    }

    fn end_session<T>(&self) -> Option<T> {
        self.session.close();
        if !lock(&self.in_progress).is_empty() {
            self.session.wake_waiters();
        }
        None
    }
}

fn send(mut socket: &Socket, bytes: &mut Vec<u8>) {
    if socket.write_all(&mem::take(bytes)).is_err() {
        let _ = socket.shutdown(Shutdown::Both);
    }
}

/// The client's bytes. It may be silent for ever once it has attached, unless it promised a heartbeat.
struct Input<'c> {
    /// What the last session had already taken from the socket.
    read_ahead: VecDeque<u8>,
    socket: &'c Socket,
    session: &'c Session<'c>,
    opened_at: Instant,
    patience: Duration,
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.read_ahead.is_empty() {
            return self.read_ahead.read(buffer);
        }
        while self.session.has_attached() || self.opened_at.elapsed() < self.patience {
            match self.socket.read(buffer) {
                Err(error) if error.kind() != Os::WouldBlock => return Err(error),
                Err(_) if self.session.expects_heartbeat() => {
                    return Err(io::Error::other("its heartbeat stopped"));
                }
                Err(_) => {}
                read => return read,
            }
        }
        Err(io::Error::other("it did not attach in time"))
    }
}
