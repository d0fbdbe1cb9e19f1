//! The packets that no flow and no frontend takes: most go on to the host.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::decision::lookup::Lookup;
use smartnat_common::node::Settings;
use smartnat_common::scratch::Packet;

use super::action::NEXT;
use super::headers::kind;
use super::{bfd, finish, reflect, responder, tunnel};
use crate::flows::unmapped;
use crate::kernel::function::global_fn;
use crate::kernel::maps::{self, Maps};
use crate::kernel::skb::Skb;
use crate::return_path;
use crate::verdict::Verdict;

/// `network` is a constant, so the responder is not in the program for devices without Ethernet.
#[inline(always)]
pub fn handle<A: Address>(skb: Skb, packet: &mut Packet<A>, kind: u32, network: u32) -> u32 {
    let uses_floating = || Maps.uses(Settings::FLOATING);
    let action = match kind {
        kind::WHOLE if bfd::is_control(packet) => bfd::answer(skb, packet),
        kind::WHOLE if return_path::has_tunnel_port(packet) => tunnel::take_reply(skb, packet),
        kind::WHOLE => reflect::reflect(skb, packet),
        kind::ICMP if network != 0 && uses_floating() => responder::icmp(skb, packet),
        _ => NEXT,
    };
    if action != NEXT || !uses_floating() {
        return action;
    }
    drop_unmapped(skb, packet, kind == kind::WHOLE)
}

global_fn!(
    /// Drops a packet whose headers hide their end, if it is for this node. The host might parse it
    /// further, and bypass the policy.
    #[symbols(sn_opaque4, sn_opaque6)]
    pub fn judge_opaque<A: Address>(packet: &mut Packet<A>) -> Verdict {
        packet.tuple.set_wire_ports(0);
        match maps::local_ifindex(&packet.tuple.dst) {
            Some(_) => Verdict::drop(Reason::Malformed),
            None => Verdict::PASS,
        }
    }
);

global_fn!(
    #[symbols(sn_unmapped4, sn_unmapped6)]
    fn drop_unmapped<A: Address>(skb: Skb, packet: &mut Packet<A>, has_ports: bool) -> u32 {
        if !has_ports {
            packet.tuple.set_wire_ports(0);
        }
        let verdict = unmapped::judge(packet);
        finish::drop_or_pass(skb, packet, verdict)
    }
);
