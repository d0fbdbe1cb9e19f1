//! The slow path for a packet of an existing flow: revalidates the flow, and advances its TCP
//! state.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::flow::{State, flag, occupancy, phase};
use smartnat_common::lifecycle::{self, Progress};
use smartnat_common::scratch::Packet;

use super::revalidate::revalidate;
use super::{pair, spoof};
use crate::kernel::function::global_fn;
use crate::kernel::maps;
use crate::kernel::slot::Slot;
use crate::verdict::Verdict;

global_fn!(
    #[symbols(sn_track4, sn_track6)]
    pub fn track<A: Address>(packet: &mut Packet<A>) -> Verdict {
        packet.pair.original.flow.key = packet.tuple;
        let tcp = packet.tcp();
        match pair::load(&mut packet.pair, tcp) {
            pair::ABSENT => return Verdict::MISS,
            pair::BUSY => return Verdict::AGAIN,
            side => packet.is_reply = side == pair::BY_REPLY,
        }
        packet.object = packet.pair.original.flow.object;
        packet.is_egress = packet.pair.original.flow.state.has(flag::EGRESS);
        let verdict = check(packet);
        if verdict != Verdict::FORWARD {
            return verdict;
        }
        if packet.malformed {
            return Verdict::drop(Reason::Malformed);
        }
        if packet.ttl <= 1 {
            return Verdict::reject(Reason::TtlExpired);
        }
        if !packet.related && !advance(packet) {
            return Verdict::AGAIN;
        }
        packet.to = packet.entry().flow.to;
        packet.hop = packet.entry().flow.hop;
        packet.mtu = packet.entry().flow.mtu;
        Verdict::FORWARD
    }
);

global_fn!(
    /// Ends the flow if it has expired, is reopened, or is no longer allowed.
    #[symbols(sn_check4, sn_check6)]
    fn check<A: Address>(packet: &mut Packet<A>) -> Verdict {
        let reopens = packet.pair.original.flow.state.phase == phase::CLOSED
            && packet.segment.opens()
            && !(packet.is_reply || packet.malformed);
        if reopens || packet.pair.has_expired(packet.now) {
            return end(packet, Verdict::MISS);
        }

        // Read the epoch before the policy maps, or a stale policy could be cached as current.
        let Some(object) = maps::object(packet.object) else {
            return Verdict::MISS;
        };
        packet.cookie = packet.cookie.wrapping_add(object.epoch);
        let own = &packet.entry().flow;
        packet.needs_route = own.cookie != packet.cookie || own.ingress != packet.ingress;
        if !packet.needs_route {
            return Verdict::FORWARD;
        }

        let verdict = revalidate(&mut packet.pair);
        if verdict != Verdict::FORWARD {
            // Treat a client's packet as the first of a new flow. That moves UDP to another pod.
            let starts_over = !packet.is_reply && !packet.related;
            return end(packet, if starts_over { Verdict::MISS } else { verdict });
        }
        // The address is not local: keep the entry and drop the packet, so that the host sends no
        // RST.
        let original = &packet.pair.original.flow;
        let public = if packet.is_egress {
            original.to.src
        } else {
            original.key.dst
        };
        let Some(local_ifindex) = maps::local_ifindex(&public) else {
            return Verdict::drop(Reason::NoRoute);
        };
        if packet.is_from_pod() {
            packet.route_ifindex = if packet.is_egress {
                local_ifindex
            } else {
                original.ingress
            };
            return if spoof::comes_from_pod(packet) {
                Verdict::FORWARD
            } else {
                Verdict::PASS
            };
        }
        packet.route_ifindex = packet.pair.backend_ifindex;
        Verdict::FORWARD
    }
);

#[inline(always)]
fn end<A: Address>(packet: &mut Packet<A>, verdict: Verdict) -> Verdict {
    if pair::remove(&mut packet.pair) {
        verdict
    } else {
        Verdict::AGAIN
    }
}

global_fn!(
    /// Applies the packet to the flow's phase and deadline. Returns false if it lost a race.
    #[symbols(sn_advance4, sn_advance6)]
    fn advance<A: Address>(packet: &mut Packet<A>) -> bool {
        let (old_original, old_reply) = (&packet.pair.original, &packet.pair.reply);
        let before = Progress {
            state: old_original.flow.state,
            client_ack: old_original.flow.ack,
            pod_ack: old_reply.flow.ack,
        };
        let mut after = before;
        after.advance(packet.is_reply, packet.segment);

        let (Some(original), Some(reply)) = (Slot::of(old_original), Slot::of(old_reply)) else {
            return false;
        };
        let Some(object) = maps::object(packet.object) else {
            return false;
        };
        let word = bytemuck::cast::<State, u32>;
        let changed = word(after.state) != word(before.state);
        // The CPU that has locked the flow may be about to copy or count its state.
        let locked = before.state.occupancy == occupancy::LOCKED;
        if changed && (locked || !original.compare_exchange_state(before.state, after.state)) {
            return false;
        }
        let (was_closed, closed) = (
            before.state.phase == phase::CLOSED,
            after.state.phase == phase::CLOSED,
        );
        if closed != was_closed {
            pair::count_closed(packet.object, closed);
        }
        let mirror = old_reply.flow.state;
        if mirror.phase != after.state.phase {
            reply.compare_exchange_state(
                mirror,
                State {
                    phase: after.state.phase,
                    ..mirror
                },
            );
        }
        if after.client_ack != before.client_ack {
            original.set_ack(after.client_ack);
        }
        if after.pod_ack != before.pod_ack {
            reply.set_ack(after.pod_ack);
        }
        let expires = packet
            .now
            .wrapping_add(lifecycle::timeout(after.state, object));
        original.set_expires(expires);
        reply.set_expires(expires);
        true
    }
);
