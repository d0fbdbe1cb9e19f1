//! The maps that describe the node itself.

use bytemuck::{Pod, Zeroable};

use crate::address::{Address, Ip6};
use crate::hash::Secret;

pub const MAX_DEVICES: u32 = 4096;
/// Neighbours are told apart by a hash of so many bits.
pub const NEIGHBOUR_BITS: u32 = 12;
pub const MAX_PORT_RANGES: usize = 4;
/// For each family. `sn_snat` holds the IPv4 addresses, then the IPv6 ones.
pub const MAX_SNAT_ADDRESSES: u32 = 64;

pub const MAX_ROUTE_MTUS: u32 = 65_536;

/// The one entry of `sn_settings`. Arrays of two hold IPv4, then IPv6.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Settings {
    /// Rises when a link, a route or a neighbour changes, so that every flow is revalidated.
    pub epoch: u32,
    pub secret: Secret,
    /// Bits 0 and 1: new IPv4 and IPv6 flows go to the table that is being filled by a resize.
    pub resizing: u32,
    pub max_flows: [u32; 2],
    /// The number of objects. Each one's fair share of a table is `max_flows` divided by this.
    pub objects: u32,
    /// Zero: flows leave from the source address of the route to their backend.
    pub snat_addresses: [u32; 2],
    /// How many ports `snat_ranges` holds.
    pub snat_ports: u32,
    pub snat_ranges: [PortRange; MAX_PORT_RANGES],
    /// The features that any object uses. The programs skip the lookups of the others.
    pub features: u32,
    /// The agent's heartbeat: until this tick, the programs rely on it to raise `epoch`.
    pub watched_until: u32,
    pub reserved: [u32; 8],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct PortRange {
    pub first: u16,
    pub count: u16,
}

impl Settings {
    /// `sn_ranges` has entries.
    pub const RANGES: u32 = 1;
    pub const EGRESS: u32 = 1 << 1;
    /// Pods send packets of flows to addresses that are not the node's.
    pub const TRANSIT: u32 = 1 << 2;
    /// An address that source NAT uses has frontends too.
    pub const MAPPED_SOURCES: u32 = 1 << 3;
    /// A pool announces, so `sn_floating` may have entries.
    pub const FLOATING: u32 = 1 << 4;
    /// `sn_bypasses` has entries.
    pub const BYPASSES: u32 = 1 << 7;
    /// The agent has a key for the return path, so `sn_returns` may have entries.
    pub const RETURNS: u32 = 1 << 8;

    /// The source port at `index`, which is below `snat_ports`.
    #[inline(always)]
    pub fn snat_port(&self, mut index: u32) -> u16 {
        for range in &self.snat_ranges {
            if index < u32::from(range.count) {
                return range.first.wrapping_add(index as u16);
            }
            index -= u32::from(range.count);
        }
        self.snat_ranges[0].first
    }
}

/// An interface that packets may leave by.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Device {
    /// Zero when the entry is unused.
    pub ifindex: u32,
    /// Interfaces that share a multipath route share a group, and a reply may come on any of them.
    pub group: u32,
    pub mac: [u8; 6],
    pub mtu: u16,
    pub flags: u32,
}

impl Device {
    /// It runs smartnat's native XDP, so XDP can send on it.
    pub const XDP: u32 = 1;
    /// Its packets have no Ethernet header.
    pub const L3_DEVICE: u32 = 1 << 1;
    pub const LOOPBACK: u32 = 1 << 2;
    /// An IP tunnel, which takes its remote address from the packet's route.
    pub const NEEDS_ROUTE: u32 = 1 << 3;
    /// It needs a reverse path check: pods may be on it, and smartnat runs before the CNI's own.
    pub const CHECKS_SOURCE: u32 = 1 << 4;

    #[inline(always)]
    pub fn mtu_for<A: Address>(&self) -> u16 {
        mtu_for::<A>(self.mtu)
    }
}

/// An MTU may be set below 1280, which is the minimum for IPv6.
#[inline(always)]
pub fn mtu_for<A: Address>(mtu: u16) -> u16 {
    if A::V6 { mtu.max(1280) } else { mtu }
}

/// The data of a key in the `sn_route_mtus` trie: a destination that is reached over an interface.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct RouteKey {
    pub ifindex: u32,
    /// 4 or 6. Without it, an IPv6 default route would match IPv4-mapped addresses.
    pub family: u32,
    pub address: Ip6,
}

impl RouteKey {
    pub const BITS_BEFORE_ADDRESS: u32 = 64;
    pub const ALL_BITS: u32 = Self::BITS_BEFORE_ADDRESS + 128;
}

/// An operation on a flow table, which user space passes to the gc program, `sn_tend`.
///
/// Only programs change the table: they always run to their end, and an agent can be killed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct FlowOp {
    pub task: u32,
    /// 4 or 6.
    pub family: u32,
    /// The first of [`FlowOp::SLOTS`] slots.
    pub first: u32,
    /// A sweep revalidates the flows of the objects whose epoch is above this.
    pub revalidated: u32,
}

impl FlowOp {
    pub const SLOTS: u32 = 1024;
    /// Removes the flows that have expired or are no longer allowed.
    pub const SWEEP: u32 = 0;
    /// Moves flows to the table that a resize fills. The result counts the entries left behind.
    pub const MOVE: u32 = 1;
    /// Each removes one flow, whose original tuple follows this struct. The result is one of the
    /// next three.
    pub const KILL_TCP: u32 = 2;
    pub const KILL_UDP: u32 = 3;
    pub const ABSENT: u32 = 0;
    pub const KILLED: u32 = 1;
    pub const BUSY: u32 = 2;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn port_indices_run_through_the_ranges() {
        let mut settings = Settings::default();
        settings.snat_ranges[0] = PortRange {
            first: 2000,
            count: 2,
        };
        settings.snat_ranges[1] = PortRange {
            first: 65_534,
            count: 2,
        };
        assert_eq!(
            [0, 1, 2, 3].map(|i| settings.snat_port(i)),
            [2000, 2001, 65_534, 65_535]
        );
    }
}
