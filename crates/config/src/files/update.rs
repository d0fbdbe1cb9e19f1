//! Brings an index from one version of the files to the next, at the cost of the files that differ.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use smartnat_api::kind::{Id, Kind};
use smartnat_api::object::Object;
use smartnat_api::selector;
use smartnat_core::compile::Snapshot;
use smartnat_core::index::Index;

use super::content::Content;
use super::document::{Body, Document};
use super::finding::Finding;
use super::manifests::{Manifests, object};
use crate::state::new_uid;

/// The record overrides a reservation in a file, so these need a whole load.
const RESERVATIONS: [Kind; 3] = [
    Kind::PortReservation,
    Kind::DomainReservation,
    Kind::TunnelBinding,
];

impl Manifests {
    /// `index` holds the objects of `earlier`. Each object keeps what is on record for it. Returns
    /// whether the record has changed, or `None`, with nothing changed, if a whole load is needed.
    pub fn update(&self, earlier: &Self, index: &mut Index) -> Option<bool> {
        let edited = only_in(self, earlier).chain(only_in(earlier, self));
        let edited = edited.flat_map(|it| &it.documents);
        let edited = BTreeMap::from_iter(edited.map(|it| ((&it.key, it.kind), &it.body)));
        let is_reservation = |kind| RESERVATIONS.iter().any(|it| it.name() == kind);
        let has_class = edited
            .values()
            .any(|it| matches!(it, Body::IngressClass(_)));
        if edited.keys().any(|(_, kind)| is_reservation(*kind))
            || (has_class && self.ingress_classes() != earlier.ingress_classes())
        {
            return None;
        }
        let definitions = self.definitions(|it| edited.contains_key(&(&it.key, it.kind)));
        let (mut has_record_changed, mut has_deletion) = (false, false);
        for ((key, kind), some_version) in edited {
            let definition = definitions.get(&(kind, key));
            if let Some(kind) = Kind::named(kind) {
                has_record_changed |= set_object(index, kind.id(key.clone()), definition);
            }
            has_deletion |= definition.is_none();
            let key = key.clone();
            match (definition.map(|(it, _)| &it.body), some_version) {
                (Some(Body::Service(it, _)), _) => index.set_service(key, Some(it.clone())),
                (None, Body::Service(..)) => index.set_service(key, None),
                (Some(Body::Slice(it)), _) => index.set_slice(key, Some(it.clone())),
                (None, Body::Slice(_)) => index.set_slice(key, None),
                (Some(Body::Node(it)), _) => {
                    index.edit(|all| all.set_cluster_node(&key.name, Some(it.clone())));
                }
                (None, Body::Node(_)) => index.edit(|all| all.set_cluster_node(&key.name, None)),
                (Some(Body::Namespace(it)), _) => {
                    index.edit(|all| all.set_namespace(&key.name, Some(it.clone())));
                }
                (None, Body::Namespace(_)) => {
                    let implied = selector::implied_labels(&key.name);
                    index.edit(|all| all.set_namespace(&key.name, Some(implied)));
                }
                _ => {}
            }
        }
        if has_deletion {
            index.edit(|snapshot| {
                self.prune_namespaces(snapshot);
                false
            });
        }
        Some(has_record_changed)
    }

    /// Drops those that neither an object nor a file has.
    fn prune_namespaces(&self, snapshot: &mut Snapshot) {
        let documents = self.files.iter().flat_map(|it| &it.documents);
        let defined = documents.filter(|it| matches!(it.body, Body::Namespace(_)));
        let mut used: HashSet<_> = defined.map(|it| it.key.name.clone()).collect();
        used.extend(snapshot.objects.keys().map(|it| it.key.namespace.clone()));
        used.extend(
            snapshot
                .reservations()
                .map(|it| it.namespace.as_str().into()),
        );
        (snapshot.namespaces).retain(|name, _| used.contains(&**name));
    }
}

/// A file that was not read again keeps its `Arc`.
fn only_in<'a>(own: &'a Manifests, other: &Manifests) -> impl Iterator<Item = &'a Arc<Content>> {
    let known: HashSet<_> = other.files.iter().map(Arc::as_ptr).collect();
    (own.files.iter()).filter(move |it| !known.contains(&Arc::as_ptr(it)))
}

/// Returns whether the record has changed.
fn set_object(index: &mut Index, id: Id, definition: Option<&(&Document, Vec<Finding>)>) -> bool {
    let old = index.snapshot().objects.get(&id);
    let Some((_, mut new)) = definition.and_then(|(it, findings)| object(it, findings)) else {
        let was_recorded = old.is_some_and(is_on_record);
        index.set_object(id, None);
        return was_recorded;
    };
    if let Some(old) = old {
        new.generation = old.generation + i64::from(old.spec != new.spec);
        (new.recorded, new.has_adopted) = (old.recorded.clone(), old.has_adopted);
        (new.uid, new.edge_record) = (old.uid.clone(), old.edge_record.clone());
    }
    let uid = new_uid(&id, &new).filter(|_| new.uid.is_empty());
    let has_new_uid = uid.is_some();
    new.uid = uid.unwrap_or(new.uid);
    // A namespace that is not yet known has no objects, so adding it needs no compilation.
    index.edit(|snapshot| {
        snapshot.imply_namespace(id.key.namespace.to_string());
        false
    });
    index.set_object(id, Some(new));
    has_new_uid
}

fn is_on_record(object: &Object) -> bool {
    !object.recorded.is_empty() || object.edge_record.is_some() || !object.uid.is_empty()
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::{Value, json};

    use super::*;
    use crate::files::reader;
    use crate::state::Record;

    fn random_object(rng: &mut Rng) -> Value {
        let (name, port) = (["a", "b"][rng.usize(..2)], rng.u16(80..82));
        let host = format!("{port}.test");
        let ours = smartnat_api::API_VERSION;
        let (version, kind, field, body) = match rng.u8(..12) {
            0 => ("v1", "Service", "spec", json!({"ports": [{"port": port}]})),
            1 => {
                let endpoints = json!([{"addresses": [format!("10.244.0.{port}")]}]);
                (
                    "discovery.k8s.io/v1",
                    "EndpointSlice",
                    "endpoints",
                    endpoints,
                )
            }
            2 => ("v1", "Namespace", "spec", json!({})),
            3 => (
                "v1",
                "Node",
                "spec",
                json!({"podCIDR": format!("10.{port}.0.0/24")}),
            ),
            4 => {
                let spec = json!({"addresses": ["203.0.113.10"], "serviceName": name, "ports": [{"port": port}]});
                (ours, "Mapping", "spec", spec)
            }
            5 => {
                let edge = json!({"addresses": ["203.0.113.10"], "baseDomain": "apps.test"});
                (
                    ours,
                    "AddressPool",
                    "spec",
                    json!({"addresses": ["203.0.113.0/28"], "edge": edge}),
                )
            }
            6 => (ours, "Domain", "spec", json!({"domain": host})),
            7 => {
                let controller = ["smartnat.aureacentral.com/edge", "other.test/x"][rng.usize(..2)];
                (
                    "networking.k8s.io/v1",
                    "IngressClass",
                    "spec",
                    json!({"controller": controller}),
                )
            }
            8 => {
                let backend = json!({"service": {"name": name, "port": {"number": 80}}});
                let class = ["smartnat", "a"][rng.usize(..2)];
                let spec = json!({"ingressClassName": class, "defaultBackend": backend, "rules": [{"host": host}]});
                ("networking.k8s.io/v1", "Ingress", "spec", spec)
            }
            9 if rng.u8(..4) == 0 => {
                let spec = json!({"domain": host, "namespace": name, "reclaimPolicy": "Retain"});
                (ours, "DomainReservation", "spec", spec)
            }
            _ => {
                let spec = json!({"protocol": "http", "domain": host, "upstream": {"url": name}});
                (ours, "Tunnel", "spec", spec)
            }
        };
        let labels = json!({"kubernetes.io/service-name": name, "port": host});
        let metadata =
            json!({"name": name, "namespace": (["a", "b"][rng.usize(..2)]), "labels": labels});
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, field: body})
    }

    fn file(name: usize, objects: Vec<Value>) -> Arc<Content> {
        let text = Value::from(objects).to_string();
        Arc::new(reader::parse(format!("{name}.json").as_ref(), &text).unwrap())
    }

    fn load(manifests: &Manifests, index: &mut Index) {
        let (record, mut new) = (Record::of(index.snapshot()), index.snapshot().emptied());
        manifests.fill(&mut new);
        record.restore(&mut new);
        index.replace_objects(new);
    }

    /// Returns whether the record has changed.
    fn settle(index: &mut Index) -> bool {
        let mut has_changed = false;
        while index.is_stale() {
            index.compile(drop);
            has_changed |= index.keep_record();
        }
        has_changed
    }

    #[test]
    fn an_update_gives_what_a_whole_load_gives() {
        let (mut updates, mut loads) = (0, 0);
        for seed in 0..100 {
            let mut rng = Rng::with_seed(seed);
            let [mut ours, mut reference] =
                [(); 2].map(|()| Index::new("a".into(), Snapshot::default()));
            let mut earlier = Manifests {
                files: (0..4).map(|it| file(it, Vec::new())).collect(),
                ..Manifests::default()
            };
            for step in 0..20 {
                let mut new = earlier.serving(Default::default(), false);
                let at = rng.usize(..4);
                new.files[at] = file(
                    at,
                    (0..rng.u8(..5)).map(|_| random_object(&mut rng)).collect(),
                );
                let saved = Record::of(ours.snapshot());
                let update = new.update(&earlier, &mut ours);
                match update {
                    Some(_) => updates += 1,
                    None => {
                        loads += 1;
                        load(&new, &mut ours);
                    }
                }
                load(&new, &mut reference);
                let is_saved_again = settle(&mut ours) || update != Some(false);
                settle(&mut reference);

                let at = format!("seed {seed}, step {step}");
                assert_eq!(ours.outcomes(), reference.outcomes(), "{at}");
                let [ours, reference] = [&ours, &reference].map(Index::snapshot);
                assert_eq!(ours.cluster_nodes, reference.cluster_nodes, "{at}");

                let [own, expected] =
                    [ours, reference].map(|it| ["a", "b"].map(|name| it.namespaces.get(name)));
                assert_eq!(own, expected, "{at}");
                for key in ours.service_keys().chain(reference.service_keys()) {
                    assert_eq!(ours.service(key), reference.service(key), "{at}");
                }
                for key in ours.slice_keys().chain(reference.slice_keys()) {
                    assert_eq!(ours.slice(key), reference.slice(key), "{at}");
                }
                assert_eq!(Record::of(ours), Record::of(reference), "{at}");
                assert!(is_saved_again || Record::of(ours) == saved, "{at}");
                earlier = new;
            }
        }
        assert!(updates > 1000 && loads > 20, "{updates}, {loads}");
    }

    #[test]
    fn an_edit_keeps_a_random_subdomain_and_counts_a_generation() {
        let version = |port: u16| {
            let spec = json!({"protocol": "http", "upstream": {"url": format!("web:{port}")}});
            let tunnel = json!({"apiVersion": smartnat_api::API_VERSION, "kind": "Tunnel", "metadata": {"name": "a"}, "spec": spec});
            Manifests {
                files: vec![file(0, vec![tunnel])],
                ..Manifests::default()
            }
        };
        let versions = [Manifests::default(), version(80), version(80), version(81)];
        let mut index = Index::new("a".into(), Snapshot::default());
        let steps = Vec::from_iter(versions.windows(2).map(|pair| {
            let has_record_changed = pair[1].update(&pair[0], &mut index).unwrap();
            let tunnel = index.snapshot().objects.values().next().unwrap();
            (has_record_changed, tunnel.generation, tunnel.uid.clone())
        }));
        let uid = || steps[0].2.clone();
        assert!(!uid().is_empty());
        assert_eq!(
            steps,
            [(true, 1, uid()), (false, 1, uid()), (false, 2, uid())]
        );
    }
}
