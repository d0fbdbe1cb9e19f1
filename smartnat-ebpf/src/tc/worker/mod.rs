//! A worker's two programs; see [`smartnat_common::return_path`].
//!
//! They take nothing past the worker's own stack, so its firewall sees every request and every reply.

mod flows;
mod hello;
mod replies;
mod requests;

use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::return_path::ReturnCounters;
use smartnat_common::scratch::Packet;

use super::action::NEXT;
use super::{PACKET_OTHERHOST, VLAN_ID, headers};
use crate::header::{ETHER_IPV4, ETHER_IPV6, ETHERNET_LEN};
use crate::kernel::return_maps::{self, Use};
use crate::kernel::skb::Skb;
use crate::kernel::wire::Wire;

/// The `tc_index` of a reply that has been turned. It may pass this hook again, and that of a lower device.
const TURNED: u32 = 0x534e;
/// That of a fragment that the program has cut from a reply.
const PIECE: u32 = TURNED + 1;

#[inline(always)]
pub fn requests(skb: Skb) -> i32 {
    let action = match skb.protocol() as u16 {
        _ if is_tagged(skb) || skb.pkt_type() == PACKET_OTHERHOST => None,
        ETHER_IPV4 => requests::handle::<Ip4>(skb),
        ETHER_IPV6 => requests::handle::<Ip6>(skb),
        _ => None,
    };
    action.unwrap_or(NEXT).cast_signed()
}

#[inline(always)]
pub fn replies(skb: Skb) -> i32 {
    let purpose = match skb.tc_index() {
        TURNED => return NEXT.cast_signed(),
        _ if is_tagged(skb) => return NEXT.cast_signed(),
        PIECE => Use::Piece,
        _ => Use::Reply,
    };
    let action = match skb.protocol() as u16 {
        ETHER_IPV4 => replies::handle::<Ip4>(skb, purpose),
        ETHER_IPV6 => replies::handle::<Ip6>(skb, purpose),
        _ => None,
    };
    action.unwrap_or(NEXT).cast_signed()
}

/// A frame of a VLAN is handled on that VLAN's device.
#[inline(always)]
fn is_tagged(skb: Skb) -> bool {
    skb.vlan_present() != 0 && skb.vlan_tci() & VLAN_ID != 0
}

/// Parses the packet, and returns one of [`headers::kind`].
#[inline(always)]
fn read<A: Address>(skb: Skb, packet: &mut Packet<A>) -> Option<u32> {
    packet.macs = skb.words(0)?;
    packet.ingress = skb.ifindex();
    packet.malformed = false;
    packet.segments = 1;
    packet.segment.flags = 0;
    packet.layout.network = ETHERNET_LEN;
    Some(headers::read(skb, packet))
}

#[inline(always)]
fn count(counter: impl FnOnce(&mut ReturnCounters) -> &mut u64) {
    if let Some(counters) = return_maps::counters() {
        *counter(counters) += 1;
    }
}
