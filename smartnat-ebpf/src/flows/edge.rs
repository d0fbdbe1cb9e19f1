//! The ports of the edge. Each packet is judged on its own, since they have no flows.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::decision::frontend;
use smartnat_common::floating::Floating;
use smartnat_common::scratch::Packet;

use crate::kernel::function::global_fn;
use crate::kernel::maps::{self, Maps};
use crate::verdict::Verdict;

global_fn!(
    /// The verdict on a packet whose source is admitted.
    ///
    /// Only the owner of a floating address takes its connections. A standby routes those of its own
    /// pods and processes there, and must not send back to the network what came from it.
    #[symbols(sn_hand_off4, sn_hand_off6)]
    pub fn hand_off<A: Address>(packet: &mut Packet<A>) -> Verdict {
        let is_astray = maps::floating(&packet.tuple.dst).is_some_and(|entry| {
            entry.has(Floating::SERVED) && !entry.is_announced() && entry.ifindex == packet.ingress
        });
        if is_astray {
            Verdict::drop(Reason::NoRoute)
        } else {
            Verdict::EDGE
        }
    }
);

global_fn!(
    /// The verdict on an ICMP error that quotes no flow. The edge needs those about its connections
    /// to learn the path's MTU.
    #[symbols(sn_edge_error4, sn_edge_error6)]
    pub fn judge_error<A: Address>(packet: &mut Packet<A>) -> Verdict {
        let Some(found) = frontend::of_edge(Maps, &packet.tuple, packet.tcp()) else {
            return Verdict::PASS;
        };
        packet.object = found.object;
        match frontend::drop_reason(Maps, &found, &packet.tuple.src) {
            Some(reason) => Verdict::drop(reason),
            None => hand_off(packet),
        }
    }
);

global_fn!(
    /// Whether the packet is from a port of the edge.
    #[symbols(sn_edge_reply4, sn_edge_reply6)]
    pub fn is_reply<A: Address>(packet: &mut Packet<A>) -> bool {
        frontend::of_edge(Maps, &packet.tuple.reversed(), packet.tcp()).is_some()
    }
);
