//! Sends the peers' liveness probes back, so that they can tell a node without an agent from a
//! dead one.

use bytemuck::cast;
use smartnat_common::address::Address;
use smartnat_common::decision::lookup::Lookup;
use smartnat_common::floating::{PROBE_LEN, PROBE_REPLY, PROBE_REQUEST};
use smartnat_common::scratch::Packet;
use smartnat_common::{UDP, checksum};

use super::action::{DISCARD, NEXT};
use super::turn;
use crate::header::{self, UDP_LEN};
use crate::kernel::function::global_fn;
use crate::kernel::maps::{self, Maps};
use crate::kernel::skb::Skb;
use crate::parse;

const TTL: u32 = 64;

/// Takes a whole TCP or UDP packet, and returns `NEXT` unless it is to be reflected.
#[inline(always)]
pub fn reflect<A: Address>(skb: Skb, packet: &mut Packet<A>) -> u32 {
    let length = header::ip_len::<A>() + UDP_LEN + PROBE_LEN as u32;
    if packet.protocol == UDP && packet.length == length {
        probe(skb, packet)
    } else {
        NEXT
    }
}

global_fn!(
    #[symbols(sn_probe4, sn_probe6)]
    fn probe<A: Address>(skb: Skb, packet: &mut Packet<A>) -> u32 {
        let request = u64::from_ne_bytes(PROBE_REQUEST);
        // A probe that this node only routes is not its to answer.
        let is_probe = skb.load(packet.layout.transport + UDP_LEN) == Some(request)
            && turn::is_plain(packet)
            && maps::peer_port(&packet.tuple.src) == Some(packet.tuple.dst_port.into())
            && Maps.held_ifindex(&packet.tuple.dst.widen()).is_some();
        if !is_probe {
            return NEXT;
        }
        match write_reply(skb, packet) {
            Some(()) => turn::send_back(skb, packet, TTL),
            None => DISCARD,
        }
    }
);

#[inline(always)]
fn write_reply<A: Address>(skb: Skb, packet: &Packet<A>) -> Option<()> {
    let at = packet.layout.transport;
    let (old, new): ([u32; 2], [u32; 2]) = (cast(PROBE_REQUEST), cast(PROBE_REPLY));
    skb.store(at, &packet.tuple.reversed().wire_ports())?;
    skb.store(at + UDP_LEN, &new)?;
    let change = checksum::change(parse::sum(&old), parse::sum(&new));
    skb.update_checksum(at + header::checksum_at(UDP), change, false, true)
}
