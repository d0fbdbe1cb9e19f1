//! Applies the watches' changes to the compiler's index.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use smartnat_api::balancer::Classes;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;
use smartnat_api::{endpoint_slice, ingress, node, selector};
use smartnat_core::index::Index;
use tokio::sync::Notify;

use super::changes::{AnyService, Change, NodeLease, WithStatus, is_watched_by_connector};
use super::endpoint_grace::EndpointGrace;
use super::ingresses::{AnyIngress, Ingresses, Move};
use super::node_labels::NodeLabels;
use crate::lease;
use crate::stored::StoredObjects;
use crate::watch::Event;

/// What is known of the cluster beyond the [`Index`].
pub struct Cluster {
    pub stored: StoredObjects,
    pub endpoint_grace: EndpointGrace,
    /// The kinds whose first list is complete.
    listed: HashSet<&'static str>,
    has_listed_nodes: bool,
    is_refused_bgp_peers: bool,
    ingresses: Ingresses,
    labels: NodeLabels,
    classes: Classes,
    is_connector: bool,
}

impl Cluster {
    pub fn new(
        relist_nodes: Arc<Notify>,
        classes: Classes,
        is_default_ingress_class: bool,
    ) -> Self {
        Self {
            stored: StoredObjects::default(),
            endpoint_grace: EndpointGrace::default(),
            listed: HashSet::new(),
            has_listed_nodes: false,
            is_refused_bgp_peers: false,
            ingresses: Ingresses::new(is_default_ingress_class),
            labels: NodeLabels::new(relist_nodes),
            classes,
            is_connector: false,
        }
    }

    /// For the changes of [`super::Watches::for_connector`].
    pub fn for_connector(is_default_ingress_class: bool, has_one_namespace: bool) -> Self {
        let unwatched = Kind::ALL
            .iter()
            .filter(|it| !is_watched_by_connector(**it, has_one_namespace));
        Self {
            listed: unwatched
                .map(|it| it.name())
                .chain([selector::NAMESPACE_KIND, node::KIND])
                .collect(),
            is_connector: true,
            ..Self::new(Arc::default(), Classes::Own, is_default_ingress_class)
        }
    }

    /// While this is false, which other nodes a selector selects is in doubt.
    pub fn has_node_labels(&self) -> bool {
        !self.labels.is_incomplete
    }

    /// Until this is true, an object that is missing from the index may still exist.
    pub fn has_listed_objects(&self) -> bool {
        let built_in = [
            endpoint_slice::KIND,
            selector::NAMESPACE_KIND,
            node::KIND,
            ingress::CLASS_KIND,
        ];
        let mut kinds = Kind::ALL.iter().map(|kind| kind.name()).chain(built_in);
        kinds.all(|kind| self.listed.contains(kind))
    }

    pub fn has_listed_nodes(&self) -> bool {
        self.has_listed_nodes
    }

    pub fn apply(&mut self, change: Change, index: &mut Index) {
        let selecting = [Kind::AddressPool, Kind::BgpPeer];
        let has_selectors = matches!(&change, Change::Object(kind, _) if selecting.contains(kind));
        match &change {
            Change::Ingress(event) => self.note_access(index, Kind::Ingress.name(), event),
            Change::IngressClass(event) => self.note_access(index, ingress::CLASS_KIND, event),
            Change::Object(kind, event) if kind.is_for_edge() => {
                self.note_access(index, kind.name(), event)
            }
            _ => {}
        }
        self.apply_to_index(change, index);
        if has_selectors && self.listed.contains(Kind::AddressPool.name()) {
            // The roles of a release without BGP cannot list BGPPeers, and must go on working. But
            // with a BGP pool, an empty list in their place would withdraw its routes.
            if self.is_refused_bgp_peers && !index.snapshot().has_bgp_pool() {
                self.listed.insert(Kind::BgpPeer.name());
            }
            if self.listed.contains(Kind::BgpPeer.name()) {
                self.labels.follow_selectors(index);
            }
        }
    }

    fn apply_to_index(&mut self, change: Change, index: &mut Index) {
        match change {
            Change::Object(kind, Event::Set(key, object)) => {
                self.set_object(index, kind.id(key), object.flatten())
            }
            Change::Service(Event::Set(key, service)) => self.set_service(index, key, service),
            Change::Ingress(Event::Set(key, ingress)) => self.set_ingress(index, key, ingress),
            Change::Ingress(Event::Listed(keys)) => {
                self.listed.insert(Kind::Ingress.name());
                for key in missing(self.ingresses.keys(), &keys) {
                    self.set_ingress(index, key, None);
                }
            }
            Change::IngressClass(event) => self.set_ingress_class(index, event),
            Change::Slice(Event::Set(key, slice)) => {
                self.endpoint_grace.set_slice(index, key, slice)
            }
            Change::Namespace(Event::Set(key, labels)) => {
                index.edit(|it| it.set_namespace(&key.name, labels))
            }
            Change::Node(Event::Set(key, mut node)) => {
                if let Some(node) = node.as_mut().filter(|_| *key.name != *index.node_name) {
                    self.labels.trim(node);
                }
                index.edit(|it| it.set_cluster_node(&key.name, node))
            }
            Change::Lease(Event::Set(key, lease)) => set_node(index, &key.name, lease),
            Change::Object(kind, Event::Listed(keys)) => {
                self.listed.insert(kind.name());
                for key in missing(index.snapshot().of_kind(kind).map(|(id, _)| &id.key), &keys) {
                    self.set_object(index, kind.id(key), None);
                }
            }
            Change::Service(Event::Listed(keys)) => {
                self.listed.insert(Kind::Service.name());
                for key in missing(index.snapshot().service_keys(), &keys) {
                    self.set_service(index, key, None);
                }
            }
            Change::Namespace(Event::Listed(keys)) => {
                self.listed.insert(selector::NAMESPACE_KIND);
                index.edit(|snapshot| retain_listed(&mut snapshot.namespaces, &keys));
            }
            Change::Node(Event::Listed(keys)) => {
                self.listed.insert(node::KIND);
                self.labels.is_incomplete = false;
                index.edit(|snapshot| retain_listed(&mut snapshot.cluster_nodes, &keys));
            }
            Change::Slice(Event::Listed(keys)) => {
                self.listed.insert(endpoint_slice::KIND);
                for key in missing(index.snapshot().slice_keys(), &keys) {
                    index.set_slice(key, None);
                }
            }
            Change::Lease(Event::Listed(keys)) => {
                self.has_listed_nodes = true;
                let mut gone: HashSet<_> = (index.snapshot().nodes.keys())
                    .map(|node| lease::node::lease_name(node))
                    .collect();
                for key in keys {
                    gone.remove(&*key.name);
                }
                for lease in gone {
                    set_node(index, &lease, None);
                }
            }
            Change::Object(Kind::BgpPeer, event) => {
                self.is_refused_bgp_peers |= event.is_forbidden()
            }
            Change::Object(_, Event::Failed(_))
            | Change::Service(Event::Failed(_))
            | Change::Ingress(Event::Failed(_))
            | Change::Slice(Event::Failed(_))
            | Change::Namespace(Event::Failed(_))
            | Change::Node(Event::Failed(_))
            | Change::Lease(Event::Failed(_)) => {}
        }
    }

    fn set_object(&mut self, index: &mut Index, id: Id, object: WithStatus) {
        let (object, stored) = object.map(|boxed| *boxed).unzip();
        index.set_entries(&id, stored.as_ref().and_then(|it| it.announced.as_deref()));
        match stored {
            Some(stored) => self.stored.insert(id.clone(), Box::new(stored)),
            None => self.stored.remove(&id),
        };
        index.set_object(id, object);
    }

    /// For a kind of the edge. The roles of a release without one must go on working, so a refusal
    /// closes only the edge's ports. A server that is starting refuses everything, and does not count.
    fn note_access<T>(&mut self, index: &mut Index, kind: &'static str, event: &Event<T>) {
        // A connector would release what it cannot see.
        let is_answering = self.listed.contains(Kind::AddressPool.name()) && !self.is_connector;
        if matches!(event, Event::Listed(_)) {
            index.edit(|it| it.unreadable_kinds.remove(kind));
        } else if event.is_forbidden() && is_answering && self.listed.insert(kind) {
            index.edit(|it| it.unreadable_kinds.insert(kind));
        }
    }

    fn set_ingress(&mut self, index: &mut Index, key: Key, ingress: Option<AnyIngress>) {
        let id = Kind::Ingress.id(key.clone());
        match self.ingresses.set(key, ingress) {
            Move::Serve(content) => self.set_object(index, id, Some(content)),
            Move::Remove => self.set_object(index, id, None),
            Move::Disown(mut stored) => {
                self.set_object(index, id.clone(), None);
                // Before the first compilation, the classes may only have been listed late.
                if index.has_compiled() {
                    stored.is_disowned = true;
                    self.stored.insert(id, stored);
                }
            }
        }
    }

    fn set_ingress_class(&mut self, index: &mut Index, event: Event<ingress::IngressClass>) {
        if matches!(event, Event::Listed(_)) {
            self.listed.insert(ingress::CLASS_KIND);
        }
        let moved = self.ingresses.set_class(event, |key| {
            let id = Kind::Ingress.id(key.clone());
            let object = index.snapshot().objects.get(&id)?.clone();
            Some((object, (**self.stored.get(&id)?).clone()))
        });
        for (key, ingress) in moved {
            self.set_ingress(index, key, Some(ingress));
        }
    }

    fn set_service(&mut self, index: &mut Index, key: Key, service: Option<AnyService>) {
        let (service, own, disowned) = match service {
            Some(any) if self.is_connector => (Some(any.service), None, None),
            Some(any) if any.is_classless && self.classes == Classes::Own => {
                (Some(any.service), None, any.disowned)
            }
            Some(any) if any.own.is_some() => (Some(any.service), any.own, None),
            Some(any) => (Some(any.service), None, any.disowned),
            None => (None, None, None),
        };
        let id = Kind::Service.id(key.clone());
        self.set_object(index, id.clone(), own);
        if let Some(stored) = disowned {
            self.stored.insert(id.clone(), stored);
            index.touch(id);
        }
        index.set_service(key, service);
    }
}

/// Returns whether anything changed.
fn retain_listed<T>(known: &mut HashMap<String, T>, listed: &HashSet<Key>) -> bool {
    let before = known.len();
    known.retain(|name, _| listed.contains(&Key::new("", name)));
    known.len() != before
}

fn set_node(index: &mut Index, lease: &str, content: Option<NodeLease>) {
    // This node's own state comes from its dataplane, and is newer than its Lease.
    if let Some(name) = lease::node::node_name(lease).filter(|name| !index.is_local(name)) {
        let NodeLease { node, faults } = content.unwrap_or_default();
        index.set_node(name, node);
        index.set_service_faults(name, faults);
    }
}

fn missing<'a>(known: impl Iterator<Item = &'a Key>, listed: &HashSet<Key>) -> Vec<Key> {
    known.filter(|key| !listed.contains(key)).cloned().collect()
}
