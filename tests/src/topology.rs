//! The standard dual-stack network.
//!
//! ```text
//!                              pod0 ── eth0  pods[0], "a"
//! client  eth0 ── ext0  node <
//!                              pod1 ── eth0  pods[1], "b"
//! ```

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::{Agent, Client, Echo, Netns, Protocol};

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
    link_prefix: u8,
    host_prefix: u8,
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

/// The agent's `--mode`. Only `Xdp` changes the veths' offloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    Auto,
    Xdp,
    Tc,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Xdp => "xdp",
            Self::Tc => "tc",
        }
    }
}

pub struct Lab {
    pub mode: Mode,
    pub client: Netns,
    pub node: Netns,
    pub pods: [Netns; 2],
}

impl Lab {
    /// The node's device toward the client.
    pub const OUTSIDE: &str = "ext0";
    /// The node's device toward each pod.
    pub const INSIDE: [&str; 2] = ["pod0", "pod1"];
    /// The one device of the client and of each pod.
    pub const PEER: &str = "eth0";
    pub const POD_NAMES: [&str; 2] = ["a", "b"];

    pub fn new(mode: Mode) -> Self {
        Self::joined_by(mode, Self::link)
    }

    /// `link` makes a device of this name in the node, and [`Lab::PEER`] in the far namespace.
    pub fn joined_by(mode: Mode, link: impl Fn(&Self, &str, &Netns)) -> Self {
        let lab = Self {
            mode,
            client: Netns::new(),
            node: Netns::new(),
            pods: [Netns::new(), Netns::new()],
        };
        lab.node.forward();
        link(&lab, Self::OUTSIDE, &lab.client);
        for (device, pod) in Self::INSIDE.into_iter().zip(&lab.pods) {
            link(&lab, device, pod);
        }
        for family in FAMILIES {
            lab.address_outside(family);
            lab.address_pods(family);
        }
        lab
    }

    /// Gives a node that has its pods already a client, and the outside addresses.
    pub fn around(node: &Netns, pods: [Netns; 2]) -> Self {
        let lab = Self {
            mode: Mode::Auto,
            client: Netns::new(),
            node: node.clone(),
            pods,
        };
        lab.link(Self::OUTSIDE, &lab.client);
        FAMILIES.into_iter().for_each(|it| lab.address_outside(it));
        lab
    }

    /// An agent for the node in the lab's mode, not yet running.
    pub fn agent(&self) -> Agent {
        Agent::new(&self.node).flag("--mode", self.mode.name())
    }

    /// Starts an echo server in each pod.
    #[must_use = "the servers stop when they are dropped"]
    pub fn serve(&self, port: u16) -> [Echo; 2] {
        [0, 1].map(|i| Echo::start(&self.pods[i], Self::POD_NAMES[i], port))
    }

    /// The client, sending from one of its addresses.
    pub fn from(&self, source: IpAddr) -> Client {
        Client::new(&self.client, source)
    }

    /// Opens a new flow from the client, and returns the name of the pod that answers.
    pub fn ask(
        &self,
        protocol: Protocol,
        source: IpAddr,
        server: impl Into<SocketAddr>,
    ) -> io::Result<String> {
        self.from(source).ask(protocol, server)
    }

    fn link(&self, device: &str, peer: &Netns) {
        self.node.veth(device, peer, Self::PEER);
        if self.mode == Mode::Xdp {
            peer.face_xdp(Self::PEER);
        }
    }

    fn address_outside(&self, family: Addresses) {
        self.client
            .add_address(Self::PEER, family.router, family.link_prefix);
        for source in [family.allowed, family.denied] {
            self.client
                .add_address(Self::PEER, source, family.host_prefix);
        }
        // Among equals, IPv4 sends from the first address and IPv6 from the last.
        let mut addresses = [family.node, family.public, family.other_public];
        if family.node.is_ipv6() {
            addresses.reverse();
        }
        for address in addresses {
            self.node
                .add_address(Self::OUTSIDE, address, family.link_prefix);
        }
        self.node
            .ip(&format!("route add default via {}", family.router));
    }

    fn address_pods(&self, family: Addresses) {
        for (i, pod) in self.pods.iter().enumerate() {
            self.node
                .add_address(Self::INSIDE[i], family.gateways[i], family.link_prefix);
            pod.add_address(Self::PEER, family.pods[i], family.link_prefix);
            pod.ip(&format!("route add default via {}", family.gateways[i]));
        }
    }
}

const fn v4(a: u8, b: u8, c: u8, d: u8) -> IpAddr {
    IpAddr::V4(Ipv4Addr::new(a, b, c, d))
}

const fn v6([a, b, c]: [u16; 3], host: u16) -> IpAddr {
    IpAddr::V6(Ipv6Addr::new(a, b, c, 0, 0, 0, 0, host))
}
