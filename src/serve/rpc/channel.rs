//! Gathering a call from writes, and handing out its answer to reads.

use std::mem;
use std::sync::{Arc, Mutex};

use crate::mutex::lock;
use crate::sys::memory;
use crate::tree::{self, Errno, Quota, Share, part_of};

/// An open rpc file, which holds a call and then its answer.
pub struct Channel(Mutex<Buffer>);

struct Buffer {
    bytes: Vec<u8>,
    is_answer: bool,
    share: Share,
}

impl Channel {
    pub fn new(quota: &Arc<Quota>) -> tree::Result<Self> {
        Ok(Self(Mutex::new(Buffer { bytes: Vec::new(), is_answer: true, share: quota.take(0)? })))
    }

    pub fn write(&self, offset: u64, data: &[u8]) -> tree::Result<()> {
        let buffer = &mut *lock(&self.0);
        if offset == 0 {
            buffer.replace(Vec::new(), false);
        } else if buffer.is_answer || offset != buffer.bytes.len() as u64 {
            return Err(Errno(libc::ESPIPE));
        }
        buffer.share.resize(buffer.bytes.len() + data.len())?;
        memory::reserve(&mut buffer.bytes, data.len()).map_err(|_| Errno(libc::ENOMEM))?;
        buffer.bytes.extend(data);
        Ok(())
    }

    /// Makes the call if one has been written, and reads its answer.
    pub fn read(
        &self,
        offset: u64,
        count: usize,
        answer: impl FnOnce(Vec<u8>) -> Vec<u8>,
    ) -> Vec<u8> {
        let mut buffer = lock(&self.0);
        if !mem::replace(&mut buffer.is_answer, true) {
            let call = mem::take(&mut buffer.bytes);
            drop(buffer);
            let answer = answer(call);
            buffer = lock(&self.0);
            buffer.replace(answer, true);
        }
        let part = part_of(&buffer.bytes, offset, count).to_vec();
        if part.len() < count {
            buffer.replace(Vec::new(), true);
        }
        part
    }
}

impl Buffer {
    fn replace(&mut self, bytes: Vec<u8>, is_answer: bool) {
        self.share.overdraw(bytes.len());
        (self.bytes, self.is_answer) = (bytes, is_answer);
    }
}
