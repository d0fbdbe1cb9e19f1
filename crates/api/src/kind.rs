//! The names of a kind, and the identity of an object among all kinds.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub use crate::Kind;
use crate::meta::Key;
use crate::registry;

/// Displays as `Kind namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub kind: Kind,
    pub key: Key,
}

impl Kind {
    /// Those of smartnat's own API group.
    pub fn custom() -> impl Iterator<Item = Self> {
        registry::custom().filter_map(|info| info.kind)
    }

    pub fn named(name: &str) -> Option<Self> {
        registry::named(name)?.kind
    }

    pub fn name(self) -> &'static str {
        self.info().name()
    }

    pub fn api_version(self) -> &'static str {
        &self.info().resource.api_version
    }

    pub fn is_namespaced(self) -> bool {
        self.info().is_namespaced
    }

    /// The field of its status that holds the nodes' entries with counters.
    pub fn entries_field(self) -> &'static str {
        match self {
            Self::AddressPool => "edgeNodes",
            _ => "nodes",
        }
    }

    /// Whether its objects matter only to the edge.
    pub fn is_for_edge(self) -> bool {
        matches!(
            self,
            Self::Ingress
                | Self::Domain
                | Self::DomainReservation
                | Self::TrafficPolicy
                | Self::TunnelAccount
                | Self::TunnelBinding
        )
    }

    /// Whether `smartnat connect` serves its objects.
    pub fn is_for_connector(self) -> bool {
        matches!(
            self,
            Self::Tunnel
                | Self::TcpEndpoint
                | Self::IpPolicy
                | Self::Ingress
                | Self::Domain
                | Self::DomainReservation
                | Self::TrafficPolicy
        )
    }

    pub fn id(self, key: Key) -> Id {
        Id { kind: self, key }
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Kind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::named(&name).ok_or_else(|| de::Error::custom(format!("unknown kind {name:?}")))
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
