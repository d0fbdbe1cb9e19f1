//! What a node reports on an object. Doc comments here become the descriptions in the CRDs.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    /// The cause and the remedy, unless the reason is Programmed and all is well.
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
    /// What this node's probes have found, for a Mapping with healthCheck.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health_check: Option<Box<HealthStatus>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HealthStatus {
    /// How many backends are probed. Each address and TCP port counts once.
    pub probed: usize,
    /// How many of them have failed.
    pub failed: usize,
    /// The first 16 that have failed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<FailedBackend>,
    /// What that means for new flows.
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FailedBackend {
    /// Its address and port.
    pub backend: String,
    /// Why its last probe failed.
    pub reason: String,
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
    /// Dropped packets, or the requests and connections that an edge refused, by reason.
    pub dropped: BTreeMap<String, u64>,
    /// For a host: the requests that were answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<u64>,
    /// For a host: the responses by class, such as 2xx.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub responses: BTreeMap<String, u64>,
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
        if let Some(count) = other.requests {
            add(self.requests.get_or_insert(0), count);
        }
        for (class, count) in &other.responses {
            add(self.responses.entry(class.clone()).or_default(), *count);
        }
    }
}
