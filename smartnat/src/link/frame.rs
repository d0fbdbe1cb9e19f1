//! Frames on a Unix stream: a length of four bytes, a count of descriptors in one, then JSON. The
//! descriptors travel with the frame's first byte.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use tokio::io::Interest;
use tokio::net::UnixStream;

const HEADER: usize = 5;
/// One listener for each family.
const MAX_DESCRIPTORS: usize = 2;
const CHUNK: usize = 64 << 10;

pub struct Sender {
    stream: Arc<UnixStream>,
    queued: Vec<u8>,
    limit: usize,
}

pub struct Receiver {
    stream: Arc<UnixStream>,
    /// What has been read and not returned lies from `start` to `end`.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    descriptors: VecDeque<OwnedFd>,
    limit: usize,
}

/// The limits are the sizes of the largest frames.
pub fn split(stream: UnixStream, send_limit: usize, receive_limit: usize) -> (Sender, Receiver) {
    let stream = Arc::new(stream);
    let sender = Sender {
        stream: stream.clone(),
        queued: Vec::new(),
        limit: send_limit,
    };
    let receiver = Receiver {
        stream,
        buffer: Vec::new(),
        start: 0,
        end: 0,
        descriptors: VecDeque::new(),
        limit: receive_limit,
    };
    (sender, receiver)
}

/// None of its methods is safe to cancel.
impl Sender {
    /// Writes only once enough is queued.
    pub async fn feed(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.encode(message, 0)?;
        match self.queued.len() < CHUNK {
            true => Ok(()),
            false => self.flush(&[]).await,
        }
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, &[]).await
    }

    pub async fn send_with(&mut self, message: &impl Serialize, fds: &[OwnedFd]) -> io::Result<()> {
        if !fds.is_empty() {
            self.flush(&[]).await?;
        }
        self.encode(message, fds.len())?;
        self.flush(fds).await
    }

    /// A message that is too large is left out whole, with the error `InvalidInput`.
    fn encode(&mut self, message: &impl Serialize, fds: usize) -> io::Result<()> {
        let start = self.queued.len();
        self.queued.extend([0; HEADER]);
        serde_json::to_writer(&mut self.queued, message)?;
        let length = self.queued.len() - start - HEADER;
        if length > self.limit || fds > MAX_DESCRIPTORS {
            self.queued.truncate(start);
            let message = format!("a message of {length} bytes is too large to send");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        self.queued[start..start + 4].copy_from_slice(&(length as u32).to_be_bytes());
        self.queued[start + 4] = fds as u8;
        Ok(())
    }

    async fn flush(&mut self, mut fds: &[OwnedFd]) -> io::Result<()> {
        let queued = std::mem::take(&mut self.queued);
        let mut rest = &queued[..];
        while !rest.is_empty() {
            let write = || {
                let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
                let mut control = SendAncillaryBuffer::new(&mut space);
                if !fds.is_empty() {
                    control.push(SendAncillaryMessage::ScmRights(&fds));
                }
                let bytes = [IoSlice::new(rest)];
                Ok(sendmsg(
                    &self.stream,
                    &bytes,
                    &mut control,
                    SendFlags::NOSIGNAL,
                )?)
            };
            let written = self.stream.async_io(Interest::WRITABLE, write).await?;
            (rest, fds) = (&rest[written..], &[]);
        }
        Ok(())
    }
}

impl Receiver {
    /// The next frame's JSON and descriptors. `UnexpectedEof` means that the other side has hung up.
    pub async fn next(&mut self) -> io::Result<(&[u8], Vec<OwnedFd>)> {
        loop {
            if let Some(&[a, b, c, d, fds]) = self.buffer[self.start..self.end].first_chunk() {
                let (length, fds) = (u32::from_be_bytes([a, b, c, d]) as usize, usize::from(fds));
                if length > self.limit {
                    return Err(invalid("a message is too large"));
                }
                if fds > self.descriptors.len().min(MAX_DESCRIPTORS) {
                    return Err(invalid("a message lacks its descriptors"));
                }
                let body = self.start + HEADER..self.start + HEADER + length;
                if body.end <= self.end {
                    self.start = body.end;
                    return Ok((&self.buffer[body], self.descriptors.drain(..fds).collect()));
                }
            }
            self.read().await?;
        }
    }

    /// The buffer grows with what arrives, and not with what a header announces.
    async fn read(&mut self) -> io::Result<()> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            self.buffer.truncate(2 * CHUNK.max(self.end));
            self.buffer.shrink_to_fit();
        }
        if self.buffer.len() < self.end + CHUNK {
            self.buffer.resize(self.end + CHUNK, 0);
        }
        let read = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let mut bytes = [IoSliceMut::new(&mut self.buffer[self.end..])];
            let received = recvmsg(
                &self.stream,
                &mut bytes,
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )?;
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(fds) = message {
                    self.descriptors.extend(fds);
                }
            }
            Ok(received.bytes)
        };
        match self.stream.async_io(Interest::READABLE, read).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            bytes => self.end += bytes,
        }
        // One read may end a frame with descriptors, and start the next.
        match self.descriptors.len() > 2 * MAX_DESCRIPTORS {
            true => Err(invalid("descriptors came that belong to no message")),
            false => Ok(()),
        }
    }
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}
