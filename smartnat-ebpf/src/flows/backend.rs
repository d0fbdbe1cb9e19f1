//! Picks a new flow's pod.

use core::time::Duration;

use smartnat_common::address::Address;
use smartnat_common::policy::{Affinity, Backend, BackendKey, ClientKey, Frontend};
use smartnat_common::{clock, hash};

use super::recall;
use crate::kernel::function::separate;
use crate::kernel::maps;
use crate::packet::{Packet, SourcePort};

/// Kubernetes' default for `sessionAffinity: ClientIP`.
const AFFINITY: u32 = clock::ticks(Duration::from_secs(3 * 3600));
/// How many of a set's pods are searched for the one that a client has had.
const SEARCHED: u32 = 1024;

#[inline(always)]
pub fn client_key<A: Address>(packet: &Packet<A>) -> ClientKey {
    ClientKey {
        address: packet.tuple.src.widen(),
        object: packet.object.into(),
    }
}

/// Fills `packet.to`, but for a source port that is to be drawn, and `packet.toward`.
#[inline(always)]
pub fn choose<A: Address>(packet: &mut Packet<A>) -> Option<()> {
    let frontend = &packet.frontend;
    if frontend.active == 0 {
        return None;
    }
    let index = if frontend.has(Frontend::AFFINITY) {
        keep_to_one(packet, frontend.backends, frontend.active)
    } else {
        hash::scale(
            hash::client(&packet.tuple.src, packet.tuple.src_port),
            frontend.active,
        )
    };
    let (frontend, backend) = (&packet.frontend, recall::backend(packet, index)?);
    packet.to.dst = A::narrow(&backend.address);
    packet.to.dst_port = backend
        .port
        .wrapping_add(frontend.offset(packet.tuple.dst_port));
    // A pod would not send an answer to its own address through the node.
    if frontend.has(Frontend::PRESERVE_CLIENT) && packet.tuple.src.difference(&packet.to.dst) != 0 {
        packet.to.src = packet.tuple.src;
        packet.to.src_port = packet.tuple.src_port;
        packet.source_port = SourcePort::FIXED;
    } else {
        packet.to.src = A::narrow(&backend.source);
        packet.source_port = SourcePort::DRAWN;
    }
    packet.toward = backend.ifindex;
    Some(())
}

#[inline(always)]
pub fn at(set: u32, index: u32) -> Option<Backend> {
    maps::backend(&BackendKey { set, index })
}

separate! {
    /// The index of the pod that this client has had, on any port of the object, or of a new one.
    [sn_affinity4, sn_affinity6]
    fn keep_to_one<A>(packet: &mut Packet<A>, set: u32, active: u32) -> u32 {
        let key = client_key(packet);
        let mut index = active;
        if let Some(known) = maps::affinity(&key).filter(|known| clock::remaining(known.expires, packet.now) >= 0) {
            packet.to.dst = A::narrow(&known.pod);
            index = if is_at(packet, set, known.index) != 0 { known.index } else { find(packet, set, active) };
        }
        if index >= active {
            index = hash::scale(hash::client(&packet.tuple.src, 0), active);
        }
        if let Some(backend) = at(set, index) {
            let expires = packet.now.wrapping_add(AFFINITY);
            maps::set_affinity(&key, &Affinity { pod: backend.address, index, expires });
        }
        index
    }
}

separate! {
    /// The index of the pod `packet.to.dst`, or `active`.
    [sn_find_pod4, sn_find_pod6]
    fn find<A>(packet: &mut Packet<A>, set: u32, active: u32) -> u32 {
        packet.cursor = 0;
        for _ in 0..SEARCHED {
            if packet.cursor >= active {
                break;
            }
            if is_at(packet, set, packet.cursor) != 0 {
                return packet.cursor;
            }
            packet.cursor += 1;
        }
        active
    }
}

separate! {
    [sn_is_pod4, sn_is_pod6]
    fn is_at<A>(packet: &mut Packet<A>, set: u32, index: u32) -> u32 {
        at(set, index).is_some_and(|pod| A::narrow(&pod.address).difference(&packet.to.dst) == 0).into()
    }
}
