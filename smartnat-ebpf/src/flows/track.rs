//! The slow path for a packet of an existing flow: revalidates the flow, and advances it.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::floating::Floating;
use smartnat_common::flow::{flag, phase};
use smartnat_common::scratch::Packet;

use super::advance::advance;
use super::revalidate::revalidate;
use super::{pair, spoof};
use crate::kernel::function::global_fn;
use crate::kernel::maps;
use crate::kernel::shared::fence;
use crate::return_path;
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
        fence(&mut packet.tuple);
        let own = &packet.entry().flow;
        packet.needs_route = own.cookie != packet.cookie || own.ingress != packet.ingress;
        if !packet.needs_route {
            return Verdict::FORWARD;
        }

        if is_for_another_node(packet) {
            return Verdict::PASS;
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

/// Whether a local pod is replying to another NAT node, and the flow here is only a replica. Its
/// requests pass this node's own conntrack, so its replies must too.
#[inline(always)]
fn is_for_another_node<A: Address>(packet: &mut Packet<A>) -> bool {
    packet.is_reply
        && !packet.is_egress
        && !packet.pair.has_carried_requests()
        && (maps::floating(&packet.tuple.dst)
            .is_some_and(|entry| entry.has(Floating::SOURCE) && !entry.is_announced())
            || return_path::leads_elsewhere(packet))
}

#[inline(always)]
fn end<A: Address>(packet: &mut Packet<A>, verdict: Verdict) -> Verdict {
    if pair::remove(&mut packet.pair) {
        verdict
    } else {
        Verdict::AGAIN
    }
}
