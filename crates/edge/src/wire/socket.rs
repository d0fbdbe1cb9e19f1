//! A byte stream of any kind.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

const LAST_WRITE: libc::c_int = libc::MSG_MORE | libc::MSG_NOSIGNAL;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

/// A stream of a tunnel. It can end in a way that its peer tells from a close, and can pass bulk without
/// a copy.
pub trait TunnelStream: Stream {
    /// It takes effect when the stream is dropped, at the latest.
    fn abort(&mut self);

    /// The next bytes to read, if many of them wait in one buffer.
    fn take_chunk(&mut self) -> Option<BytesMut>;

    /// A write that keeps a reference to what it takes of `from`.
    fn poll_write_shared(&mut self, cx: &mut Context, from: &Bytes) -> Poll<io::Result<usize>>;
}

pub enum Socket {
    Tcp(TcpStream),
    Tunnelled(Box<dyn TunnelStream>),
    Other(Box<dyn Stream>),
}

impl Socket {
    pub fn other(stream: impl Stream + 'static) -> Self {
        Self::Other(Box::new(stream))
    }

    /// Ends it with a reset, where it has one.
    pub fn abort(self) {
        match self {
            Self::Tcp(stream) => drop(SockRef::from(&stream).set_linger(Some(Duration::ZERO))),
            Self::Tunnelled(mut stream) => stream.abort(),
            Self::Other(_) => {}
        }
    }

    /// A write that a shutdown follows. The kernel holds back its last packet, and adds the FIN to it.
    pub fn poll_write_last(
        &mut self,
        cx: &mut Context,
        from: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        if let Self::Tcp(stream) = self {
            let send = || SockRef::from(&*stream).send_vectored_with_flags(from, LAST_WRITE);
            match stream.try_io(Interest::WRITABLE, send) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
        }
        Pin::new(self).poll_write_vectored(cx, from)
    }
}

macro_rules! delegate {
    ($socket:ident.$method:ident($($argument:expr),*)) => {
        match $socket.get_mut() {
            Socket::Tcp(it) => Pin::new(it).$method($($argument),*),
            Socket::Tunnelled(it) => Pin::new(it).$method($($argument),*),
            Socket::Other(it) => Pin::new(it).$method($($argument),*),
        }
    };
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, to: &mut ReadBuf) -> Poll<io::Result<()>> {
        delegate!(self.poll_read(cx, to))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, from: &[u8]) -> Poll<io::Result<usize>> {
        delegate!(self.poll_write(cx, from))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        from: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        delegate!(self.poll_write_vectored(cx, from))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        delegate!(self.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        delegate!(self.poll_shutdown(cx))
    }
}
