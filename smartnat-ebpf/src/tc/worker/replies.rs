//! Egress on a worker: turns the replies of remembered flows toward their NAT node.

use bytemuck::cast;
use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::lifecycle::SYN;
use smartnat_common::return_path::token;
use smartnat_common::scratch::Packet;

use super::super::action::{CONSUME, DISCARD, NEXT};
use super::super::headers::kind;
use super::super::{forward, icmp, mss, reject, split, tunnel};
use super::{PIECE, TURNED, count, flows, read};
use crate::kernel::function::global_fn;
use crate::kernel::return_maps::{self, Use};
use crate::kernel::skb::Skb;
use crate::kernel::{fib, helpers};
use crate::parse;
use crate::verdict::Verdict;

#[inline(always)]
pub fn handle<A: Address>(skb: Skb, purpose: Use) -> Option<u32> {
    let packet = return_maps::scratch::<A>(purpose)?;
    packet.related = false;
    let has_flow = match read(skb, packet)? {
        kind::WHOLE | kind::FRAGMENT => true,
        kind::ICMP => icmp::identify(skb, packet) == Verdict::AGAIN,
        _ => false,
    };
    (has_flow && flows::must_turn(packet)).then_some(())?;
    if packet.gateway.mtu != 0 {
        return Some(through_tunnel(skb, packet));
    }
    count(|it| &mut it.replies_direct);
    skb.set_tc_index(TURNED);
    // That NAT node has only just been heard from. This spares most replies a second pass of egress.
    if !packet.via_kernel && packet.route_ifindex == packet.ingress {
        skb.store(0, &packet.hop.mac)?;
        return Some(NEXT);
    }
    packet.gateway.family = fib::family::<A>().into();
    Some(fib::redirect_to(packet.route_ifindex, &packet.gateway).cast_unsigned())
}

global_fn!(
    #[symbols(sn_reply_out4, sn_reply_out6)]
    fn through_tunnel<A: Address>(skb: Skb, packet: &mut Packet<A>) -> u32 {
        packet.mtu = packet.gateway.mtu;
        if forward::segment_length(skb, packet) > packet.mtu.into() {
            let splits = !A::V6 && packet.layout.may_split && packet.segments == 1;
            if splits && !packet.related {
                skb.set_tc_index(PIECE);
                packet.layout.is_leaving = true;
                if split::split(skb, packet) {
                    return CONSUME;
                }
            }
            return refuse(skb, packet);
        }
        if packet.segment.has(SYN) && packet.layout.fragment_id_at == 0 {
            mss::clamp_to(skb, packet, packet.mtu);
        }
        if !tunnel::wrap(skb, packet, token::REPLY) {
            count(|it| &mut it.malformed);
            return DISCARD;
        }
        count(|it| &mut it.replies_tunnel);
        skb.set_tc_index(TURNED);
        helpers::redirect_via_kernel(packet.route_ifindex).cast_unsigned()
    }
);

global_fn!(
    /// Tells the pod the tunnel's MTU, by an ICMP error that seems to come from the client.
    #[symbols(sn_refuse4, sn_refuse6)]
    fn refuse<A: Address>(skb: Skb, packet: &mut Packet<A>) -> u32 {
        count(|it| &mut it.too_big);
        let [next_hop, own]: [[u8; 6]; 2] = cast(packet.macs);
        let is_answered = !packet.related
            && packet.layout.fragment_offset == 0
            && reject::rewrite(skb, packet, Verdict::reject(Reason::TooBig)).is_some()
            && skb.store(0, &parse::macs(own, next_hop)).is_some();
        if !is_answered {
            return DISCARD;
        }
        helpers::redirect_in(packet.ingress).cast_unsigned()
    }
);
