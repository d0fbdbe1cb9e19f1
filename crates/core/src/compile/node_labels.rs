//! Which NAT nodes the pools and the BGPPeers select.

use std::collections::BTreeSet;

use smartnat_api::bgp_peer;
use smartnat_api::node::{EXCLUSION_LABEL, HOSTNAME_LABEL};
use smartnat_api::pool::Announcement;
use smartnat_api::selector::Labels;

use super::Snapshot;

impl Snapshot {
    /// The labels of Nodes that some selector reads.
    pub fn node_label_keys(&self) -> BTreeSet<&str> {
        let pools = self.announcing_pools();
        let pools = pools.map(|(_, pool)| &pool.announcement.node_selector);
        let peers = self.bgp_peers().flat_map(|(_, peer)| &peer.node_selectors);
        pools.chain(peers).flat_map(|it| it.keys()).collect()
    }

    /// The live nodes that may announce a pool.
    pub(super) fn eligible_nodes(&self, announcement: &Announcement) -> BTreeSet<String> {
        let selector = &announcement.node_selector;
        let selected = (self.nodes.keys())
            .filter(|name| (self.labels_of(name)).is_some_and(|it| selector.selects(Some(&it))));
        selected.cloned().collect()
    }

    pub(super) fn has_session(&self, node: &str, peer: &bgp_peer::Spec) -> bool {
        let selectors = &peer.node_selectors;
        self.labels_of(node).is_some_and(|labels| {
            selectors.is_empty() || selectors.iter().any(|it| it.selects(Some(&labels)))
        })
    }

    /// As in Kubernetes, the label excludes a node whatever its value.
    pub(super) fn is_cordoned(&self, node: &str) -> bool {
        (self.cluster_nodes.get(node)).is_some_and(|it| it.is_unschedulable)
            || (self.labels_of(node)).is_some_and(|it| it.contains_key(EXCLUSION_LABEL))
    }

    /// All that a compilation takes from a Node's labels and its cordon.
    pub(super) fn standing(&self, node: &str) -> Vec<bool> {
        let Some(labels) = self.labels_of(node) else {
            return Vec::new();
        };
        let pools = self.announcing_pools();
        let mut verdicts: Vec<_> = pools
            .map(|(_, pool)| pool.announcement.node_selector.selects(Some(&labels)))
            .collect();
        if verdicts.contains(&true) && self.local_node.as_deref() == Some(node) {
            verdicts.push(self.is_cordoned(node));
        }
        verdicts.extend(self.bgp_peers().map(|(_, it)| self.has_session(node, it)));
        verdicts
    }

    /// For a pool without an eligible node.
    pub(super) fn why_no_node(&self, pool: &str, announcement: &Announcement) -> String {
        let has_selector = announcement.node_selector.keys().next().is_some();
        let remedy = if self.nodes.is_empty() {
            "start an agent"
        } else if has_selector && self.nodes.values().any(|it| it.can_announce) {
            "label a NAT node as its nodeSelector asks, or change that"
        } else {
            "upgrade the agents, whose release announces nothing"
        };
        format!("no live NAT node may announce AddressPool {pool}; {remedy}")
    }

    /// `None` unless it is a NAT node whose release can announce.
    fn labels_of(&self, name: &str) -> Option<Labels> {
        let node = self.nodes.get(name).filter(|it| it.can_announce)?;
        let mut labels = Labels::from([(HOSTNAME_LABEL.into(), name.into())]);
        let own = self.cluster_nodes.get(name).map(|it| it.labels.clone());
        labels.extend(own.into_iter().flatten().chain(node.labels.clone()));
        Some(labels)
    }
}
