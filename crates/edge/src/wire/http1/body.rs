//! Finds where an HTTP/1 body ends, and undoes the chunked coding.

use bytes::{Buf, BytesMut};

use super::head::{self, Scanner};
use crate::wire::channel::{Error, Frame};

/// Of a chunk's size with its extensions.
const MAX_SIZE_LINE: usize = 1024;
const BAD_CHUNK: Error = Error::Malformed("a chunk is malformed");

/// What comes next on the connection.
#[derive(Debug, Default)]
pub enum Decoder {
    #[default]
    Done,
    /// This many bytes, and at least one.
    Counted(u64),
    UntilClosed,
    ChunkSize,
    ChunkData(u64),
    ChunkEnd,
    Trailers(Scanner),
}

impl Decoder {
    /// `None` if it needs more input.
    pub fn next(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, Error> {
        loop {
            match self {
                Self::Done => return Ok(Some(Frame::END)),
                _ if input.is_empty() => return Ok(None),
                Self::UntilClosed => return Ok(Some(Frame::Data(input.split().freeze()))),
                Self::Counted(left) | Self::ChunkData(left) => {
                    let count = (*left).min(input.len() as u64);
                    let data = input.split_to(count as usize).freeze();
                    *left -= count;
                    match self {
                        Self::Counted(0) => {
                            *self = Self::Done;
                            return Ok(Some(Frame::Last(data)));
                        }
                        Self::ChunkData(0) => *self = Self::ChunkEnd,
                        _ => {}
                    }
                    return Ok(Some(Frame::Data(data)));
                }
                Self::ChunkSize => match take_size(input)? {
                    None => return Ok(None),
                    Some(0) => *self = Self::Trailers(Scanner::default()),
                    Some(size) => *self = Self::ChunkData(size),
                },
                Self::ChunkEnd => match input[..] {
                    [b'\r'] => return Ok(None),
                    [b'\r', b'\n', ..] => {
                        input.advance(2);
                        *self = Self::ChunkSize;
                    }
                    _ => return Err(BAD_CHUNK),
                },
                Self::Trailers(scanner) => {
                    let Some(text) = scanner.take(input, true)? else {
                        return Ok(None);
                    };
                    let frame = match text.len() {
                        2 => Frame::END,
                        _ => Frame::Trailers(head::parse_trailers(&text)?.into()),
                    };
                    *self = Self::Done;
                    return Ok(Some(frame));
                }
            }
        }
    }
}

fn take_size(input: &mut BytesMut) -> Result<Option<u64>, Error> {
    let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(MAX_SIZE_LINE)]) else {
        return (input.len() < MAX_SIZE_LINE)
            .then_some(None)
            .ok_or(BAD_CHUNK);
    };
    let line = input[..end].strip_suffix(b"\r").ok_or(BAD_CHUNK)?;
    let digits = line.iter().take_while(|it| it.is_ascii_hexdigit()).count();
    let (digits, extensions) = line.split_at(digits);
    let has_control = (extensions.iter()).any(|it| it.is_ascii_control() && *it != b'\t');
    if has_control || !matches!(extensions.trim_ascii_start(), [] | [b';', ..]) {
        return Err(BAD_CHUNK);
    }
    let digits = str::from_utf8(digits).map_err(|_| BAD_CHUNK)?;
    let size = u64::from_str_radix(digits, 16).map_err(|_| BAD_CHUNK)?;
    input.advance(end + 1);
    Ok(Some(size))
}
