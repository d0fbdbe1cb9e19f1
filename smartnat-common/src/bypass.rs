//! The way to a pod that the node reaches through a tunnel, for flows from a floating source.
//!
//! The pod's node answers a floating address on its NIC, not through the tunnel, and its reverse
//! path check wants the requests to come that way too. So they go to that node as their next hop.

use bytemuck::{Pod, Zeroable};

use crate::address::Ip6;

pub const MAX_BYPASSES: u32 = 65_536;

/// The value of a pod in `sn_bypasses`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Bypass {
    /// The address of the pod's node, or zeros if it is not known.
    pub node: Ip6,
    /// The link that the node is on. If it is zero, flows to the pod get no floating source.
    pub ifindex: u32,
    /// That of the tunnel, which the pod has too.
    pub mtu: u16,
    /// Why `ifindex` is zero. No program reads it.
    pub cause: u16,
}

impl Bypass {
    pub const NODE_UNKNOWN: u16 = 1;
    pub const NODE_OFF_LINK: u16 = 2;
    pub const MAY_BE_ENCRYPTED: u16 = 3;
    /// The source addresses are on another link than the node, so replies would come in there.
    pub const SOURCES_ELSEWHERE: u16 = 4;
}

/// The neighbour that a packet goes to in place of its route's: `bpf_redir_neigh`, and an MTU.
#[repr(C)]
pub struct Gateway<A> {
    /// `AF_INET` or `AF_INET6`. Zero if the packet follows its route, and the rest is not valid.
    pub family: u32,
    pub address: A,
    /// The helper reads a whole IPv6 address in either family.
    pub padding: [u32; 3],
    pub mtu: u16,
    /// The packet goes to `address` in the return path's tunnel, from `tunnel_source`.
    pub is_tunnel: bool,
    pub tunnel_source: A,
}
