//! The complete path: every packet that XDP leaves, and all of them where XDP does not run.

pub mod answer;
mod forward;
pub mod fragment;
mod headers;
mod icmp;
mod mss;
mod split;
pub mod workspace;

use aya_ebpf::bindings::{TC_ACT_SHOT, TC_ACT_UNSPEC};
use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::counters::Reason;
use smartnat_common::lifecycle::SYN;
use smartnat_common::node::Settings;
use smartnat_common::policy::NODE_OBJECT;

use self::headers::kind;
use crate::flows::{self, established};
use crate::kernel::function::separate;
use crate::kernel::maps;
use crate::kernel::skb::Skb;
use crate::packet::Packet;
use crate::parse::{ETHER_IPV4, ETHER_IPV6, Wire};
use crate::route;
use crate::verdict::{self, Verdict};
use crate::witness;

/// Goes on to the next program on the hook, and then to the stack.
const NEXT: u32 = TC_ACT_UNSPEC.cast_unsigned();
/// Frees the packet.
const DISCARD: u32 = TC_ACT_SHOT.cast_unsigned();

const PACKET_OTHERHOST: u32 = 3;
const ETHER_VLAN: u16 = 0x8100_u16.to_be();
const ETHER_QINQ: u16 = 0x88a8_u16.to_be();
const VLAN_ID: u32 = 0xfff;
const MAX_PRIORITY_TAGS: u32 = 4;

/// `network` is where the IP header starts on this kind of device.
#[inline(always)]
pub fn run(skb: Skb, network: u32) -> i32 {
    // On a bridge's port, a frame for the bridge is marked as another host's.
    let is_for_us = || {
        skb.words(0)
            .is_some_and(|macs| route::is_addressed_to(skb.ifindex(), macs))
    };
    if skb.pkt_type() == PACKET_OTHERHOST && !is_for_us() {
        return NEXT.cast_signed();
    }
    if skb.vlan_present() != 0
        && let Some(action) = look_past_tags(skb)
    {
        return action.cast_signed();
    }
    let action = match skb.protocol() as u16 {
        ETHER_IPV4 => handle::<Ip4>(skb, network),
        ETHER_IPV6 => handle::<Ip6>(skb, network),
        _ => None,
    };
    action.unwrap_or(NEXT).cast_signed()
}

/// A frame of a VLAN is judged on that VLAN's device. But the stack takes one with only priority
/// tags (VLAN 0) as untagged, however many it has, so this hook must do the same.
#[inline(always)]
fn look_past_tags(skb: Skb) -> Option<u32> {
    for _ in 0..MAX_PRIORITY_TAGS {
        if skb.vlan_tci() & VLAN_ID != 0 {
            return Some(NEXT);
        }
        if !matches!(skb.protocol() as u16, ETHER_VLAN | ETHER_QINQ) {
            return None;
        }
        if skb.pop_vlan().is_none() {
            break;
        }
    }
    if let Some(counters) = maps::counters(NODE_OBJECT) {
        counters.dropped.malformed += 1;
    }
    Some(DISCARD)
}

#[inline(always)]
fn handle<A: Address>(skb: Skb, network: u32) -> Option<u32> {
    let (packet, settings) = (maps::packet::<A>()?, maps::settings()?);
    let macs = if network == 0 { [0; 3] } else { skb.words(0)? };
    packet.begin(settings, skb.ifindex(), macs);
    packet.layout.network = network;

    let kind = headers::read(skb, packet);
    let mut verdict = match kind {
        kind::WHOLE => Verdict::AGAIN,
        kind::FRAGMENT => fragment::identify(skb, packet),
        kind::ICMP => icmp::identify(skb, packet),
        // The host might make more of it than this program can, and deliver it.
        kind::OPAQUE => {
            packet.tuple.set_wire_ports(0);
            maps::holder(&packet.tuple.dst).map(|_| Verdict::drop(Reason::Malformed))?
        }
        _ => return None,
    };
    if verdict == Verdict::PASS {
        return None;
    }
    if verdict == Verdict::AGAIN {
        verdict = judge(skb, packet, settings);
    }
    Some(match kind {
        kind::FRAGMENT => fragment::finish(skb, packet, verdict.into()),
        kind::ICMP => icmp::finish(skb, packet, verdict.into()),
        _ => finish(skb, packet, verdict.into()),
    })
}

/// The verdict on a parsed packet, with its rewrite and next hop if it is `FORWARD`.
#[inline(always)]
fn judge<A: Address>(skb: Skb, packet: &mut Packet<A>, settings: &Settings) -> Verdict {
    let mut verdict = Verdict::AGAIN;
    if !(packet.malformed || packet.related) && packet.ttl > 1 {
        verdict = established::follow(packet, settings);
    }
    if verdict != Verdict::FORWARD {
        verdict = flows::decide(packet, verdict.into());
        witness::decided(skb, packet);
    }
    if verdict == Verdict::FORWARD && packet.needs_route {
        verdict = route::resolve(skb.context(), packet, false);
    }
    verdict
}

separate! {
    /// Turns the verdict on a TCP or UDP packet into an action and a count.
    [sn_finish4, sn_finish6]
    fn finish<A>([skb], packet: &mut Packet<A>, verdict: u32) -> u32 {
        let verdict = Verdict::from(verdict);
        if verdict != Verdict::FORWARD {
            return decline(skb, packet, verdict.into());
        }
        if forward::segment_length(skb, packet) > packet.mtu.into() {
            let splits = !A::V6 && packet.layout.may_split && packet.segments == 1;
            if splits && split::split(skb, packet) != 0 {
                return DISCARD;
            }
            return decline(skb, packet, Verdict::refuse(Reason::TooBig).into());
        }
        if packet.segment.has(SYN) && packet.layout.fragment_id_at == 0 {
            mss::clamp(skb, packet);
        }
        match forward::translate(skb, packet) {
            Some(()) => forward::send(skb, packet),
            None => decline(skb, packet, Verdict::drop(Reason::Malformed).into()),
        }
    }
}

separate! {
    /// Acts on any verdict but `FORWARD`.
    [sn_decline4, sn_decline6]
    fn decline<A>([skb], packet: &mut Packet<A>, verdict: u32) -> u32 {
        let verdict = Verdict::from(verdict);
        if !verdict.is_drop() {
            return NEXT;
        }
        verdict::count_drop(skb, packet, verdict);
        // No error answers an error, or a fragment but the first (RFC 1122).
        if verdict.wants_answer() && !packet.related {
            return answer::answer(skb, packet, verdict.into());
        }
        DISCARD
    }
}

const fn icmp_protocol<A: Address>() -> u8 {
    if A::V6 { 58 } else { 1 }
}
