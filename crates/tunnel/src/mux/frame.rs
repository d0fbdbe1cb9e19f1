//! The frames of a lane. A header has the kind in one byte, the payload's length in three and the
//! stream in four. A frame of an unknown kind is skipped.

use std::io;

const HEADER: usize = 8;
/// Of any frame but data, which is never gathered.
const MAX_GATHERED: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Data,
    /// From the gateway, with a [`crate::message::Open`].
    Open,
    /// The connector has the stream.
    Accept,
    /// The peer may send as many more bytes as the payload says, in four bytes.
    Credit,
    /// The sender has no more data.
    Finish,
    /// The sender has no more data, and reads no more.
    Close,
    /// The stream has failed.
    Reset,
    /// In place of a stream, these two have the number of the ping.
    Ping,
    Pong,
    /// It only shows that the sender lives.
    Beat,
    /// The sender is idle, and gives back as much credit as the payload says, in four bytes.
    Refund,
}

const KINDS: [Kind; 11] = [
    Kind::Data,
    Kind::Open,
    Kind::Accept,
    Kind::Credit,
    Kind::Finish,
    Kind::Close,
    Kind::Reset,
    Kind::Ping,
    Kind::Pong,
    Kind::Beat,
    Kind::Refund,
];

#[derive(Default)]
pub struct Parser {
    /// The part of the header, and then of the payload, that has come so far.
    gathered: Vec<u8>,
    /// The kind, the stream, and how much of the payload is still to come.
    current: Option<(Option<Kind>, u32, usize)>,
}

/// The payload is shorter than 16 MiB.
pub fn header(kind: Kind, stream: u32, length: usize) -> [u8; HEADER] {
    ((kind as u64) << 56 | (length as u64) << 32 | u64::from(stream)).to_be_bytes()
}

pub fn violation(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the other end {what}"))
}

impl Parser {
    /// Data may be emitted in several pieces, none of which is empty.
    pub fn feed(
        &mut self,
        mut input: &[u8],
        mut emit: impl FnMut(Kind, u32, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        loop {
            let Some((kind, stream, left)) = &mut self.current else {
                let piece = split_off(&mut input, HEADER - self.gathered.len());
                self.gathered.extend_from_slice(piece);
                let &[kind, a, b, c, d, e, f, g] = &self.gathered[..] else {
                    return Ok(());
                };
                let (kind, length) = (
                    KINDS.get(usize::from(kind)).copied(),
                    u32::from_be_bytes([0, a, b, c]) as usize,
                );
                if kind.is_some_and(|it| it != Kind::Data) && length > MAX_GATHERED {
                    return Err(violation("has sent a frame that is too long"));
                }
                self.gathered.clear();
                self.current = Some((kind, u32::from_be_bytes([d, e, f, g]), length));
                continue;
            };
            let piece = split_off(&mut input, *left);
            *left -= piece.len();
            match *kind {
                Some(Kind::Data) if !piece.is_empty() => emit(Kind::Data, *stream, piece)?,
                None | Some(Kind::Data) => {}
                Some(kind) => {
                    self.gathered.extend_from_slice(piece);
                    if *left == 0 {
                        emit(kind, *stream, &self.gathered)?;
                    }
                }
            }
            if *left > 0 {
                return Ok(());
            }
            self.gathered.clear();
            self.current = None;
        }
    }
}

fn split_off<'a>(input: &mut &'a [u8], most: usize) -> &'a [u8] {
    let piece;
    (piece, *input) = input.split_at(most.min(input.len()));
    piece
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn put(to: &mut Vec<u8>, kind: Kind, stream: u32, payload: &[u8]) {
        to.extend([&header(kind, stream, payload.len()), payload].concat());
    }

    type Frames = Vec<(Kind, u32, Vec<u8>)>;

    /// Pieces of data are joined, since where they are cut means nothing.
    fn note(frames: &mut Frames, kind: Kind, stream: u32, payload: &[u8]) {
        match frames.last_mut() {
            Some((Kind::Data, last, data)) if kind == Kind::Data && *last == stream => {
                data.extend(payload)
            }
            _ if kind == Kind::Data && payload.is_empty() => {}
            _ => frames.push((kind, stream, payload.to_vec())),
        }
    }

    fn parse(mut bytes: &[u8], random: &mut Rng) -> (Frames, bool) {
        let (mut parser, mut frames) = (Parser::default(), Frames::new());
        while !bytes.is_empty() {
            let most = random.choice([1, 9, 5000]).unwrap();
            let fed = parser.feed(
                split_off(&mut bytes, random.usize(..=most)),
                |kind, stream, payload| {
                    note(&mut frames, kind, stream, payload);
                    Ok(())
                },
            );
            assert!(parser.gathered.len() <= MAX_GATHERED);
            if fed.is_err() {
                return (frames, false);
            }
        }
        (frames, true)
    }

    fn generate(random: &mut Rng) -> (Frames, Vec<u8>) {
        let (mut frames, mut bytes) = (Frames::new(), Vec::new());
        for _ in 0..random.usize(1..12) {
            let (kind, stream, start) =
                (random.choice(KINDS).unwrap(), random.u32(..3), bytes.len());
            let payload = vec![random.u8(..); random.choice([0, 1, 4, 300, MAX_GATHERED]).unwrap()];
            put(&mut bytes, kind, stream, &payload);
            match random.u8(..8) {
                0 => bytes[start] = random.u8(KINDS.len() as u8..),
                _ => note(&mut frames, kind, stream, &payload),
            }
        }
        (frames, bytes)
    }

    #[test]
    fn frames_read_back_wherever_they_are_cut_and_unknown_ones_are_skipped() {
        let mut random = Rng::with_seed(15);
        for _ in 0..1000 {
            let (frames, bytes) = generate(&mut random);
            assert_eq!(parse(&bytes, &mut random), (frames, true));
        }
    }

    #[test]
    fn damaged_bytes_give_the_same_result_wherever_they_are_cut() {
        let (mut random, mut refused) = (Rng::with_seed(16), 0);
        for _ in 0..2000 {
            let (_, mut bytes) = generate(&mut random);
            let at = random.usize(..bytes.len().min(24));
            bytes[at] = random.u8(..);
            let first = parse(&bytes, &mut random);
            refused += usize::from(!first.1);
            assert_eq!(first, parse(&bytes, &mut random));
        }
        assert!(refused > 100, "{refused}");
    }
}
