//! Finds the node of each pod that is reached from a floating source address.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use smartnat_api::meta::Key;
use smartnat_api::node::NodeId;

use super::Snapshot;
use crate::floating::Floating;
use crate::plan::{Backends, Frontend, ObjectPlan};

/// Empty on a node without source addresses.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct PodNodes {
    /// The public addresses whose pool has source addresses of their family.
    sourced: BTreeSet<IpAddr>,
    /// The InternalIPs of the other nodes.
    nodes: HashMap<NodeId, [Option<IpAddr>; 2]>,
}

impl PodNodes {
    pub fn new(snapshot: &Snapshot, floating: &Floating) -> Self {
        let sourced = floating.pools.values().flat_map(|pool| {
            // IPv4 sorts first.
            let ends = [pool.sources.first(), pool.sources.last()];
            (pool.addresses.iter()).filter(move |it| {
                ends.iter()
                    .flatten()
                    .any(|end| end.is_ipv4() == it.is_ipv4())
            })
        });
        let sourced: BTreeSet<_> = sourced.copied().collect();
        if sourced.is_empty() {
            return Self::default();
        }
        let others = snapshot.cluster_nodes.iter();
        let others = others.filter(|(name, _)| snapshot.local_node.as_ref() != Some(name));
        let nodes = others.map(|(name, node)| (NodeId::of(name), node.internal));
        let nodes = nodes.collect();
        Self { sourced, nodes }
    }

    /// For a `plan` whose frontends lead to `service`.
    pub fn of(
        &self,
        snapshot: &Snapshot,
        service: &Key,
        plan: &ObjectPlan,
    ) -> BTreeMap<IpAddr, IpAddr> {
        let mut lists = HashMap::new();
        for (listener, frontend) in plan.frontends.iter().filter(|_| !self.nodes.is_empty()) {
            if let Frontend::Serve {
                backends,
                preserve_client_ip: false,
                ..
            } = frontend
                && self.sourced.contains(&listener.address)
            {
                lists.insert(Arc::as_ptr(backends), backends);
            }
        }
        let slices = snapshot.slices_of(service).filter(|_| !lists.is_empty());
        let endpoints =
            (slices.into_iter().flat_map(|it| it.iter())).flat_map(|it| &it.1.endpoints);
        let placed = endpoints.filter_map(|endpoint| {
            let pod = endpoint.address;
            let mut addresses = self.nodes.get(&endpoint.node?)?.iter().flatten();
            let node = *addresses.find(|it| it.is_ipv4() == pod.is_ipv4())?;
            // A hostNetwork pod needs no next hop.
            (node != pod && lists.values().any(|it| has(it, pod))).then_some((
                pod,
                endpoint.health,
                node,
            ))
        });
        // An address that has passed to a new pod may be in two slices. The ready pod has it.
        let mut placed: Vec<_> = placed.collect();
        placed.sort_unstable();
        placed.dedup_by_key(|(pod, ..)| *pod);
        (placed.into_iter().map(|(pod, _, node)| (pod, node))).collect()
    }
}

fn has(backends: &Backends, pod: IpAddr) -> bool {
    let sockets = SocketAddr::new(pod, 0)..=SocketAddr::new(pod, u16::MAX);
    let lists = [&backends.active, &backends.draining];
    (lists.iter()).any(|list| list.range(sockets.clone()).next().is_some())
}
