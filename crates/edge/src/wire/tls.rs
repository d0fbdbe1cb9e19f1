//! The server's end of a TLS connection, which sends its records in few packets.
//!
//! A packet costs more than its cryptography. So small records wait for a flush, and share a packet:
//! the session ticket with the first response, and the last response with close_notify and the FIN.

use std::io::{self, BufRead, ErrorKind, IoSlice, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustls::{ProtocolVersion, ServerConnection};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

use super::http1::MAX_READ;
use super::socket::Socket;

/// A write of this size is sent at once.
const MAX_HELD: usize = 16 * 1024;
/// How long the ticket waits for a request, whose response it can share a packet with. It is short,
/// because a client under Nagle's algorithm holds its request until that packet acknowledges its last.
const TICKET_DELAY: Duration = Duration::from_millis(1);

pub struct TlsStream {
    socket: Socket,
    session: ServerConnection,
    /// Runs from the end of the handshake until the client's first data, or until the ticket is sent.
    ticket_delay: Option<Pin<Box<Sleep>>>,
    has_sent_close: bool,
}

/// Gives rustls the blocking interface that it expects. `Pending` becomes `WouldBlock`.
struct Adapter<'a, 'b> {
    socket: &'a mut Socket,
    cx: &'a mut Context<'b>,
    /// A shutdown follows the write.
    is_last: bool,
}

impl TlsStream {
    pub fn new(socket: Socket, mut session: ServerConnection) -> Self {
        // The default of 64 KiB would split each frame, and leave a tiny segment after each part.
        session.set_buffer_limit(Some(MAX_READ + 4096));
        Self {
            socket,
            session,
            ticket_delay: None,
            has_sent_close: false,
        }
    }

    pub fn session(&self) -> &ServerConnection {
        &self.session
    }

    /// TLS 1.3's session ticket is sent with the first flush, or once the client has been silent for
    /// [`TICKET_DELAY`].
    pub fn poll_handshake(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while self.session.is_handshaking() {
            ready!(self.poll_send(cx))?;
            if ready!(self.poll_receive(cx))? == 0 {
                let error = io::Error::new(ErrorKind::UnexpectedEof, "the client left");
                return Poll::Ready(Err(error));
            }
        }
        match self.session.protocol_version() {
            Some(ProtocolVersion::TLSv1_3) => {
                self.ticket_delay = Some(Box::pin(sleep(TICKET_DELAY)));
                Poll::Ready(Ok(()))
            }
            _ => self.poll_send(cx),
        }
    }

    /// Sends all records that are waiting.
    fn poll_send(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while self.session.wants_write() {
            let (socket, is_last) = (&mut self.socket, self.has_sent_close);
            let mut adapter = Adapter {
                socket,
                cx,
                is_last,
            };
            if ready!(polled(self.session.write_tls(&mut adapter)))? == 0 {
                return Poll::Ready(Err(ErrorKind::WriteZero.into()));
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Reads and decrypts. 0 means that the client has closed its side.
    fn poll_receive(&mut self, cx: &mut Context) -> Poll<io::Result<usize>> {
        let (socket, is_last) = (&mut self.socket, false);
        let mut adapter = Adapter {
            socket,
            cx,
            is_last,
        };
        let count = ready!(polled(self.session.read_tls(&mut adapter)))?;
        if let Err(error) = self.session.process_new_packets() {
            // The alert tells the client why.
            let _ = self.poll_send(cx);
            return Poll::Ready(Err(io::Error::new(ErrorKind::InvalidData, error)));
        }
        Poll::Ready(Ok(count))
    }
}

impl AsyncRead for TlsStream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, to: &mut ReadBuf) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        loop {
            let mut reader = this.session.reader();
            if let Poll::Ready(chunk) = polled(reader.fill_buf()) {
                let chunk = chunk?;
                let count = chunk.len().min(to.remaining());
                to.put_slice(&chunk[..count]);
                reader.consume(count);
                this.ticket_delay = None;
                return Poll::Ready(Ok(()));
            }
            if this.poll_receive(cx)?.is_pending() {
                if let Some(delay) = &mut this.ticket_delay {
                    ready!(delay.as_mut().poll(cx));
                    ready!(this.poll_send(cx))?;
                    this.ticket_delay = None;
                }
                return Poll::Pending;
            }
        }
    }
}

impl AsyncWrite for TlsStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, from: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(from)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        from: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let mut count = this.session.writer().write_vectored(from)?;
        if count == 0 {
            ready!(this.poll_send(cx))?;
            count = this.session.writer().write_vectored(from)?;
        }
        if count >= MAX_HELD {
            let _ = this.poll_send(cx)?;
        }
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.has_sent_close, true) {
            self.session.send_close_notify();
        }
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

impl Read for Adapter<'_, '_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let mut to = ReadBuf::new(to);
        blocking(Pin::new(&mut *self.socket).poll_read(self.cx, &mut to))?;
        Ok(to.filled().len())
    }
}

impl Write for Adapter<'_, '_> {
    fn write(&mut self, from: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(from)])
    }

    fn write_vectored(&mut self, from: &[IoSlice]) -> io::Result<usize> {
        blocking(match self.is_last {
            true => self.socket.poll_write_last(self.cx, from),
            false => Pin::new(&mut *self.socket).poll_write_vectored(self.cx, from),
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn blocking<T>(poll: Poll<io::Result<T>>) -> io::Result<T> {
    match poll {
        Poll::Ready(result) => result,
        Poll::Pending => Err(ErrorKind::WouldBlock.into()),
    }
}

fn polled<T>(result: io::Result<T>) -> Poll<io::Result<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
        other => Poll::Ready(other),
    }
}
