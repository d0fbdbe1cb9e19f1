//! Answers ARP, neighbour discovery and ping for floating addresses, on Ethernet.

mod arp;
mod link;
mod ndp;
mod ping;

use smartnat_common::address::Address;
use smartnat_common::scratch::Packet;

pub use self::arp::arp;
use super::action::NEXT;
use crate::kernel::skb::Skb;

/// Takes a whole ICMP message, and returns `NEXT` unless it is a question to a floating address.
#[inline(always)]
pub fn icmp<A: Address>(skb: Skb, packet: &mut Packet<A>) -> u32 {
    let action = if A::V6 { ndp::ndp(skb, packet) } else { NEXT };
    if action == NEXT {
        ping::ping(skb, packet)
    } else {
        action
    }
}
