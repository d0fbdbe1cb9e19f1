//! Turns a refused packet into its answer: a TCP reset or an ICMP error.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::lifecycle::{ACK, FIN, RST, SYN};
use smartnat_common::{TCP, checksum};

use super::{DISCARD, forward, icmp_protocol, workspace};
use crate::kernel::function::separate;
use crate::kernel::maps;
use crate::kernel::skb::Skb;
use crate::packet::Packet;
use crate::parse::{self, DONT_FRAGMENT, joined};
use crate::verdict::Verdict;

/// How much of the refused packet an ICMP error quotes.
const QUOTE_WORDS: usize = 32;
/// An answer is built with room for an IPv6 header before it.
const BODY: usize = 10;
const WORDS: usize = BODY + 2 + QUOTE_WORDS;
const HOPS: u8 = 64;
/// ICMP errors for each CPU and tick: about 3,800 a second. They are larger than what they answer.
const ERRORS_PER_TICK: u32 = 256;

#[repr(C)]
pub struct Budget {
    tick: u32,
    spent: u32,
}

separate! {
    /// Returns the action for what the skb is afterwards.
    [sn_answer4, sn_answer6]
    pub fn answer<A>([skb], packet: &mut Packet<A>, verdict: u32) -> u32 {
        respond(skb, packet, verdict.into()).unwrap_or(DISCARD)
    }
}

#[inline(always)]
fn respond<A: Address>(skb: Skb, packet: &mut Packet<A>, verdict: Verdict) -> Option<u32> {
    let words: &mut [u32; WORDS] = maps::workspace()?.words().first_chunk_mut()?;
    words.fill(0);
    let is = |reason: Reason| verdict == Verdict::refuse(reason);
    let (protocol, length) = if is(Reason::TooBig) {
        let kind = if A::V6 { [2, 0] } else { [3, 4] };
        error(skb, packet, words, kind, packet.mtu)?
    } else if is(Reason::TtlExpired) {
        error(skb, packet, words, if A::V6 { [3, 0] } else { [11, 0] }, 0)?
    } else if packet.protocol == TCP {
        reset(packet, words)?
    } else {
        error(skb, packet, words, if A::V6 { [1, 4] } else { [3, 3] }, 0)?
    };

    let header = parse::fixed_header::<A>();
    let start = BODY - header as usize / 4;
    write_ip(packet, words, protocol, length as u16);
    let network = packet.layout.network;
    workspace::blank(skb, network, header + length)?;
    skb.store_from(
        network,
        bytemuck::cast_slice(&words[start..]),
        header + length,
    )?;

    packet.hop = packet.last_hop();
    packet.via_kernel = false;
    forward::emit(skb, packet, maps::device_of(packet.ingress)?)
}

/// As a host without the connection would answer (RFC 9293, 3.10.7.1).
#[inline(always)]
fn reset<A: Address>(packet: &Packet<A>, words: &mut [u32; WORDS]) -> Option<(u8, u32)> {
    let segment = packet.segment;
    if segment.has(RST) {
        return None;
    }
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
    let sum = pseudo_header(packet, TCP, 20) + parse::sum(&words[BODY..BODY + 4]);
    words[BODY + 4] = bytemuck::cast([checksum::finish(sum), 0]);
    Some((TCP, 20))
}

#[inline(always)]
fn error<A: Address>(
    skb: Skb,
    packet: &Packet<A>,
    words: &mut [u32; WORDS],
    [kind, code]: [u8; 2],
    mtu: u16,
) -> Option<(u8, u32)> {
    spend(packet.now)?;
    let quoted = packet.length.min(QUOTE_WORDS as u32 * 4);
    let quote = bytemuck::cast_slice_mut(&mut words[BODY + 2..]);
    skb.load_into(packet.layout.network, quote, quoted)?;
    let (protocol, length) = (icmp_protocol::<A>(), 8 + quoted);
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
fn spend(now: u32) -> Option<()> {
    let budget = maps::budget()?;
    if budget.tick != now {
        *budget = Budget {
            tick: now,
            spent: 0,
        };
    }
    budget.spent += 1;
    (budget.spent <= ERRORS_PER_TICK).then_some(())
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
    words[5] = joined(0x4500, 20 + length);
    words[6] = joined(0, DONT_FRAGMENT);
    let sum = u64::from(hops) + parse::sum(&words[5..BODY]);
    words[7] = bytemuck::cast([hops, checksum::finish(sum)]);
}
