//! Hosts that are not part of the cluster.

use std::net::IpAddr;

use super::Cluster;
use crate::Netns;

/// A namespace that reaches pods, nodes and others of its kind over IPv4, and its address.
pub fn outside(cluster: &Cluster) -> (Netns, IpAddr) {
    let netns = Netns::new();
    cluster.connect(&netns);
    let route = netns.ip("route get 10.77.0.1");
    let after = |word| {
        let mut rest = route.split_whitespace().skip_while(|it| *it != word);
        rest.nth(1).expect("a route through the cluster's router")
    };
    for network in ["10.244.0.0/16", "10.77.0.0/16"] {
        netns.ip(&format!("route add {network} via {}", after("via")));
    }
    let address = after("src").parse().expect("an address");
    (netns, address)
}
