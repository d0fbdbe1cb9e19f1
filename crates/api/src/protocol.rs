//! The transport protocols that smartnat forwards.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::format::{self, Format};

const NOT_A_PROTOCOL: &str = "is not a supported protocol; write tcp or udp";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Protocol {
    Tcp,
    Udp,
}

impl Protocol {
    pub(crate) fn format() -> Format<Self> {
        let words = &[("", Self::Tcp), ("tcp", Self::Tcp), ("udp", Self::Udp)];
        format::choice(words, NOT_A_PROTOCOL).or(Self::Tcp)
    }
}

pub fn protocol(text: &str) -> Result<Protocol, String> {
    match text.to_ascii_lowercase().as_str() {
        "tcp" => Ok(Protocol::Tcp),
        "udp" => Ok(Protocol::Udp),
        _ => Err(NOT_A_PROTOCOL.into()),
    }
}

/// The protocol of a Service's or slice's port. SCTP is valid there, and cannot be mapped.
pub fn service_protocol(text: &str) -> Result<Option<Protocol>, String> {
    if text.eq_ignore_ascii_case("sctp") {
        return Ok(None);
    }
    protocol(text).map(Some)
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        })
    }
}

impl Serialize for Protocol {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Protocol {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        protocol(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
