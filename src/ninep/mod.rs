//! The file protocol 9P, in the dialects 9P2000 and 9P2000.L. Knows nothing of queues.

mod client;
mod messages;
#[cfg(test)]
mod tests;
mod wire;

use std::net::TcpStream;

pub use client::{Client, Reply};
pub use messages::*;
pub use wire::*;

/// A connection of any family. All that `TcpStream` does with one works on a Unix socket too.
pub type Socket = TcpStream;

/// The longest message that either side sends. It crosses a slow link well within a heartbeat's grace.
pub const MAX_MESSAGE_BYTES: u32 = 512 << 10;
/// What a read or a write leaves of a message for all but its data.
pub const IO_HEADER_BYTES: u32 = 24;
/// A peer that is silent for this many heartbeats has gone.
pub const MISSED_BEATS: u32 = 4;

pub const NO_TAG: u16 = u16::MAX;
pub const NO_FID: u32 = u32::MAX;
