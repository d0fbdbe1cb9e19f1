//! Keeps of the other Nodes' labels only those that a selector reads.
//!
//! A cluster that announces nothing so holds none. When a selector comes to read another label, the
//! Nodes are listed again.

use std::collections::BTreeSet;
use std::sync::Arc;

use smartnat_api::node::ClusterNode;
use smartnat_core::index::Index;
use tokio::sync::Notify;

pub struct NodeLabels {
    /// `None` until the selectors are known, and all labels are kept.
    keys: Option<BTreeSet<String>>,
    relist: Arc<Notify>,
    /// A selector reads a label that has been dropped. This node's own plan is not affected.
    pub is_incomplete: bool,
}

impl NodeLabels {
    pub fn new(relist: Arc<Notify>) -> Self {
        Self {
            keys: None,
            relist,
            is_incomplete: false,
        }
    }

    pub fn trim(&self, node: &mut ClusterNode) {
        if let Some(keys) = &self.keys {
            let labels = std::mem::take(&mut node.labels).into_iter();
            node.labels = labels.filter(|(key, _)| keys.contains(key)).collect();
        }
    }

    /// Call after a change of pools or BGPPeers, once both are listed.
    pub fn follow_selectors(&mut self, index: &mut Index) {
        let wanted = index.snapshot().node_label_keys();
        let wanted = wanted.into_iter().map(String::from);
        if let Some(keys) = &mut self.keys {
            let known = keys.len();
            keys.extend(wanted);
            if keys.len() > known {
                self.is_incomplete = true;
                self.relist.notify_one();
            }
            return;
        }
        self.keys = Some(wanted.collect());
        let own = index.node_name.clone();
        index.edit(|snapshot| {
            let others = snapshot.cluster_nodes.iter_mut().filter(|it| *it.0 != own);
            others.for_each(|(_, node)| self.trim(node));
            false
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::json;
    use smartnat_api::field;
    use smartnat_api::kind::Kind;
    use smartnat_api::meta::Key;
    use smartnat_api::object::Object;

    use super::*;

    #[test]
    fn labels_are_dropped_until_a_selector_reads_them() {
        let relist = Arc::new(Notify::new());
        let mut labels = NodeLabels::new(relist.clone());
        let mut index = Index::new("own".into(), Default::default());
        let node = json!({"metadata": {"labels": {"rack": "a", "zone": "b"}}});
        let node = field::read(&node, ClusterNode::read).0;
        for name in ["own", "other"] {
            index.edit(|it| it.set_cluster_node(name, Some(node.clone())));
        }
        labels.follow_selectors(&mut index);
        let kept = ["own", "other"].map(|it| index.snapshot().cluster_nodes[it].labels.len());
        assert_eq!((kept, labels.is_incomplete), ([2, 0], false));

        let selector = json!({"matchLabels": {"rack": "a"}});
        let spec =
            json!({"addresses": ["192.0.2.1"], "announce": "Hook", "nodeSelector": selector});
        let pool = Object::read(Kind::AddressPool, &json!({"spec": spec}));
        index.set_object(Kind::AddressPool.id(Key::new("", "a")), Some(pool));
        for is_news in [true, false] {
            labels.follow_selectors(&mut index);
            assert_eq!(relist.notified().now_or_never().is_some(), is_news);
        }
        let mut relisted = node;
        labels.trim(&mut relisted);
        assert!(labels.is_incomplete && relisted.labels.keys().eq(["rack"]));
    }
}
