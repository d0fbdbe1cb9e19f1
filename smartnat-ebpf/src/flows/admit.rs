//! Decides whether a packet without a flow may open one, and to which pod.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::decision::frontend;
use smartnat_common::decision::lookup::Lookup;
use smartnat_common::flow::{State, flag, occupancy, phase};
use smartnat_common::policy::{Frontend, ObjectConfig};
use smartnat_common::scratch::Packet;
use smartnat_common::{TCP, lifecycle};

use super::{backend, cache, edge};
use crate::kernel::function::global_fn;
use crate::kernel::maps::{self, Maps};
use crate::verdict::Verdict;

const DNS_PORT: u16 = 53;

global_fn!(
    /// `FORWARD` if the packet may open a flow, whose entries are then in `packet.pair`.
    #[symbols(sn_admit4, sn_admit6)]
    pub fn admit<A: Address>(packet: &mut Packet<A>) -> Verdict {
        let found = cache::frontend(packet);
        if found != Verdict::FORWARD {
            return found;
        }
        // An address keeps its frontends for a grace period after it has left the node.
        if !is_local(packet) {
            return Verdict::PASS;
        }
        packet.object = packet.frontend.object;
        packet.is_reply = false;
        packet.is_egress = false;
        if let Some(reason) =
            frontend::drop_reason_with(&packet.frontend, || cache::is_listed(packet))
        {
            return Verdict::drop(reason);
        }
        if packet.malformed || !packet.tuple.src.is_unicast() {
            return Verdict::drop(Reason::Malformed);
        }
        if packet.frontend.has(Frontend::EDGE) {
            return edge::hand_off(packet);
        }
        if packet.protocol == TCP && !packet.segment.opens() {
            // After a move, a retransmission may find the replica that is still on its way.
            let is_quiet = packet.is_floating
                && maps::failover().is_some_and(|failover| failover.is_quiet(packet.now));
            let verdict = Verdict::reject(Reason::NoFlow);
            return if is_quiet { verdict.silent() } else { verdict };
        }
        if packet.ttl <= 1 {
            return Verdict::reject(Reason::TtlExpired);
        }
        if backend::choose(packet).is_none() {
            return Verdict::reject(Reason::NoBackend);
        }
        let Some(object) = maps::object(packet.object) else {
            return Verdict::AGAIN;
        };
        prepare_entries(packet, object);
        Verdict::FORWARD
    }
);

/// As `local_ifindex`, and the same lookup gives a floating address's source.
#[inline(always)]
fn is_local<A: Address>(packet: &mut Packet<A>) -> bool {
    let address = packet.tuple.dst.widen();
    let Some(entry) = Maps.served(&address) else {
        (packet.is_floating, packet.has_floating_source) = (false, false);
        return Maps.held_ifindex(&address).is_some();
    };
    packet.is_floating = true;
    packet.floating_source = A::narrow(&entry.source);
    packet.has_floating_source = entry.source::<A>().is_some();
    true
}

/// Fills both entries of `packet.pair`, except for what depends on the source port.
#[inline(always)]
pub fn prepare_entries<A: Address>(packet: &mut Packet<A>, object: &ObjectConfig) {
    let dns = packet.protocol != TCP && packet.tuple.dst_port == DNS_PORT;
    let state = State {
        occupancy: occupancy::LIVE,
        flags: packet.tcp() as u8
            | if dns { flag::DNS } else { 0 }
            | if packet.is_egress { flag::EGRESS } else { 0 },
        phase: phase::OPENING,
        version: 0,
    };
    let expires = packet.now.wrapping_add(lifecycle::timeout(state, object));
    let last_hop = packet.last_hop();
    for flow in [&mut packet.pair.original.flow, &mut packet.pair.reply.flow] {
        flow.state = state;
        flow.hop = last_hop;
        flow.cookie = 0;
        flow.expires = expires;
        flow.ingress = 0;
        flow.ack = if state.has(flag::TCP) { 0 } else { expires };
        flow.object = packet.object;
        flow.mtu = 0;
    }
    let (original, reply) = (&mut packet.pair.original.flow, &mut packet.pair.reply.flow);
    original.key = packet.tuple;
    original.ingress = packet.ingress;
    reply.to = packet.tuple.reversed();
    reply.state.flags |= flag::REPLY;
    if packet.protocol == TCP {
        reply.ack = packet.segment.seq.wrapping_add(1);
    }
}
