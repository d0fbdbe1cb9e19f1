//! What the cluster knows about a NAT node: its addresses, and the ports that it keeps for itself.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smartnat_api::selector::Labels;
use smartnat_api::values;

use crate::plan::{Listener, Protocol};

/// Also the format in which a node's Lease carries this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub addresses: BTreeSet<IpAddr>,
    /// The addresses that the host's own connections leave from.
    pub primary_addresses: BTreeSet<IpAddr>,
    pub protected_ports: Vec<PortRange>,
    pub ephemeral_ports: RangeInclusive<u16>,
    /// The Lease of a release that announces nothing lacks this.
    #[serde(default)]
    pub can_announce: bool,
    /// Where its peers reach it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer_address: Option<SocketAddr>,
    /// Its `--node-labels`.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
}

/// Written `22`, `22/tcp` or `2379-2380/tcp`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortRange {
    pub ports: RangeInclusive<u16>,
    /// `None` is both.
    pub protocol: Option<Protocol>,
}

impl Node {
    /// For a replica of a connector, which serves no address of its own.
    pub fn without_addresses() -> Self {
        Self {
            addresses: BTreeSet::new(),
            primary_addresses: BTreeSet::new(),
            protected_ports: Vec::new(),
            ephemeral_ports: 0..=0,
            can_announce: false,
            peer_address: None,
            labels: Labels::default(),
        }
    }

    /// Where peers reach an agent that listens on `listen`. `internal` are its Node's InternalIPs.
    pub fn reachable_at(
        &self,
        listen: SocketAddr,
        internal: &[Option<IpAddr>],
    ) -> Option<SocketAddr> {
        if !listen.ip().is_unspecified() {
            return Some(listen);
        }
        let mut own = internal.iter().flatten().chain(&self.primary_addresses);
        // A socket on `[::]` takes both families.
        let own =
            own.find(|it| (listen.is_ipv6() || it.is_ipv4()) && values::unroutable(**it).is_none());
        Some(SocketAddr::new(*own?, listen.port()))
    }

    /// Why the host needs this port itself, and what to do about it.
    pub fn protection(&self, listener: Listener) -> Option<String> {
        if let Some(peer) = self.peer_address
            && peer.ip() == listener.address
            && (listener.port..=listener.last_port).contains(&peer.port())
        {
            return Some("is the port of the agent's --peer-listen; choose another port".into());
        }
        if !self.primary_addresses.contains(&listener.address) {
            return None;
        }
        let overlaps = |ports: &RangeInclusive<u16>| {
            *ports.start() <= listener.last_port && listener.port <= *ports.end()
        };
        let covers = |range: &PortRange| {
            overlaps(&range.ports) && range.protocol.is_none_or(|only| only == listener.protocol)
        };
        if self.protected_ports.iter().any(covers) {
            return Some(
                "is one of the agent's --protected-ports; choose another port, or a secondary \
                 address"
                    .into(),
            );
        }
        overlaps(&self.ephemeral_ports).then(|| {
            format!(
                "would take replies to the host's own connections; choose a port outside {}-{}, \
                 or a secondary address",
                self.ephemeral_ports.start(),
                self.ephemeral_ports.end()
            )
        })
    }
}

impl FromStr for PortRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (ports, protocol) = match text.split_once('/') {
                Some((ports, protocol)) => (ports, Some(values::protocol(protocol.trim()).ok()?)),
                None => (text, None),
            };
            let ports = values::port_range(ports).ok()?;
            Some(Self { ports, protocol })
        };
        parse().ok_or_else(|| "write ports like 22, 22/tcp or 2379-2380/tcp".into())
    }
}
