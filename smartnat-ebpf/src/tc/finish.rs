//! Turns a verdict into a TC action and a count.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::lifecycle::{RST, SYN};
use smartnat_common::scratch::Packet;

use super::action::{DISCARD, NEXT, TO_EDGE};
use super::{budget, forward, mss, reject, split};
use crate::flows::edge;
use crate::kernel::function::global_fn;
use crate::kernel::skb::Skb;
use crate::verdict::{self, Verdict};

const LOOPBACK: u32 = 1;

global_fn!(
    /// Acts on the verdict on a TCP or UDP packet.
    #[symbols(sn_finish4, sn_finish6)]
    pub fn finish<A: Address>(skb: Skb, packet: &mut Packet<A>, verdict: Verdict) -> u32 {
        if verdict != Verdict::FORWARD {
            return drop_or_pass(skb, packet, verdict);
        }
        if forward::segment_length(skb, packet) > packet.mtu.into() {
            let splits = !A::V6 && packet.layout.may_split && packet.segments == 1;
            if splits && split::split(skb, packet) {
                return DISCARD;
            }
            return drop_or_pass(skb, packet, Verdict::reject(Reason::TooBig));
        }
        if packet.segment.has(SYN) && packet.layout.fragment_id_at == 0 {
            mss::clamp(skb, packet);
        }
        match forward::translate(skb, packet) {
            Some(()) => forward::send(skb, packet),
            None => drop_or_pass(skb, packet, Verdict::drop(Reason::Malformed)),
        }
    }
);

global_fn!(
    /// Acts on any verdict but `FORWARD`.
    #[symbols(sn_drop_or_pass4, sn_drop_or_pass6)]
    pub fn drop_or_pass<A: Address>(skb: Skb, packet: &mut Packet<A>, verdict: Verdict) -> u32 {
        if !verdict.is_drop() {
            return if verdict == Verdict::EDGE {
                TO_EDGE
            } else {
                NEXT
            };
        }
        // The node's own connection to a dedicated address may have that address as its source.
        let is_unmapped = verdict == Verdict::drop(Reason::UnmappedPort);
        if is_unmapped && packet.ingress == LOOPBACK && edge::is_reply(packet) {
            return NEXT;
        }
        verdict::count_drop(skb, packet, verdict);
        // Nothing answers an ICMP error, a later fragment (RFC 1122) or a reset.
        let is_silent = packet.related || packet.segment.has(RST);
        if verdict.is_reject() && !is_silent && budget::spend(packet, verdict) {
            return reject::reject(skb, packet, verdict);
        }
        DISCARD
    }
);
