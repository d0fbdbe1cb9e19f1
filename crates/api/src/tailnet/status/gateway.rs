//! The status of a TailnetGateway.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::node::NodeReport;
use crate::status::{Condition, Counters};

/// What smartnat made of the spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayStatus {
    /// The generation of the spec that this is about.
    pub observed_generation: i64,
    /// Ready. Unless it is suspended, also WorkloadCurrent, Registered, RoutesInSync, DNSReady,
    /// ServiceReady, ClusterDNSForward and StaleNodes.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The node's id in Headscale.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_id: Option<String>,
    /// The node's IPv4 address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ipv4: Option<IpAddr>,
    /// The node's IPv6 address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ipv6: Option<IpAddr>,
    /// The address that a load balancer has given its Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "serviceIP")]
    pub service_ip: Option<IpAddr>,
    /// A change of routes waits until it has stood for the quiet period.
    pub route_plan: RoutePlan,
    /// What the node advertises, as Headscale has it.
    #[schemars(with = "Vec<String>")]
    pub routes_advertised: BTreeSet<IpNet>,
    /// Those of them that are approved.
    #[schemars(with = "Vec<String>")]
    pub routes_approved: BTreeSet<IpNet>,
    /// The ids of earlier nodes of this gateway. smartnat never deletes them.
    pub stale_nodes: Vec<String>,
    /// Hashes that tell which pre-auth keys were minted for this gateway.
    #[schemars(with = "Vec<String>")]
    pub auth_keys: BTreeSet<String>,
    /// The forwards that are served.
    pub forwards: Vec<ForwardStatus>,
    /// The pod's own report, from which the controller derives the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<GatewayReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RoutePlan {
    /// The hash of the routes that the pod is told to advertise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_hash: Option<String>,
    /// The hash of the routes that wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_hash: Option<String>,
    /// Since when they wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_since: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ForwardStatus {
    /// The forward's name.
    pub name: String,
    /// Why its target cannot be reached.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Since the pod started. In is from peers to the target.
    pub counters: Counters,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct GatewayReport {
    #[serde(flatten)]
    pub node: NodeReport,
    /// The hash of the controller's configuration that the pod serves.
    pub config_hash: String,
    /// Why CoreDNS does not serve the latest zone.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub dns_error: String,
    /// Why the cluster's DNS does not answer for the zone.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cluster_dns_error: String,
    /// The servers to which Headscale sends peers for the zone. It is absent if tailscaled does not
    /// say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split_dns: Option<Vec<String>>,
    /// The forwards that are in the maps.
    pub forwards: Vec<ForwardStatus>,
}
