//! What the two ends say on a session's control stream: JSON, each message after its length in four bytes.
//!
//! A later release may add fields and messages. An end skips those that it does not know.

use std::io;
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use smartnat_api::field::escape;
use smartnat_core::edge::Question;
pub use smartnat_core::tunnel::MAX_MESSAGE_BYTES;
use smartnat_core::tunnel::{Answers, ByWish, Drops, Offer, Refusal, Wishes};
use smartnat_edge::remote::Origin;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Both are raised only for a change that an earlier release would misread.
pub const VERSION: Version = Version {
    newest: 1,
    oldest: 1,
};
/// Before the key is known to be good.
pub const MAX_HELLO_BYTES: usize = 8 << 10;
const MAX_TEXT_BYTES: usize = 1024;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Version {
    pub newest: u32,
    pub oldest: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", content = "value", rename_all = "camelCase")]
pub enum ToGateway {
    Hello(Hello),
    /// With their serial.
    Wishes(u64, Arc<Wishes>),
    /// Open no more streams, and close the session after the last. With `true`, the site then wants nothing.
    Drain(bool),
    /// For the question with this number: the refusal and the status.
    Verdict(u64, Option<String>, Option<u16>),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hello {
    pub version: Version,
    pub key: String,
    pub site: Arc<str>,
    pub connector: Arc<str>,
    /// The same in all sessions of one process.
    pub instance: u64,
    pub is_transient: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", content = "value", rename_all = "camelCase")]
pub enum ToConnector {
    /// The first, and again when it changes.
    Welcome(Welcome),
    /// The last.
    Refused(Refusal),
    Answers(Answers),
    Drops(ByWish<Drops>),
    /// The edge is about to stop, so end each client's connection once its requests are answered. With
    /// `true`, another edge takes the new sessions, so dial again.
    Leaving(bool),
    /// With a number, and the key of a wish.
    Explain(u64, Arc<str>, Question),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Welcome {
    pub account: String,
    pub key: String,
    pub offers: Vec<Arc<Offer>>,
    /// The address may move to another node, so the gateway shows several times a second that it lives.
    pub beats: bool,
}

/// What a stream is opened with.
#[derive(Serialize, Deserialize)]
pub struct Open {
    pub wish: Arc<str>,
    pub origin: Origin,
}

pub struct Reader<R> {
    from: R,
    buffer: BytesMut,
    /// How many bytes the last message took.
    pub last_size: usize,
}

#[derive(Deserialize)]
struct Envelope {
    r#type: String,
    #[serde(rename = "value")]
    _value: Option<IgnoredAny>,
}

pub trait Message: Serialize + DeserializeOwned {
    const TYPES: &[&str];
}

impl Message for ToGateway {
    const TYPES: &[&str] = &["hello", "wishes", "drain", "verdict"];
}

impl Message for ToConnector {
    const TYPES: &[&str] = &[
        "welcome", "refused", "answers", "drops", "leaving", "explain",
    ];
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(from: R) -> Self {
        Self {
            from,
            buffer: BytesMut::new(),
            last_size: 0,
        }
    }

    /// Safe to cancel.
    pub async fn next<M: Message>(&mut self, limit: usize) -> io::Result<M> {
        loop {
            let before = self.buffer.len();
            if let Some(message) = take(&mut self.buffer, limit)? {
                self.last_size = before - self.buffer.len();
                return Ok(message);
            }
            if self.from.read_buf(&mut self.buffer).await? == 0 {
                return Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "the other end has closed the session",
                ));
            }
        }
    }
}

/// The error quotes nothing, since a hello has a key.
fn take<M: Message>(buffer: &mut BytesMut, limit: usize) -> io::Result<Option<M>> {
    let invalid = |why: &str| io::Error::new(io::ErrorKind::InvalidData, why);
    while let Some((length, rest)) = buffer.split_first_chunk() {
        let length = u32::from_be_bytes(*length) as usize;
        if length > limit {
            return Err(invalid("the other end has sent a message that is too long"));
        }
        let Some(json) = rest.get(..length) else {
            break;
        };
        let message = serde_json::from_slice(json).ok();
        let is_unknown = || {
            serde_json::from_slice::<Envelope>(json)
                .is_ok_and(|it| !M::TYPES.contains(&&*it.r#type))
        };
        if message.is_none() && !is_unknown() {
            return Err(invalid("the other end has sent a malformed message"));
        }
        buffer.advance(4 + length);
        if buffer.is_empty() {
            *buffer = BytesMut::new();
        }
        if message.is_some() {
            return Ok(message);
        }
    }
    Ok(None)
}

/// A message that is too large is left out, with the error `InvalidInput`.
pub async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Message) -> io::Result<()> {
    to.write_all(&encode(message)?).await
}

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 4];
    serde_json::to_writer(&mut bytes, message)?;
    let length = bytes.len() - 4;
    if length > MAX_MESSAGE_BYTES {
        let why = format!(
            "the ports and names of one key take more than {MAX_MESSAGE_BYTES} bytes; shorten their source lists"
        );
        return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
    }
    bytes[..4].copy_from_slice(&(length as u32).to_be_bytes());
    Ok(bytes)
}

/// The other end's words, fit for a log or a status.
pub fn text(text: &str) -> String {
    escape(&text[..text.floor_char_boundary(MAX_TEXT_BYTES)]).into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(bytes: &[u8], random: &mut fastrand::Rng) -> io::Result<Vec<serde_json::Value>> {
        let (mut buffer, mut messages) = (BytesMut::new(), Vec::new());
        for piece in bytes.chunks(random.usize(1..40)) {
            buffer.extend_from_slice(piece);
            while let Some(message) = take::<ToGateway>(&mut buffer, 1000)? {
                messages.push(json!(message));
            }
            assert!(buffer.len() < 1100);
        }
        Ok(messages)
    }

    /// These are what the first release sends, and so must stay readable.
    fn first_release() -> [serde_json::Value; 3] {
        let serve = json!({"object": "Tunnel a/b", "mode": "Passthrough", "sources": {"only": ["192.0.2.0/24"]}});
        let wish = json!({"claim": {"alias": {"alias": "db", "port": null}}, "pool": null, "hold": {"object": "TCPEndpoint a/c", "retains": true}, "serve": serve});
        let wishes = json!({"items": {"a/c": wish}, "memories": {"a/c": {"port": 5, "isAdopted": false}}, "inDoubt": ["Domain a/d"]});
        let hello = json!({"version": {"newest": 1, "oldest": 1}, "key": "k", "site": "s", "connector": "c", "instance": 7, "isTransient": false});
        [
            ("hello", hello),
            ("wishes", json!([1, wishes])),
            ("drain", json!(true)),
        ]
        .map(|(name, it)| json!({"type": name, "value": it}))
    }

    #[test]
    fn the_messages_and_fields_of_a_later_release_are_skipped() {
        let mut later = first_release().to_vec();
        later[0]["value"]["colour"] = json!("red");
        later[1]["value"][1]["items"]["a/c"]["serve"]["limits"] = json!({"rate": 5});
        later.insert(1, json!({"type": "weather", "value": {"rain": [1]}}));
        later.insert(2, json!({"type": "pause"}));
        let bytes: Vec<_> = later.iter().flat_map(|it| encode(it).unwrap()).collect();
        assert_eq!(
            read(&bytes, &mut fastrand::Rng::with_seed(1)).unwrap(),
            first_release()
        );
    }

    #[test]
    fn damage_gives_an_error_that_quotes_nothing_or_messages_that_read_back() {
        let bytes: Vec<_> = first_release()
            .iter()
            .flat_map(|it| encode(it).unwrap())
            .collect();
        let (mut random, mut refused) = (fastrand::Rng::with_seed(15), 0);
        for _ in 0..3000 {
            let mut damaged = bytes.clone();
            damaged[random.usize(..bytes.len())] = random.u8(..);
            match read(&damaged, &mut random) {
                Ok(messages) => {
                    let again: Vec<_> =
                        messages.iter().flat_map(|it| encode(it).unwrap()).collect();
                    assert_eq!(read(&again, &mut random).unwrap(), messages);
                }
                Err(error) => {
                    assert!(error.to_string().starts_with("the other end has sent a m"));
                    refused += 1;
                }
            }
        }
        assert!((1500..3000).contains(&refused), "{refused}");
    }
}
