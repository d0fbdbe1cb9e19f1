//! Picks a new flow's pod, with or without session affinity.

use core::time::Duration;

use smartnat_common::address::Address;
use smartnat_common::clock;
use smartnat_common::decision::backend::{self, AFFINITY_SEARCH};
use smartnat_common::node::Device;
use smartnat_common::policy::{Affinity, Frontend};
use smartnat_common::scratch::{Packet, SourcePort};

use super::{cache, choice};
use crate::kernel::function::global_fn;
use crate::kernel::maps::{self, Maps};
use crate::overlay;

/// Kubernetes' default for `sessionAffinity: ClientIP`.
const AFFINITY_TIMEOUT: u32 = clock::ticks(Duration::from_secs(3 * 3600));

/// Sets `packet.route_ifindex` and `packet.to`, except for a source port that is to be random.
#[inline(always)]
pub fn choose<A: Address>(packet: &mut Packet<A>) -> Option<()> {
    let frontend = &packet.frontend;
    if frontend.active == 0 {
        return None;
    }
    let mut index = 0;
    if frontend.active > 1 {
        let client = backend::client_hash(frontend, &packet.tuple);
        index = choice::pick(frontend.backends, frontend.active, client, packet.now);
    }
    if frontend.has(Frontend::AFFINITY) {
        index = by_affinity(packet, frontend.backends, frontend.active, index);
    }
    let (frontend, pod) = (&packet.frontend, cache::backend(packet, index)?);
    packet.to.dst = A::narrow(&pod.address);
    packet.to.dst_port = frontend.translate_port(packet.tuple.dst_port, pod.port);
    if backend::preserves_client(frontend, &packet.tuple.src, &packet.to.dst) {
        packet.to.src = packet.tuple.src;
        packet.to.src_port = packet.tuple.src_port;
        packet.source_port = SourcePort::FIXED;
    } else {
        // The host would send its replies to a floating address out on the link, past every hook.
        packet.has_floating_source = packet.has_floating_source
            && !is_on_host(pod.ifindex)
            && !overlay::needs_own_source(packet);
        packet.to.src = if packet.has_floating_source {
            packet.floating_source
        } else {
            A::narrow(&pod.source)
        };
        packet.source_port = SourcePort::RANDOM;
    }
    packet.route_ifindex = pod.ifindex;
    Some(())
}

#[inline(always)]
fn is_on_host(pod_ifindex: u32) -> bool {
    maps::device_of(pod_ifindex).is_some_and(|device| device.flags & Device::LOOPBACK != 0)
}

global_fn!(
    /// The index of the pod that this client last used on any port of the object, or else `picked`.
    #[symbols(sn_affinity4, sn_affinity6)]
    fn by_affinity<A: Address>(packet: &mut Packet<A>, set: u32, active: u32, picked: u32) -> u32 {
        let key = packet.client_key();
        let mut index = active;
        if let Some(last) = maps::affinity(&key)
            && clock::remaining(last.expires, packet.now) >= 0
        {
            packet.to.dst = A::narrow(&last.pod);
            index = if is_pod_at(packet, set, last.index) {
                last.index
            } else {
                find_pod(packet, set, active)
            };
        }
        if index >= active {
            index = picked;
        }
        if let Some(pod) = backend::at(Maps, set, index) {
            let affinity = Affinity {
                pod: pod.address,
                index,
                expires: packet.now.wrapping_add(AFFINITY_TIMEOUT),
            };
            maps::set_affinity(&key, &affinity);
        }
        index
    }
);

global_fn!(
    /// The index of the pod `packet.to.dst`, or `active`.
    #[symbols(sn_find_pod4, sn_find_pod6)]
    fn find_pod<A: Address>(packet: &mut Packet<A>, set: u32, active: u32) -> u32 {
        packet.cursor = 0;
        for _ in 0..AFFINITY_SEARCH {
            if packet.cursor >= active {
                break;
            }
            if is_pod_at(packet, set, packet.cursor) {
                return packet.cursor;
            }
            packet.cursor += 1;
        }
        active
    }
);

global_fn!(
    /// Whether the pod at this index is `packet.to.dst`.
    #[symbols(sn_is_pod4, sn_is_pod6)]
    fn is_pod_at<A: Address>(packet: &mut Packet<A>, set: u32, index: u32) -> bool {
        backend::at(Maps, set, index)
            .is_some_and(|pod| A::narrow(&pod.address).difference(&packet.to.dst) == 0)
    }
);

global_fn!(
    /// Ties a replica's client to its pod, `packet.to.dst`. Only a new flow replaces another tie.
    #[symbols(sn_adopt_pod4, sn_adopt_pod6)]
    pub fn adopt_affinity<A: Address>(packet: &mut Packet<A>, is_new: bool) {
        let key = packet.client_key();
        if is_new || maps::affinity(&key).is_none() {
            let affinity = Affinity {
                pod: packet.to.dst.widen(),
                index: 0,
                expires: packet.now.wrapping_add(AFFINITY_TIMEOUT),
            };
            maps::set_affinity(&key, &affinity);
        }
    }
);
