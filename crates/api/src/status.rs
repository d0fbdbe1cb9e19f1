//! The `status` of an object. Doc comments here become the descriptions in the CRDs.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::Details;
use crate::forwarding::{Listener, Protocol};

pub const READY: &str = "Ready";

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
}

// For a kind whose status is only its conditions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct NoDetails {}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Overview {
    /// "no", or why the spec cannot be accepted as it is written.
    pub invalid: String,
    /// The ClusterIP of the Service. Traffic goes straight to the pods, not through it.
    #[serde(rename = "serviceVIP")]
    pub service_vip: String,
    /// The addresses that some node serves.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub configured_addresses: BTreeMap<String, ConfiguredAddress>,
    /// The ports that this Mapping holds. No other object can take them.
    #[serde(deserialize_with = "readable_ports")]
    #[schemars(with = "Vec<GrantedPort>")]
    pub ports: Vec<GrantedPort>,
    /// The columns of kubectl get.
    pub summary: Summary,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ConfiguredAddress {
    /// The pods that take new flows on this address.
    #[serde(rename = "podIPs")]
    pub pod_ips: Vec<String>,
}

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
    /// The port of the Service.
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Ready.
    pub r#type: String,
    /// True or False.
    pub status: String,
    /// The state, or what is wrong, in one word.
    #[serde(default)]
    pub reason: String,
    /// The field, the value and the remedy.
    #[serde(default)]
    pub message: String,
    /// The generation of the spec that this is about.
    #[serde(default)]
    pub observed_generation: i64,
    /// When status last changed.
    #[serde(default)]
    pub last_transition_time: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct NodeStatus {
    /// The agent's --node-name.
    pub name: String,
    /// The generation of the spec that this is about.
    #[serde(default)]
    pub observed_generation: i64,
    /// Programmed, or why this node does not serve every port.
    #[serde(default)]
    pub reason: String,
    /// The cause and the remedy, unless the reason is Programmed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The interfaces that hold the addresses.
    #[serde(default)]
    pub interfaces: Vec<InterfaceStatus>,
    /// The totals of this node.
    #[serde(default)]
    pub counters: Counters,
    /// The last eight different drops on this node, the latest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recent_drops: Vec<RecentDrop>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RecentDrop {
    /// When such a packet was last dropped.
    pub time: String,
    /// Its source address, as it reached the node.
    pub source: String,
    /// The address and port that it was sent to.
    pub destination: String,
    /// tcp or udp.
    pub protocol: String,
    /// Why it was dropped.
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct InterfaceStatus {
    /// The interface's name.
    pub name: String,
    /// xdp or tc.
    pub mode: String,
    /// Why XDP does not run here.
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Counters {
    /// Packets from clients to pods.
    pub packets_in: u64,
    /// Packets from pods to clients.
    pub packets_out: u64,
    /// Bytes from clients to pods.
    pub bytes_in: u64,
    /// Bytes from pods to clients.
    pub bytes_out: u64,
    /// Flows that are open now.
    pub flows_active: u64,
    /// Flows that were ever opened.
    pub flows_total: u64,
    /// Packets of both directions that XDP forwarded.
    pub packets_xdp: u64,
    /// Packets of both directions that TC forwarded.
    pub packets_tc: u64,
    /// Dropped packets, by reason.
    pub dropped: BTreeMap<String, u64>,
}

/// The reason of a Ready condition. Of several, the first in this order is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Invalid,
    AddressNotAllowed,
    ProtectedPort,
    PortConflict,
    QuotaExceeded,
    PoolExhausted,
    PolicyNotFound,
    ServiceNotFound,
    PortNotFound,
    BackendNotAllowed,
    NoReadyEndpoints,
    EgressConflict,
    AddressNotOnAnyNode,
    CapacityExceeded,
    NotProgrammed,
    Programmed,
    /// A Service has its address. Its status has no field for the nodes' reports.
    Assigned,
    Reserved,
    Accepted,
}

/// One entry that does not decode must not cost an object its other ports.
fn readable_ports<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<GrantedPort>, D::Error> {
    let entries = Vec::<Value>::deserialize(deserializer)?;
    Ok(entries
        .iter()
        .filter_map(|it| GrantedPort::deserialize(it).ok())
        .collect())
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

impl Counters {
    pub fn add(&mut self, other: &Self) {
        // Kubernetes integers are signed.
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more).min(u64::MAX >> 1);
        add(&mut self.packets_in, other.packets_in);
        add(&mut self.packets_out, other.packets_out);
        add(&mut self.bytes_in, other.bytes_in);
        add(&mut self.bytes_out, other.bytes_out);
        add(&mut self.flows_active, other.flows_active);
        add(&mut self.flows_total, other.flows_total);
        add(&mut self.packets_xdp, other.packets_xdp);
        add(&mut self.packets_tc, other.packets_tc);
        for (reason, count) in &other.dropped {
            add(self.dropped.entry(reason.clone()).or_default(), *count);
        }
    }
}

impl Reason {
    pub fn is_ready(reason: &str) -> bool {
        let ready = [
            Self::Programmed,
            Self::Assigned,
            Self::Reserved,
            Self::Accepted,
        ];
        ready.iter().any(|it| it.to_string() == reason)
    }

    /// Whether the spec itself is refused, in whole or in part, which `status.invalid` reports.
    pub fn refuses_spec(self) -> bool {
        self <= Self::PortConflict
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
