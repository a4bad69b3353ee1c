//! `lq bridge`: joins local queues to the quorum queues of a RabbitMQ cluster.
//!
//! No transaction spans both sides, so a message leaves one only once the other has it for good.
//! A failure in between repeats it, and a receiving store drops the repeat by its id.
//!
//! Each route has a thread and a connection of its own: a broker that is short of room stops
//! reading from those who publish, and that must not hold up the acknowledgements that would help.

mod address;
mod declare;
mod inward;
mod link;
mod mapping;
mod outward;
mod properties;
mod route;
mod screen;
mod transport;

use std::thread;
use std::time::{Duration, Instant};

use clap::{ArgGroup, Args};

use self::address::Address;
use self::link::Link;
use self::route::{Direction, Route};
use super::args::misuse;
use super::signals::{Latch, stop_on_signal};
use super::terminal::note;
use crate::backend::Backoff;
use crate::{Error, ErrorKind, Result, Store};

/// A batch ends at this many messages, or once its bodies come to `BATCH_BYTES`.
const BATCH_MESSAGES: u16 = 500;
const BATCH_BYTES: usize = 4 << 20;
/// After a connection that lasted this long, the pauses between attempts start short again.
const STEADY: Duration = Duration::from_secs(5);

/// Share queues with other machines through RabbitMQ
#[derive(Args)]
#[command(group(ArgGroup::new("routes").required(true).multiple(true)))]
#[command(after_help = "\
An address that has no password takes $LQ_AMQP_PASSWORD.

Example:
  if [ -n \"$BROKER\" ]; then    # such as amqp://ann@rabbit1
    lq bridge \"$BROKER\" --out sent=letters --in letters &
    echo hello | lq enqueue sent
    lq dequeue letters --wait 1m
    kill $!; wait
  fi")]
pub struct Bridge {
    /// amqp://[USER[:PASSWORD]@]HOST[:PORT][/VHOST], or amqps://. Give several nodes for failover
    #[arg(required = true, value_name = "ADDRESS")]
    addresses: Vec<String>,
    /// Move the messages of a local queue to the broker (repeatable)
    #[arg(long = "out", value_name = "LOCAL[=REMOTE]", group = "routes")]
    outward: Vec<String>,
    /// Move the messages of the broker's queue to a local one (repeatable)
    #[arg(long = "in", value_name = "LOCAL[=REMOTE]", group = "routes")]
    inward: Vec<String>,
    /// Fill each --in queue to at most N messages, or with 0, without limit
    #[arg(long, value_name = "N", default_value = "100")]
    // Text, since clap would repeat a bad value, and that may be an address with its password.
    prefetch: String,
}

impl Bridge {
    pub fn run(self, store: &Store) -> Result<()> {
        let prefetch = self.prefetch.parse().unwrap_or_else(|cause| {
            misuse("bridge", &format!("--prefetch takes a number of messages: {cause}"))
        });
        let (addresses, routes) =
            self.parse().unwrap_or_else(|mistake| misuse("bridge", &mistake.to_string()));
        let stop = &stop_on_signal(store)?;
        // Until every route has connected once, a failure is most likely a mistake to report.
        let mut links = Vec::new();
        for route in &routes {
            match Link::open(route, &addresses, 0, stop) {
                Err(_) if stop.is_set() => return Ok(()),
                opened => links.push(opened.map_err(|error| error.during(route.label()))?),
            }
        }
        let carry = |link| {
            let _stops_the_others = StopOnDrop(stop);
            keep_up(link, &addresses, store, prefetch)
        };
        thread::scope(|scope| {
            let threads: Vec<_> =
                links.into_iter().map(|link| scope.spawn(move || carry(link))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a route has panicked"))
        })
    }

    fn parse(&self) -> Result<(Vec<Address>, Vec<Route>)> {
        let routes = Route::parse_all(&self.outward, &self.inward)?;
        let addresses = self.addresses.iter().map(|text| Address::parse(text));
        Ok((addresses.collect::<Result<_>>()?, routes))
    }
}

/// Carries a route's messages until the bridge stops, connecting again as often as it takes.
fn keep_up<'a>(
    link: Link<'a>,
    addresses: &'a [Address],
    store: &Store,
    prefetch: u64,
) -> Result<()> {
    let (route, stop, mut next) = (link.route, link.stop, 0);
    let (mut opened, mut backoff, mut reported) = (Ok(link), Backoff::default(), String::new());
    loop {
        let outcome = opened.and_then(|link| {
            note(format_args!("{}: connected to {}", route.label(), link.address));
            reported.clear();
            next = link.place + 1;
            let since = Instant::now();
            let outcome = match route.direction {
                Direction::Out => outward::carry(store, &link),
                Direction::In => inward::carry(store, &link, prefetch),
            };
            if since.elapsed() > STEADY {
                backoff = Backoff::default();
            }
            outcome.inspect(|()| link.close())
        });
        let Err(error) = outcome.map_err(|error| error.during(route.label())) else {
            return Ok(());
        };
        if is_beyond_retrying(&error) {
            return Err(error);
        }
        if !stop.is_set() && reported != error.to_string() {
            reported = error.to_string();
            note(format_args!("{error}; trying again"));
        }
        if stop.is_set_within(backoff.next_pause())? {
            return Ok(());
        }
        opened = Link::open(route, addresses, next, stop);
    }
}

/// Only the store fails in these ways.
fn is_beyond_retrying(error: &Error) -> bool {
    use ErrorKind::{Corrupt, Internal, Io, Version};
    matches!(error.kind(), Corrupt | Internal | Io | Version)
}

struct StopOnDrop<'a>(&'a Latch);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.set();
    }
}
