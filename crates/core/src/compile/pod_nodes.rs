//! Finds the node of each pod that is reached from a floating source address, or is to see its clients.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use smartnat_api::meta::Key;
use smartnat_api::node::NodeId;

use super::Snapshot;
use crate::floating::Floating;
use crate::plan::ObjectPlan;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct PodNodes {
    /// The public addresses whose pool has source addresses of their family.
    sourced: BTreeSet<IpAddr>,
    own: Option<NodeId>,
    /// The InternalIPs of the other nodes.
    others: HashMap<NodeId, [Option<IpAddr>; 2]>,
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
        let others = snapshot.cluster_nodes.iter();
        let others = others.filter(|(name, _)| snapshot.local_node.as_ref() != Some(name));
        let others = others.map(|(name, node)| (NodeId::of(name), node.internal));
        Self {
            sourced: sourced.copied().collect(),
            own: snapshot.local_node.as_deref().map(NodeId::of),
            others: others.collect(),
        }
    }

    /// Sets `pod_nodes` and `local_pods` in a `plan` whose frontends lead to `service`.
    pub fn locate(&self, snapshot: &Snapshot, service: &Key, plan: &mut ObjectPlan) {
        let wants_client_ip = plan.wants_client_ip();
        let frontends = plan.frontends.iter();
        let frontends =
            frontends.filter(|(it, _)| wants_client_ip || self.sourced.contains(&it.address));
        let lists = frontends.filter_map(|(_, frontend)| frontend.backends());
        let lists: HashMap<_, _> = lists.map(|it| (Arc::as_ptr(it), it)).collect();
        let slices = snapshot.slices_of(service).filter(|_| !lists.is_empty());
        let endpoints =
            (slices.into_iter().flat_map(|it| it.iter())).flat_map(|it| &it.1.endpoints);
        let placed = endpoints.filter_map(|endpoint| {
            let (pod, id) = (endpoint.address, endpoint.node?);
            let node = if Some(id) == self.own {
                wants_client_ip.then_some(None)?
            } else {
                let mut addresses = self.others.get(&id)?.iter().flatten();
                let node = *addresses.find(|it| it.is_ipv4() == pod.is_ipv4())?;
                // A hostNetwork pod needs no next hop, though it does need a return path.
                (wants_client_ip || node != pod).then_some(Some(node))?
            };
            (lists.values().any(|it| it.has(pod))).then_some((pod, endpoint.health, node))
        });
        // An address that has passed to a new pod may be in two slices. The ready pod has it.
        let mut placed: Vec<_> = placed.collect();
        placed.sort_unstable();
        placed.dedup_by_key(|(pod, ..)| *pod);
        for (pod, _, node) in placed {
            match node {
                Some(node) => drop(plan.pod_nodes.insert(pod, node)),
                None => drop(plan.local_pods.insert(pod)),
            }
        }
    }
}

/// As [`Snapshot::internal`], without what changes whenever a pod comes or goes.
pub fn insiders(snapshot: &Snapshot) -> BTreeSet<IpNet> {
    let nodes = snapshot.cluster_nodes.values();
    let addresses = nodes.clone().flat_map(|it| &it.addresses);
    let networks = (nodes.flat_map(|it| &it.pod_cidrs)).chain(&snapshot.settings.cluster_cidrs);
    let all = addresses
        .map(|it| IpNet::from(*it))
        .chain(networks.copied());
    IpNet::aggregate(&all.collect()).into_iter().collect()
}
