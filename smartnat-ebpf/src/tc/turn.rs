//! Sends a packet back to where it came from.

use bytemuck::cast;
use smartnat_common::address::Address;
use smartnat_common::checksum;
use smartnat_common::scratch::Packet;

use super::action::DISCARD;
use super::forward;
use crate::header;
use crate::kernel::function::global_fn;
use crate::kernel::skb::Skb;

/// Whether the packet may be turned around: it is sound, between two hosts, and has no options or
/// extension headers, which might not suit the way back.
#[inline(always)]
pub fn is_plain<A: Address>(packet: &Packet<A>) -> bool {
    !packet.malformed
        && packet.layout.transport == packet.layout.network + header::ip_len::<A>()
        && packet.tuple.src.is_unicast()
        && packet.tuple.dst.is_unicast()
}

global_fn!(
    /// Swaps the addresses, sets the TTL, and returns the action that sends the packet to the
    /// neighbour that it came from.
    #[symbols(sn_turn4, sn_turn6)]
    pub fn send_back<A: Address>(skb: Skb, packet: &mut Packet<A>, ttl: u32) -> u32 {
        turn(skb, packet, ttl as u8).unwrap_or(DISCARD)
    }
);

#[inline(always)]
fn turn<A: Address>(skb: Skb, packet: &mut Packet<A>, ttl: u8) -> Option<u32> {
    swap_addresses(skb, packet, ttl)?;
    forward::emit_back(skb, packet)
}

#[inline(always)]
pub fn swap_addresses<A: Address>(skb: Skb, packet: &Packet<A>, ttl: u8) -> Option<()> {
    let network = packet.layout.network;
    let at = network + header::ttl_word_at::<A>();
    let [first, second]: [u16; 2] = cast(skb.load::<u32>(at)?);
    let hops = if A::V6 {
        [first, u16::from_ne_bytes([packet.protocol, ttl])]
    } else {
        let new = u16::from_ne_bytes([ttl, packet.protocol]);
        let change = checksum::change(first.into(), new.into());
        [new, checksum::update(second, change)]
    };
    skb.store_summed(at, &hops)?;
    let swapped = [packet.tuple.dst, packet.tuple.src];
    skb.store(network + header::addresses_at::<A>(), &swapped)
}
