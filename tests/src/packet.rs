//! Builds IP packets with etherparse, which shares no code with the programs that they test.

use std::net::{IpAddr, SocketAddr};

use etherparse::checksum::Sum16BitWords;
use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep};

use crate::Protocol;

pub mod tcp {
    pub const FIN: u8 = 0x01;
    pub const SYN: u8 = 0x02;
    pub const RST: u8 = 0x04;
    pub const ACK: u8 = 0x10;
}

/// A TCP segment or a UDP datagram.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
    pub protocol: Protocol,
    pub src: SocketAddr,
    pub dst: SocketAddr,
    pub ttl: u8,
    pub flags: u8,
    pub seq: u32,
    pub ack: u32,
    pub payload: Vec<u8>,
}

/// The bytes of a packet, from its IP header on. IPv4 starts with "don't fragment" set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ip(pub Vec<u8>);

impl Packet {
    /// The first packet of a flow.
    pub fn first(
        protocol: Protocol,
        src: impl Into<SocketAddr>,
        dst: impl Into<SocketAddr>,
    ) -> Self {
        let is_tcp = protocol == Protocol::Tcp;
        Self {
            protocol,
            src: src.into(),
            dst: dst.into(),
            ttl: 64,
            flags: if is_tcp { tcp::SYN } else { 0 },
            seq: if is_tcp { 1000 } else { 0 },
            ack: 0,
            payload: if is_tcp {
                Vec::new()
            } else {
                b"hello".to_vec()
            },
        }
    }

    /// UDP ignores these.
    #[must_use]
    pub fn segment(&self, flags: u8, seq: u32, ack: u32) -> Self {
        Self {
            flags,
            seq,
            ack,
            ..self.clone()
        }
    }

    #[must_use]
    pub fn carrying(&self, payload: &[u8]) -> Self {
        Self {
            payload: payload.to_vec(),
            ..self.clone()
        }
    }

    #[must_use]
    pub fn with_ttl(&self, ttl: u8) -> Self {
        Self {
            ttl,
            ..self.clone()
        }
    }

    /// The same packet, sent the other way.
    #[must_use]
    pub fn reversed(&self) -> Self {
        Self {
            src: self.dst,
            dst: self.src,
            ttl: 64,
            ..self.clone()
        }
    }

    /// As a NAT should pass it on.
    #[must_use]
    pub fn translated(&self, src: SocketAddr, dst: SocketAddr) -> Self {
        Self {
            src,
            dst,
            ttl: self.ttl - 1,
            ..self.clone()
        }
    }

    pub fn ip(&self) -> Ip {
        let header = header(self.src.ip(), self.dst.ip(), self.ttl);
        let (src, dst, mut bytes) = (self.src.port(), self.dst.port(), Vec::new());
        if self.protocol == Protocol::Udp {
            header
                .udp(src, dst)
                .write(&mut bytes, &self.payload)
                .unwrap();
            return Ip(bytes);
        }
        let mut segment = etherparse::TcpHeader::new(src, dst, self.seq, 0);
        segment.acknowledgment_number = self.ack;
        [segment.fin, segment.syn, segment.rst, segment.ack] =
            [tcp::FIN, tcp::SYN, tcp::RST, tcp::ACK].map(|flag| self.flags & flag != 0);
        header
            .tcp_header(segment)
            .write(&mut bytes, &self.payload)
            .unwrap();
        Ip(bytes)
    }
}

impl Ip {
    /// `rest` is the second word of the ICMP header, such as an MTU.
    pub fn icmp(
        src: IpAddr,
        dst: IpAddr,
        ttl: u8,
        [kind, code]: [u8; 2],
        rest: u32,
        quote: &[u8],
    ) -> Self {
        let (header, mut bytes) = (header(src, dst, ttl), Vec::new());
        match src.is_ipv4() {
            true => header
                .icmpv4_raw(kind, code, rest.to_be_bytes())
                .write(&mut bytes, quote),
            false => header
                .icmpv6_raw(kind, code, rest.to_be_bytes())
                .write(&mut bytes, quote),
        }
        .unwrap();
        Self(bytes)
    }

    pub fn is_ipv4(&self) -> bool {
        self.0[0] >> 4 == 4
    }

    /// With IPv4 options, without IPv6 extension headers.
    pub fn header_length(&self) -> usize {
        if self.is_ipv4() {
            usize::from(self.0[0] & 0xf) * 4
        } else {
            40
        }
    }

    /// The source and destination of a packet whose ports follow its IP header.
    pub fn endpoints(&self) -> (SocketAddr, SocketAddr) {
        let endpoint = |index: usize| {
            SocketAddr::new(
                self.address(index),
                self.half(self.header_length() + 2 * index),
            )
        };
        (endpoint(0), endpoint(1))
    }

    pub fn destination(&self) -> IpAddr {
        self.address(1)
    }

    fn address(&self, index: usize) -> IpAddr {
        match self.is_ipv4() {
            true => <[u8; 4]>::try_from(&self.0[12 + 4 * index..][..4])
                .unwrap()
                .into(),
            false => <[u8; 16]>::try_from(&self.0[8 + 16 * index..][..16])
                .unwrap()
                .into(),
        }
    }

    pub fn half(&self, at: usize) -> u16 {
        u16::from_be_bytes([self.0[at], self.0[at + 1]])
    }

    /// Overwrites bytes, and corrects only the IPv4 header's checksum.
    #[must_use]
    pub fn patched(&self, at: usize, bytes: &[u8]) -> Self {
        let mut ip = self.clone();
        ip.0[at..][..bytes.len()].copy_from_slice(bytes);
        if ip.is_ipv4() {
            ip.0[10..12].fill(0);
            let sum = Sum16BitWords::new().add_slice(&ip.0[..ip.header_length()]);
            ip.0[10..12].copy_from_slice(&sum.ones_complement().to_ne_bytes());
        }
        ip
    }

    /// Puts IPv4 options, or an IPv6 extension header of this `kind`, before the payload.
    #[must_use]
    pub fn extended(&self, kind: u8, extra: &[u8]) -> Self {
        let (mut bytes, at) = (self.0.clone(), self.header_length());
        bytes.splice(at..at, extra.iter().copied());
        if self.is_ipv4() {
            bytes[0] += (extra.len() / 4) as u8;
        } else {
            bytes[at] = std::mem::replace(&mut bytes[6], kind);
        }
        Self(bytes).measured()
    }

    /// With options that mean nothing: no-operations, or a destination header of padding.
    #[must_use]
    pub fn padded(&self) -> Self {
        self.extended(
            60,
            if self.is_ipv4() {
                &[1, 1, 1, 0]
            } else {
                &[0, 0, 1, 4, 0, 0, 0, 0]
            },
        )
    }

    /// Fragments of `size` bytes of payload each, which is a multiple of 8.
    pub fn fragments(&self, size: usize, id: u32) -> Vec<Self> {
        let (header, payload) = self.0.split_at(self.header_length());
        let fragment = |(index, piece): (usize, &[u8])| {
            let (offset, more) = (index * size, (index + 1) * size < payload.len());
            let ip = Self([header, piece].concat());
            if self.is_ipv4() {
                let position = (offset / 8) as u16 | u16::from(more) << 13;
                return ip
                    .patched(4, &(id << 16 | u32::from(position)).to_be_bytes())
                    .measured();
            }
            let position = offset as u32 | u32::from(more);
            ip.extended(44, &[position.to_be_bytes(), id.to_be_bytes()].concat())
        };
        payload.chunks(size).enumerate().map(fragment).collect()
    }

    /// The identification of a fragment that [`fragments`](Self::fragments) could have made.
    pub fn fragment_id(&self) -> u32 {
        match self.is_ipv4() {
            true => self.half(4).into(),
            false => u32::from(self.half(44)) << 16 | u32::from(self.half(46)),
        }
    }

    /// Corrects the length field.
    #[must_use]
    pub fn measured(&self) -> Self {
        let (at, uncounted) = if self.is_ipv4() { (2, 0) } else { (4, 40) };
        self.patched(at, &((self.0.len() - uncounted) as u16).to_be_bytes())
    }

    pub fn frame(&self, to: [u8; 6], from: [u8; 6]) -> Vec<u8> {
        let ether_type: &[u8] = if self.is_ipv4() {
            &[0x08, 0x00]
        } else {
            &[0x86, 0xdd]
        };
        [&to, &from, ether_type, &self.0].concat()
    }
}

fn header(src: IpAddr, dst: IpAddr, ttl: u8) -> PacketBuilderStep<IpHeaders> {
    match (src, dst) {
        (IpAddr::V4(src), IpAddr::V4(dst)) => PacketBuilder::ipv4(src.octets(), dst.octets(), ttl),
        (IpAddr::V6(src), IpAddr::V6(dst)) => PacketBuilder::ipv6(src.octets(), dst.octets(), ttl),
        _ => panic!("{src} and {dst} are of different families"),
    }
}
