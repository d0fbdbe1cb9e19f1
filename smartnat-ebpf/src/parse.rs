//! Reads the fixed IP, TCP and UDP headers, for either hook.
//!
//! A header is loaded in 32-bit words, and its fields are taken from those. Reading through the
//! structs of `network-types` would load each byte on its own.

use core::mem::offset_of;

use bytemuck::cast;
use network_types::ip::{Ipv4Hdr, Ipv6Hdr};
use network_types::tcp::TcpHdr;
use network_types::udp::UdpHdr;
use smartnat_common::address::{Address, Ip6};
use smartnat_common::lifecycle::{FIN, RST, SYN, Segment};
use smartnat_common::scratch::Packet;
use smartnat_common::{TCP, checksum};

use crate::header::{IPV6_LEN, TCP_LEN, UDP_LEN};
use crate::kernel::wire::Wire;

/// The fixed part of an IP header. The last three fields are zero for IPv6.
pub struct Ip<A> {
    pub src: A,
    pub dst: A,
    pub next: u8,
    pub ttl: u8,
    /// With options, without extension headers.
    pub header: u32,
    pub length: u32,
    /// Flags and offset.
    pub fragment: u16,
    pub id: u16,
    pub sum: u64,
}

/// A header's words, whose fields are found by their offsets in bytes.
struct Words<const N: usize>([u32; N]);

impl<const N: usize> Words<N> {
    /// In network byte order.
    #[inline(always)]
    const fn word(&self, offset: usize) -> u32 {
        self.0[offset / 4]
    }

    #[inline(always)]
    const fn number(&self, offset: usize) -> u16 {
        let (first, second) = halves(self.word(offset));
        if offset.is_multiple_of(4) {
            first
        } else {
            second
        }
    }

    #[inline(always)]
    const fn byte(&self, offset: usize) -> u8 {
        self.word(offset).to_ne_bytes()[offset % 4]
    }

    #[inline(always)]
    fn address<A: Address>(&self, offset: usize) -> A {
        let word = |index: usize| self.word(offset + 4 * index);
        let wide = if A::V6 {
            [word(0), word(1), word(2), word(3)]
        } else {
            [0, 0, 0, word(0)]
        };
        A::narrow(&cast::<_, Ip6>(wide))
    }
}

/// The two big-endian halves of a word.
#[inline(always)]
pub const fn halves(word: u32) -> (u16, u16) {
    let word = u32::from_be(word);
    ((word >> 16) as u16, word as u16)
}

/// The word that holds these two big-endian halves.
#[inline(always)]
pub const fn joined(first: u16, second: u16) -> u32 {
    ((first as u32) << 16 | second as u32).to_be()
}

#[inline(always)]
pub fn sum(words: &[u32]) -> u64 {
    words.iter().copied().map(u64::from).sum()
}

#[inline(always)]
pub fn ip<A: Address>(wire: &impl Wire, at: u32) -> Option<Ip<A>> {
    if A::V6 {
        let header = Words::<{ Ipv6Hdr::LEN / 4 }>(wire.words(at)?);
        return (header.byte(offset_of!(Ipv6Hdr, vcf)) >> 4 == 6).then(|| Ip {
            src: header.address(offset_of!(Ipv6Hdr, src_addr)),
            dst: header.address(offset_of!(Ipv6Hdr, dst_addr)),
            next: header.byte(offset_of!(Ipv6Hdr, next_hdr)),
            ttl: header.byte(offset_of!(Ipv6Hdr, hop_limit)),
            header: IPV6_LEN,
            length: IPV6_LEN + u32::from(header.number(offset_of!(Ipv6Hdr, payload_len))),
            fragment: 0,
            id: 0,
            sum: 0,
        });
    }
    let header = Words::<{ Ipv4Hdr::LEN / 4 }>(wire.words(at)?);
    let version_and_words = header.byte(offset_of!(Ipv4Hdr, vihl));
    (0x45..=0x4f).contains(&version_and_words).then(|| Ip {
        src: header.address(offset_of!(Ipv4Hdr, src_addr)),
        dst: header.address(offset_of!(Ipv4Hdr, dst_addr)),
        next: header.byte(offset_of!(Ipv4Hdr, proto)),
        ttl: header.byte(offset_of!(Ipv4Hdr, ttl)),
        header: u32::from(version_and_words & 0xf) * 4,
        length: header.number(offset_of!(Ipv4Hdr, tot_len)).into(),
        fragment: header.number(offset_of!(Ipv4Hdr, frags)),
        id: header.number(offset_of!(Ipv4Hdr, id)),
        sum: sum(&header.0),
    })
}

impl<A: Address> Ip<A> {
    /// Checks the header checksum. `sum` must cover the options too.
    #[inline(always)]
    pub fn is_intact(&self) -> bool {
        A::V6 || checksum::finish(self.sum) == 0
    }

    #[inline(always)]
    pub fn record(&self, packet: &mut Packet<A>) {
        packet.tuple.src = self.src;
        packet.tuple.dst = self.dst;
        packet.protocol = self.next;
        packet.ttl = self.ttl;
        packet.length = self.length;
    }
}

/// Reads a TCP or UDP header, and returns its length if it is valid.
///
/// `room` is the length of the IP payload. `whole` says that it is neither a fragment nor GSO.
#[inline(always)]
pub fn transport<A: Address>(
    wire: &impl Wire,
    packet: &mut Packet<A>,
    at: u32,
    room: u32,
    whole: bool,
) -> Option<u32> {
    if packet.protocol == TCP {
        let tcp = Words::<{ TcpHdr::LEN / 4 }>(wire.words(at)?);
        // The data offset, and then the flags.
        let bits = offset_of!(TcpHdr, _bitfield_1);
        let (size, flags) = (tcp.byte(bits), tcp.byte(bits + 1));
        packet
            .tuple
            .set_wire_ports(tcp.word(offset_of!(TcpHdr, source)));
        packet.segment = Segment {
            seq: u32::from_be(tcp.word(offset_of!(TcpHdr, seq))),
            ack: u32::from_be(tcp.word(offset_of!(TcpHdr, ack_seq))),
            flags,
        };
        let header = u32::from(size >> 4) * 4;
        let contradicts = flags & SYN != 0 && flags & (FIN | RST) != 0;
        return (header >= TCP_LEN && header <= room && !contradicts).then_some(header);
    }
    let udp = Words::<{ UdpHdr::LEN / 4 }>(wire.words(at)?);
    packet
        .tuple
        .set_wire_ports(udp.word(offset_of!(UdpHdr, src)));
    packet.segment.flags = 0;
    let (length, check) = (
        udp.number(offset_of!(UdpHdr, len)),
        udp.number(offset_of!(UdpHdr, check)),
    );
    let fits = !whole || (length >= UDP_LEN as u16 && u32::from(length) <= room);
    // IPv6 has no header checksum, so its UDP must have one (RFC 8200).
    (room >= UDP_LEN && fits && (check != 0 || !A::V6)).then_some(UDP_LEN)
}

/// Takes the word of an IPv4 header that has its TTL and checksum. The checksum also gets `change`.
#[inline(always)]
pub fn decrement_ttl(word: u32, change: u64) -> u32 {
    let [hops, check]: [u16; 2] = cast(word);
    let aged = u16::from_be(hops).wrapping_sub(0x100).to_be();
    let change = change + checksum::change(hops.into(), aged.into());
    cast([aged, checksum::update(check, change)])
}

/// Takes the word of an IPv6 header that has its hop limit.
#[inline(always)]
pub const fn decrement_hop_limit(word: u32) -> u32 {
    word.wrapping_sub(1_u32.to_be())
}

/// An Ethernet header's two addresses.
#[inline(always)]
pub fn macs(dst: [u8; 6], src: [u8; 6]) -> [u32; 3] {
    cast([dst, src])
}
