//! Picks a new flow's pod, with or without session affinity.

use core::hint::black_box;
use core::time::Duration;

use smartnat_common::address::Address;
use smartnat_common::clock;
use smartnat_common::decision::backend::{self, AFFINITY_SEARCH};
use smartnat_common::node::Device;
use smartnat_common::policy::{Affinity, Backend, Frontend};
use smartnat_common::scratch::{Packet, SourcePort};

use super::{cache, choice};
use crate::kernel::function::global_fn;
use crate::kernel::maps::{self, Maps};
use crate::{overlay, return_path};

/// Kubernetes' default for `sessionAffinity: ClientIP`.
const AFFINITY_TIMEOUT: u32 = clock::ticks(Duration::from_secs(3 * 3600));

/// The search for a client's pod goes in batches, so that the verifier checks only one.
const BATCH: u32 = 32;
const NOT_FOUND: u32 = u32::MAX;
const _: () = assert!(AFFINITY_SEARCH / BATCH < 64);

#[inline(always)]
fn affinity_deadline<A: Address>(packet: &Packet<A>) -> u32 {
    let timeout = match maps::object(packet.object).map(|object| object.affinity_timeout) {
        None | Some(0) => AFFINITY_TIMEOUT,
        Some(timeout) => timeout,
    };
    packet.now.wrapping_add(timeout)
}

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
    if backend::preserves_client(frontend, &packet.tuple.src, &packet.to.dst)
        && !return_path::needs_source_nat(packet)
    {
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
            let after = last.index.wrapping_add(1);
            index = if find_pod_in(packet, set, last.index, after) == last.index {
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
                expires: affinity_deadline(packet),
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
        // The compiler would unroll a loop of known length. The remainder bounds it for the verifier.
        for batch in 0..black_box(AFFINITY_SEARCH / BATCH) % 64 {
            let index = find_pod_in(packet, set, batch * BATCH, active);
            if index != NOT_FOUND {
                return index;
            }
        }
        active
    }
);

global_fn!(
    /// Looks for the pod `packet.to.dst` at [`BATCH`] indexes from `first` on. Returns its index, or
    /// `end` on reaching that, or else [`NOT_FOUND`].
    #[symbols(sn_find_pod_in4, sn_find_pod_in6)]
    fn find_pod_in<A: Address>(packet: &mut Packet<A>, set: u32, first: u32, end: u32) -> u32 {
        for step in 0..BATCH {
            let index = first.wrapping_add(step);
            let is_it = |pod: Backend| A::narrow(&pod.address).difference(&packet.to.dst) == 0;
            if index == end || backend::at(Maps, set, index).is_some_and(is_it) {
                return index;
            }
        }
        NOT_FOUND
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
                expires: affinity_deadline(packet),
            };
            maps::set_affinity(&key, &affinity);
        }
    }
);
