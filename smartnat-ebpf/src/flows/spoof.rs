//! Keeps others from sending packets in a pod's name.

use smartnat_common::address::Address;
use smartnat_common::node::Device;
use smartnat_common::scratch::Packet;

use crate::kernel::maps;
use crate::overlay;

/// Whether the packet came in on the interface that routes to its flow's pod. An ICMP error may
/// also come over loopback, which is how the node's own stack reports a pod that it cannot reach.
#[inline(always)]
pub fn comes_from_pod<A: Address>(packet: &mut Packet<A>) -> bool {
    let Some(actual) = maps::device_of(packet.ingress) else {
        return false;
    };
    (packet.related && actual.flags & Device::LOOPBACK != 0)
        || maps::device_of(packet.pair.backend_ifindex)
            .is_some_and(|route| route.group == actual.group)
        || overlay::goes_by(packet, actual.group)
}
