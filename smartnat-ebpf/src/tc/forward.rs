//! Rewrites a packet in TC and sends it on.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::node::Device;
use smartnat_common::return_path::token;
use smartnat_common::scratch::Packet;
use smartnat_common::{UDP, checksum};

use super::action::DISCARD;
use super::tunnel;
use crate::header::{self, ETHER_TYPE_AT, ETHERNET_LEN, IPV4_ID_AT};
use crate::kernel::function::global_fn;
use crate::kernel::skb::Skb;
use crate::kernel::wire::Wire;
use crate::kernel::{fib, helpers, maps};
use crate::parse;
use crate::verdict::{self, Verdict};

/// The IP length on the wire: that of one segment, for a GSO packet.
#[inline(always)]
pub fn segment_length<A: Address>(skb: Skb, packet: &Packet<A>) -> u32 {
    if packet.segments > 1 {
        packet.layout.headers + skb.gso_size()
    } else {
        packet.length
    }
}

/// Gives a TCP or UDP packet, or a fragment of one, the addresses and ports in `packet.to`.
#[inline(always)]
pub fn translate<A: Address>(skb: Skb, packet: &Packet<A>) -> Option<()> {
    let addresses = translate_addresses(skb, packet)?;
    if packet.layout.fragment_offset != 0 {
        return Some(());
    }
    let (from, to) = (packet.tuple.wire_ports(), packet.to.wire_ports());
    let at = packet.layout.transport;
    let (sum_at, udp) = (
        at + header::checksum_at(packet.protocol),
        packet.protocol == UDP,
    );
    skb.store(at, &to)?;
    skb.update_checksum(sum_at, addresses, true, udp)?;
    skb.update_checksum(sum_at, checksum::change(from.into(), to.into()), false, udp)
}

/// Rewrites the IP header, and returns the change in the pseudo-header.
#[inline(always)]
pub fn translate_addresses<A: Address>(skb: Skb, packet: &Packet<A>) -> Option<u64> {
    let to = &packet.to;
    let change = checksum::change(packet.tuple.address_sum(), to.address_sum());
    let layout = &packet.layout;
    if A::V6 {
        let at = layout.network + header::ttl_word_at::<A>();
        let [hops] = skb.words(at)?;
        skb.store_summed(at, &parse::decrement_hop_limit(hops))?;
        skb.store_summed(
            layout.network + header::addresses_at::<A>(),
            &[to.src, to.dst],
        )?;
        if layout.fragment_id_at != 0 {
            skb.store_summed(layout.fragment_id_at, &layout.fragment_id)?;
        }
    } else {
        let at = layout.network + IPV4_ID_AT;
        let [old_id, hops] = skb.words(at)?;
        let id = old_id & !0xffff | layout.fragment_id & 0xffff;
        let hops = parse::decrement_ttl(hops, change + checksum::change(old_id.into(), id.into()));
        skb.store(at, &[id, hops, to.src.word(0), to.dst.word(0)])?;
    }
    Some(change)
}

global_fn!(
    /// Counts a translated packet, and returns the action that sends it to `packet.hop`.
    #[symbols(sn_send4, sn_send6)]
    pub fn send<A: Address>(skb: Skb, packet: &mut Packet<A>) -> u32 {
        let Some(action) =
            maps::device(packet.hop.device).and_then(|to| emit(skb, packet, to, true))
        else {
            verdict::count_drop(skb, packet, Verdict::drop(Reason::NoRoute));
            return DISCARD;
        };
        let repeated = (packet.segments - 1) * packet.layout.headers;
        verdict::count_forward(packet, packet.length + repeated, false);
        action
    }
);

/// Returns the action that sends the packet to the neighbour that it came from.
#[inline(always)]
pub fn emit_back<A: Address>(skb: Skb, packet: &mut Packet<A>) -> Option<u32> {
    packet.hop = packet.last_hop();
    emit(skb, packet, maps::device_of(packet.ingress)?, false)
}

/// Frames the packet for `device`, and returns the action that sends it there. `is_routed` is a
/// constant, so a caller that has chosen no route gets none of the code for one.
#[inline(always)]
fn emit<A: Address>(
    skb: Skb,
    packet: &mut Packet<A>,
    device: &Device,
    is_routed: bool,
) -> Option<u32> {
    if device.ifindex == 0 {
        return None;
    }
    if skb.vlan_present() != 0 {
        skb.pop_vlan()?;
    }
    // The kernel takes the link-layer header off for a device that has none.
    if device.flags & (Device::L3_DEVICE | Device::NEEDS_ROUTE) == Device::L3_DEVICE {
        return Some(helpers::redirect(device.ifindex).cast_unsigned());
    }
    if packet.layout.network == 0 {
        skb.prepend(ETHERNET_LEN)?;
        skb.store(ETHER_TYPE_AT, &header::ether_type::<A>())?;
    }
    // IPv4 drops a packet from a local address as a martian, unless a route is attached to it.
    let routed = if A::V6 {
        Device::NEEDS_ROUTE
    } else {
        Device::NEEDS_ROUTE | Device::LOOPBACK
    };
    let via_kernel = is_routed && packet.via_kernel;
    if via_kernel || device.flags & routed != 0 {
        // The kernel refuses to route a frame with a multicast MAC, so clear that bit.
        skb.store(0, &0_u16)?;
        if via_kernel && packet.gateway.family != 0 {
            if !packet.gateway.is_tunnel {
                return Some(fib::redirect_to(device.ifindex, &packet.gateway).cast_unsigned());
            }
            tunnel::wrap(skb, packet, token::REQUEST).then_some(())?;
        }
        return Some(helpers::redirect_via_kernel(device.ifindex).cast_unsigned());
    }
    skb.store(0, &parse::macs(packet.hop.mac, device.mac))?;
    Some(helpers::redirect(device.ifindex).cast_unsigned())
}
