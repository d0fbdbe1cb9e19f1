//! The messages of replication. Numbers are big-endian, and a message starts with its type.
//!
//! | Type | From | Rest |
//! |---|---|---|
//! | 0, hello | both, first | The highest version that the sender knows |
//! | 1, flows | the server | A header, then records. Each starts with the length of its rest, in a byte |
//! | 2, acknowledgement | the subscriber | The number of the flows that it has imported, in 64 bits |
//! | 3, copy request | the subscriber | |
//!
//! A later release may add types, kinds of records, and bytes at the end of a header, a record or
//! another message. This one skips them. Any other change needs a new version.

#[cfg(test)]
mod tests;

use bytemuck::Zeroable;
use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::flow::{Tuple, flag, phase};
use smartnat_common::replica::{Replica, direction, kind};

use crate::channel::Error;

const VERSION: u8 = 1;

const HELLO: u8 = 0;
const FLOWS: u8 = 1;
const ACKNOWLEDGEMENT: u8 = 2;
const COPY_REQUEST: u8 = 3;

/// A flag in the header of flows.
const ENDS_COPY: u8 = 1;
/// With its length. An IPv4 record has half as many bytes.
const LONGEST_RECORD: usize = 96;

#[derive(Debug, PartialEq, Eq)]
pub enum Message {
    Hello,
    Flows(Flows),
    Acknowledgement(u64),
    /// Asks for all flows again.
    CopyRequest,
    Unknown,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Flows {
    /// The subscriber acknowledges each message, in order. So one without records is a marker.
    pub number: u64,
    /// It is the last of a whole copy.
    pub ends_copy: bool,
    pub replicas: Vec<Replica>,
}

struct Reader<'a>(&'a [u8]);

pub fn hello() -> Vec<u8> {
    vec![HELLO, VERSION]
}

pub fn acknowledgement(number: u64) -> Vec<u8> {
    [&[ACKNOWLEDGEMENT], &number.to_be_bytes()[..]].concat()
}

pub fn copy_request() -> Vec<u8> {
    vec![COPY_REQUEST]
}

/// A deadline travels as the ticks that remain after `now`, since no two nodes share a clock.
pub fn flows(flows: &Flows, now: u32) -> Vec<u8> {
    let mut bytes = Vec::with_capacity((1 + flows.replicas.len()) * LONGEST_RECORD);
    bytes.push(FLOWS);
    write_part(&mut bytes, |header| {
        header.extend_from_slice(&flows.number.to_be_bytes());
        header.push(if flows.ends_copy { ENDS_COPY } else { 0 });
    });
    for replica in &flows.replicas {
        write_part(&mut bytes, |record| write_record(record, replica, now));
    }
    bytes
}

pub fn decode(message: &[u8], now: u32) -> Result<Message, Error> {
    Reader(message).message(now).ok_or(Error::Damaged)
}

fn write_part(bytes: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = bytes.len();
    bytes.push(0);
    write(bytes);
    bytes[start] = (bytes.len() - start - 1) as u8;
}

fn write_record(bytes: &mut Vec<u8>, it: &Replica, now: u32) {
    bytes.extend_from_slice(&[it.kind, it.family, it.flags, it.phase, it.carried]);
    for number in [it.expires.wrapping_sub(now), it.acks[0], it.acks[1]] {
        bytes.extend_from_slice(&number.to_be_bytes());
    }
    bytes.extend_from_slice(&it.neighbour);
    let skipped = if it.family == 4 { 12 } else { 0 };
    for tuple in [&it.key, &it.to] {
        for (address, port) in [(&tuple.src, tuple.src_port), (&tuple.dst, tuple.dst_port)] {
            bytes.extend_from_slice(&address.octets[skipped..]);
            bytes.extend_from_slice(&port.to_be_bytes());
        }
    }
}

impl Reader<'_> {
    fn message(&mut self, now: u32) -> Option<Message> {
        Some(match self.take()? {
            [HELLO] => (self.take()? != [0]).then_some(Message::Hello)?,
            [FLOWS] => Message::Flows(self.flows(now)?),
            [ACKNOWLEDGEMENT] => Message::Acknowledgement(u64::from_be_bytes(self.take()?)),
            [COPY_REQUEST] => Message::CopyRequest,
            _ => Message::Unknown,
        })
    }

    fn flows(&mut self, now: u32) -> Option<Flows> {
        let mut header = self.part()?;
        let (number, [flags]) = (u64::from_be_bytes(header.take()?), header.take()?);
        let mut replicas = Vec::new();
        while !self.0.is_empty() {
            let mut record = self.part()?;
            let [kind] = record.take()?;
            if kind <= kind::FORGOTTEN {
                replicas.push(record.replica(kind, now).filter(makes_sense)?);
            }
        }
        Some(Flows {
            number,
            ends_copy: flags & ENDS_COPY != 0,
            replicas,
        })
    }

    fn replica(&mut self, kind: u8, now: u32) -> Option<Replica> {
        let [family, flags, phase, carried] = self.take()?;
        Some(Replica {
            kind,
            family,
            flags,
            phase,
            carried: carried & (direction::ORIGINAL | direction::REPLY),
            expires: now.wrapping_add(self.number()?),
            acks: [self.number()?, self.number()?],
            neighbour: self.take()?,
            key: self.tuple(family)?,
            to: self.tuple(family)?,
            ..Replica::zeroed()
        })
    }

    fn tuple(&mut self, family: u8) -> Option<Tuple<Ip6>> {
        let ((src, src_port), (dst, dst_port)) = (self.socket(family)?, self.socket(family)?);
        Some(Tuple {
            src,
            dst,
            src_port,
            dst_port,
        })
    }

    fn socket(&mut self, family: u8) -> Option<(Ip6, u16)> {
        let address = match family {
            4 => self.take().map(|octets| Ip4 { octets }.widen()),
            6 => self.take().map(|octets| Ip6 { octets }),
            _ => None,
        };
        Some((address?, u16::from_be_bytes(self.take()?)))
    }

    /// As many bytes as the next one says.
    fn part(&mut self) -> Option<Self> {
        let [length] = self.take()?;
        self.0.split_off(..usize::from(length)).map(Self)
    }

    fn number(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }
}

/// Whether the programs could have made such a flow.
fn makes_sense(replica: &Replica) -> bool {
    let (foreign_flags, last_phase) = if replica.state().has(flag::TCP) {
        (flag::REPLY | flag::DNS, phase::CLOSED)
    } else {
        let foreign = flag::REPLY | flag::CLIENT_FIN | flag::POD_FIN | flag::CLIENT_RESET;
        (foreign, phase::ESTABLISHED)
    };
    let (key, to) = (&replica.key, &replica.to);
    let keeps_destination = (key.dst, key.dst_port) == (to.dst, to.dst_port);
    !replica.state().has(foreign_flags)
        && replica.phase <= last_phase
        && (keeps_destination || !replica.state().has(flag::EGRESS))
}
