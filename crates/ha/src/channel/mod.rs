//! An authenticated and encrypted stream of messages between two agents.
//!
//! It is the Noise protocol's NNpsk0 handshake over TCP. Each connection has new keys, and each
//! frame a number, so a frame that is replayed, reordered or damaged fails to decrypt. A frame is its
//! length in 16 bits and then its ciphertext. Its first byte of plaintext says whether the message
//! goes on in the next frame.

use std::sync::Arc;
use std::{fmt, io};

use snow::{Builder, HandshakeState, StatelessTransportState};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

use smartnat_dataplane::Key;

const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_SHA256";
/// Starts every connection. Its last byte changes only with the framing or the handshake.
const PREAMBLE: &[u8; 9] = b"smartnat1";
/// Both handshake messages are a public key and a tag.
const HANDSHAKE: usize = 32 + TAG;
const TAG: usize = 16;
/// The most bytes of a message that fit one frame.
pub const CHUNK: usize = u16::MAX as usize - TAG - 1;
/// A report about 65,536 addresses fits.
const LONGEST_MESSAGE: usize = 16 << 20;

pub struct Channel {
    pub sender: Sender,
    pub receiver: Receiver,
}

pub struct Sender {
    stream: OwnedWriteHalf,
    cipher: Arc<StatelessTransportState>,
    nonce: u64,
}

pub struct Receiver {
    stream: OwnedReadHalf,
    cipher: Arc<StatelessTransportState>,
    nonce: u64,
    /// Bytes that are read and not yet decrypted.
    unread: Vec<u8>,
    /// The start of a message whose last frame is still to come.
    message: Vec<u8>,
}

#[derive(Debug)]
pub enum Error {
    Io(io::Error),
    /// The other end is no smartnat agent, or uses a handshake that this release lacks.
    UnknownProtocol,
    WrongKey,
    /// A frame was changed or replayed, or its content makes no sense.
    Damaged,
}

impl Channel {
    pub async fn connect(mut stream: TcpStream, key: &Key) -> Result<Self, Error> {
        let mut handshake = builder(key)?.build_initiator()?;
        let hello = [&PREAMBLE[..], &write(&mut handshake)?].concat();
        stream.write_all(&hello).await?;
        read(&mut stream, &mut handshake).await?;
        Self::open(stream, handshake)
    }

    /// A replayed opening passes this, so trust the other end only after its first message.
    pub async fn accept(mut stream: TcpStream, key: &Key) -> Result<Self, Error> {
        let mut handshake = builder(key)?.build_responder()?;
        let outcome = read(&mut stream, &mut handshake).await;
        // Zeros never decrypt, so the other end learns that the keys differ, and nothing more.
        let answer = match outcome {
            Ok(()) => write(&mut handshake)?,
            Err(Error::WrongKey) => [0; HANDSHAKE],
            Err(error) => return Err(error),
        };
        stream.write_all(&[&PREAMBLE[..], &answer].concat()).await?;
        outcome?;
        Self::open(stream, handshake)
    }

    fn open(stream: TcpStream, handshake: HandshakeState) -> Result<Self, Error> {
        stream.set_nodelay(true)?;
        let cipher = Arc::new(handshake.into_stateless_transport_mode()?);
        let (reading, writing) = stream.into_split();
        Ok(Self {
            sender: Sender {
                stream: writing,
                cipher: cipher.clone(),
                nonce: 0,
            },
            receiver: Receiver {
                stream: reading,
                cipher,
                nonce: 0,
                unread: Vec::new(),
                message: Vec::new(),
            },
        })
    }
}

impl Sender {
    /// If this is cancelled, the channel must be dropped.
    pub async fn send(&mut self, mut message: &[u8]) -> Result<(), Error> {
        loop {
            let (chunk, rest) = message.split_at(message.len().min(CHUNK));
            let plain = [&[u8::from(!rest.is_empty())], chunk].concat();
            let mut frame = vec![0; 2 + plain.len() + TAG];
            let length = (self.cipher).write_message(self.nonce, &plain, &mut frame[2..])?;
            frame[..2].copy_from_slice(&(length as u16).to_be_bytes());
            self.nonce += 1;
            self.stream.write_all(&frame).await?;
            if rest.is_empty() {
                return Ok(());
            }
            message = rest;
        }
    }
}

impl Receiver {
    /// The next message. It is safe to cancel.
    pub async fn receive(&mut self) -> Result<Vec<u8>, Error> {
        loop {
            if let Some(message) = self.decrypt_frames()? {
                return Ok(message);
            }
            self.unread
                .reserve(2 * CHUNK - self.unread.len().min(CHUNK));
            if self.stream.read_buf(&mut self.unread).await? == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
        }
    }

    fn decrypt_frames(&mut self) -> Result<Option<Vec<u8>>, Error> {
        while let Some((length, rest)) = self.unread.split_first_chunk()
            && let Some(frame) = rest.get(..usize::from(u16::from_be_bytes(*length)))
        {
            let mut plain = vec![0; frame.len()];
            let length = self.cipher.read_message(self.nonce, frame, &mut plain)?;
            self.nonce += 1;
            self.unread.drain(..2 + plain.len());
            let (&more, chunk) = plain[..length].split_first().ok_or(Error::Damaged)?;
            self.message.extend_from_slice(chunk);
            if self.message.len() > LONGEST_MESSAGE {
                return Err(Error::Damaged);
            }
            if more == 0 {
                return Ok(Some(std::mem::take(&mut self.message)));
            }
        }
        Ok(None)
    }
}

fn builder(key: &Key) -> Result<Builder<'_>, snow::Error> {
    Builder::new(PATTERN.parse()?)
        .prologue(PREAMBLE)?
        .psk(0, &key.0)
}

fn write(handshake: &mut HandshakeState) -> Result<[u8; HANDSHAKE], snow::Error> {
    let mut message = [0; HANDSHAKE];
    handshake.write_message(&[], &mut message)?;
    Ok(message)
}

async fn read(stream: &mut TcpStream, handshake: &mut HandshakeState) -> Result<(), Error> {
    let (mut preamble, mut message) = ([0; PREAMBLE.len()], [0; HANDSHAKE]);
    stream.read_exact(&mut preamble).await?;
    if preamble != *PREAMBLE {
        return Err(Error::UnknownProtocol);
    }
    stream.read_exact(&mut message).await?;
    let read = handshake.read_message(&message, &mut []);
    read.map(drop).map_err(|_| Error::WrongKey)
}

impl Error {
    /// The label under which a refusal is counted. `None` for a connection that only failed.
    pub fn reason(&self) -> Option<&'static str> {
        match self {
            Self::Io(_) => None,
            Self::UnknownProtocol => Some("UnknownProtocol"),
            Self::WrongKey => Some("WrongKey"),
            Self::Damaged => Some("Damaged"),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                f.write_str("it closed the connection")
            }
            Self::Io(error) => error.fmt(f),
            Self::UnknownProtocol => f.write_str(
                "it does not speak smartnat's peer protocol; check --peers and its --peer-listen",
            ),
            Self::WrongKey => {
                f.write_str("it has another key; give every node the same --peer-key-file")
            }
            Self::Damaged => f.write_str(
                "a message was damaged or replayed; check what lies between the two nodes",
            ),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<snow::Error> for Error {
    fn from(_: snow::Error) -> Self {
        Self::Damaged
    }
}

#[cfg(test)]
mod tests;
