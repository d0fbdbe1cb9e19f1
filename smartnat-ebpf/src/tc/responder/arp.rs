//! ARP (RFC 826), with the probes and announcements of RFC 5227.

use bytemuck::{Pod, Zeroable, cast};
use smartnat_common::address::{Address, Ip4};
use smartnat_common::decision::lookup::Lookup;
use smartnat_common::node::Settings;

use super::link::{self, Answer, Mac};
use crate::header::{ETHER_IPV4, ETHERNET_LEN};
use crate::kernel::maps::Maps;
use crate::kernel::skb::Skb;
use crate::tc::action::{DISCARD, NEXT};

const REQUEST: u16 = 1_u16.to_be();
const REPLY: u16 = 2_u16.to_be();
/// Of a MAC and of an IPv4 address.
const LENGTHS: u16 = u16::from_ne_bytes([6, 4]);

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Message {
    hardware: u16,
    protocol: u16,
    lengths: u16,
    operation: u16,
    sender_mac: Mac,
    sender: [u16; 2],
    target_mac: Mac,
    target: [u16; 2],
}

/// Never inlined, which keeps its stack out of the program's first frame.
#[inline(never)]
pub fn arp(skb: Skb) -> u32 {
    if !Maps.uses(Settings::FLOATING) {
        return NEXT;
    }
    let Some(mut message) = skb.load::<Message>(ETHERNET_LEN) else {
        return NEXT;
    };
    let is_known = matches!(message.operation, REQUEST | REPLY);
    if !is_known || message.protocol != ETHER_IPV4 || message.lengths != LENGTHS {
        return NEXT;
    }
    let (sender, target): (Ip4, Ip4) = (cast(message.sender), cast(message.target));
    let asker = message.sender_mac;
    link::note_claim(skb, &sender, asker);
    // An announcement is a request for its own sender.
    if message.operation != REQUEST || sender.difference(&target) == 0 {
        return NEXT;
    }
    match link::answer(skb, &target, asker) {
        Answer::LeaveToHost => NEXT,
        Answer::KeepSilent => DISCARD,
        Answer::Give(own) => {
            message.operation = REPLY;
            (message.sender_mac, message.sender) = (own, cast(target));
            (message.target_mac, message.target) = (asker, cast(sender));
            let stored = skb.store(ETHERNET_LEN, &message);
            (stored.and_then(|()| link::send(skb, own, asker))).unwrap_or(DISCARD)
        }
    }
}
