//! The status of a TailnetEgress.

use std::collections::BTreeSet;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::node::NodeReport;
use crate::status::{Condition, Counters};

/// What smartnat made of the spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EgressStatus {
    /// The generation of the spec that this is about.
    pub observed_generation: i64,
    /// Ready, TagKnown, Registered, RoutesGranted and TargetsReachable.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The tag that this egress holds. No other egress of the server can take it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    /// The name that the node asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    /// The node's id in Headscale.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_id: Option<String>,
    /// The node's addresses, which targets see as the source.
    pub tailnet_ips: Vec<IpAddr>,
    /// When the pre-auth key in the pod's Secret expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth_key_expires_at: Option<String>,
    /// Hashes that tell which pre-auth keys, and so which nodes, are this egress's.
    #[schemars(with = "Vec<String>")]
    pub auth_keys: BTreeSet<String>,
    /// The targets that are served.
    pub targets: Vec<TargetStatus>,
    /// The pod's own report, from which the controller derives the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Report>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TargetStatus {
    /// The target's name, and its Service's.
    pub name: String,
    /// The port of the pod that the Service forwards to.
    pub listen_port: u16,
    /// The /32 or /128 that the node needs a route to. Empty while a name is unresolved.
    pub route: String,
    /// The node has that route.
    pub present: bool,
    /// The last probe connected. For UDP, and without probes, the same as present.
    pub reachable: bool,
    /// Why the route is missing: NotAdvertised, NotApproved or NoGrant; NoRoute while Headscale
    /// cannot be asked.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// What is wrong with the target, and the remedy.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Since the pod started. In is from consumers to the target.
    pub counters: Counters,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Report {
    #[serde(flatten)]
    pub node: NodeReport,
    /// The generation of the spec that is in the maps.
    pub observed_generation: i64,
    /// How many addresses of consumer pods are admitted.
    pub consumers: usize,
    /// The targets that are in the maps, without reasons.
    pub targets: Vec<TargetStatus>,
}
