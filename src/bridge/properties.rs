//! The size of a message's properties. Unlike a body they cannot be split between frames, and a
//! frame that is too large ends the connection.

use lapin::BasicProperties;
use lapin::protocol::basic::gen_properties;
use lapin::protocol::constants::FRAME_MIN_SIZE;
use lapin::types::{AMQPValue, FieldTable};

use crate::{Error, Result};

/// Holds the bytes of properties that cannot travel as they are.
pub const RAW_HEADER: &str = "lq.properties";
/// The usual frame has 128 KiB, in which a dead letter needs room for its reason.
pub const MAX_BYTES: usize = 120 << 10;
/// A frame is its type, channel and size, then a payload of that size, then one closing byte.
pub const FRAME_START_BYTES: usize = 7;
/// In a header frame's payload, a class, a weight and the body's size precede the properties.
pub const PREAMBLE_BYTES: usize = 12;

/// The largest frame that a connection allows.
#[derive(Clone, Copy)]
pub struct FrameMax(usize);

impl FrameMax {
    pub const UNLIMITED: Self = Self(usize::MAX);

    pub fn new(offered: u32) -> Self {
        if offered == 0 { Self::UNLIMITED } else { Self(offered.max(FRAME_MIN_SIZE) as usize) }
    }

    /// How many bytes of properties a frame can hold.
    pub fn capacity(self) -> usize {
        self.0 - FRAME_START_BYTES - PREAMBLE_BYTES - 1
    }

    pub fn check(self, properties: &BasicProperties) -> Result<()> {
        let (bytes, capacity) = (encode(properties)?.len(), self.capacity());
        if bytes <= capacity {
            return Ok(());
        }
        Err(Error::invalid(format_args!(
            "its properties have {bytes} bytes, and the broker's frame_max of {} allows {capacity}",
            self.0
        )))
    }

    /// How many bytes `RAW_HEADER` can hold, when it is added to `others`.
    pub fn raw_capacity(self, others: &BasicProperties) -> usize {
        let taken = encode(&with_raw_header(others, &[])).map_or(0, |bytes| bytes.len());
        self.capacity().saturating_sub(taken).min(MAX_BYTES)
    }

    /// `others`, with as much of `raw` as fits in `RAW_HEADER`.
    pub fn wrap(self, raw: &[u8], others: &BasicProperties) -> BasicProperties {
        with_raw_header(others, &raw[..raw.len().min(self.raw_capacity(others))])
    }
}

pub fn encode(properties: &BasicProperties) -> Result<Vec<u8>> {
    let written = gen_properties(properties)(Vec::new().into());
    written.map(|it| it.write).or(Err(Error::invalid("its properties are not valid in AMQP")))
}

fn with_raw_header(others: &BasicProperties, raw: &[u8]) -> BasicProperties {
    let mut headers: FieldTable = others.headers().clone().unwrap_or_default();
    headers.insert(RAW_HEADER.into(), AMQPValue::ByteArray(raw.into()));
    others.clone().with_headers(headers)
}
