//! The return path's UDP tunnel, for both of its ends.
//!
//! Its datagrams have no UDP checksum, since the packet inside has its own (RFC 6936).

use bytemuck::cast;
use smartnat_common::address::Address;
use smartnat_common::return_path::{Header, overhead, token};
use smartnat_common::scratch::Packet;
use smartnat_common::{UDP, checksum, hash};

use super::action::{DISCARD, NEXT};
use crate::header::{self, DONT_FRAGMENT, ETHERNET_LEN, UDP_LEN};
use crate::kernel::function::global_fn;
use crate::kernel::skb::Skb;
use crate::kernel::{helpers, maps, return_maps};
use crate::parse::{self, joined};

const HOPS: u8 = 64;
/// The source port is a hash of the flow, so that routers and NICs spread the flows (RFC 8086).
const LOWEST_SOURCE_PORT: u16 = 0xc000;

global_fn!(
    /// Wraps the packet for `packet.gateway`, with the token at this index.
    #[symbols(sn_wrap4, sn_wrap6)]
    pub fn wrap<A: Address>(skb: Skb, packet: &mut Packet<A>, index: u32) -> bool {
        write_headers(skb, packet, index).is_some()
    }
);

#[inline(always)]
fn write_headers<A: Address>(skb: Skb, packet: &Packet<A>, index: u32) -> Option<()> {
    let (settings, gateway) = (return_maps::settings()?, &packet.gateway);
    skb.push_tunnel(overhead(A::V6), A::V6)?;
    // A GSO packet can be too long for the length fields. The kernel fills in those of its segments.
    let short = |length: u32| u16::try_from(length).unwrap_or(0);
    let length = skb.len() - ETHERNET_LEN;
    let udp_length = short(length - header::ip_len::<A>());
    let (source, destination) = (&gateway.tunnel_source, &gateway.address);
    if A::V6 {
        let hops = u16::from_be_bytes([UDP, HOPS]);
        skb.store_summed(ETHERNET_LEN, &[joined(0x6000, 0), joined(udp_length, hops)])?;
    } else {
        let (first, second) = (joined(0x4500, short(length)), joined(0, DONT_FRAGMENT));
        let hops = u16::from_ne_bytes([HOPS, UDP]);
        let sum = parse::sum(&[first, second, hops.into()]) + source.sum() + destination.sum();
        let third: u32 = cast([hops, checksum::finish(sum)]);
        skb.store_summed(ETHERNET_LEN, &[first, second, third])?;
    }
    let at = ETHERNET_LEN + header::addresses_at::<A>();
    skb.store_summed(at, source)?;
    skb.store_summed(at + size_of::<A>() as u32, destination)?;

    let tuple = &packet.tuple;
    let flow = hash::client(&tuple.src, tuple.src_port) ^ hash::client(&tuple.dst, tuple.dst_port);
    let ports = joined(flow as u16 | LOWEST_SOURCE_PORT, settings.port as u16);
    let [first, second] = settings.tokens[index as usize % 4];
    let words = [
        ports,
        joined(udp_length, 0),
        first,
        second,
        joined(packet.mtu, 0),
    ];
    skb.store_summed(ETHERNET_LEN + header::ip_len::<A>(), &words)
}

/// The header of a UDP datagram without options. In IPv6, its missing checksum has marked it malformed.
#[inline(always)]
pub fn header_of<A: Address>(skb: Skb, packet: &Packet<A>) -> Option<Header> {
    let is_plain = packet.layout.transport == packet.layout.network + header::ip_len::<A>()
        && (A::V6 || !packet.malformed);
    (is_plain && packet.length >= overhead(A::V6).into()).then_some(())?;
    skb.load(packet.layout.transport + UDP_LEN)
}

#[inline(always)]
pub fn has_token(header: &Header, index: u32) -> bool {
    return_maps::settings().is_some_and(|settings| {
        let [first, second] = settings.tokens[index as usize];
        (first ^ header.token[0]) | (second ^ header.token[1]) == 0
    })
}

global_fn!(
    /// Unwraps a worker's reply, which then arrives again. Returns `NEXT` for any other datagram.
    #[symbols(sn_take_reply4, sn_take_reply6)]
    pub fn take_reply<A: Address>(skb: Skb, packet: &mut Packet<A>) -> u32 {
        let is_reply = header_of(skb, packet).is_some_and(|it| has_token(&it, token::REPLY));
        if !is_reply || maps::local_ifindex(&packet.tuple.dst).is_none() {
            return NEXT;
        }
        match skb.pop_tunnel(overhead(A::V6)) {
            Some(()) => helpers::redirect_in(packet.ingress).cast_unsigned(),
            None => DISCARD,
        }
    }
);
