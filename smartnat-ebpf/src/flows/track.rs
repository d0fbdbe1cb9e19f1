//! A packet of a known flow that changes its phase, or finds it stale.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::flow::{State, flag, occupancy, phase};
use smartnat_common::lifecycle::{self, Progress};
use smartnat_common::node::Device;

use super::{pair, policy};
use crate::kernel::function::separate;
use crate::kernel::maps;
use crate::kernel::slot::Slot;
use crate::packet::{Half, Packet};
use crate::verdict::Verdict;

separate! {
    [sn_track4, sn_track6]
    pub fn track<A>(packet: &mut Packet<A>) -> Verdict {
        packet.pair.request.flow.key = packet.tuple;
        let tcp = packet.tcp();
        match pair::load(&mut packet.pair, tcp) {
            pair::ABSENT => return Verdict::UNKNOWN,
            pair::IN_FLUX => return Verdict::AGAIN,
            side => packet.is_reply = side == pair::BY_REPLY,
        }
        packet.object = packet.pair.request.flow.object;
        packet.is_egress = packet.pair.request.flow.state.has(flag::EGRESS);
        let verdict = check(packet);
        if verdict != Verdict::FORWARD {
            return verdict;
        }
        if packet.malformed {
            return Verdict::drop(Reason::Malformed);
        }
        if packet.ttl <= 1 {
            return Verdict::refuse(Reason::TtlExpired);
        }
        if !packet.related && advance(packet) == 0 {
            return Verdict::AGAIN;
        }
        packet.to = packet.own().flow.to;
        packet.hop = packet.own().flow.hop;
        packet.mtu = packet.own().flow.mtu;
        Verdict::FORWARD
    }
}

separate! {
    /// Ends the flow if it has expired, is reopened, or is no longer allowed.
    [sn_check4, sn_check6]
    fn check<A>(packet: &mut Packet<A>) -> Verdict {
        let reopens = packet.pair.request.flow.state.phase == phase::CLOSED
            && packet.segment.opens()
            && !(packet.is_reply || packet.malformed);
        if reopens || packet.pair.has_expired(packet.now) {
            return end(packet, Verdict::UNKNOWN);
        }

        // The epoch is read before the maps that it stands for.
        let Some(object) = maps::object(packet.object) else { return Verdict::UNKNOWN };
        packet.cookie = packet.cookie.wrapping_add(object.epoch);
        let own = &packet.own().flow;
        packet.needs_route = own.cookie != packet.cookie || own.ingress != packet.ingress;
        if !packet.needs_route {
            return Verdict::FORWARD;
        }

        let review = policy::review(&mut packet.pair);
        if review != Verdict::FORWARD {
            // A client's packet is judged as the first of a flow, which UDP to a new pod is.
            let judged_anew = !packet.is_reply && !packet.related;
            return end(packet, if judged_anew { Verdict::UNKNOWN } else { review });
        }
        // While its address is away from the node, a flow rests. The host would reset it.
        let request = &packet.pair.request.flow;
        let public = if packet.is_egress { request.to.src } else { request.key.dst };
        let Some(holder) = maps::holder(&public) else { return Verdict::drop(Reason::NoRoute) };
        if packet.is_from_pod() {
            packet.toward = if packet.is_egress { holder } else { request.ingress };
            return if comes_from_pod(packet) { Verdict::FORWARD } else { Verdict::PASS };
        }
        packet.toward = packet.pair.backend_ifindex;
        Verdict::FORWARD
    }
}

#[inline(always)]
fn end<A: Address>(packet: &mut Packet<A>, verdict: Verdict) -> Verdict {
    if pair::remove(&mut packet.pair) == 0 {
        Verdict::AGAIN
    } else {
        verdict
    }
}

/// The node's own stack reports a pod that it cannot reach, and does so over loopback.
#[inline(always)]
pub fn comes_from_pod<A: Address>(packet: &Packet<A>) -> bool {
    let Some(actual) = maps::device_of(packet.ingress) else {
        return false;
    };
    (packet.related && actual.flags & Device::LOOPBACK != 0)
        || maps::device_of(packet.pair.backend_ifindex)
            .is_some_and(|route| route.group == actual.group)
}

/// Makes replies take the way that requests now come.
#[inline(always)]
pub fn follow_client<A: Address>(packet: &Packet<A>) {
    let (Some(request), Some(reply)) = (same(&packet.pair.request), same(&packet.pair.reply))
    else {
        return;
    };
    let moved = request.ingress() != packet.ingress;
    if moved || !reply.state().has(flag::ROUTED) {
        // The cookie of a direction that has moved must not match until it has a route again.
        request.set_stamp(0);
        request.set_ingress(packet.ingress);
        reply.set_stamp(0);
        // The device stays valid for a reply that is under way on another CPU.
        let mut hop = reply.hop();
        hop.mac = packet.last_hop().mac;
        reply.set_hop(hop);
    }
}

separate! {
    /// Applies the packet to the flow's phase and deadline. Returns zero if it lost a race.
    [sn_advance4, sn_advance6]
    fn advance<A>(packet: &mut Packet<A>) -> u32 {
        let (old_request, old_reply) = (&packet.pair.request, &packet.pair.reply);
        let before = Progress {
            state: old_request.flow.state,
            client_ack: old_request.flow.ack,
            pod_ack: old_reply.flow.ack,
        };
        let mut after = before;
        after.advance(packet.is_reply, packet.segment);

        let (Some(request), Some(reply)) = (same(old_request), same(old_reply)) else { return 0 };
        let Some(object) = maps::object(packet.object) else { return 0 };
        let word = bytemuck::cast::<State, u32>;
        let changed = word(after.state) != word(before.state);
        // A holder may be about to copy or count the state.
        let held = before.state.occupancy == occupancy::HELD;
        if changed && (held || !request.swap_state(before.state, after.state)) {
            return 0;
        }
        let (was_closed, closed) = (before.state.phase == phase::CLOSED, after.state.phase == phase::CLOSED);
        if closed != was_closed {
            pair::count_closed(packet.object, closed);
        }
        let mirror = old_reply.flow.state;
        if mirror.phase != after.state.phase {
            reply.swap_state(mirror, State { phase: after.state.phase, ..mirror });
        }
        if after.client_ack != before.client_ack {
            request.set_ack(after.client_ack);
        }
        if after.pod_ack != before.pod_ack {
            reply.set_ack(after.pod_ack);
        }
        let expires = packet.now.wrapping_add(lifecycle::timeout(after.state, object));
        request.set_expires(expires);
        reply.set_expires(expires);
        1
    }
}

/// The slot that this copy came from, unless it has been freed since.
#[inline(always)]
fn same<A: Address>(half: &Half<A>) -> Option<Slot<A>> {
    Slot::at(half.at).filter(|slot| slot.state().version == half.flow.state.version)
}
