//! Messages between two processes of one `lq`, on a Unix socket. Each has its length in front.

use std::io::{self, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sys::net::{receive_with, send_with};

type Length = u32;

pub fn send(
    mut socket: &UnixStream,
    message: &impl Serialize,
    files: &[BorrowedFd],
) -> io::Result<()> {
    let mut frame =
        postcard::to_extend(message, vec![0; size_of::<Length>()]).map_err(io::Error::other)?;
    let (length, body) = frame.split_at_mut(size_of::<Length>());
    length.copy_from_slice(&(body.len() as Length).to_le_bytes());
    let sent = send_with(socket, &frame, files)?;
    socket.write_all(&frame[sent..])
}

/// It is an error too if the other process has gone.
pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let (mut length, mut body) = ([0; size_of::<Length>()], Vec::new());
    let (count, files) = receive_with(socket, &mut length)?;
    socket.read_exact(&mut length[count..])?;
    socket.take(Length::from_le_bytes(length).into()).read_to_end(&mut body)?;
    Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, files))
}
