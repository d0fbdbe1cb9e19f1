//! The kinds that have a status, and the name of an object among all of them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::meta::Key;
use super::{API_VERSION, service};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    Mapping,
    Tunnel,
    /// Only those of type LoadBalancer with smartnat's class.
    Service,
    #[serde(rename = "TCPEndpoint")]
    TcpEndpoint,
    #[serde(rename = "IPPolicy")]
    IpPolicy,
    AddressPool,
    PortReservation,
}

/// Displays as `Kind namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub kind: Kind,
    pub key: Key,
}

impl Kind {
    /// Those of smartnat's own group, in the order of their files in `crds/`.
    pub const CUSTOM: [Self; 6] = [
        Self::AddressPool,
        Self::IpPolicy,
        Self::Mapping,
        Self::PortReservation,
        Self::TcpEndpoint,
        Self::Tunnel,
    ];

    pub fn named(name: &str) -> Option<Self> {
        let mut all = Self::CUSTOM.into_iter().chain([Self::Service]);
        all.find(|kind| kind.name() == name)
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Mapping => "Mapping",
            Self::Tunnel => "Tunnel",
            Self::Service => service::KIND,
            Self::TcpEndpoint => "TCPEndpoint",
            Self::IpPolicy => "IPPolicy",
            Self::AddressPool => "AddressPool",
            Self::PortReservation => "PortReservation",
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Mapping => "mappings",
            Self::Tunnel => "tunnels",
            Self::Service => "services",
            Self::TcpEndpoint => "tcpendpoints",
            Self::IpPolicy => "ippolicies",
            Self::AddressPool => "addresspools",
            Self::PortReservation => "portreservations",
        }
    }

    pub fn api_version(self) -> &'static str {
        match self {
            Self::Service => service::API_VERSION,
            _ => API_VERSION,
        }
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(self, Self::AddressPool | Self::PortReservation)
    }

    /// Whether its objects have frontends, and so counters.
    pub fn forwards(self) -> bool {
        matches!(self, Self::Mapping | Self::Tunnel | Self::Service)
    }

    /// Whether the API server has room in its status for counters and the nodes' entries.
    pub fn stores_nodes(self) -> bool {
        matches!(self, Self::Mapping | Self::Tunnel)
    }

    /// The field to name in a message about an object's address.
    pub fn address_field(self) -> &'static str {
        match self {
            Self::Mapping => "spec.addresses",
            Self::Tunnel => "spec.portOrAlias",
            Self::Service => "spec.loadBalancerIP",
            Self::TcpEndpoint => "spec.pool",
            _ => "spec.address",
        }
    }

    /// The same for its public port.
    pub fn port_field(self) -> &'static str {
        match self {
            Self::Mapping | Self::Service => "spec.ports",
            Self::Tunnel => "spec.portOrAlias",
            _ => "spec.port",
        }
    }

    /// The same for its Service.
    pub fn service_field(self) -> &'static str {
        match self {
            Self::Tunnel => "spec.upstream.url",
            Self::Service => "spec.selector",
            _ => "spec.serviceName",
        }
    }

    pub fn id(self, key: Key) -> Id {
        Id { kind: self, key }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}
