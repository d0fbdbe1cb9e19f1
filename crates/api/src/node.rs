//! `v1/Node`, for what `egress` must leave alone.

use std::net::IpAddr;

use ipnet::IpNet;

use super::field::Field;
use super::values;

pub const KIND: &str = "Node";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterNode {
    /// Also those of its hostNetwork pods.
    pub addresses: Vec<IpAddr>,
    pub pod_cidrs: Vec<IpNet>,
}

impl ClusterNode {
    pub fn read(root: &Field) -> Self {
        let addresses = root.get("status").get("addresses").items(usize::MAX);
        let cidrs = root.get("spec").get("podCIDRs").items(usize::MAX);
        Self {
            addresses: (addresses.iter())
                .filter_map(|item| item.get("address").text()?.parse().ok())
                .collect(),
            pod_cidrs: (cidrs.iter().filter_map(|it| it.parse(values::prefix))).collect(),
        }
    }
}
