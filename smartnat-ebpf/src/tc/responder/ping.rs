//! Echo requests.

use smartnat_common::address::Address;
use smartnat_common::checksum;
use smartnat_common::counters::Reason;
use smartnat_common::scratch::Packet;

use crate::header::{self, ICMP_CHECKSUM_AT, ICMP_LEN};
use crate::kernel::function::global_fn;
use crate::kernel::maps;
use crate::kernel::skb::Skb;
use crate::tc::action::{DISCARD, NEXT};
use crate::tc::{budget, finish, turn};
use crate::verdict::Verdict;

const TTL: u32 = 64;

global_fn!(
    /// The checksum is only updated, so the answer to a damaged request is damaged too.
    #[symbols(sn_ping4, sn_ping6)]
    pub fn ping<A: Address>(skb: Skb, packet: &mut Packet<A>) -> u32 {
        let types = if A::V6 { [128, 129] } else { [8, 0] };
        let [request, reply] = types.map(|kind| u16::from_ne_bytes([kind, 0]));
        let at = packet.layout.transport;
        let is_ours = skb.load(at) == Some(request)
            && packet.length >= header::ip_len::<A>() + ICMP_LEN
            && turn::is_plain(packet)
            && maps::floating(&packet.tuple.dst).is_some_and(|entry| entry.ends_here());
        if !is_ours {
            return NEXT;
        }
        let limited = Verdict::drop(Reason::RateLimited);
        if !budget::spend(packet, limited) {
            packet.tuple.set_wire_ports(0);
            return finish::drop_or_pass(skb, packet, limited);
        }
        let change = checksum::change(request.into(), reply.into());
        let stored = skb.store(at, &reply);
        match stored.and_then(|()| skb.update_checksum(at + ICMP_CHECKSUM_AT, change, false, false))
        {
            Some(()) => turn::send_back(skb, packet, TTL),
            None => DISCARD,
        }
    }
);
