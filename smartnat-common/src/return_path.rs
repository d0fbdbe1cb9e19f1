//! The return path, which brings a pod's replies back to a NAT node without source NAT.
//!
//! A *worker* is a node with pods. Its programs remember the flows that a NAT node sends it, and turn
//! their replies toward that node. On one link the packets travel as they are. Across routers they
//! travel in UDP, behind a [`Header`].
//!
//! A NAT node introduces itself to each worker with a [`Hello`], which the worker's program answers.

use bytemuck::{Pod, Zeroable};

use crate::address::Ip6;

pub const MAX_RETURN_PATHS: u32 = 65_536;
/// Of NAT nodes' MACs, each with a family.
pub const MAX_GATEWAYS: u32 = 1024;
/// A hello that still has this TTL has passed no router (RFC 5082).
pub const HELLO_TTL: u8 = 255;

/// A secret that says what a datagram is. Each has its own, so a hello that goes astray opens no tunnel.
pub type Token = [u32; 2];

/// Indices into [`ReturnSettings::tokens`].
pub mod token {
    pub const REQUEST: u32 = 0;
    pub const REPLY: u32 = 1;
    pub const HELLO: u32 = 2;
    pub const WELCOME: u32 = 3;
}

/// The one entry of `sn_return_key`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct ReturnSettings {
    pub tokens: [Token; 4],
    /// The UDP port of hellos and of the tunnel, at both ends.
    pub port: u32,
}

/// The start of each datagram's payload. In the tunnel, an IP packet of the same family follows.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Header {
    pub token: Token,
    /// High byte first. In the tunnel, the largest packet that fits in it. In a welcome, the MTU of
    /// the worker's link.
    pub mtu: [u8; 2],
    /// In a welcome: one if the hello had passed no router.
    pub is_on_link: u8,
    /// In a welcome: one of [`obstacle`].
    pub obstacle: u8,
}

/// Why a worker could not return the replies to what comes to one of its addresses.
pub mod obstacle {
    pub const NONE: u8 = 0;
    /// No reply would get as far as an interface with the programs.
    pub const NO_ROUTE: u8 = 1;
    /// The reverse path check would drop the requests.
    pub const RP_FILTER: u8 = 2;
}

/// The worker sends it back with another header, as a *welcome*.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Hello {
    pub header: Header,
    /// Where to send the replies to what comes from this MAC.
    pub returns_to: Ip6,
}

/// What the tunnel adds to a packet: IP, UDP and the [`Header`].
pub const fn overhead(is_ipv6: bool) -> u16 {
    (if is_ipv6 { 40 } else { 20 }) + 8 + size_of::<Header>() as u16
}

/// On a NAT node: the value of a pod in `sn_returns`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct ReturnPath {
    /// The pod's worker.
    pub node: Ip6,
    /// This node's address toward it. Replies go there if their flow has no floating source address.
    pub own: Ip6,
    /// Where the worker sends the replies to plain packets. A flow whose replies must go elsewhere takes
    /// the tunnel, which names that address in each packet. Zeros if the worker is behind a router.
    pub returns_to: Ip6,
    /// The link toward the worker. All is zero for a pod of this node.
    pub ifindex: u32,
    /// The largest packet for the pod: plain, and in the tunnel.
    pub mtu: u16,
    pub tunnel_mtu: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct GatewayKey {
    pub mac: [u8; 6],
    /// 4 or 6.
    pub family: u16,
}

/// On a worker: a NAT node on the same link.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct ReturnGateway {
    /// Where its hello came from.
    pub address: Ip6,
    pub returns_to: Ip6,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct ReturnKey {
    pub client: Ip6,
    pub pod: Ip6,
    /// The client's port in the upper half, and the pod's in the lower. Or a datagram's identification.
    pub ports: u32,
    /// TCP, UDP or [`ReturnKey::FRAGMENTS`].
    pub protocol: u32,
}

impl ReturnKey {
    /// The key stands for the later fragments of one reply, which have no ports.
    pub const FRAGMENTS: u32 = 256;
}

/// On a worker: where a flow's replies go.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct ReturnFlow {
    pub returns_to: Ip6,
    /// The address that the tunnel's packets came to.
    pub own: Ip6,
    pub ifindex: u32,
    /// The neighbour that plain requests came from. With `is_routed`, it follows the route.
    pub mac: [u8; 6],
    /// Zero for a flow that does not take the tunnel.
    pub tunnel_mtu: u16,
    pub phase: u16,
    /// One if the worker's own route has led a reply to that neighbour, as for a pod of the NAT node or
    /// for source NAT. The route then also knows best after a failover.
    pub is_routed: u16,
    /// The tick of the last request.
    pub heard: u32,
}

impl ReturnFlow {
    pub const OPENING: u16 = 0;
    /// The pod has replied, so the client's next packet confirms the flow.
    pub const ANSWERED: u16 = 1;
    pub const CLOSED: u16 = 2;
}

/// A worker's counters.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct ReturnCounters {
    pub hellos: u64,
    /// Datagrams to the port whose token is unknown.
    pub wrong_key: u64,
    pub replies_direct: u64,
    pub replies_tunnel: u64,
    /// Drops.
    pub too_big: u64,
    pub malformed: u64,
}
