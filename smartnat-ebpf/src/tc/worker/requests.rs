//! Ingress on a worker: unwraps the tunnel, and remembers the flows that come from NAT nodes.

use smartnat_common::UDP;
use smartnat_common::address::Address;
use smartnat_common::lifecycle::SYN;
use smartnat_common::return_path::{overhead, token};
use smartnat_common::scratch::Packet;

use super::super::action::{DISCARD, NEXT};
use super::super::headers::kind;
use super::super::{mss, tunnel};
use super::{count, flows, hello, read};
use crate::kernel::function::global_fn;
use crate::kernel::return_maps::{self, Use};
use crate::kernel::skb::Skb;

#[inline(always)]
pub fn handle<A: Address>(skb: Skb) -> Option<u32> {
    let packet = return_maps::scratch::<A>(Use::Request)?;
    let kind = read(skb, packet)?;
    let is_for_port = kind == kind::WHOLE
        && packet.protocol == UDP
        && return_maps::settings()?.port == packet.tuple.dst_port.into();
    // What this node only routes is for another worker.
    if is_for_port && return_maps::obstacle(&packet.tuple.dst).is_some() {
        return Some(from_nat_node(skb, packet));
    }
    has_ports(packet, kind).then_some(())?;
    let Some(gateway) = return_maps::gateway(&hello::gateway_key(packet)) else {
        if packet.protocol == UDP || packet.segment.opens() {
            flows::forget(packet);
        }
        return None;
    };
    // The NAT node's own packets, such as an overlay's, need no help.
    let returns_to = A::narrow(&gateway.returns_to);
    let is_from = |address: &A| packet.tuple.src.difference(address) == 0;
    if !is_from(&A::narrow(&gateway.address)) && !is_from(&returns_to) {
        packet.gateway.address = returns_to;
        packet.gateway.tunnel_source = A::zeroed();
        packet.gateway.mtu = 0;
        packet.hop = packet.last_hop();
        flows::remember(packet);
    }
    None
}

#[inline(always)]
fn has_ports<A: Address>(packet: &Packet<A>, kind: u32) -> bool {
    let is_first = kind == kind::FRAGMENT && packet.layout.fragment_offset == 0;
    (kind == kind::WHOLE || is_first) && !packet.malformed
}

global_fn!(
    #[symbols(sn_from_nat4, sn_from_nat6)]
    fn from_nat_node<A: Address>(skb: Skb, packet: &mut Packet<A>) -> u32 {
        let Some(header) = tunnel::header_of(skb, packet) else {
            return NEXT;
        };
        if tunnel::has_token(&header, token::HELLO) {
            return hello::answer(skb, packet);
        }
        if !tunnel::has_token(&header, token::REQUEST) {
            count(|it| &mut it.wrong_key);
            return NEXT;
        }
        packet.gateway.address = packet.tuple.src;
        packet.gateway.tunnel_source = packet.tuple.dst;
        packet.gateway.mtu = u16::from_be_bytes(header.mtu);
        packet.hop.mac = [0; 6];
        let unwrapped = skb.pop_tunnel(overhead(A::V6));
        let Some(kind) = unwrapped.and_then(|()| read(skb, packet)) else {
            count(|it| &mut it.malformed);
            return DISCARD;
        };
        if has_ports(packet, kind) {
            flows::remember(packet);
            if kind == kind::WHOLE && packet.segment.has(SYN) {
                mss::clamp_to(skb, packet, packet.gateway.mtu);
            }
        }
        NEXT
    }
);
