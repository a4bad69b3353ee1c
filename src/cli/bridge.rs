//! `lq bridge`: its arguments. `crate::bridge` does the work.

use clap::{ArgGroup, Args};

use super::args::misuse;
use super::signals::stop_on_signal;
use super::terminal::note;
use crate::bridge::{BrokerUri, Config, Route};
use crate::{Result, Store};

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
        let config = Config { addresses, routes, prefetch, log: |message| note(message) };
        crate::bridge::run(store, &config, &stop_on_signal(store)?)
    }

    fn parse(&self) -> Result<(Vec<BrokerUri>, Vec<Route>)> {
        let routes = Route::parse_all(&self.outward, &self.inward)?;
        let addresses = self.addresses.iter().map(|text| BrokerUri::parse(text));
        Ok((addresses.collect::<Result<_>>()?, routes))
    }
}
