//! Keeps from lapin the properties that it cannot read, such as a binary `correlation_id`, or
//! could not write again in a dead letter.
//!
//! lapin ends the connection over those, and the broker would then deliver the same message again,
//! for ever. So they are replaced by one header that holds their bytes.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_lite::{AsyncRead, AsyncWrite};
use lapin::protocol::basic::{gen_properties, parse_properties};
use lapin::protocol::constants::{FRAME_BODY, FRAME_HEADER, FRAME_HEARTBEAT, FRAME_METHOD};

pub const UNREADABLE_HEADER: &str = "lq.properties";
/// Properties travel in one frame of 128 KiB, in which a dead letter needs room for its reason.
pub const MAX_PROPERTIES_BYTES: usize = 120 << 10;

/// A frame is its type, channel and size, then a payload of that size, then one closing byte.
const FRAME_START: usize = 7;
/// In a header frame, a class, a weight and the body's size come first.
const BEFORE_PROPERTIES: usize = 12;
const ONLY_HEADERS: [u8; 2] = [0x20, 0];
const BYTE_ARRAY: u8 = b'x';
const TLS_ALERT: u8 = 21;

pub struct Screen<S> {
    socket: S,
    received: Vec<u8>,
    /// Where the first frame starts that has yet to be looked at. It can be past what has come.
    cleared: usize,
}

impl<S> Screen<S> {
    pub fn new(socket: S) -> Self {
        Self { socket, received: Vec::new(), cleared: 0 }
    }

    fn clear_frames(&mut self) -> io::Result<()> {
        while let Some(&[kind, _, _, a, b, c, d, ..]) = self.received.get(self.cleared..) {
            let (payload, size) = (self.cleared + FRAME_START, u32::from_be_bytes([a, b, c, d]));
            let mut end = payload + size as usize;
            match kind {
                FRAME_METHOD | FRAME_BODY | FRAME_HEARTBEAT => {}
                FRAME_HEADER if end > self.received.len() => break,
                FRAME_HEADER => {
                    let properties = payload + BEFORE_PROPERTIES..end;
                    if let Some(new) = self.received.get(properties.clone()).and_then(stand_in) {
                        let size = BEFORE_PROPERTIES + new.len();
                        self.received.splice(properties, new);
                        self.received[payload - 4..payload].copy_from_slice(&length(size));
                        end = payload + size;
                    }
                }
                TLS_ALERT => return Err(io::Error::other("it expects TLS; write amqps://")),
                _ => return Err(io::Error::other("what it sent is not AMQP 0-9-1")),
            }
            self.cleared = end + 1;
        }
        Ok(())
    }
}

/// What to put in place of `properties`, if lapin would fail over them.
fn stand_in(properties: &[u8]) -> Option<Vec<u8>> {
    let can_be_written = |(_, read)| gen_properties(&read)(Vec::new().into()).is_ok();
    if properties.len() < MAX_PROPERTIES_BYTES
        && parse_properties(properties).is_ok_and(can_be_written)
    {
        return None;
    }
    let properties = &properties[..properties.len().min(MAX_PROPERTIES_BYTES)];
    let name = [&[UNREADABLE_HEADER.len() as u8], UNREADABLE_HEADER.as_bytes()].concat();
    let table = [&name[..], &[BYTE_ARRAY], &length(properties.len()), properties].concat();
    Some([&ONLY_HEADERS[..], &length(table.len()), &table].concat())
}

fn length(bytes: usize) -> [u8; 4] {
    (bytes as u32).to_be_bytes()
}

impl<S: AsyncRead + Unpin> AsyncRead for Screen<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        while self.cleared == 0 || self.received.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_read(context, buffer))? {
                0 => return Poll::Ready(Ok(0)),
                count => self.received.extend_from_slice(&buffer[..count]),
            }
            self.clear_frames()?;
        }
        let count = self.cleared.min(self.received.len()).min(buffer.len());
        buffer[..count].copy_from_slice(self.received.drain(..count).as_slice());
        self.cleared -= count;
        Poll::Ready(Ok(count))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Screen<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(context)
    }
}
