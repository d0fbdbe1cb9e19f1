//! `v1/Node`: what `egress` must leave alone, where pods are, and which nodes may announce.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;

use ipnet::IpNet;

use super::field::{self, Field};
use super::selector::Labels;
use super::values;

pub const KIND: &str = "Node";
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterNode {
    /// Also those of its hostNetwork pods.
    pub addresses: Vec<IpAddr>,
    /// Its first InternalIP of each family, in the order of its status.
    pub internal: [Option<IpAddr>; 2],
    pub pod_cidrs: Vec<IpNet>,
    /// A cluster's source drops those of other nodes that no selector reads.
    pub labels: Labels,
    pub is_unschedulable: bool,
}

/// Stands for a node's name in every endpoint, at a fraction of its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId([u8; 8]);

impl ClusterNode {
    pub fn read(root: &Field) -> Self {
        let items = root.get("status").get("addresses").items(usize::MAX);
        let cidrs = root.get("spec").get("podCIDRs").items(usize::MAX);
        let address = |item: &Field| item.get("address").text()?.parse::<IpAddr>().ok();
        let internal = items.iter().filter(|it| it.value()["type"] == "InternalIP");
        let mut internal = internal.filter_map(address);
        let first = internal.next();
        let second = internal.find(|it| first.is_some_and(|first| first.is_ipv4() != it.is_ipv4()));
        let labels = root.value()["metadata"]["labels"].as_object();
        let labels = (labels.into_iter().flatten())
            .map(|(key, value)| (key.clone(), value.as_str().unwrap_or_default().into()));
        let unschedulable = &root.value()["spec"]["unschedulable"];
        Self {
            addresses: items.iter().filter_map(address).collect(),
            internal: [first, second],
            pod_cidrs: (cidrs.iter().filter_map(|it| it.parse(values::prefix))).collect(),
            labels: labels.collect(),
            is_unschedulable: field::peek(unschedulable, values::boolean) == Some(true),
        }
    }
}

impl NodeId {
    pub fn of(name: &str) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        Self(hasher.hash_one(name).to_le_bytes())
    }
}
