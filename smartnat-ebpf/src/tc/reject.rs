//! Turns a rejected packet into a TCP reset or an ICMP error.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::lifecycle::{ACK, FIN, RST, SYN};
use smartnat_common::scratch::Packet;
use smartnat_common::{TCP, checksum};

use super::action::DISCARD;
use super::forward;
use crate::header::{self, DONT_FRAGMENT, ICMP_LEN, IPV4_LEN, IPV6_LEN, TCP_LEN, icmp_protocol};
use crate::kernel::function::global_fn;
use crate::kernel::maps;
use crate::kernel::skb::Skb;
use crate::parse::{self, joined};
use crate::verdict::Verdict;

/// How much of the rejected packet an ICMP error quotes.
const QUOTE_WORDS: usize = 32;
/// The word at which the TCP or ICMP header is built, after room for an IPv6 header.
const BODY: usize = IPV6_LEN as usize / 4;
const WORDS: usize = BODY + ICMP_LEN as usize / 4 + QUOTE_WORDS;
const HOPS: u8 = 64;

global_fn!(
    /// Rewrites the skb in place, and returns the action that sends it back.
    #[symbols(sn_reject4, sn_reject6)]
    pub fn reject<A: Address>(skb: Skb, packet: &mut Packet<A>, verdict: Verdict) -> u32 {
        respond(skb, packet, verdict).unwrap_or(DISCARD)
    }
);

#[inline(always)]
fn respond<A: Address>(skb: Skb, packet: &mut Packet<A>, verdict: Verdict) -> Option<u32> {
    rewrite(skb, packet, verdict)?;
    forward::emit_back(skb, packet)
}

/// Puts the answer in the packet's place. The link-layer header stays as it is.
#[inline(always)]
pub fn rewrite<A: Address>(skb: Skb, packet: &Packet<A>, verdict: Verdict) -> Option<()> {
    let words: &mut [u32; WORDS] = maps::workspace()?.words().first_chunk_mut()?;
    words.fill(0);
    let is = |reason: Reason| verdict == Verdict::reject(reason);
    let (protocol, length) = if is(Reason::TooBig) {
        let kind = if A::V6 { [2, 0] } else { [3, 4] };
        error(skb, packet, words, kind, packet.mtu)?
    } else if is(Reason::TtlExpired) {
        error(skb, packet, words, if A::V6 { [3, 0] } else { [11, 0] }, 0)?
    } else if packet.protocol == TCP {
        reset(packet, words)
    } else {
        error(skb, packet, words, if A::V6 { [1, 4] } else { [3, 3] }, 0)?
    };

    let header = header::ip_len::<A>();
    let start = BODY - header as usize / 4;
    write_ip(packet, words, protocol, length as u16);
    let network = packet.layout.network;
    skb.blank(network, header + length)?;
    skb.store_from(
        network,
        bytemuck::cast_slice(&words[start..]),
        header + length,
    )
}

/// As a host without the connection would answer (RFC 9293, 3.10.7.1).
#[inline(always)]
fn reset<A: Address>(packet: &Packet<A>, words: &mut [u32; WORDS]) -> (u8, u32) {
    let segment = packet.segment;
    let (seq, ack, flags) = if segment.has(ACK) {
        (segment.ack, 0, RST)
    } else {
        let data = packet.length - packet.layout.headers;
        let taken = data + u32::from(segment.has(SYN)) + u32::from(segment.has(FIN));
        (0, segment.seq.wrapping_add(taken), RST | ACK)
    };
    words[BODY] = joined(packet.tuple.dst_port, packet.tuple.src_port);
    words[BODY + 1] = seq.to_be();
    words[BODY + 2] = ack.to_be();
    words[BODY + 3] = u32::from_ne_bytes([0x50, flags, 0, 0]);
    let sum = pseudo_header(packet, TCP, TCP_LEN as u16) + parse::sum(&words[BODY..BODY + 4]);
    words[BODY + 4] = bytemuck::cast([checksum::finish(sum), 0]);
    (TCP, TCP_LEN)
}

#[inline(always)]
fn error<A: Address>(
    skb: Skb,
    packet: &Packet<A>,
    words: &mut [u32; WORDS],
    [kind, code]: [u8; 2],
    mtu: u16,
) -> Option<(u8, u32)> {
    let quoted = packet.length.min(QUOTE_WORDS as u32 * 4);
    let quote = bytemuck::cast_slice_mut(&mut words[BODY + 2..]);
    skb.load_into(packet.layout.network, quote, quoted)?;
    let (protocol, length) = (icmp_protocol::<A>(), ICMP_LEN + quoted);
    let head = u16::from_ne_bytes([kind, code]);
    words[BODY + 1] = joined(0, mtu);
    let mut sum = u64::from(head) + parse::sum(&words[BODY + 1..]);
    if A::V6 {
        sum += pseudo_header(packet, protocol, length as u16);
    }
    words[BODY] = bytemuck::cast([head, checksum::finish(sum)]);
    Some((protocol, length))
}

#[inline(always)]
fn pseudo_header<A: Address>(packet: &Packet<A>, protocol: u8, length: u16) -> u64 {
    packet.tuple.address_sum() + u64::from(joined(protocol.into(), length))
}

/// The answer comes from the address that the packet was sent to.
#[inline(always)]
fn write_ip<A: Address>(packet: &Packet<A>, words: &mut [u32; WORDS], protocol: u8, length: u16) {
    for word in 0..A::WORDS {
        words[BODY - 2 * A::WORDS + word] = packet.tuple.dst.word(word);
        words[BODY - A::WORDS + word] = packet.tuple.src.word(word);
    }
    if A::V6 {
        words[0] = joined(0x6000, 0);
        words[1] = joined(length, u16::from_be_bytes([protocol, HOPS]));
        return;
    }
    let hops = u16::from_ne_bytes([HOPS, protocol]);
    words[5] = joined(0x4500, IPV4_LEN as u16 + length);
    words[6] = joined(0, DONT_FRAGMENT);
    let sum = u64::from(hops) + parse::sum(&words[5..BODY]);
    words[7] = bytemuck::cast([hops, checksum::finish(sum)]);
}
