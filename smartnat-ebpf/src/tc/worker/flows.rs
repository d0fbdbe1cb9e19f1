//! A worker's memory of the flows that NAT nodes send it.
//!
//! Any request renews its flow's entry, so a lost entry or a failover mends itself. Nothing expires:
//! both tables evict the least recently used.

use core::ops::Range;

use bytemuck::cast;
use smartnat_common::address::Address;
use smartnat_common::clock;
use smartnat_common::flow::Tuple;
use smartnat_common::lifecycle::{FIN, RST, SYN};
use smartnat_common::return_path::{ReturnFlow, ReturnKey};
use smartnat_common::scratch::Packet;

use crate::kernel::function::global_fn;
use crate::kernel::helpers;
use crate::kernel::return_maps::Table::{Brief, Confirmed};
use crate::parse;

#[inline(always)]
fn key_of<A: Address>(request: &Tuple<A>, protocol: u8) -> ReturnKey {
    ReturnKey {
        client: request.src.widen(),
        pod: request.dst.widen(),
        ports: u32::from(request.src_port) << 16 | u32::from(request.dst_port),
        protocol: protocol.into(),
    }
}

global_fn!(
    /// Notes that the request's replies go to `packet.gateway`.
    #[symbols(sn_remember4, sn_remember6)]
    pub fn remember<A: Address>(packet: &mut Packet<A>) {
        let key = key_of(&packet.tuple, packet.protocol);
        let mut new = ReturnFlow {
            returns_to: packet.gateway.address.widen(),
            own: packet.gateway.tunnel_source.widen(),
            ifindex: packet.ingress,
            mac: packet.hop.mac,
            tunnel_mtu: packet.gateway.mtu,
            phase: ReturnFlow::OPENING,
            is_routed: 0,
            heard: now(),
        };
        let (opens, closes) = (packet.segment.has(SYN), packet.segment.has(FIN | RST));
        if closes {
            new.phase = ReturnFlow::CLOSED;
        }
        if let Some(old) = Confirmed.get(&key) {
            let is_same = has_same_way(old, &new);
            new.is_routed = is_still_routed(old, &new);
            if closes {
                Brief.set(&key, &new);
                Confirmed.remove(&key);
            } else if is_same {
                old.heard = new.heard;
            } else {
                Confirmed.set(&key, &new);
            }
            return;
        }
        let Some(old) = Brief.get(&key) else {
            return Brief.set(&key, &new);
        };
        let is_same = has_same_way(old, &new);
        new.is_routed = is_still_routed(old, &new);
        if !opens && !closes {
            new.phase = old.phase;
        }
        if new.phase == ReturnFlow::ANSWERED {
            // The old entry stays until it is evicted, since another CPU may be about to read it.
            Confirmed.set(&key, &new);
        } else if is_same {
            (old.phase, old.heard) = (new.phase, new.heard);
        } else {
            Brief.set(&key, &new);
        }
    }
);

global_fn!(
    /// For a request that no NAT node has sent. Its client now reaches the pod in another way.
    #[symbols(sn_forget4, sn_forget6)]
    pub fn forget<A: Address>(packet: &mut Packet<A>) {
        let key = key_of(&packet.tuple, packet.protocol);
        for table in [Confirmed, Brief] {
            // A lookup takes no lock, and nearly always finds nothing.
            if table.get(&key).is_some() {
                table.remove(&key);
            }
        }
    }
);

global_fn!(
    /// Whether the reply must be turned. If so, it sets `packet.gateway`, `packet.route_ifindex` and `packet.hop.mac`, and
    /// `packet.via_kernel` unless that MAC has only just sent a request.
    #[symbols(sn_must_turn4, sn_must_turn6)]
    pub fn must_turn<A: Address>(packet: &mut Packet<A>) -> bool {
        let mut key = key_of(&packet.tuple.reversed(), packet.protocol);
        let mut is_confirmed = false;
        let found = if packet.layout.fragment_offset != 0 {
            (key.ports, key.protocol) = (packet.layout.fragment_id, ReturnKey::FRAGMENTS);
            Brief.get(&key)
        } else {
            let confirmed = Confirmed.get(&key);
            is_confirmed = confirmed.is_some();
            confirmed.or_else(|| Brief.get(&key))
        };
        let Some(flow) = found else {
            return false;
        };
        packet.gateway.address = A::narrow(&flow.returns_to);
        packet.gateway.tunnel_source = A::narrow(&flow.own);
        packet.gateway.mtu = flow.tunnel_mtu;
        packet.route_ifindex = flow.ifindex;
        packet.hop.mac = flow.mac;
        packet.via_kernel = now().wrapping_sub(flow.heard) > 1;
        let [first, second, _] = parse::macs(flow.mac, [0; 6]);
        if first == packet.macs[0] && second as u16 == packet.macs[1] as u16 {
            flow.is_routed = 1;
        } else if !packet.via_kernel {
            flow.is_routed = 0;
        } else if flow.is_routed != 0 {
            // The route has followed a failover, and the next request will come from there too.
            [flow.mac, _] = cast::<_, [[u8; 6]; 2]>(packet.macs);
        }
        let must_turn = flow.is_routed == 0 || flow.tunnel_mtu != 0;

        if packet.segment.has(RST) {
            flow.phase = ReturnFlow::CLOSED;
            if is_confirmed {
                Brief.set(&key, flow);
                Confirmed.remove(&key);
            }
        } else if packet.layout.fragment_offset == 0 {
            if !is_confirmed && flow.phase == ReturnFlow::OPENING {
                flow.phase = ReturnFlow::ANSWERED;
            }
            if packet.layout.more_fragments {
                (key.ports, key.protocol) = (packet.layout.fragment_id, ReturnKey::FRAGMENTS);
                Brief.set(&key, flow);
            }
        }
        must_turn
    }
);

#[inline(always)]
fn now() -> u32 {
    clock::from_nanos(helpers::nanos())
}

/// Compares the fields before `phase`.
#[inline(always)]
fn has_same_way(old: &ReturnFlow, new: &ReturnFlow) -> bool {
    agree(old, new, 0..11)
}

/// The old entry's `is_routed`, if the fields from `ifindex` to `tunnel_mtu` have not changed.
#[inline(always)]
fn is_still_routed(old: &ReturnFlow, new: &ReturnFlow) -> u16 {
    if agree(old, new, 8..11) {
        old.is_routed
    } else {
        0
    }
}

#[inline(always)]
fn agree(old: &ReturnFlow, new: &ReturnFlow, words: Range<usize>) -> bool {
    let (old, new): ([u32; 13], [u32; 13]) = (cast(*old), cast(*new));
    words.fold(0, |bits, i| bits | (old[i] ^ new[i])) == 0
}
