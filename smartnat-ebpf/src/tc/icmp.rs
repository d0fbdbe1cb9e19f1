//! Translates ICMP errors about a flow, both the outer header and the quoted one (RFC 5508).
//!
//! An error is matched by the flow that it quotes, since any router may send one. It never changes
//! that flow.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::scratch::Packet;
use smartnat_common::{TCP, UDP, checksum};

use super::finish::drop_or_pass;
use super::forward;
use crate::flows::edge;
use crate::header::{
    self, DESTINATION, FRAGMENT_HEADER, FRAGMENT_OFFSET, HOP_BY_HOP, ICMP_CHECKSUM_AT, ICMP_LEN,
    IPV4_CHECKSUM_AT, ROUTING, UDP_LEN,
};
use crate::kernel::function::global_fn;
use crate::kernel::skb::Skb;
use crate::kernel::wire::Wire;
use crate::parse;
use crate::verdict::Verdict;

const MAX_QUOTED_EXTENSIONS: u32 = 4;

global_fn!(
    /// Sets `packet.tuple` to the quoted packet's, reversed, and returns `AGAIN`. It returns `PASS`
    /// unless this is an error about TCP or UDP, addressed to the quoted packet's source.
    #[symbols(sn_icmp_identify4, sn_icmp_identify6)]
    pub fn identify<A: Address>(skb: Skb, packet: &mut Packet<A>) -> Verdict {
        packet.related = true;
        if quote(skb, packet).is_some() {
            Verdict::AGAIN
        } else {
            Verdict::PASS
        }
    }
);

global_fn!(
    #[symbols(sn_icmp_finish4, sn_icmp_finish6)]
    pub fn finish<A: Address>(skb: Skb, packet: &mut Packet<A>, verdict: Verdict) -> u32 {
        let verdict = match verdict {
            Verdict::FORWARD if packet.length > packet.mtu.into() => Verdict::drop(Reason::TooBig),
            Verdict::FORWARD => match translate(skb, packet) {
                Some(()) => return forward::send(skb, packet),
                None => Verdict::drop(Reason::Malformed),
            },
            Verdict::PASS => edge::judge_error(packet),
            verdict => verdict,
        };
        drop_or_pass(skb, packet, verdict)
    }
);

#[inline(always)]
fn translate<A: Address>(skb: Skb, packet: &mut Packet<A>) -> Option<()> {
    rewrite_quote(skb, packet)?;
    packet.tuple.src = skb.load(packet.layout.network + header::addresses_at::<A>())?;
    let change = forward::translate_addresses(skb, packet)?;
    if A::V6 {
        skb.update_checksum(
            packet.layout.transport + ICMP_CHECKSUM_AT,
            change,
            true,
            false,
        )?;
    }
    Some(())
}

#[inline(always)]
fn quote<A: Address>(skb: Skb, packet: &mut Packet<A>) -> Option<()> {
    let kind: u8 = skb.load(packet.layout.transport)?;
    let is_error = if A::V6 {
        matches!(kind, 1..=4)
    } else {
        matches!(kind, 3 | 11 | 12)
    };
    if !is_error {
        return None;
    }
    let start = packet.layout.transport + ICMP_LEN;
    let ip = parse::ip::<A>(&skb, start)?;
    if ip.src.difference(&packet.tuple.dst) != 0 || ip.fragment & FRAGMENT_OFFSET != 0 {
        return None;
    }
    packet.tuple.src = ip.dst;
    let (mut next, mut at) = (ip.next, start + ip.header);
    for _ in 0..MAX_QUOTED_EXTENSIONS {
        if !A::V6 || !matches!(next, HOP_BY_HOP | ROUTING | FRAGMENT_HEADER | DESTINATION) {
            break;
        }
        let [following, len, high, low]: [u8; 4] = skb.load(at)?;
        if next != FRAGMENT_HEADER {
            at += u32::from(len) * 8;
        } else if u16::from_be_bytes([high, low]) & !7 != 0 {
            return None;
        }
        (next, at) = (following, at + 8);
    }
    let [ports, _] = skb.words(at)?;
    (packet.tuple.dst_port, packet.tuple.src_port) = parse::halves(ports);
    packet.protocol = next;
    packet.segment.flags = 0;
    packet.layout.quoted_ports = at;
    (matches!(next, TCP | UDP) && at + UDP_LEN <= packet.layout.network + packet.length)
        .then_some(())
}

/// Undoes the NAT of the quoted packet.
#[inline(always)]
fn rewrite_quote<A: Address>(skb: Skb, packet: &Packet<A>) -> Option<()> {
    let (from, to) = (&packet.tuple, &packet.to);
    let addresses = checksum::change(from.address_sum(), to.address_sum());
    let ports = checksum::change(from.wire_ports().into(), to.wire_ports().into());
    let start = packet.layout.transport + ICMP_LEN;
    skb.store(start + header::addresses_at::<A>(), &[to.dst, to.src])?;
    skb.store(
        packet.layout.quoted_ports,
        &parse::joined(to.dst_port, to.src_port),
    )?;

    let mut change = ports;
    if A::V6 {
        change += addresses;
    } else {
        // The quoted header's checksum cancels the change of its addresses in the ICMP checksum.
        skb.store(
            start + IPV4_CHECKSUM_AT,
            &checksum::update(skb.load(start + IPV4_CHECKSUM_AT)?, addresses),
        )?;
    }
    // A quote may end before a TCP checksum.
    let at = packet.layout.quoted_ports + header::checksum_at(packet.protocol);
    if at + 2 <= packet.layout.network + packet.length {
        let old: u16 = skb.load(at)?;
        let new = if packet.protocol == UDP {
            checksum::update_udp(old, addresses + ports)
        } else {
            checksum::update(old, addresses + ports)
        };
        skb.store(at, &new)?;
        change += checksum::change(old.into(), new.into());
    }
    skb.update_checksum(
        packet.layout.transport + ICMP_CHECKSUM_AT,
        change,
        false,
        false,
    )
}
