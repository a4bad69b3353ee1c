//! One route's connection to the broker, as blocking calls that cannot hang.

use std::pin::{Pin, pin};
use std::time::{Duration, Instant};
use std::{fmt, io};

use async_io::Timer;
use futures_lite::future::{block_on, or, poll_once};
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::ShortString;
use lapin::{BasicProperties, Channel, Confirmation, Connection};

use super::declare::{QueueType, declare};
use super::properties::FrameMax;
use super::route::Route;
use super::uri::BrokerUri;
use super::{Config, transport};
use crate::sys::latch::Latch;
use crate::types::exactly;
use crate::{Error, ErrorKind, Result};

/// How often a wait looks at the connection, and at whether the bridge is stopping.
pub const TICK: Duration = Duration::from_millis(250);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A node that is cut off from its cluster keeps up its heartbeats, and answers nothing.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// What is left of either once the bridge is stopping.
const LAST_CHANCE: Duration = Duration::from_secs(2);

const ACCESS_REFUSED: u16 = 403;
const PRECONDITION_FAILED: u16 = 406;
const NOT_ALLOWED: u16 = 530;

pub struct BrokerConnection<'a> {
    pub route: &'a Route,
    pub stop: &'a Latch,
    pub address: &'a BrokerUri,
    /// Which of the addresses that is.
    pub place: usize,
    connection: Connection,
    log: fn(fmt::Arguments),
}

/// A publisher confirm: what became of a message that was published.
pub enum Confirm {
    /// A quorum of the queue's replicas has it.
    Ack,
    /// The queue is full, or has failed.
    Nack,
}

impl<'a> BrokerConnection<'a> {
    /// Connects to the first node that will do, starting at `first`, and declares the queue.
    pub fn open(
        route: &'a Route,
        config: &'a Config,
        first: usize,
        stop: &'a Latch,
    ) -> Result<Self> {
        let Config { addresses, log, .. } = config;
        let (mut kind, mut causes) = (ErrorKind::Disconnected, Vec::new());
        for place in (first..first + addresses.len()).map(|turn| turn % addresses.len()) {
            let address = &addresses[place];
            let opened = connect(address, route, stop).and_then(|connection| {
                let broker = Self { route, stop, address, place, connection, log: *log };
                broker.declare_remote_queue().map(|()| broker)
            });
            let Err(error) = opened else { return opened };
            if error.kind() != ErrorKind::Disconnected {
                kind = error.kind();
            }
            causes.push(error.to_string());
        }
        Err(Error::new(kind, causes.join("; ")))
    }

    fn declare_remote_queue(&self) -> Result<()> {
        if let QueueType::Unknown(cause) = declare(self, &self.route.remote)? {
            let queue = self.route.remote.as_str();
            self.log(format_args!("assuming that {queue:?} is a quorum queue: {cause}"));
        }
        Ok(())
    }

    /// Tells the user something about this route.
    pub fn log(&self, message: fmt::Arguments) {
        (self.log)(format_args!("{}: {message}", self.route.label()));
    }

    pub fn frame_max(&self) -> FrameMax {
        FrameMax::new(self.connection.configuration().frame_max())
    }

    pub fn channel(&self) -> Result<Channel> {
        self.wait(self.connection.create_channel())
    }

    pub fn confirming_channel(&self) -> Result<Channel> {
        let channel = self.channel()?;
        self.wait(channel.confirm_select(ConfirmSelectOptions::default())).map(|()| channel)
    }

    /// Starts to publish `messages` in order. Calling the result waits for each one's confirm, and
    /// fails with `Invalid` if the broker closed the channel over one of them.
    ///
    /// lapin pins a return on whichever confirm comes next, so no confirm can be trusted until all
    /// have come without one. Hence a channel must carry only one batch at a time.
    pub fn publish(
        &self,
        channel: &Channel,
        queue: &ShortString,
        messages: Vec<(&[u8], BasicProperties)>,
    ) -> impl FnOnce() -> Result<Vec<Confirm>> {
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let mut writes = Vec::new();
        for (body, properties) in messages {
            let write = channel.basic_publish("".into(), queue.clone(), options, body, properties);
            // The first poll puts it in line, so that the whole batch goes out in a few writes.
            let mut write = Box::pin(write);
            writes.push((block_on(poll_once(&mut write)), write));
        }
        move || {
            let mut confirms = Vec::new();
            for (written, write) in writes {
                let awaited = match written {
                    Some(written) => written.map_err(|cause| explain(self.address, &cause)),
                    // A large body on a slow network takes what it takes.
                    None => self.wait_at_most(Duration::MAX, pin!(write)),
                };
                match self.wait(awaited?)? {
                    Confirmation::Ack(None) => confirms.push(Confirm::Ack),
                    Confirmation::Nack(None) => confirms.push(Confirm::Nack),
                    _ => return Err(self.queue_is_gone(queue)),
                }
            }
            Ok(confirms)
        }
    }

    pub fn queue_is_gone(&self, queue: &ShortString) -> Error {
        let message = format_args!("{}: the queue {:?} is gone", self.address, queue.as_str());
        Error::new(ErrorKind::Disconnected, message)
    }

    pub fn check_is_connected(&self) -> Result<()> {
        if self.connection.status().connected() {
            return Ok(());
        }
        let message = format_args!("{}: the connection has ended", self.address);
        Err(Error::new(ErrorKind::Disconnected, message))
    }

    pub fn wait<T>(&self, call: impl Future<Output = lapin::Result<T>>) -> Result<T> {
        self.wait_at_most(ANSWER_TIMEOUT, pin!(call))
    }

    fn wait_at_most<T>(
        &self,
        timeout: Duration,
        mut call: Pin<&mut dyn Future<Output = lapin::Result<T>>>,
    ) -> Result<T> {
        let (mut since, mut was_blocked) = (Instant::now(), false);
        loop {
            if let Some(outcome) = within(TICK, call.as_mut()) {
                return outcome.map_err(|cause| explain(self.address, &cause));
            }
            self.check_is_connected()?;
            if self.connection.status().blocked() && !self.stop.is_set() {
                if !std::mem::replace(&mut was_blocked, true) {
                    self.log(format_args!("the broker is short of memory or disk; waiting"));
                }
                since = Instant::now();
            }
            check_patience(self.address, since, timeout, self.stop)?;
        }
    }

    /// Says goodbye, which also sees the last acknowledgements off.
    pub fn close(&self) {
        let _ = self.wait(self.connection.close(REPLY_SUCCESS, "stopping".into()));
    }
}

fn connect(address: &BrokerUri, route: &Route, stop: &Latch) -> Result<Connection> {
    let name = format!("lq bridge {}", route.label());
    let (mut call, since) = (pin!(transport::connect(address.0.clone(), name)), Instant::now());
    let timeout = address.0.query.connection_timeout().unwrap_or(CONNECT_TIMEOUT);
    loop {
        if let Some(outcome) = within(TICK, call.as_mut()) {
            return outcome.map_err(|cause| explain(address, &cause));
        }
        check_patience(address, since, timeout, stop)?;
    }
}

/// What `call` gives, unless `time` passes first.
pub fn within<T>(time: Duration, call: Pin<&mut dyn Future<Output = T>>) -> Option<T> {
    let time_up = async {
        Timer::after(time).await;
        None
    };
    block_on(or(async { Some(call.await) }, time_up))
}

fn check_patience(
    address: &BrokerUri,
    since: Instant,
    limit: Duration,
    stop: &Latch,
) -> Result<()> {
    let limit = if stop.is_set() { LAST_CHANCE } else { limit };
    if since.elapsed() < limit {
        return Ok(());
    }
    let limit = exactly(limit);
    Err(Error::new(ErrorKind::Disconnected, format_args!("{address}: no answer in {limit}")))
}

pub fn explain(address: &BrokerUri, cause: &lapin::Error) -> Error {
    use io::ErrorKind::{ConnectionAborted, UnexpectedEof};
    use lapin::ErrorKind::{IOError, ProtocolError};
    let (kind, cause) = match cause.kind() {
        ProtocolError(refusal) => {
            let kind = match refusal.get_id() {
                ACCESS_REFUSED | NOT_ALLOWED => ErrorKind::Denied,
                PRECONDITION_FAILED => ErrorKind::Invalid,
                _ => ErrorKind::Disconnected,
            };
            match refusal.get_message().as_str() {
                text if text.contains("Login was refused") => {
                    (kind, "the broker refused this user name or password".into())
                }
                text => (kind, text.into()),
            }
        }
        IOError(cause) if matches!(cause.kind(), ConnectionAborted | UnexpectedEof) => {
            (ErrorKind::Disconnected, "the other end hung up".into())
        }
        IOError(cause) => (ErrorKind::Disconnected, cause.to_string()),
        _ => (ErrorKind::Disconnected, cause.to_string()),
    };
    Error::new(kind, format_args!("{address}: {cause}"))
}
