//! Flows that a pod opens. `smartnat_common::decision::egress` says how they are translated.

use smartnat_common::TCP;
use smartnat_common::address::Address;
use smartnat_common::decision::{egress, frontend};
use smartnat_common::flow::flag;
use smartnat_common::scratch::{CtPair, Packet, SourcePort};

use super::{admit, spoof, table};
use crate::kernel::function::global_fn;
use crate::kernel::maps::{self, Maps};
use crate::kernel::slot::Slot;
use crate::verdict::Verdict;

global_fn!(
    /// As [`admit::admit`], for a packet to no frontend. `PASS` leaves it to the host.
    #[symbols(sn_egress4, sn_egress6)]
    pub fn admit<A: Address>(packet: &mut Packet<A>) -> Verdict {
        let opens = packet.protocol != TCP || packet.segment.opens();
        if !opens || packet.malformed || packet.ttl <= 1 {
            return Verdict::PASS;
        }
        let Some(frontend) = frontend::by_source(Maps, &packet.tuple, packet.tcp()) else {
            return Verdict::PASS;
        };
        let Some(object) = maps::object(frontend.object) else {
            return Verdict::PASS;
        };
        packet.cookie = packet.cookie.wrapping_add(object.epoch);
        packet.object = frontend.object;
        packet.is_reply = false;
        packet.is_egress = true;

        packet.pair.original.flow.key = packet.tuple;
        let tcp = packet.tcp();
        let verdict = translate(&mut packet.pair, tcp, frontend.object.into());
        if verdict == Verdict::PASS || !spoof::comes_from_pod(packet) {
            return Verdict::PASS;
        }
        if verdict != Verdict::FORWARD {
            return verdict;
        }
        packet.to = packet.pair.original.flow.to;
        let Some(local_ifindex) = egress::public_ifindex(Maps, &packet.to.src) else {
            return Verdict::PASS;
        };
        packet.route_ifindex = local_ifindex;
        packet.source_port = match packet.to.src_port {
            0 => SourcePort::RANDOM,
            _ => SourcePort::MAPPED,
        };
        admit::prepare_entries(packet, object);
        Verdict::FORWARD
    }
);

/// `PASS` if the key in `pair.original` is no egress flow of this object. Otherwise it sets that
/// entry's `to` and `pair.backend_ifindex`, and returns whether the flow is allowed.
#[inline(always)]
pub fn translate<A: Address>(pair: &mut CtPair<A>, tcp: u32, object: u32) -> Verdict {
    if fill_translation(pair, tcp, object) {
        check_remote(pair, tcp, object)
    } else {
        Verdict::PASS
    }
}

global_fn!(
    #[symbols(sn_egress_nat4, sn_egress_nat6)]
    fn fill_translation<A: Address>(pair: &mut CtPair<A>, tcp: u32, object: u32) -> bool {
        let flow = &mut pair.original.flow;
        egress::translate(Maps, &flow.key, &mut flow.to, tcp, object as u16)
            .map(|ifindex| pair.backend_ifindex = ifindex)
            .is_some()
    }
);

global_fn!(
    #[symbols(sn_egress_check4, sn_egress_check6)]
    fn check_remote<A: Address>(pair: &mut CtPair<A>, tcp: u32, object: u32) -> Verdict {
        egress::drop_reason(Maps, &pair.original.flow.to, tcp, object as u16)
            .map_or(Verdict::FORWARD, Verdict::drop)
    }
);

global_fn!(
    /// Whether the remote end already has a UDP flow to this pod on the same ports. The pod's
    /// packet then needs no flow of its own: it leaves from the mapped port, and replies use that
    /// flow.
    #[symbols(sn_inbound4, sn_inbound6)]
    pub fn has_inbound_flow<A: Address>(packet: &mut Packet<A>) -> bool {
        if packet.protocol == TCP {
            return false;
        }
        packet.pair.reply.flow.key = packet.to.reversed();
        let inbound = Slot::<A>::at(table::locate(&mut packet.pair.reply.flow.key, 0));
        inbound.is_some_and(|slot| {
            !slot.state().has(flag::REPLY) && slot.to().dst.difference(&packet.tuple.src) == 0
        })
    }
);
