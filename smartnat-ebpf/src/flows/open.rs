//! A packet without a flow: turns it away, or opens one.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::flow::{State, flag, occupancy, phase};
use smartnat_common::policy::Object;
use smartnat_common::{TCP, lifecycle};

use super::table::{self, EXISTS, LINKED};
use super::{backend, egress, limits, pair, policy, recall, reclaim, snat};
use crate::kernel::function::separate;
use crate::kernel::maps;
use crate::kernel::slot::NONE;
use crate::packet::Packet;
use crate::verdict::Verdict;

const DNS_PORT: u16 = 53;

separate! {
    /// `FORWARD` if the packet may open a flow, which is then drafted in `packet.pair`.
    [sn_admit4, sn_admit6]
    pub fn admit<A>(packet: &mut Packet<A>) -> Verdict {
        let found = recall::frontend(packet);
        if found != Verdict::FORWARD {
            return found;
        }
        // The frontends of an address that has left the node stay for a while.
        if maps::holder(&packet.tuple.dst).is_none() {
            return Verdict::PASS;
        }
        packet.object = packet.frontend.object;
        packet.is_reply = false;
        packet.is_egress = false;
        if let Some(reason) = policy::objection_unless(&packet.frontend, || recall::is_listed(packet)) {
            return Verdict::drop(reason);
        }
        if packet.malformed || !packet.tuple.src.is_unicast() {
            return Verdict::drop(Reason::Malformed);
        }
        if packet.protocol == TCP && !packet.segment.opens() {
            return Verdict::refuse(Reason::NoFlow);
        }
        if packet.ttl <= 1 {
            return Verdict::refuse(Reason::TtlExpired);
        }
        if backend::choose(packet).is_none() {
            return Verdict::refuse(Reason::NoBackend);
        }
        let Some(object) = maps::object(packet.object) else { return Verdict::AGAIN };
        draft(packet, object);
        Verdict::FORWARD
    }
}

/// Writes both halves into `packet.pair`, but for what depends on the source port.
#[inline(always)]
pub fn draft<A: Address>(packet: &mut Packet<A>, object: &Object) {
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
    for flow in [&mut packet.pair.request.flow, &mut packet.pair.reply.flow] {
        flow.state = state;
        flow.hop = last_hop;
        flow.cookie = 0;
        flow.expires = expires;
        flow.ingress = 0;
        flow.ack = 0;
        flow.object = packet.object;
        flow.mtu = 0;
    }
    let (request, reply) = (&mut packet.pair.request.flow, &mut packet.pair.reply.flow);
    request.key = packet.tuple;
    request.ingress = packet.ingress;
    reply.to = packet.tuple.reversed();
    reply.state.flags |= flag::REPLY;
    if packet.protocol == TCP {
        reply.ack = packet.segment.seq.wrapping_add(1);
    }
}

separate! {
    /// The reply half goes first: a request is never forwarded before its reply can return.
    [sn_insert4, sn_insert6]
    pub fn insert<A>(packet: &mut Packet<A>) -> Verdict {
        let Some(settings) = maps::settings() else { return Verdict::AGAIN };
        let Some(object) = maps::object(packet.object) else { return Verdict::AGAIN };
        if egress::is_answered_already(packet) {
            packet.pair.request.at = NONE;
            packet.needs_route = true;
            return Verdict::FORWARD;
        }
        if let Some(reason) = limits::objection(packet, object) {
            return Verdict::drop(reason);
        }
        if !reclaim::make_room(packet, settings) {
            return Verdict::drop(Reason::TableFull);
        }
        let table = table::current::<A>(settings);
        if !snat::claim_port(packet, table) {
            // With a port that is not drawn, another CPU may just have opened this very flow.
            let tcp = packet.tcp();
            let raced = table::locate(&mut packet.tuple, tcp) != NONE;
            return if raced { Verdict::AGAIN } else { Verdict::drop(Reason::SnatExhausted) };
        }
        packet.pair.request.flow.to = packet.to;
        match pair::complete(&mut packet.pair, table) {
            LINKED => {}
            EXISTS => return Verdict::AGAIN,
            _ => return Verdict::drop(Reason::TableFull),
        }
        pair::count::<A>(packet.object, 1);
        pair::release(&packet.pair);
        if let Some(counters) = maps::counters(packet.object) {
            counters.flows_total += 1;
        }
        packet.opened = true;
        packet.needs_route = true;
        Verdict::FORWARD
    }
}
