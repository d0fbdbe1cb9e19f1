//! The addresses of the standard [`Lab`](crate::Lab).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// One family's addresses.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    /// On the client, and inside `allowed_prefix`.
    pub allowed: IpAddr,
    pub allowed_prefix: &'static str,
    /// On the client, and outside `allowed_prefix`.
    pub denied: IpAddr,
    /// The client's address on the link, and the node's default gateway.
    pub router: IpAddr,
    /// The primary address of `ext0`.
    pub node: IpAddr,
    /// Two more addresses of `ext0`, for Mappings.
    pub public: IpAddr,
    pub other_public: IpAddr,
    /// The node's address on each pod's link, which source NAT uses.
    pub gateways: [IpAddr; 2],
    pub pods: [IpAddr; 2],
    pub(crate) link_prefix: u8,
    pub(crate) host_prefix: u8,
}

pub const V4: Addresses = Addresses {
    allowed: v4(198, 51, 100, 7),
    allowed_prefix: "198.51.100.0/24",
    denied: v4(192, 0, 2, 66),
    router: v4(203, 0, 113, 254),
    node: v4(203, 0, 113, 1),
    public: v4(203, 0, 113, 10),
    other_public: v4(203, 0, 113, 11),
    gateways: [v4(10, 244, 1, 1), v4(10, 244, 2, 1)],
    pods: [v4(10, 244, 1, 5), v4(10, 244, 2, 5)],
    link_prefix: 24,
    host_prefix: 32,
};

pub const V6: Addresses = Addresses {
    allowed: v6([0x2001, 0xdb8, 0xa], 7),
    allowed_prefix: "2001:db8:a::/48",
    denied: v6([0x2001, 0xdb8, 0xd], 0x66),
    router: v6([0x2001, 0xdb8, 0], 0xfe),
    node: v6([0x2001, 0xdb8, 0], 1),
    public: v6([0x2001, 0xdb8, 0], 0x10),
    other_public: v6([0x2001, 0xdb8, 0], 0x11),
    gateways: [v6([0xfd00, 0x244, 1], 1), v6([0xfd00, 0x244, 2], 1)],
    pods: [v6([0xfd00, 0x244, 1], 5), v6([0xfd00, 0x244, 2], 5)],
    link_prefix: 64,
    host_prefix: 128,
};

pub const FAMILIES: [Addresses; 2] = [V4, V6];

const fn v4(a: u8, b: u8, c: u8, d: u8) -> IpAddr {
    IpAddr::V4(Ipv4Addr::new(a, b, c, d))
}

const fn v6([a, b, c]: [u16; 3], host: u16) -> IpAddr {
    IpAddr::V6(Ipv6Addr::new(a, b, c, 0, 0, 0, 0, host))
}
