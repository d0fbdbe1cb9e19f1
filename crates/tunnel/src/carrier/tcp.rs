//! TLS on one TCP connection.
//!
//! rustls asks for 4 KiB at a time. So each read goes into a large buffer of the thread's first, which
//! saves the system calls, and costs an idle session no memory.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use rustls::Connection;
use socket2::SockRef;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::TcpStream;

use super::Pipes;
use super::bbr::Bbr;
use crate::mux::Pipe;

const READ_SIZE: usize = 256 << 10;
/// What waits in the kernel delays every stream, but less than this slows a far and lossy path.
const MAX_UNSENT: u32 = 1 << 20;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_SIZE]);
}

struct TlsPipe {
    socket: TcpStream,
    tls: Connection,
    bbr: Option<Bbr>,
    /// What came with the end of the handshake.
    early: Vec<u8>,
}

struct Unblocked<'a>(&'a TcpStream);

/// `read` has been read from the socket already.
pub async fn handshake(
    socket: TcpStream,
    tls: impl Into<Connection>,
    read: &[u8],
) -> io::Result<Pipes> {
    socket.set_nodelay(true)?;
    let _ = SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT);
    let mut pipe = TlsPipe {
        bbr: Bbr::start(&socket),
        socket,
        tls: tls.into(),
        early: Vec::new(),
    };
    pipe.tls.set_buffer_limit(None);
    let mut early = Vec::new();
    let mut keep = |bytes: &[u8]| early.write_all(bytes);
    let steps = async {
        pipe.decrypt(read, &mut keep)?;
        while pipe.tls.is_handshaking() {
            poll_fn(|cx| pipe.poll_flush(cx)).await?;
            poll_fn(|cx| pipe.poll_receive(cx, &mut keep)).await?;
        }
        io::Result::Ok(())
    };
    let result = steps.await;
    // The last flight, or the alert that says what is wrong.
    let flushed = poll_fn(|cx| pipe.poll_flush(cx)).await;
    pipe.early = early;
    result.and(flushed).map(|()| vec![Box::new(pipe) as _])
}

impl TlsPipe {
    fn decrypt(
        &mut self,
        mut records: &[u8],
        sink: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        while !records.is_empty() {
            if self.tls.read_tls(&mut records)? == 0 {
                return Err(closed());
            }
            let state = self.tls.process_new_packets().map_err(io::Error::other)?;
            let (mut left, mut reader) = (state.plaintext_bytes_to_read(), self.tls.reader());
            while left > 0 {
                let chunk = reader.fill_buf()?;
                let count = chunk.len();
                sink(chunk)?;
                reader.consume(count);
                left -= count;
            }
        }
        Ok(())
    }

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while self.tls.wants_write() {
            ready!(self.socket.poll_write_ready(cx))?;
            match self.tls.write_tls(&mut Unblocked(&self.socket)) {
                Err(error) if error.kind() != ErrorKind::WouldBlock => {
                    return Poll::Ready(Err(error));
                }
                _ => {}
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl Pipe for TlsPipe {
    fn poll_receive(
        &mut self,
        cx: &mut Context,
        sink: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> Poll<io::Result<()>> {
        if !self.early.is_empty() {
            return Poll::Ready(sink(&std::mem::take(&mut self.early)));
        }
        SCRATCH.with_borrow_mut(|scratch| {
            let mut buffer = ReadBuf::new(scratch);
            ready!(Pin::new(&mut self.socket).poll_read(cx, &mut buffer))?;
            Poll::Ready(match buffer.filled() {
                [] => Err(closed()),
                records => self.decrypt(records, sink),
            })
        })
    }

    fn poll_send(&mut self, cx: &mut Context, from: &mut VecDeque<Bytes>) -> Poll<io::Result<()>> {
        // One call, so that a header and its payload share a record. With no buffer limit, it takes all.
        let slices = Vec::from_iter(from.iter().map(|it| IoSlice::new(it)));
        let size = self.tls.writer().write_vectored(&slices)?;
        if size < from.drain(..).map(|it| it.len()).sum() {
            return Poll::Ready(Err(ErrorKind::WriteZero.into()));
        }
        if let Some(bbr) = &mut self.bbr {
            bbr.before_write(&self.socket, size);
        }
        ready!(self.poll_flush(cx))?;
        if let Some(bbr) = &mut self.bbr {
            bbr.after_flush();
        }
        Poll::Ready(Ok(()))
    }
}

impl Write for Unblocked<'_> {
    fn write(&mut self, from: &[u8]) -> io::Result<usize> {
        self.0.try_write(from)
    }

    fn write_vectored(&mut self, from: &[IoSlice]) -> io::Result<usize> {
        self.0.try_write_vectored(from)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn closed() -> io::Error {
    io::Error::new(
        ErrorKind::UnexpectedEof,
        "the other end has closed the connection",
    )
}
