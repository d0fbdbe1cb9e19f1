//! BGP's framing, and the messages that a router sends (RFC 4271).

use std::net::IpAddr;

use super::notification::{self as code, Code, Notification};

pub const HEADER: usize = 19;
pub const LONGEST: usize = 4096;
const MARKER: [u8; 16] = [0xff; 16];

pub const OPEN: u8 = 1;
pub const UPDATE: u8 = 2;
pub const NOTIFICATION: u8 = 3;
pub const KEEPALIVE: u8 = 4;
pub const ROUTE_REFRESH: u8 = 5;

pub const UNICAST: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4 = 1,
    V6 = 2,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Message<'a> {
    Open(&'a [u8]),
    /// Its routes are not read, since none is installed.
    Update,
    Notification(Notification),
    Keepalive,
    /// `None` asks for something that is never announced.
    RouteRefresh(Option<Family>),
}

/// A message that ends the session.
#[derive(Debug, PartialEq, Eq)]
pub struct Refusal {
    pub answer: Notification,
    /// The cause and the remedy.
    pub reason: String,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() {
            Self::V4
        } else {
            Self::V6
        }
    }

    pub fn from_wire(afi: [u8; 2], safi: u8) -> Option<Self> {
        (Self::BOTH.into_iter()).find(|family| family.afi() == afi && safi == UNICAST)
    }

    pub fn afi(self) -> [u8; 2] {
        [0, self as u8]
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::V4 => "IPv4",
            Self::V6 => "IPv6",
        }
    }
}

impl Refusal {
    pub fn new(code: Code, data: &[u8], reason: String) -> Self {
        let answer = Notification::new(code, data);
        Self { answer, reason }
    }

    pub fn nonsense(code: Code, data: &[u8], what: &str) -> Self {
        let remedy = "check that peerAddress and peerPort are a BGP router's, and see its log";
        Self::new(code, data, format!("the peer sent {what}; {remedy}"))
    }
}

/// The first message and its length, or `None` until all of it has arrived.
pub fn read(bytes: &[u8]) -> Result<Option<(Message<'_>, usize)>, Refusal> {
    if bytes.iter().zip(MARKER).any(|(&byte, it)| byte != it) {
        let what = "bytes that are not BGP";
        return Err(Refusal::nonsense(code::NOT_SYNCHRONIZED, &[], what));
    }
    let Some(&[.., high, low, kind]) = bytes.first_chunk::<HEADER>() else {
        return Ok(None);
    };
    let length = usize::from(u16::from_be_bytes([high, low]));
    let bad_length = || {
        let what = "a BGP message of an impossible length";
        Refusal::nonsense(code::BAD_LENGTH, &[high, low], what)
    };
    if !(HEADER..=LONGEST).contains(&length) {
        return Err(bad_length());
    }
    let Some(body) = bytes.get(HEADER..length) else {
        return Ok(None);
    };
    let message = match (kind, body) {
        (OPEN, _) if body.len() >= 10 => Message::Open(body),
        (UPDATE, _) if body.len() >= 4 => {
            let what = "an UPDATE whose parts overrun it";
            (skip_counted(body).and_then(skip_counted))
                .ok_or_else(|| Refusal::nonsense(code::MALFORMED_UPDATE, &[], what))?;
            Message::Update
        }
        (NOTIFICATION, [code, subcode, data @ ..]) => {
            Message::Notification(Notification::new((*code, *subcode), data))
        }
        (KEEPALIVE, []) => Message::Keepalive,
        (ROUTE_REFRESH, &[high, low, subtype, safi, ..]) => {
            Message::RouteRefresh(Family::from_wire([high, low], safi).filter(|_| subtype == 0))
        }
        (OPEN..=ROUTE_REFRESH, _) => return Err(bad_length()),
        _ => {
            let what = "a BGP message of an unknown type";
            return Err(Refusal::nonsense(code::BAD_TYPE, &[kind], what));
        }
    };
    Ok(Some((message, length)))
}

/// Appends a message. The parts of its body must fit [`LONGEST`].
pub fn write(out: &mut Vec<u8>, kind: u8, body: &[&[u8]]) {
    let length = HEADER + body.iter().map(|part| part.len()).sum::<usize>();
    out.extend(MARKER);
    out.extend((length as u16).to_be_bytes());
    out.push(kind);
    out.extend(body.iter().copied().flatten());
}

fn skip_counted(bytes: &[u8]) -> Option<&[u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.get(u16::from_be_bytes(*length).into()..)
}
