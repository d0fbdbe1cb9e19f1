//! Reads the fixed IP, TCP and UDP headers, in words, for either hook.

use bytemuck::cast;
use smartnat_common::address::{Address, Ip6};
use smartnat_common::lifecycle::{FIN, RST, SYN, Segment};
use smartnat_common::{TCP, checksum};

use crate::packet::Packet;

pub const ETHERNET: u32 = 14;
pub const ETHER_IPV4: u16 = 0x0800_u16.to_be();
pub const ETHER_IPV6: u16 = 0x86dd_u16.to_be();

pub const DONT_FRAGMENT: u16 = 0x4000;
pub const MORE_FRAGMENTS: u16 = 0x2000;
pub const FRAGMENT_OFFSET: u16 = 0x1fff;

/// A packet's bytes.
pub trait Wire {
    /// `None` if the packet ends before the last of them.
    fn words<const N: usize>(&self, offset: u32) -> Option<[u32; N]>;
}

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

#[inline(always)]
pub const fn fixed_header<A: Address>() -> u32 {
    if A::V6 { 40 } else { 20 }
}

/// Where an IP header's source address starts.
#[inline(always)]
pub const fn addresses_at<A: Address>() -> u32 {
    if A::V6 { 8 } else { 12 }
}

/// Where a TCP or UDP header's checksum is.
#[inline(always)]
pub const fn checksum_at(protocol: u8) -> u32 {
    if protocol == TCP { 16 } else { 6 }
}

#[inline(always)]
pub const fn ether_type<A: Address>() -> u16 {
    if A::V6 { ETHER_IPV6 } else { ETHER_IPV4 }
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
    let address = |words: [u32; 4]| A::narrow(&cast::<_, Ip6>(words));
    if A::V6 {
        let w: [u32; 10] = wire.words(at)?;
        let [_, _, next, ttl] = w[1].to_ne_bytes();
        return (w[0].to_ne_bytes()[0] >> 4 == 6).then(|| Ip {
            src: address([w[2], w[3], w[4], w[5]]),
            dst: address([w[6], w[7], w[8], w[9]]),
            next,
            ttl,
            header: 40,
            length: 40 + u32::from(halves(w[1]).0),
            fragment: 0,
            id: 0,
            sum: 0,
        });
    }
    let w: [u32; 5] = wire.words(at)?;
    let first = w[0].to_ne_bytes()[0];
    let [ttl, next, _, _] = w[2].to_ne_bytes();
    let (id, fragment) = halves(w[1]);
    (0x45..=0x4f).contains(&first).then(|| Ip {
        src: address([0, 0, 0, w[3]]),
        dst: address([0, 0, 0, w[4]]),
        next,
        ttl,
        header: u32::from(first & 0xf) * 4,
        length: halves(w[0]).1.into(),
        fragment,
        id,
        sum: sum(&w),
    })
}

impl<A: Address> Ip<A> {
    /// `sum` must cover the options too.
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

/// Reads a TCP or UDP header, and returns its length if it is sound.
///
/// `room` is what the IP header leaves for it and its data, and `whole` says that this is all of it.
#[inline(always)]
pub fn transport<A: Address>(
    wire: &impl Wire,
    packet: &mut Packet<A>,
    at: u32,
    room: u32,
    whole: bool,
) -> Option<u32> {
    if packet.protocol == TCP {
        let [ports, seq, ack, control, _] = wire.words(at)?;
        let [size, flags, _, _] = control.to_ne_bytes();
        packet.tuple.set_wire_ports(ports);
        packet.segment = Segment {
            seq: u32::from_be(seq),
            ack: u32::from_be(ack),
            flags,
        };
        let header = u32::from(size >> 4) * 4;
        let contradicts = flags & SYN != 0 && flags & (FIN | RST) != 0;
        return (header >= 20 && header <= room && !contradicts).then_some(header);
    }
    let [ports, rest] = wire.words(at)?;
    packet.tuple.set_wire_ports(ports);
    packet.segment.flags = 0;
    let (length, check) = halves(rest);
    let fits = !whole || (length >= 8 && u32::from(length) <= room);
    // IPv6 has no header checksum, so its UDP must have one (RFC 8200).
    (room >= 8 && fits && (check != 0 || !A::V6)).then_some(8)
}

/// The third word of an IPv4 header, with one hop less and a checksum for `change` besides.
#[inline(always)]
pub fn age_ipv4(word: u32, change: u64) -> u32 {
    let [hops, check]: [u16; 2] = cast(word);
    let aged = u16::from_be(hops).wrapping_sub(0x100).to_be();
    let change = change + checksum::change(hops.into(), aged.into());
    cast([aged, checksum::update(check, change)])
}

/// The second word of an IPv6 header, with one hop less.
#[inline(always)]
pub const fn age_ipv6(word: u32) -> u32 {
    word.wrapping_sub(1_u32.to_be())
}

/// An Ethernet header's two addresses.
#[inline(always)]
pub fn macs(dst: [u8; 6], src: [u8; 6]) -> [u32; 3] {
    cast([dst, src])
}
