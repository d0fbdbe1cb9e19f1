//! One end of an HTTP/1 connection, or of a plain byte stream: its buffers, and its two bodies.

use std::io::{self, IoSlice, Write};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use http::header::CONTENT_LENGTH;
use http::{HeaderValue, Method, StatusCode, Version, request, response};
use tokio::io::AsyncWrite;
use tokio_util::io::poll_read_buf;

use super::body::Decoder;
use super::head::{self, RequestHead, ResponseHead, Scanner};
use crate::wire::channel::{Channel, Error, Frame, Length};
use crate::wire::socket::Socket;

/// The buffer starts small, and doubles while reads fill it.
const MIN_READ: usize = 4096;
pub const MAX_READ: usize = 256 * 1024;
/// A smaller frame is copied, so that it shares a write with its neighbours.
const MAX_COPIED: usize = 8 * 1024;

pub struct Connection {
    socket: Socket,
    input: BytesMut,
    read_size: usize,
    pub max_read: usize,
    scanner: Scanner,
    decoder: Decoder,
    encoder: Encoder,
    /// These three are written in this order.
    output: Vec<u8>,
    payload: Bytes,
    chunk_end: &'static [u8],
    /// How much of `output` is written.
    output_sent: usize,
    needs_flush: bool,
    needs_shutdown: bool,
    written: u64,
    /// The kernel reports a reset once. If a write has got that, reads see only an end.
    was_reset: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Encoder {
    Done,
    Counted(u64),
    Chunked,
    UntilClosed,
}

impl Connection {
    /// `input` is what was read from the socket already.
    pub fn new(socket: Socket, input: BytesMut) -> Self {
        Self {
            socket,
            input,
            read_size: MIN_READ,
            max_read: MAX_READ,
            scanner: Scanner::default(),
            decoder: Decoder::Done,
            encoder: Encoder::Done,
            output: Vec::new(),
            payload: Bytes::new(),
            chunk_end: b"",
            output_sent: 0,
            needs_flush: false,
            needs_shutdown: false,
            written: 0,
            was_reset: false,
        }
    }

    pub fn into_parts(self) -> (Socket, BytesMut) {
        (self.socket, self.input)
    }

    /// From now on, both bodies are the rest of the connection.
    pub fn become_tunnel(&mut self) {
        (self.decoder, self.encoder) = (Decoder::UntilClosed, Encoder::UntilClosed);
    }

    pub fn input(&self) -> &[u8] {
        &self.input
    }

    pub fn discard_input(&mut self) {
        self.input.clear();
    }

    pub fn has_read_body(&self) -> bool {
        matches!(self.decoder, Decoder::Done)
    }

    pub fn has_sent_body(&self) -> bool {
        self.encoder == Encoder::Done
    }

    /// Whether both messages are complete, so that another exchange may follow.
    pub fn is_between_messages(&self) -> bool {
        self.has_read_body() && self.has_sent_body() && !self.needs_flush
    }

    /// Whether the peer has neither closed it nor sent anything.
    pub fn is_quiet(&mut self) -> bool {
        let cx = &mut Context::from_waker(Waker::noop());
        self.input.is_empty() && self.poll_fill(cx).is_pending()
    }

    /// Frees the buffers that a large message has grown.
    pub fn shrink(&mut self) {
        if self.read_size > MIN_READ {
            (self.input, self.read_size) = (self.input[..].into(), MIN_READ);
        }
        self.output.shrink_to(MIN_READ);
    }

    /// Reads more input. 0 means that the peer has closed its side.
    pub fn poll_fill(&mut self, cx: &mut Context) -> Poll<io::Result<usize>> {
        if let Socket::Tunnelled(stream) = &mut self.socket
            && self.input.is_empty()
            && self.max_read == MAX_READ
            && let Some(chunk) = stream.take_chunk()
        {
            (self.input, self.read_size) = (chunk, MAX_READ);
            return Poll::Ready(Ok(self.input.len()));
        }
        if self.input.capacity() - self.input.len() < self.read_size / 2 {
            self.input.reserve(self.read_size);
        }
        let room = self.input.capacity() - self.input.len();
        let count = ready!(poll_read_buf(
            Pin::new(&mut self.socket),
            cx,
            &mut self.input
        ))?;
        if count == 0 && self.was_reset {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        if count == room {
            self.read_size = self.max_read.min(self.read_size * 4);
        }
        Poll::Ready(Ok(count))
    }

    pub fn poll_request(&mut self, cx: &mut Context) -> Poll<Result<RequestHead, Error>> {
        loop {
            while self.input.starts_with(b"\r\n") {
                self.input.advance(2);
                self.scanner = Scanner::default();
            }
            // A client that speaks TLS here would wait for an answer, and never end a line.
            if (self.input.first()).is_some_and(|it| !it.is_ascii_graphic() && *it != b'\r') {
                return Poll::Ready(Err(Error::Malformed("it is not HTTP")));
            }
            if let Some(text) = self.scanner.take(&mut self.input, true)? {
                let request = RequestHead::parse(&text)?;
                self.expect_body(request.length, true);
                return Poll::Ready(Ok(request));
            }
            ready!(self.poll_more(cx))?;
        }
    }

    /// The next head, which may be an interim one.
    pub fn poll_response(
        &mut self,
        cx: &mut Context,
        method: &Method,
    ) -> Poll<Result<ResponseHead, Error>> {
        loop {
            if let Some(text) = self.scanner.take(&mut self.input, false)? {
                let response = ResponseHead::parse(&text, method)?;
                self.expect_body(response.length, response.hop.is_chunked);
                return Poll::Ready(Ok(response));
            }
            ready!(self.poll_more(cx))?;
        }
    }

    pub fn send_request(&mut self, head: &request::Parts, length: Length, extra: &Extra) {
        head::write_request_line(&mut self.output, &head.method, &head.uri);
        let expects_body = matches!(head.method, Method::POST | Method::PUT | Method::PATCH);
        let length = match length {
            Length::Empty if expects_body => Length::Known(0),
            other => other,
        };
        head::write_fields(&mut self.output, &head.headers, length);
        self.end_head(length, true, extra);
    }

    /// An HTTP/1.0 `client` takes no chunks, so a body of unknown length ends the connection.
    pub fn send_response(
        &mut self,
        head: &response::Parts,
        mut length: Length,
        client: Version,
        extra: &Extra,
    ) {
        head::write_status_line(&mut self.output, head.status);
        if extra.has_body && length == Length::Empty && !head.headers.contains_key(CONTENT_LENGTH) {
            length = Length::Known(0);
        }
        head::write_fields(&mut self.output, &head.headers, length);
        self.end_head(length, client == Version::HTTP_11, extra);
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            self.become_tunnel();
        }
    }

    pub fn send_continue(&mut self) {
        (self.output).extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n");
        self.needs_flush = true;
    }

    /// The next flush also closes the sending side.
    pub fn close(&mut self) {
        self.needs_flush |= !self.needs_shutdown;
        self.needs_shutdown = true;
    }

    fn end_head(&mut self, length: Length, takes_chunks: bool, extra: &Extra) {
        self.encoder = match length {
            Length::Empty | Length::Known(0) => Encoder::Done,
            Length::Known(length) => Encoder::Counted(length),
            Length::Unknown if takes_chunks => Encoder::Chunked,
            Length::Unknown => Encoder::UntilClosed,
        };
        let mut write = |name, value| head::write_field(&mut self.output, name, value);
        if self.encoder == Encoder::Chunked {
            write("transfer-encoding", b"chunked");
        }
        if let Some(protocol) = extra.upgrade {
            write("connection", b"upgrade");
            write("upgrade", protocol.as_bytes());
        } else if let Some(option) = extra.connection {
            write("connection", option.as_bytes());
        }
        self.output.extend_from_slice(b"\r\n");
        self.needs_flush = true;
    }

    fn expect_body(&mut self, length: Length, is_chunked: bool) {
        self.decoder = match length {
            Length::Empty => Decoder::Done,
            Length::Known(length) => Decoder::Counted(length),
            Length::Unknown if is_chunked => Decoder::ChunkSize,
            Length::Unknown => Decoder::UntilClosed,
        };
    }

    fn poll_more(&mut self, cx: &mut Context) -> Poll<Result<(), Error>> {
        Poll::Ready(match ready!(self.poll_fill(cx))? {
            0 => Err(Error::Closed),
            _ => Ok(()),
        })
    }

    fn queue(&mut self, data: Bytes) {
        match data.len() {
            ..=MAX_COPIED => self.output.extend_from_slice(&data),
            _ => self.payload = data,
        }
    }

    fn queue_chunk(&mut self, data: Bytes, is_last: bool) {
        let has_data = !data.is_empty();
        if has_data {
            let _ = write!(self.output, "{:x}\r\n", data.len());
            self.queue(data);
        }
        let end: &[u8] = match (has_data, is_last) {
            (true, true) => b"\r\n0\r\n\r\n",
            (true, false) => b"\r\n",
            (false, true) => b"0\r\n\r\n",
            (false, false) => b"",
        };
        match self.payload.is_empty() {
            true => self.output.extend_from_slice(end),
            false => self.chunk_end = end,
        }
    }

    fn poll_write(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        loop {
            let (mut socket, output) =
                (Pin::new(&mut self.socket), &self.output[self.output_sent..]);
            let written = ready!(match [output, &self.payload, self.chunk_end] {
                [[], [], []] => break,
                [[], _, []] if let Socket::Tunnelled(stream) = &mut *socket => {
                    stream.poll_write_shared(cx, &self.payload)
                }
                [only, [], []] | [[], only, []] => socket.poll_write(cx, only),
                parts => socket.poll_write_vectored(cx, &parts.map(IoSlice::new)),
            });
            let mut count = written.inspect_err(|error| {
                self.was_reset |= error.kind() == io::ErrorKind::ConnectionReset
                    && !matches!(self.socket, Socket::Tunnelled(_));
            })?;
            if count == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.written += count as u64;
            let mut take = |available: usize| {
                let taken = count.min(available);
                count -= taken;
                taken
            };
            self.output_sent += take(output.len());
            self.payload.advance(take(self.payload.len()));
            self.chunk_end = &self.chunk_end[take(self.chunk_end.len())..];
        }
        self.output.clear();
        // An empty payload still holds the other peer's buffer, which could then not be reused.
        (self.output_sent, self.payload) = (0, Bytes::new());
        Poll::Ready(Ok(()))
    }
}

/// The hop-by-hop part of a head that is sent.
#[derive(Default)]
pub struct Extra<'a> {
    pub upgrade: Option<&'a HeaderValue>,
    /// The value of `Connection`, unless there is an `upgrade`.
    pub connection: Option<&'static str>,
    /// Of a response: the client would wait for a body, unless it is told that there is none.
    pub has_body: bool,
}

impl Channel for Connection {
    fn poll_recv(&mut self, cx: &mut Context) -> Poll<Result<Frame, Error>> {
        loop {
            if let Some(frame) = self.decoder.next(&mut self.input)? {
                return Poll::Ready(Ok(frame));
            }
            let ends_with_connection = matches!(self.decoder, Decoder::UntilClosed);
            match ready!(self.poll_more(cx)) {
                Ok(()) => {}
                Err(Error::Closed) if ends_with_connection => self.decoder = Decoder::Done,
                // Many peers end TLS without a close_notify.
                Err(Error::Io(error))
                    if ends_with_connection
                        && error.kind() == io::ErrorKind::UnexpectedEof
                        && !self.was_reset =>
                {
                    self.decoder = Decoder::Done
                }
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
    }

    fn poll_ready(&mut self, cx: &mut Context) -> Poll<Result<(), Error>> {
        if !self.payload.is_empty() || !self.chunk_end.is_empty() || self.output.len() > MAX_COPIED
        {
            ready!(self.poll_write(cx))?;
        }
        Poll::Ready(Ok(()))
    }

    fn send(&mut self, frame: Frame) -> Result<(), Error> {
        let is_last = frame.is_end();
        let (data, trailers) = match frame {
            Frame::Data(data) | Frame::Last(data) => (data, None),
            Frame::Trailers(trailers) => (Bytes::new(), Some(trailers)),
        };
        let wrong_length = Error::Malformed("the body is not as long as its Content-Length");
        match (self.encoder, trailers) {
            (Encoder::Done, _) if data.is_empty() => return Ok(()),
            (Encoder::Done, _) => return Err(wrong_length),
            (Encoder::Counted(left), _) => {
                self.encoder = match left.checked_sub(data.len() as u64) {
                    Some(0) => Encoder::Done,
                    Some(left) if !is_last => Encoder::Counted(left),
                    _ => return Err(wrong_length),
                };
                self.queue(data);
            }
            (Encoder::Chunked, Some(trailers)) => {
                self.output.extend_from_slice(b"0\r\n");
                head::write_fields(&mut self.output, &trailers, Length::Unknown);
                self.output.extend_from_slice(b"\r\n");
            }
            (Encoder::Chunked, None) => self.queue_chunk(data, is_last),
            (Encoder::UntilClosed, _) => {
                self.queue(data);
                self.needs_shutdown = is_last;
            }
        }
        if is_last {
            self.encoder = Encoder::Done;
        }
        self.needs_flush = true;
        Ok(())
    }

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<Result<(), Error>> {
        if self.needs_flush {
            ready!(self.poll_write(cx))?;
            let socket = Pin::new(&mut self.socket);
            ready!(match self.needs_shutdown {
                true => socket.poll_shutdown(cx),
                false => socket.poll_flush(cx),
            })?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    fn progress(&self) -> u64 {
        self.written
    }
}
