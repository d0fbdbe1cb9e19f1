//! Flows that a pod starts, which leave from its object's public address.
//!
//! They are frontends too, found by a packet's source. Their one backend is the public address,
//! with a port if the pod's port is a mapped one. Their source set lists the destinations to leave
//! alone, and their one member is the pod.

use smartnat_common::TCP;
use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::flow::{Tuple, flag};

use super::{backend, open, policy, table, track};
use crate::kernel::function::separate;
use crate::kernel::maps;
use crate::kernel::slot::Slot;
use crate::packet::{Packet, Pair, SourcePort};
use crate::verdict::Verdict;

separate! {
    /// As [`open::admit`], for a packet to no frontend. What it does not take is the host's.
    [sn_egress4, sn_egress6]
    pub fn admit<A>(packet: &mut Packet<A>) -> Verdict {
        let opens = packet.protocol != TCP || packet.segment.opens();
        if !opens || packet.malformed || packet.ttl <= 1 {
            return Verdict::PASS;
        }
        let Some(frontend) = policy::by_source(&packet.tuple, packet.tcp()) else {
            return Verdict::PASS;
        };
        let Some(object) = maps::object(frontend.object) else { return Verdict::PASS };
        packet.cookie = packet.cookie.wrapping_add(object.epoch);
        packet.object = frontend.object;
        packet.is_reply = false;
        packet.is_egress = true;

        packet.pair.request.flow.key = packet.tuple;
        let tcp = packet.tcp();
        let verdict = plan(&mut packet.pair, tcp, frontend.object.into());
        if verdict == Verdict::PASS || !track::comes_from_pod(packet) {
            return Verdict::PASS;
        }
        if verdict != Verdict::FORWARD {
            return verdict;
        }
        packet.to = packet.pair.request.flow.to;
        let Some(holder) = maps::holder(&packet.to.src) else { return Verdict::PASS };
        packet.toward = holder;
        packet.source_port = if packet.to.src_port == 0 { SourcePort::DRAWN } else { SourcePort::MAPPED };
        open::draft(packet, object);
        Verdict::FORWARD
    }
}

separate! {
    /// Whether the key in `pair.request` may be an egress flow of this object. If so, it sets the
    /// request's `to`, with port zero unless the port is mapped, and the pod's interface.
    [sn_plan_egress4, sn_plan_egress6]
    fn plan<A>(pair: &mut Pair<A>, tcp: u32, object: u32) -> Verdict {
        if translate(pair, tcp, object as u16).is_none() {
            return Verdict::PASS;
        }
        // Its answers come in by a mapped port, so the far end must be one that could have called.
        let answer = pair.request.flow.to.reversed();
        if answer.dst_port == 0 {
            return Verdict::FORWARD;
        }
        match policy::frontend(&answer, tcp).filter(|mapped| u32::from(mapped.object) == object) {
            Some(mapped) => policy::objection(&mapped, &answer.src).map_or(Verdict::FORWARD, Verdict::drop),
            None => Verdict::drop(Reason::Withdrawn),
        }
    }
}

#[inline(always)]
fn translate<A: Address>(pair: &mut Pair<A>, tcp: u32, object: u16) -> Option<()> {
    let flow = &mut pair.request.flow;
    let frontend =
        policy::by_source(&flow.key, tcp).filter(|frontend| frontend.object == object)?;
    let far = &flow.key.dst;
    if !far.is_unicast()
        || far.is_link_local()
        || maps::holder(far).is_some()
        || policy::is_listed(&frontend, far)
    {
        return None;
    }
    let public = backend::at(frontend.backends, 0)?;
    flow.to = Tuple {
        src: A::narrow(&public.address),
        src_port: if public.port == 0 {
            0
        } else {
            public.port.wrapping_add(frontend.offset(flow.key.src_port))
        },
        ..flow.key
    };
    pair.backend_ifindex = policy::member(&frontend, &flow.key.src, 0)?;
    Some(())
}

/// Whether the egress flow in `pair.request` could still exist: `FORWARD`, or why not.
#[inline(always)]
pub fn review<A: Address>(pair: &mut Pair<A>) -> Verdict {
    let had = pair.request.flow.to;
    let (tcp, object) = (pair.request.tcp(), pair.request.flow.object);
    let verdict = plan(pair, tcp, object.into());
    let moved = pair.request.flow.to.src.difference(&had.src) != 0;
    pair.request.flow.to = had;
    if verdict == Verdict::PASS || moved {
        Verdict::drop(Reason::NoFlow)
    } else {
        verdict
    }
}

/// Whether the far end has already opened a UDP flow to this pod on the very ports. The pod's packet
/// then needs none of its own: it can leave from the mapped port, and that flow brings the answers.
#[inline(always)]
pub fn is_answered_already<A: Address>(packet: &mut Packet<A>) -> bool {
    if packet.source_port != SourcePort::MAPPED || packet.protocol == TCP {
        return false;
    }
    packet.pair.reply.flow.key = packet.to.reversed();
    let inbound = Slot::<A>::at(table::locate(&mut packet.pair.reply.flow.key, 0));
    inbound.is_some_and(|slot| {
        !slot.state().has(flag::REPLY) && slot.to().dst.difference(&packet.tuple.src) == 0
    })
}
