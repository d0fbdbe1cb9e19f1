//! Finds a direction's next hop, and caches it in the flow's entry.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::floating::Floating;
use smartnat_common::flow::{Tuple, flag};
use smartnat_common::node::{self, Device};
use smartnat_common::scratch::Packet;

use crate::kernel::fib::{self, Context, Outcome};
use crate::kernel::function::global_fn;
use crate::kernel::maps;
use crate::kernel::slot::Slot;
use crate::verdict::Verdict;
use crate::{neighbour, overlay, parse};

/// Whether a frame's destination is this interface's MAC, or its bridge's.
#[inline(always)]
pub fn is_addressed_to(ifindex: u32, macs: [u32; 3]) -> bool {
    maps::device_of(ifindex).is_some_and(|device| {
        let [first, second, _] = parse::macs(device.mac, [0; 6]);
        first == macs[0] && second as u16 == macs[1] as u16
    })
}

#[inline(never)]
pub fn resolve<A: Address>(context: Context, packet: &mut Packet<A>, in_xdp: bool) -> Verdict {
    if !(packet.is_reply || packet.is_egress || packet.related) {
        if is_spoofed(context, packet) {
            return Verdict::drop(Reason::SourceDenied);
        }
        follow_client(packet);
    }
    match choose(context, packet, in_xdp) {
        Some(()) => Verdict::FORWARD,
        None => Verdict::drop(Reason::NoRoute),
    }
}

/// A reverse path check for packets from the pods' side. A flow that fails it never gets a valid
/// cookie, so each of its packets is checked and dropped here.
#[inline(always)]
fn is_spoofed<A: Address>(context: Context, packet: &Packet<A>) -> bool {
    let Some(device) = maps::device_of(packet.ingress) else {
        return true;
    };
    if device.flags & Device::CHECKS_SOURCE == 0
        || maps::local_ifindex(&packet.tuple.dst) == Some(device.ifindex)
    {
        return false;
    }
    let back = fib::lookup(
        context,
        &packet.tuple.reversed(),
        packet.protocol,
        device.ifindex,
        true,
    );
    back.ifindex()
        .and_then(maps::device_of)
        .is_none_or(|way| way.group != device.group)
}

/// Points the reply entry at the interface and neighbour that the client's packets now come from.
#[inline(always)]
fn follow_client<A: Address>(packet: &Packet<A>) {
    let (Some(original), Some(reply)) = (
        Slot::of(&packet.pair.original),
        Slot::of(&packet.pair.reply),
    ) else {
        return;
    };
    let moved = original.ingress() != packet.ingress || !packet.pair.has_carried_requests();
    if moved || !reply.state().has(flag::ROUTED) {
        // Clear both cookies, so that both directions look up their routes again.
        original.set_cookie(0);
        original.set_ingress(packet.ingress);
        reply.set_cookie(0);
        // Change only the MAC: another CPU may be forwarding a reply with this device.
        let mut hop = reply.hop();
        hop.mac = packet.last_hop().mac;
        reply.set_hop(hop);
    }
}

#[inline(always)]
fn choose<A: Address>(context: Context, packet: &mut Packet<A>, in_xdp: bool) -> Option<()> {
    let device = use_device(packet, packet.route_ifindex)?;
    // Egress from a public address on loopback still needs a route lookup.
    let leaves = packet.is_egress && packet.is_from_pod();
    if device.flags & Device::LOOPBACK != 0 && !leaves {
        packet.hop.mac = [0; 6];
        store_hop(packet, false);
        return Some(());
    }
    let way = overlay::way(packet, device.ifindex);
    let toward = Tuple {
        dst: packet.gateway.address,
        ..packet.to
    };
    let mut route = fib::lookup(context, &toward, packet.protocol, way, true);
    let is_elsewhere =
        route.ifindex() != Some(device.ifindex) && route.outcome != Outcome::Forbidden;
    if is_elsewhere && packet.is_from_pod() {
        // No route to the client through that interface: reply to the MAC that its packets came
        // from. Do so only on the interface that has the public address, or a pod could pose as an
        // allowed source.
        if !leaves
            && knows_client_mac(packet, device)
            && maps::local_ifindex(&packet.to.src) == Some(device.ifindex)
        {
            packet.hop.mac = packet.pair.reply.flow.hop.mac;
            store_hop(packet, false);
            return Some(());
        }
        let ingress = maps::device_of(packet.ingress)?.ifindex;
        route = fib::lookup(context, &packet.to, packet.protocol, ingress, false);
    }
    let ifindex = route.ifindex()?;
    let device = use_device(packet, ifindex)?;
    // The fast path knows no tunnel, so such a flow's next hop is never stored.
    if route.outcome == Outcome::Resolved && !packet.gateway.is_tunnel {
        packet.hop.mac = route.mac;
        packet.mtu = route.mtu.min(packet.mtu);
        apply_route_mtu(packet, ifindex);
        packet.via_kernel = neighbour::takes_confirmation(packet, in_xdp);
        if !(packet.via_kernel && in_xdp) {
            store_hop(packet, true);
        }
    } else {
        apply_route_mtu(packet, ifindex);
        if device.flags & Device::L3_DEVICE == 0 {
            packet.via_kernel = true;
            mark_used(packet);
        } else {
            store_hop(packet, true);
        }
    }
    Some(())
}

/// A replica learns it from the first request that this node forwards. The one that it came with,
/// if any, holds only on a link that both nodes share, and until a route replaces it.
#[inline(always)]
fn knows_client_mac<A: Address>(packet: &Packet<A>, device: &Device) -> bool {
    let reply = &packet.pair.reply.flow;
    let has_mac = bytemuck::cast::<_, u64>(reply.hop) << u16::BITS != 0;
    if packet.pair.has_carried_requests() {
        return has_mac || device.flags & Device::L3_DEVICE != 0;
    }
    has_mac
        && !reply.state.has(flag::ROUTED)
        && maps::floating(&packet.to.src).is_some_and(|entry| entry.has(Floating::ON_LINK))
}

/// Shows replication that the entry is used here, although it has no next hop to store. Epochs only
/// rise, so the cookie that it gets is never current.
#[inline(always)]
fn mark_used<A: Address>(packet: &Packet<A>) {
    let own = packet.entry();
    if let Some(slot) = Slot::of(own).filter(|_| !packet.related) {
        slot.set_cookie(packet.cookie.wrapping_sub(1));
        if own.flow.mtu == 0 {
            slot.set_mtu(packet.mtu);
        }
    }
}

global_fn!(
    /// Lowers `packet.mtu` to that of the route over this interface, and of a bypassed tunnel.
    #[symbols(sn_route_mtu4, sn_route_mtu6)]
    fn apply_route_mtu<A: Address>(packet: &mut Packet<A>, ifindex: u32) {
        if packet.gateway.family != 0 {
            packet.mtu = packet.mtu.min(packet.gateway.mtu);
        }
        if let Some(mtu) = maps::route_mtu(ifindex, &packet.to.dst) {
            packet.mtu = packet.mtu.min(node::mtu_for::<A>(mtu));
        }
    }
);

#[inline(always)]
fn use_device<A: Address>(packet: &mut Packet<A>, ifindex: u32) -> Option<&'static Device> {
    let (index, device) = maps::find_device(ifindex)?;
    packet.hop.device = index;
    packet.mtu = device.mtu_for::<A>();
    Some(device)
}

/// Stores the next hop in the entry. The cookie is written last, since it validates the rest.
#[inline(always)]
fn store_hop<A: Address>(packet: &Packet<A>, routed: bool) {
    let own = packet.entry();
    let Some(slot) = Slot::<A>::at(own.slot) else {
        return;
    };
    let state = slot.state();
    if packet.related || state.version != own.flow.state.version {
        return;
    }
    if packet.is_reply && state.has(flag::ROUTED) != routed {
        let mut changed = state;
        changed.flags ^= flag::ROUTED;
        if !slot.compare_exchange_state(state, changed) {
            return;
        }
        // The MAC is still that of the lost route. Have the client's next packet set the right one.
        if !routed && let Some(original) = Slot::<A>::at(packet.pair.original.slot) {
            original.set_cookie(0);
        }
    }
    slot.set_hop(packet.hop);
    slot.set_mtu(packet.mtu);
    slot.set_ingress(packet.ingress);
    slot.publish_cookie(packet.cookie);
    if slot.state().version != state.version {
        // The slot was reused meanwhile, and these writes hit another flow. Have it revalidated.
        slot.set_cookie(0);
    }
}
