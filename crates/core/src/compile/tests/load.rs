//! Fills a snapshot from JSON objects, as a source would.

use serde_json::Value;
use smartnat_api::endpoint_slice::EndpointSlice;
use smartnat_api::field::{self, Field};
use smartnat_api::kind::Kind;
use smartnat_api::meta::{self, Key};
use smartnat_api::node::ClusterNode;
use smartnat_api::object::{Object, Spec};
use smartnat_api::service::Service;
use smartnat_api::{balancer, selector};

use crate::compile::Snapshot;

pub fn objects(mut snapshot: Snapshot, objects: &[Value]) -> Snapshot {
    for value in objects {
        let key = read(value, Key::read).unwrap();
        let kind = value["kind"].as_str().unwrap();
        match kind {
            "Service" => snapshot.set_service(key.clone(), Some(read(value, Service::read))),
            "EndpointSlice" => {
                snapshot.set_slice(key.clone(), Some(read(value, EndpointSlice::read)))
            }
            "Namespace" => {
                snapshot.set_namespace(&key.name, Some(read(value, selector::namespace_labels)))
            }
            "Node" => snapshot.set_cluster_node(&key.name, Some(read(value, ClusterNode::read))),
            _ => false,
        };
        if let Some(kind) = Kind::named(kind)
            && (kind != Kind::Service || balancer::is_ours(value))
        {
            insert(&mut snapshot, kind, key, value);
        }
    }
    snapshot
}

fn insert(snapshot: &mut Snapshot, kind: Kind, mut key: Key, value: &Value) {
    let (spec, errors) = field::read(value, |root| Spec::read(kind, root));
    let errors: Vec<_> = errors.iter().map(ToString::to_string).collect();
    let bare = match spec {
        Some(spec) if errors.is_empty() => Object::new(Ok(spec)),
        partial => Object::invalid(errors.join("\n"), partial.as_ref(), &errors),
    };
    let object = Object {
        created: read(value, meta::created),
        ..bare
    };
    match kind.is_namespaced() {
        true => snapshot.imply_namespace(key.namespace.to_string()),
        false => key.namespace = "".into(),
    }
    if let Some(reservation) = object.reservation() {
        snapshot.imply_namespace(reservation.namespace.clone());
    }
    snapshot.objects.insert(kind.id(key), object);
}

fn read<T>(value: &Value, reader: impl FnOnce(&Field) -> T) -> T {
    field::read(value, reader).0
}
