//! Gathers the writes of an HTTP/2 connection.
//!
//! h2 flushes after each DATA frame, which would cost a TLS record and a system call for every
//! response. Here its flushes do nothing, and the connection's task flushes once for each turn.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::socket::Socket;

const CAPACITY: usize = 64 * 1024;

#[derive(Clone)]
pub struct Corked(Arc<Mutex<Inner>>);

struct Inner {
    socket: Socket,
    /// What was read before the protocol was known.
    unread: BytesMut,
    unsent: BytesMut,
}

impl Corked {
    pub fn new(socket: Socket, unread: BytesMut) -> Self {
        let unsent = BytesMut::new();
        Self(Arc::new(Mutex::new(Inner {
            socket,
            unread,
            unsent,
        })))
    }

    pub fn poll_uncork(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        let mut inner = self.lock();
        ready!(inner.poll_send(cx))?;
        // An idle connection holds no buffer.
        inner.unsent = BytesMut::new();
        Pin::new(&mut inner.socket).poll_flush(cx)
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Inner {
    fn poll_send(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.unsent.advance(count),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Corked {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, to: &mut ReadBuf) -> Poll<io::Result<()>> {
        let mut inner = self.lock();
        if inner.unread.is_empty() {
            return Pin::new(&mut inner.socket).poll_read(cx, to);
        }
        let count = inner.unread.len().min(to.remaining());
        to.put_slice(&inner.unread[..count]);
        inner.unread = inner.unread[count..].into();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Corked {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, from: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(from)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        from: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        let mut inner = self.lock();
        if inner.unsent.len() >= CAPACITY {
            ready!(inner.poll_send(cx))?;
        }
        let before = inner.unsent.len();
        for slice in from {
            let room = CAPACITY - inner.unsent.len();
            (inner.unsent).extend_from_slice(&slice[..slice.len().min(room)]);
        }
        Poll::Ready(Ok(inner.unsent.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.poll_uncork(cx))?;
        Pin::new(&mut self.lock().socket).poll_shutdown(cx)
    }
}
