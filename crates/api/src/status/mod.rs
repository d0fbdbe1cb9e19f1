//! The `status` of an object. Doc comments here become the descriptions in the CRDs.

mod condition;
mod node;
mod ranges;

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

pub use self::condition::{Condition, READY, Reason};
pub use self::node::{
    Counters, FailedBackend, HealthStatus, InterfaceStatus, NodeStatus, RecentDrop,
};
pub use self::ranges::AddressRanges;
use crate::Details;
use crate::forwarding::{Listener, Protocol};

/// What smartnat made of the spec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Status<D = Details> {
    #[serde(flatten)]
    pub details: D,
    /// Ready is true when this generation of the spec is in effect.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The sum over all live nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counters: Option<Counters>,
    /// One entry from each node that holds one of the addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub nodes: Vec<NodeStatus>,
    // A pool has these in place of `nodes`, which its details use.
    #[serde(default, rename = "edgeNodes", skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub edge_nodes: Vec<NodeStatus>,
}

// The schema of a kind whose details have `nodes` of their own.
/// What smartnat made of the spec.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OwnStatus<D> {
    #[serde(flatten)]
    details: D,
    /// Ready is true when this generation of the spec is in effect.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    conditions: Vec<Condition>,
}

// For a kind whose status is only its conditions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct NoDetails {}

// The order of the fields makes these sort as their listeners do.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub struct GrantedPort {
    /// The external address.
    pub address: IpAddr,
    /// tcp or udp.
    #[schemars(with = "String")]
    pub protocol: Protocol,
    /// The external port.
    pub port: u16,
    /// The last port of a range.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end_port: Option<u16>,
    /// The port of the Service, by number. 0 while the Service has no port of the name asked for.
    pub service_port: u16,
    /// The port has a PortReservation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allocated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Summary {
    /// The first address, and how many more there are.
    pub addresses: String,
    /// The first ports, and how many more there are.
    pub ports: String,
    /// How many pods take new flows.
    pub backends: usize,
    /// The first policy or allowed prefix and how many more there are, or OPEN for everyone.
    pub sources: String,
}

impl GrantedPort {
    pub fn new(address: IpAddr, protocol: Protocol, port: u16, service_port: u16) -> Self {
        Self {
            address,
            protocol,
            port,
            end_port: None,
            service_port,
            allocated: false,
        }
    }

    pub fn listener(&self) -> Listener {
        Listener {
            address: self.address,
            protocol: self.protocol,
            port: self.port,
            last_port: self.end_port.unwrap_or(self.port).max(self.port),
        }
    }
}

/// A node's entry that does not decode keeps its name and its place, so that it is overwritten or
/// pruned.
pub(crate) fn readable_entries<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    let read = |entry: &Value| {
        let named = || T::deserialize(json!({"name": entry["name"]}));
        T::deserialize(entry)
            .or_else(|_| named())
            .unwrap_or_default()
    };
    Ok(Vec::deserialize(deserializer)?.iter().map(read).collect())
}
