//! Finds a direction's next hop, and keeps it in the flow.

use smartnat_common::address::Address;
use smartnat_common::clock;
use smartnat_common::counters::Reason;
use smartnat_common::flow::{Hop, flag};
use smartnat_common::node::Device;

use crate::flows;
use crate::kernel::fib::{self, Context, Route};
use crate::kernel::maps;
use crate::kernel::slot::Slot;
use crate::packet::Packet;
use crate::parse;
use crate::verdict::Verdict;

/// How often a neighbour that is in use gets a packet through the kernel.
const CONFIRM_EVERY: u32 = clock::ticks(core::time::Duration::from_secs(15));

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
        if is_forged(context, packet) {
            return Verdict::drop(Reason::SourceDenied);
        }
        flows::follow_client(packet);
    }
    match choose(context, packet, in_xdp) {
        Some(()) => Verdict::FORWARD,
        None => Verdict::drop(Reason::NoRoute),
    }
}

/// Whether a request comes from among the pods with a source that is not there. Its flow never gets
/// a cookie, so each such packet ends here.
#[inline(always)]
fn is_forged<A: Address>(context: Context, packet: &Packet<A>) -> bool {
    let Some(device) = maps::device_of(packet.ingress) else {
        return true;
    };
    if device.flags & Device::CHECKS_SOURCE == 0
        || maps::holder(&packet.tuple.dst) == Some(device.ifindex)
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

#[inline(always)]
fn choose<A: Address>(context: Context, packet: &mut Packet<A>, in_xdp: bool) -> Option<()> {
    let device = use_device(packet, packet.toward)?;
    // A public address on loopback says nothing about the way out.
    let leaves = packet.is_egress && packet.is_from_pod();
    if device.flags & Device::LOOPBACK != 0 && !leaves {
        packet.hop.mac = [0; 6];
        remember(packet, false);
        return Some(());
    }
    let mut route = fib::lookup(context, &packet.to, packet.protocol, device.ifindex, true);
    let astray = route.ifindex() != Some(device.ifindex) && !matches!(route, Route::Forbidden);
    if astray && packet.is_from_pod() {
        // Trusting the neighbour that sent the request would let a pod pose as an allowed source,
        // so that is done only on the interface that holds the public address.
        if !leaves && maps::holder(&packet.to.src) == Some(device.ifindex) {
            packet.hop.mac = packet.pair.reply.flow.hop.mac;
            remember(packet, false);
            return Some(());
        }
        let ingress = maps::device_of(packet.ingress)?.ifindex;
        route = fib::lookup(context, &packet.to, packet.protocol, ingress, false);
    }
    match route {
        Route::Absent | Route::Forbidden => return None,
        Route::Resolved { ifindex, mac, mtu } => {
            use_device(packet, ifindex)?;
            packet.hop.mac = mac;
            packet.mtu = mtu.min(packet.mtu);
            packet.via_kernel = is_due_for_confirmation(packet, in_xdp);
            if !(packet.via_kernel && in_xdp) {
                remember(packet, true);
            }
        }
        Route::Unresolved { ifindex } => {
            if use_device(packet, ifindex)?.flags & Device::L3_DEVICE == 0 {
                packet.via_kernel = true;
            } else {
                remember(packet, true);
            }
        }
    }
    Some(())
}

#[inline(always)]
fn use_device<A: Address>(packet: &mut Packet<A>, ifindex: u32) -> Option<&'static Device> {
    let (index, device) = maps::find_device(ifindex)?;
    packet.hop.device = index;
    packet.mtu = device.mtu_for::<A>();
    Some(device)
}

/// The kernel probes only the neighbours that it sends to, and would never notice that one which
/// only redirected packets use has died or changed its MAC.
#[inline(always)]
fn is_due_for_confirmation<A: Address>(packet: &Packet<A>, in_xdp: bool) -> bool {
    let due = is_due(packet.hop, packet.now);
    if let Some(last) = maps::confirmed(packet.hop)
        && (last.get() == 0 || (due && !in_xdp))
    {
        last.set(packet.now);
    }
    due
}

/// Not at its first use.
#[inline(always)]
pub fn is_due(hop: Hop, now: u32) -> bool {
    let last = maps::confirmed(hop).map_or(0, |last| last.get());
    last != 0 && now.wrapping_sub(last) > CONFIRM_EVERY
}

/// The cookie goes last: with it, the fast path trusts the rest.
#[inline(always)]
fn remember<A: Address>(packet: &Packet<A>, routed: bool) {
    let own = packet.own();
    let Some(slot) = Slot::<A>::at(own.at) else {
        return;
    };
    let state = slot.state();
    if packet.related || state.version != own.flow.state.version {
        return;
    }
    if packet.is_reply && state.has(flag::ROUTED) != routed {
        let mut changed = state;
        changed.flags ^= flag::ROUTED;
        if !slot.swap_state(state, changed) {
            return;
        }
        // The MAC is still the lost route's. The next request brings the right one.
        if !routed && let Some(request) = Slot::<A>::at(packet.pair.request.at) {
            request.set_stamp(0);
        }
    }
    slot.set_hop(packet.hop);
    slot.set_mtu(packet.mtu);
    slot.set_ingress(packet.ingress);
    slot.set_stamp(packet.cookie);
    if slot.state().version != state.version {
        // Those writes went to the slot's next flow.
        slot.set_stamp(0);
    }
}
