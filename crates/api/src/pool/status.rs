//! A pool's status. Doc comments here become the descriptions in the CRD.

use std::collections::BTreeMap;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::status::{AddressRanges, Counters, GrantedPort, NodeStatus, readable_entries};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolDetails {
    /// The pool's addresses that a live NAT node holds. With announce, the first 128 that are in
    /// use.
    pub addresses: Vec<IpAddr>,
    /// The range that ports are allocated from.
    pub ports: String,
    /// The ports that are held through this pool, chosen or allocated.
    pub used_ports: u64,
    /// The ports of each namespace, as maxPortsPerNamespace counts them.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub namespaces: BTreeMap<String, u64>,
    /// With announce, how many addresses are in use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used_addresses: Option<usize>,
    /// Who announces each of the first 128 addresses in use.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<AddressOwners>,
    /// One entry from each node that may announce the addresses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "readable_entries")]
    #[schemars(with = "Vec<PoolNode>")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub nodes: Vec<PoolNode>,
    /// Where the edge serves, if the pool has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edge: Option<EdgeDetails>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EdgeDetails {
    /// It stays in force while the pool is invalid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_domain: Option<String>,
    /// The addresses that clients dial, and so that DNS should give.
    pub addresses: Vec<IpAddr>,
    /// The ports that the edge holds, on the pool's own addresses.
    pub ports: Vec<GrantedPort>,
}

// A pool has `nodes` of its own, so the entries about its edge's ports go by another name.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolSchema {
    #[serde(flatten)]
    details: PoolDetails,
    /// The packets of the edge's ports, summed over all live nodes.
    counters: Option<Counters>,
    /// One entry from each node that holds an address of the edge.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    edge_nodes: Vec<NodeStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddressOwners {
    /// The address that is announced.
    pub address: IpAddr,
    /// What clients dial, if externalAddresses has the address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_address: Option<IpAddr>,
    /// The node that announces it, or under BGP up to 16 of them.
    #[serde(default)]
    pub nodes: Vec<String>,
    /// When the latest of them began to.
    #[serde(default)]
    pub since: String,
    /// Why it did: Elected, PeerDown, AgentDown, Drained, Released or HasPod.
    #[serde(default)]
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct PoolNode {
    /// The agent's --node-name.
    pub name: String,
    /// Active, Standby, Syncing, Drained, Unavailable or Down.
    #[serde(default)]
    pub state: String,
    /// The address that its new flows leave from. The IPv4 one, if it has both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_address: Option<IpAddr>,
    /// The IPv6 one, if it has both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub second_source_address: Option<IpAddr>,
    /// It has the flows of the other nodes.
    #[serde(default)]
    pub synced: bool,
    /// Command or Cordon, if it was asked to give up its addresses.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub drain: String,
    /// How many of the addresses it announces.
    #[serde(default)]
    pub announced: usize,
    /// How many of those no other node could take now.
    #[serde(default)]
    pub without_standby: usize,
    /// What it announces of the first 128 addresses in use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<Claim>,
    /// The addresses that it knows some node to announce.
    #[serde(default, skip_serializing_if = "AddressRanges::is_empty")]
    pub reachable: AddressRanges,
    /// What keeps it from announcing addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub obstacles: Vec<NodeObstacle>,
    /// Why its flows to some pod leave from its own address, and so end with it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub own_source_cause: String,
    /// The peers that do not answer it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers_down: Vec<String>,
    /// Why it cannot talk to its peers, or to one of them, and the remedy.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Claim {
    /// The addresses that it took together.
    pub addresses: AddressRanges,
    /// Rises with each move. Of two claims to an address, the higher term holds.
    pub term: u32,
    /// When it took them.
    pub since: String,
    /// Why it took them.
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeObstacle {
    /// The addresses that it concerns.
    pub addresses: AddressRanges,
    /// AddressInUse, NoInterface, HookFailed or NotAnnounced.
    pub reason: String,
    /// The cause and the remedy.
    pub message: String,
    /// The node is their only owner, so they get no traffic.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub owned: bool,
}
