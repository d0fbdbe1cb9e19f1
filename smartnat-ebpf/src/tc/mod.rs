//! The complete path: every packet that XDP leaves, and all of them where XDP does not run.

mod action;
mod bfd;
mod budget;
mod edge;
mod finish;
mod forward;
mod fragment;
mod headers;
mod icmp;
mod mss;
mod reflect;
mod reject;
mod responder;
mod split;
mod tunnel;
mod turn;
mod unclaimed;
pub mod worker;

use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::node::Settings;
use smartnat_common::policy::NODE_OBJECT;
use smartnat_common::scratch::Packet;

use self::action::{DISCARD, NEXT, TO_EDGE};
use self::headers::kind;
use crate::flows::{self, established};
use crate::header::{ETHER_ARP, ETHER_IPV4, ETHER_IPV6, ETHER_QINQ, ETHER_VLAN};
use crate::kernel::maps;
use crate::kernel::skb::Skb;
use crate::kernel::wire::Wire;
use crate::verdict::Verdict;
use crate::{packet, route, trace};

const PACKET_OTHERHOST: u32 = 3;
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
        ETHER_ARP if network != 0 => Some(responder::arp(skb)),
        _ => None,
    };
    action.unwrap_or(NEXT).cast_signed()
}

/// A frame of a VLAN is handled on that VLAN's device. But the stack takes one with only priority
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
    packet::begin(packet, settings, skb.ifindex(), macs);
    packet.layout.network = network;

    let kind = headers::read(skb, packet);
    match translate(skb, packet, settings, kind) {
        None | Some(NEXT) if kind != kind::IGNORED => {
            Some(unclaimed::handle(skb, packet, kind, network))
        }
        Some(TO_EDGE) => Some(edge::deliver(skb, packet)),
        action => action,
    }
}

#[inline(always)]
fn translate<A: Address>(
    skb: Skb,
    packet: &mut Packet<A>,
    settings: &Settings,
    kind: u32,
) -> Option<u32> {
    let mut verdict = match kind {
        kind::WHOLE => Verdict::AGAIN,
        kind::FRAGMENT => fragment::identify(skb, packet),
        kind::ICMP => icmp::identify(skb, packet),
        kind::OPAQUE => unclaimed::judge_opaque(packet),
        _ => return None,
    };
    if verdict == Verdict::PASS {
        return None;
    }
    if verdict == Verdict::AGAIN {
        verdict = classify(skb, packet, settings);
    }
    Some(match kind {
        kind::FRAGMENT => fragment::finish(skb, packet, verdict),
        kind::ICMP => icmp::finish(skb, packet, verdict),
        _ => finish::finish(skb, packet, verdict),
    })
}

/// The verdict on a parsed packet, with its rewrite and next hop if it is `FORWARD`.
#[inline(always)]
fn classify<A: Address>(skb: Skb, packet: &mut Packet<A>, settings: &Settings) -> Verdict {
    let mut verdict = Verdict::AGAIN;
    if !(packet.malformed || packet.related) && packet.ttl > 1 {
        verdict = established::follow(packet, settings);
    }
    if verdict != Verdict::FORWARD {
        verdict = flows::decide(packet, verdict);
        trace::decided(skb, packet);
    }
    if verdict == Verdict::FORWARD && packet.needs_route {
        verdict = route::resolve(skb.context(), packet, false);
    }
    verdict
}
