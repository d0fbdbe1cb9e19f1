//! Answers a router's BFD packets, so that its session outlives the agent.

use bytemuck::cast_ref;
use smartnat_common::address::Address;
use smartnat_common::bfd::{
    BfdKey, Control, HOP_LIMIT, MULTIHOP_PORT, Reflection, SINGLE_HOP_PORT,
};
use smartnat_common::scratch::Packet;
use smartnat_common::{UDP, checksum};

use super::action::{DISCARD, NEXT};
use super::turn;
use crate::header::{self, UDP_LEN};
use crate::kernel::function::global_fn;
use crate::kernel::skb::Skb;
use crate::kernel::{helpers, maps};
use crate::parse::{self, joined};

/// Whether a whole TCP or UDP packet looks like a control packet.
#[inline(always)]
pub fn is_control<A: Address>(packet: &Packet<A>) -> bool {
    let port = packet.tuple.dst_port;
    packet.protocol == UDP
        && packet.length == header::ip_len::<A>() + UDP_LEN + u32::from(Control::LENGTH)
        && (port == MULTIHOP_PORT || port == SINGLE_HOP_PORT && packet.ttl == HOP_LIMIT)
}

global_fn!(
    /// Returns `NEXT` for a packet that is the agent's to judge.
    #[symbols(sn_bfd4, sn_bfd6)]
    pub fn answer<A: Address>(skb: Skb, packet: &mut Packet<A>) -> u32 {
        reflect(skb, packet).unwrap_or(NEXT)
    }
);

#[inline(always)]
fn reflect<A: Address>(skb: Skb, packet: &mut Packet<A>) -> Option<u32> {
    let (at, port) = (packet.layout.transport, packet.tuple.dst_port);
    let key = BfdKey {
        router: packet.tuple.src.widen(),
        local: packet.tuple.dst.widen(),
        port: port.into(),
    };
    let session = maps::bfd(&key).filter(|_| turn::is_plain(packet))?;
    let mut control: Control = skb.load(at + UDP_LEN)?;
    let sum = |ports: u32, control: &Control| {
        u64::from(ports) + parse::sum(cast_ref::<_, [u32; 6]>(control))
    };
    let old = sum(packet.tuple.wire_ports(), &control);
    match session.reflect(&mut control, helpers::exact_nanos()) {
        Reflection::Pass => return None,
        Reflection::Drop => return Some(DISCARD),
        Reflection::Answer => {}
    }
    let ports = joined(session.source_port, port);
    let change = checksum::change(old, sum(ports, &control));
    let written = (skb.store(at, &ports))
        .and_then(|()| skb.store(at + UDP_LEN, &control))
        .and_then(|()| skb.update_checksum(at + header::checksum_at(UDP), change, false, true));
    Some(written.map_or(DISCARD, |()| turn::send_back(skb, packet, HOP_LIMIT.into())))
}
