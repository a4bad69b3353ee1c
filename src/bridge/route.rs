//! A local queue, a remote one, and which way messages go. A queue that is sent out has no other route.

use lapin::types::ShortString;

use crate::types::limits::{DEAD_SUFFIX, check_size, check_users_queue};
use crate::{Error, Result};

/// AMQP's limit on a name, less the room for that of the queue's dead queue.
const MAX_REMOTE_NAME_BYTES: usize = 255 - DEAD_SUFFIX.len();

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Out,
    In,
}

pub struct Route {
    pub direction: Direction,
    pub local: String,
    pub remote: ShortString,
}

impl Route {
    pub fn parse_all(outward: &[String], inward: &[String]) -> Result<Vec<Self>> {
        let mut routes: Vec<Self> = Vec::new();
        for (direction, texts) in [(Direction::Out, outward), (Direction::In, inward)] {
            for text in texts {
                let route = Self::parse(direction, text)?;
                let is_sent = |by: &Self| by.direction == Direction::Out && by.local == route.local;
                if routes.iter().any(is_sent) {
                    return Err(Error::invalid(format_args!(
                        "{:?} is already sent out, and so can have no other route; \
                         give each a local queue of its own, with LOCAL=REMOTE",
                        route.local
                    )));
                }
                routes.push(route);
            }
        }
        Ok(routes)
    }

    fn parse(direction: Direction, text: &str) -> Result<Self> {
        if text.contains("://") {
            // It may hold a password, and so is not repeated.
            return Err(Error::invalid("--out and --in take a queue, not an address"));
        }
        let (local, remote) = text.split_once('=').unwrap_or((text, text));
        check_users_queue(local)?;
        check_size("a remote queue's name", remote.len(), MAX_REMOTE_NAME_BYTES, "bytes")?;
        if remote.is_empty() || remote.contains(char::is_control) {
            return Err(Error::invalid(format_args!("{remote:?} cannot name a remote queue")));
        }
        Ok(Self { direction, local: local.into(), remote: remote.into() })
    }

    pub fn label(&self) -> String {
        let flag = if self.direction == Direction::Out { "--out" } else { "--in" };
        match self.local == self.remote.as_str() {
            true => format!("{flag} {}", self.local),
            false => format!("{flag} {}={}", self.local, self.remote),
        }
    }
}
