//! The standard dual-stack network.
//!
//! ```text
//!                              pod0 ── eth0  pods[0], "a"
//! client  eth0 ── ext0  node <
//!                              pod1 ── eth0  pods[1], "b"
//! ```

use std::io;
use std::net::{IpAddr, SocketAddr};

use crate::{Addresses, Agent, Client, Echo, FAMILIES, Netns, Protocol};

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

    /// Adds a client and the outside addresses to a node that already has its pods.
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
        // The kernel takes its source address from the first IPv4 address and the last IPv6 one.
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

    pub(crate) fn address_pods(&self, family: Addresses) {
        for (i, pod) in self.pods.iter().enumerate() {
            self.node
                .add_address(Self::INSIDE[i], family.gateways[i], family.link_prefix);
            pod.add_address(Self::PEER, family.pods[i], family.link_prefix);
            pod.ip(&format!("route add default via {}", family.gateways[i]));
        }
    }
}
