//! Prepares the scratch memory for a new packet, and computes its cookie.

use smartnat_common::address::Address;
use smartnat_common::node::Settings;
use smartnat_common::scratch::Packet;
use smartnat_common::{clock, policy};

use crate::kernel::helpers;

/// The cookie changes every 2^9 ticks (34 s), so that flows follow routes while no agent runs.
const AGE_SHIFT: u32 = 9;
/// That ageing changes only so many of its top bits.
pub const AGE_BITS: u32 = 3;

#[inline(always)]
pub fn begin<A: Address>(
    packet: &mut Packet<A>,
    settings: &Settings,
    ingress: u32,
    macs: [u32; 3],
) {
    packet.malformed = false;
    packet.related = false;
    packet.needs_route = false;
    packet.via_kernel = false;
    packet.segments = 1;
    packet.object = policy::NODE_OBJECT;
    packet.ingress = ingress;
    packet.macs = macs;
    let jiffies = helpers::jiffies();
    if packet.jiffies != jiffies {
        (packet.jiffies, packet.now) = (jiffies, clock::from_nanos(helpers::nanos()));
        packet.may_revalidate = true;
    }

    // The MACs are hashed in, so a packet from another neighbour takes the slow path. The hash is
    // keyed, so that its sender cannot choose MACs that give the same cookie.
    let keyed = |i: usize| u64::from(macs[i].wrapping_add(settings.secret[i]));
    let link = (keyed(0) * keyed(1)) ^ (keyed(2) * u64::from(settings.secret[3]));
    packet.cookie = (settings.epoch)
        .wrapping_add(packet.now >> AGE_SHIFT << (u32::BITS - AGE_BITS))
        .wrapping_add((link >> 24) as u32);
}
