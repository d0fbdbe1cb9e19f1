//! Counts a packet for the edge, and passes it to the host. XDP leaves both to TC.

use smartnat_common::address::Address;
use smartnat_common::scratch::Packet;

use super::action::NEXT;
use crate::kernel::function::global_fn;
use crate::kernel::skb::Skb;
use crate::{trace, verdict};

global_fn!(
    #[symbols(sn_deliver4, sn_deliver6)]
    pub fn deliver<A: Address>(skb: Skb, packet: &mut Packet<A>) -> u32 {
        (packet.is_reply, packet.is_egress) = (false, false);
        let repeated = (packet.segments - 1) * packet.layout.headers;
        verdict::count_forward(packet, packet.length + repeated, false);
        // A trace shows each connection's SYN as a new flow that nothing translates.
        packet.opened = packet.segment.opens();
        packet.to = packet.tuple;
        trace::decided(skb, packet);
        NEXT
    }
);
