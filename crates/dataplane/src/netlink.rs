//! Netlink requests and events, with attributes that are decoded only when they are asked for.
//!
//! `rtnetlink` decodes every attribute, and leaves a message out of its list if it cannot decode
//! one. It also ignores that a dump has failed or was interrupted. Here a dump is whole, or an error.

use std::io::{self, ErrorKind};
use std::net::IpAddr;

use nix::sys::socket::{setsockopt, sockopt};
use rtnetlink::packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR,
};
use rtnetlink::sys::{AsyncSocket, AsyncSocketExt, Socket, TokioSocket};

const MESSAGE_HEADER: usize = 16;
const ATTRIBUTE_HEADER: usize = 4;
/// The two highest bits of an attribute's type are flags.
const TYPE_MASK: u16 = 0x3fff;
/// The kernel fills a dump's datagrams up to the size of the reader's buffer, and at most to this.
const DATAGRAM: usize = 32 << 10;
/// Events wait in the socket while the agent syncs. The kernel charges only for what is queued.
const EVENT_BUFFER: usize = 4 << 20;
const DUMP_ATTEMPTS: u32 = 32;

pub struct Request {
    protocol: isize,
    kind: u16,
    payload: Vec<u8>,
}

pub struct Message<'a> {
    pub kind: u16,
    flags: u16,
    pub payload: &'a [u8],
}

#[derive(Clone, Copy, Default)]
pub struct Attributes<'a>(pub &'a [u8]);

/// A subscription to multicast groups.
pub struct Events(TokioSocket);

impl Request {
    pub fn new(protocol: isize, kind: u16, header: &[u8]) -> Self {
        Self {
            protocol,
            kind,
            payload: header.to_vec(),
        }
    }

    pub fn route(kind: u16, header: &[u8]) -> Self {
        Self::new(libc::NETLINK_ROUTE as isize, kind, header)
    }

    pub fn add(&mut self, kind: u16, value: &[u8]) {
        put_attribute(&mut self.payload, kind, value);
    }

    /// Returns the payload of the one answer.
    pub fn get(&self) -> io::Result<Vec<u8>> {
        let datagram = receive(&self.send(0)?)?;
        let answer = messages(&datagram).next().ok_or_else(malformed)??;
        answer.status()?;
        Ok(answer.payload.to_vec())
    }

    /// Makes a change, and returns once the kernel has acknowledged it.
    pub fn change(&self, flags: u16) -> io::Result<()> {
        let datagram = receive(&self.send(NLM_F_ACK | flags)?)?;
        let answer = messages(&datagram).next().ok_or_else(malformed)??;
        match (answer.kind, answer.payload.first_chunk()) {
            (NLMSG_ERROR, Some([0, 0, 0, 0])) => Ok(()),
            _ => answer.status().and(Err(malformed())),
        }
    }

    /// Folds the payload of each entry into a `T`. Starts over if the list changes meanwhile.
    pub fn dump<T: Default>(
        &self,
        mut add: impl FnMut(&mut T, &[u8]) -> io::Result<()>,
    ) -> io::Result<T> {
        for _ in 0..DUMP_ATTEMPTS {
            let socket = self.send(NLM_F_DUMP)?;
            if let Some(list) = read_dump(|| receive(&socket), &mut add)? {
                return Ok(list);
            }
        }
        Err(io::Error::other("the list changes faster than it is read"))
    }

    /// Each request has a socket of its own, so none can read the rest of another's answer.
    fn send(&self, flags: u16) -> io::Result<Socket> {
        let socket = Socket::new(self.protocol)?;
        socket.send(&frame(self.kind, NLM_F_REQUEST | flags, &self.payload), 0)?;
        Ok(socket)
    }
}

impl Message<'_> {
    /// The end of a dump carries an error number too.
    fn status(&self) -> io::Result<()> {
        let code = self.payload.first_chunk().copied().map(i32::from_ne_bytes);
        match (self.kind, code) {
            (NLMSG_ERROR | NLMSG_DONE, Some(code @ ..0)) => {
                Err(io::Error::from_raw_os_error(code.saturating_neg()))
            }
            (NLMSG_ERROR, _) => Err(malformed()),
            _ => Ok(()),
        }
    }
}

impl<'a> Attributes<'a> {
    /// Splits a payload into its fixed header and its attributes. Fails if either is cut short.
    pub fn after<const N: usize>(payload: &'a [u8]) -> io::Result<(&'a [u8; N], Self)> {
        let (header, attributes) = payload.split_first_chunk().ok_or_else(malformed)?;
        let mut rest = attributes;
        while !rest.is_empty() {
            (_, rest) = record(rest, ATTRIBUTE_HEADER).ok_or_else(malformed)?;
        }
        Ok((header, Self(attributes)))
    }

    pub fn all(self, kind: u16) -> impl Iterator<Item = &'a [u8]> {
        records(self.0, ATTRIBUTE_HEADER)
            .filter(move |it| u16::from_ne_bytes([it[2], it[3]]) & TYPE_MASK == kind)
            .map(|it| &it[ATTRIBUTE_HEADER..])
    }

    pub fn get(self, kind: u16) -> Option<&'a [u8]> {
        self.all(kind).next()
    }

    pub fn nested(self, kind: u16) -> Self {
        Self(self.get(kind).unwrap_or_default())
    }

    pub fn array<const N: usize>(self, kind: u16) -> Option<[u8; N]> {
        self.get(kind)?.try_into().ok()
    }

    pub fn u32(self, kind: u16) -> Option<u32> {
        self.array(kind).map(u32::from_ne_bytes)
    }

    pub fn ip(self, kind: u16) -> Option<IpAddr> {
        ip(self.get(kind)?)
    }

    /// The kernel's strings need not be UTF-8.
    pub fn text(self, kind: u16) -> Option<String> {
        let bytes = self.get(kind)?.split(|&byte| byte == 0).next()?;
        Some(String::from_utf8_lossy(bytes).into_owned())
    }
}

impl Events {
    pub fn subscribe(protocol: isize, groups: &[u32]) -> io::Result<Self> {
        let mut events = TokioSocket::new(protocol)?;
        let socket = events.socket_mut();
        socket.bind_auto()?;
        for &group in groups {
            socket.add_membership(group)?;
        }
        // Without NET_ADMIN the buffer keeps its size, and overruns sooner.
        setsockopt(socket, sockopt::RcvBufForce, &EVENT_BUFFER).ok();
        Ok(Self(events))
    }

    /// The next datagram, or `None` if events were lost. It is cancel-safe.
    pub async fn next(&self) -> io::Result<Option<Vec<u8>>> {
        match self.0.recv_from_full().await {
            Ok((datagram, _)) => Ok(Some(datagram)),
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// Ends with an error if a message is cut short.
pub fn messages(mut datagram: &[u8]) -> impl Iterator<Item = io::Result<Message<'_>>> {
    std::iter::from_fn(move || {
        let rest = Some(std::mem::take(&mut datagram)).filter(|it| !it.is_empty())?;
        let length = (rest.first_chunk()).map_or(0, |it| u32::from_ne_bytes(*it) as usize);
        let Some(payload) = rest.get(MESSAGE_HEADER..length) else {
            return Some(Err(malformed()));
        };
        datagram = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(Ok(Message {
            kind: u16::from_ne_bytes([rest[4], rest[5]]),
            flags: u16::from_ne_bytes([rest[6], rest[7]]),
            payload,
        }))
    })
}

/// Items that start with their length in 16 bits, such as attributes. None is shorter than `header`.
pub fn records(mut bytes: &[u8], header: usize) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (first, rest) = record(bytes, header)?;
        bytes = rest;
        Some(first)
    })
}

pub fn ip(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// The 32-bit field of a fixed header that starts at byte `at`.
pub fn word<const N: usize>(header: &[u8; N], at: usize) -> u32 {
    u32::from_ne_bytes(std::array::from_fn(|i| header[at + i]))
}

/// Whether the kernel was built without what a request asks about.
pub fn is_unsupported(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EPROTONOSUPPORT | libc::EOPNOTSUPP | libc::EAFNOSUPPORT)
    )
}

pub fn malformed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "a netlink message is malformed")
}

fn record(bytes: &[u8], header: usize) -> Option<(&[u8], &[u8])> {
    let length = usize::from(u16::from_ne_bytes(*bytes.first_chunk()?));
    let first = bytes.get(..length).filter(|_| length >= header)?;
    let rest = bytes.get(length.next_multiple_of(4)..);
    Some((first, rest.unwrap_or_default()))
}

fn put_attribute(payload: &mut Vec<u8>, kind: u16, value: &[u8]) {
    payload.extend(((ATTRIBUTE_HEADER + value.len()) as u16).to_ne_bytes());
    payload.extend(kind.to_ne_bytes());
    payload.extend(value);
    payload.resize(payload.len().next_multiple_of(4), 0);
}

fn frame(kind: u16, flags: u16, payload: &[u8]) -> Vec<u8> {
    let length = ((MESSAGE_HEADER + payload.len()) as u32).to_ne_bytes();
    let (kind, flags) = (kind.to_ne_bytes(), flags.to_ne_bytes());
    [&length[..], &kind, &flags, &[0; 8], payload].concat()
}

/// The kernel queues each datagram during the call before, so this never has to wait.
fn receive(socket: &Socket) -> io::Result<Vec<u8>> {
    let mut datagram = Vec::with_capacity(DATAGRAM);
    let length = socket.recv(&mut datagram, libc::MSG_PEEK | libc::MSG_TRUNC)?;
    datagram.clear();
    datagram.reserve(length);
    socket.recv(&mut datagram, 0)?;
    Ok(datagram)
}

/// `None` if the dump was interrupted, and so may lack entries.
fn read_dump<T: Default>(
    mut receive: impl FnMut() -> io::Result<Vec<u8>>,
    mut add: impl FnMut(&mut T, &[u8]) -> io::Result<()>,
) -> io::Result<Option<T>> {
    let mut list = T::default();
    loop {
        for message in messages(&receive()?) {
            let message = message?;
            message.status()?;
            if message.flags & NLM_F_DUMP_INTR != 0 {
                return Ok(None);
            }
            if message.kind == NLMSG_DONE {
                return Ok(Some(list));
            }
            add(&mut list, message.payload)?;
        }
    }
}

#[cfg(test)]
pub mod tests {
    use fastrand::Rng;

    use super::*;

    pub fn payload(header: &[u8], attributes: &[(u16, &[u8])]) -> Vec<u8> {
        let mut payload = header.to_vec();
        for (kind, value) in attributes {
            put_attribute(&mut payload, *kind, value);
        }
        payload
    }

    /// Seeded copies of a payload, each with some bytes changed and maybe cut short.
    pub fn damaged(payload: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        (0..2000).map(|seed| {
            let (mut rng, mut bytes) = (Rng::with_seed(seed), payload.to_vec());
            for _ in 0..rng.usize(..4) {
                bytes[rng.usize(..payload.len())] = rng.u8(..) >> rng.u8(..8);
            }
            bytes.truncate(rng.usize(..2 * payload.len()));
            bytes
        })
    }

    fn count(datagram: &[u8]) -> io::Result<Option<usize>> {
        let mut datagrams = [datagram.to_vec()].into_iter();
        let receive = || datagrams.next().ok_or(ErrorKind::UnexpectedEof.into());
        read_dump(receive, |count, payload| {
            Attributes::after::<4>(payload).map(|_| *count += 1)
        })
    }

    #[test]
    fn a_dump_is_whole_or_it_is_no_list() {
        let entry = |flags| frame(16, flags, &payload(&[0; 4], &[(3, b"eth0\0")]));
        let done = |flags, code: i32| frame(NLMSG_DONE, flags, &code.to_ne_bytes());
        let whole = [entry(0), entry(0), done(0, 0)].concat();
        assert_eq!(count(&whole).unwrap(), Some(2));
        for length in 0..whole.len() {
            assert!(count(&whole[..length]).is_err(), "{length}");
        }
        for interrupted in [
            [entry(NLM_F_DUMP_INTR), done(0, 0)],
            [entry(0), done(NLM_F_DUMP_INTR, 0)],
        ] {
            assert_eq!(count(&interrupted.concat()).unwrap(), None);
        }
        let failed = count(&[entry(0), done(0, -libc::EMSGSIZE)].concat());
        assert_eq!(failed.unwrap_err().raw_os_error(), Some(libc::EMSGSIZE));
        for bytes in damaged(&whole) {
            assert!(!matches!(count(&bytes), Ok(Some(3..))));
        }
    }

    #[test]
    fn attributes_read_back_as_they_were_written() {
        for seed in 0..200 {
            let mut rng = Rng::with_seed(seed);
            let values: Vec<Vec<u8>> = (0..rng.usize(..6))
                .map(|_| (0..rng.usize(..20)).map(|_| rng.u8(..)).collect())
                .collect();
            let written: Vec<_> = (1..).zip(values.iter().map(Vec::as_slice)).collect();
            let bytes = payload(&[0; 4], &written);
            let (_, attributes) = Attributes::after::<4>(&bytes).unwrap();
            for (kind, value) in written {
                assert_eq!(attributes.get(kind), Some(value));
            }
        }
    }
}
