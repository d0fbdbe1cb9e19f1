//! One exchange with one peer, whatever the protocol: a body that comes in, and one that goes out.

use std::task::{Context, Poll};
use std::{fmt, io};

use bytes::Bytes;
use http::{HeaderMap, response};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    Data(Bytes),
    /// It ends the body, and may be empty.
    Last(Bytes),
    /// They end the body.
    Trailers(Box<HeaderMap>),
}

/// What a message's head says of its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// There is no body. The answer to a HEAD request may still have a `Content-Length`.
    Empty,
    Known(u64),
    Unknown,
}

#[derive(Debug)]
pub enum Error {
    Io(io::Error),
    Http2(h2::Error),
    /// The peer closed the connection in the middle of a message, or before one.
    Closed,
    Malformed(&'static str),
    HeadTooLarge,
    TargetTooLong,
}

pub trait Channel: Send {
    /// Once the body has ended, every frame is an empty [`Frame::Last`].
    fn poll_recv(&mut self, cx: &mut Context) -> Poll<Result<Frame, Error>>;

    /// Ready when [`Self::send`] may be called.
    fn poll_ready(&mut self, cx: &mut Context) -> Poll<Result<(), Error>>;

    fn send(&mut self, frame: Frame) -> Result<(), Error>;

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<Result<(), Error>>;

    /// A number that changes whenever the peer has taken more of what was sent.
    fn progress(&self) -> u64;
}

/// How a client has left before its answer was complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    Reset,
    /// It may have closed only its sending side, and still wait for the answer.
    EndOfInput,
}

/// The channel to a client.
pub trait Downstream: Channel {
    /// Queues the head of the response. After a 101, both bodies are the rest of the connection.
    fn send_head(&mut self, head: response::Parts, length: Length) -> Result<(), Error>;

    fn poll_departure(&mut self, cx: &mut Context) -> Poll<Departure>;

    /// Asks the client for a new connection. Call it before [`Self::send_head`].
    fn retire(&mut self) {}

    /// The most bytes that a frame for it should have.
    fn frame_size(&self) -> usize;
}

impl Frame {
    pub const END: Self = Self::Last(Bytes::new());

    pub fn data(&self) -> &[u8] {
        match self {
            Self::Data(data) | Self::Last(data) => data,
            Self::Trailers(_) => &[],
        }
    }

    pub fn is_end(&self) -> bool {
        !matches!(self, Self::Data(_))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<h2::Error> for Error {
    fn from(error: h2::Error) -> Self {
        Self::Http2(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::Http2(error) => error.fmt(f),
            Self::Closed => f.write_str("the connection was closed"),
            Self::Malformed(why) => f.write_str(why),
            Self::HeadTooLarge => f.write_str("the head has too many bytes or fields"),
            Self::TargetTooLong => f.write_str("the URL is too long"),
        }
    }
}
