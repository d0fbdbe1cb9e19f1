//! The lab's stand-in for Tailscale's control protocol. Prefixes are text.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

/// What a node says about itself whenever it asks for its [`Netmap`].
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Hostinfo {
    pub id: u64,
    pub endpoint: Option<SocketAddr>,
    pub routes: Vec<String>,
    pub shields_up: bool,
}

/// The tailnet as one node sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Netmap {
    pub own: NetmapNode,
    pub peers: Vec<NetmapNode>,
    /// `None` lets everything pass.
    pub filter: Option<Filter>,
    pub split_dns: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct NetmapNode {
    pub id: u64,
    pub hostname: String,
    pub dns_name: String,
    pub tags: Vec<String>,
    pub addresses: Vec<IpAddr>,
    pub routes: Vec<String>,
    pub is_online: bool,
    pub public_key: String,
    /// `None` for a node without a tunnel.
    pub endpoint: Option<SocketAddr>,
    pub registrations: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Filter {
    pub rules: Vec<Rule>,
    /// What lies at or behind the nodes that have their shields up.
    pub shielded: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Rule {
    pub sources: Vec<String>,
    pub destinations: Vec<String>,
    pub ports: Vec<Ports>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Ports {
    /// The IP protocol's number.
    pub protocol: u8,
    pub first: u16,
    pub last: u16,
}

impl Ports {
    pub const TCP: u8 = 6;
    pub const UDP: u8 = 17;
}

impl NetmapNode {
    /// Its addresses as prefixes, and its routes if they are wanted.
    pub fn allowed_ips(&self, with_routes: bool) -> Vec<String> {
        let own = (self.addresses.iter()).map(|&it| ipnet::IpNet::from(it).to_string());
        let routes = self.routes.iter().filter(|_| with_routes).cloned();
        own.chain(routes).collect()
    }
}
