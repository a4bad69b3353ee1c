//! Keeps from lapin the properties that it cannot read, such as a binary `correlation_id` or more
//! than fit in a frame, or could not write again in a dead letter.
//!
//! lapin ends the connection over those, and the broker would then deliver the same message again,
//! for ever. So they are replaced by one header that holds their bytes.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_lite::{AsyncRead, AsyncWrite};
use lapin::BasicProperties;
use lapin::protocol::basic::parse_properties;
use lapin::protocol::constants::{FRAME_BODY, FRAME_HEADER, FRAME_HEARTBEAT, FRAME_METHOD};

use super::properties::{FRAME_START_BYTES, FrameMax, MAX_BYTES, PREAMBLE_BYTES, encode};

/// The class and method of `connection.tune`, in which the broker states its limits.
const TUNE: [u8; 4] = [0, 10, 0, 30];
const TLS_ALERT: u8 = 21;

pub struct FrameFilter<S> {
    socket: S,
    received: Vec<u8>,
    /// Where the first frame starts that has yet to be looked at. It can be past what has come.
    cleared: usize,
    frame_max: FrameMax,
}

impl<S> FrameFilter<S> {
    pub fn new(socket: S) -> Self {
        Self { socket, received: Vec::new(), cleared: 0, frame_max: FrameMax::UNLIMITED }
    }

    fn clear_frames(&mut self) -> io::Result<()> {
        while let Some(&[kind, _, _, a, b, c, d, ..]) = self.received.get(self.cleared..) {
            let (payload, size) =
                (self.cleared + FRAME_START_BYTES, u32::from_be_bytes([a, b, c, d]));
            let mut end = payload + size as usize;
            match kind {
                FRAME_BODY | FRAME_HEARTBEAT => {}
                FRAME_METHOD | FRAME_HEADER if end > self.received.len() => break,
                FRAME_METHOD => {
                    let offered = offered_frame_max(&self.received[payload..end]);
                    self.frame_max = offered.unwrap_or(self.frame_max);
                }
                FRAME_HEADER => {
                    let properties = payload + PREAMBLE_BYTES..end;
                    let sent = self.received.get(properties.clone());
                    if let Some(new) = sent.and_then(|sent| stand_in(sent, self.frame_max)) {
                        let size = PREAMBLE_BYTES + new.len();
                        self.received.splice(properties, new);
                        self.received[payload - 4..payload]
                            .copy_from_slice(&(size as u32).to_be_bytes());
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

fn offered_frame_max(method: &[u8]) -> Option<FrameMax> {
    let (_channel_max, rest) = method.strip_prefix(&TUNE)?.split_first_chunk::<2>()?;
    Some(FrameMax::new(u32::from_be_bytes(*rest.first_chunk()?)))
}

/// What to put in place of `properties`, if lapin would fail over them.
fn stand_in(properties: &[u8], frame_max: FrameMax) -> Option<Vec<u8>> {
    if properties.len() < MAX_BYTES
        && properties.len() <= frame_max.capacity()
        && parse_properties(properties).is_ok_and(|(_, read)| encode(&read).is_ok())
    {
        return None;
    }
    encode(&frame_max.wrap(properties, &BasicProperties::default())).ok()
}

impl<S: AsyncRead + Unpin> AsyncRead for FrameFilter<S> {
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

impl<S: AsyncWrite + Unpin> AsyncWrite for FrameFilter<S> {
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
