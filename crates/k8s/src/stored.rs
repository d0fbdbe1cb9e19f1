//! An object with a status, as the API server holds it.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Deserialize;
use serde_json::{Value, json};
use smartnat_api::Details;
use smartnat_api::balancer::{self, LoadBalancer};
use smartnat_api::kind::{Id, Kind};
use smartnat_api::object::Object;
use smartnat_api::pool::AddressOwners;
use smartnat_api::status::{Condition, Counters, NodeStatus, READY, Reason};
use smartnat_core::status::condition;

/// The Go SmartNat put this on every Mapping, and is no longer there to take it off.
pub const OLD_FINALIZER: &str = "mapping.finalizers.aureacentral.com";

pub type StoredObjects = HashMap<Id, Box<Stored>>;

/// What a status writer compares with, so that it writes only changes.
#[derive(Clone, Debug)]
pub struct Stored {
    pub uid: Box<str>,
    pub resource_version: Box<str>,
    /// A write has shown that the server has a newer version, which the watch will bring.
    pub is_outdated: bool,
    /// A Service or an Ingress that is no longer smartnat's, and still has the status that it gave it.
    pub is_disowned: bool,
    /// The position of [`OLD_FINALIZER`].
    pub old_finalizer: Option<usize>,
    /// A hash of the kind-specific fields of the status.
    details: u64,
    /// Those that smartnat writes, in the server's order.
    pub conditions: Box<[Condition]>,
    pub counters: Counters,
    /// In the server's order.
    pub nodes: Box<[NodeStatus]>,
    /// All the details of a pool, a BGPPeer or a Domain, since those hold the nodes' entries.
    pub announced: Option<Box<Details>>,
    /// Of a Service without a class: the entries of `status.loadBalancer` that a write must keep.
    /// Those are another load balancer's, or if it is disowned, all of its addresses.
    pub kept: Option<Box<LoadBalancer>>,
}

impl Stored {
    pub fn has_details(&self, details: &Details) -> bool {
        self.details == digest(details)
    }

    pub fn ready(&self) -> Option<&Condition> {
        condition::ready(&self.conditions)
    }

    pub fn owners(&self) -> &[AddressOwners] {
        match self.announced.as_deref() {
            Some(Details::AddressPool(pool)) => &pool.owners,
            _ => &[],
        }
    }
}

/// Takes the nodes' entries out of the details of a pool, a BGPPeer or a Domain, each with its node's name.
pub fn take_entries(details: &mut Details) -> Vec<(String, Value)> {
    match details {
        Details::AddressPool(pool) => {
            Vec::from_iter(pool.nodes.drain(..).map(|it| (it.name.clone(), json!(it))))
        }
        Details::BgpPeer(peer) => {
            Vec::from_iter(peer.nodes.drain(..).map(|it| (it.name.clone(), json!(it))))
        }
        Details::Domain(domain) => Vec::from_iter(
            domain
                .nodes
                .drain(..)
                .map(|it| (it.name.clone(), json!(it))),
        ),
        _ => Vec::new(),
    }
}

pub fn read(kind: Kind, object: &Value) -> (Object, Stored) {
    (Object::read(kind, object), read_status(kind, object))
}

/// For a Service that is not smartnat's: its status, if smartnat may have written a part of it.
pub fn read_disowned(service: &Value) -> Option<Stored> {
    let mut conditions = items(&service["status"]["conditions"]);
    let ready = conditions.find(|condition| condition["type"] == READY)?;
    let reason = Reason::named(ready["reason"].as_str()?)?;
    Some(Stored {
        is_disowned: true,
        kept: kept(service, LoadBalancer::released).filter(|_| was_served(reason)),
        ..read_status(Kind::Service, service)
    })
}

/// Whether a Service's Ready condition with this reason is smartnat's. Other controllers use these
/// common words too, and smartnat gives no Service one of them.
pub fn was_served(reason: Reason) -> bool {
    ![Reason::Programmed, Reason::Accepted, Reason::Reserved].contains(&reason)
}

/// What is left of smartnat's part of the status of a Service that it no longer serves.
pub fn released_status(disowned: &Stored) -> Value {
    (disowned.kept.as_ref()).map_or(json!({}), |kept| json!({"loadBalancer": kept}))
}

fn read_status(kind: Kind, object: &Value) -> Stored {
    let (metadata, status) = (&object["metadata"], &object["status"]);
    let text = |name| metadata[name].as_str().unwrap_or_default().into();
    let mut details = Details::read(kind, status);
    let is_announced = matches!(kind, Kind::AddressPool | Kind::BgpPeer | Kind::Domain);
    let announced = is_announced.then(|| Box::new(details.clone()));
    take_entries(&mut details);
    let is_ours = |name: &Value| {
        name.as_str()
            .is_some_and(|it| condition::types(kind).contains(&it))
    };
    Stored {
        uid: text("uid"),
        resource_version: text("resourceVersion"),
        is_outdated: false,
        is_disowned: false,
        old_finalizer: items(&metadata["finalizers"])
            .position(|name| kind == Kind::Mapping && name == OLD_FINALIZER),
        details: digest(&details),
        conditions: items(&status["conditions"])
            .filter(|condition| is_ours(&condition["type"]))
            .filter_map(|condition| Condition::deserialize(condition).ok())
            .collect(),
        counters: Counters::deserialize(&status["counters"]).unwrap_or_default(),
        nodes: items(&status[kind.entries_field()])
            .filter(|_| kind.stores_nodes())
            .map(node)
            .collect(),
        announced,
        kept: kept(object, LoadBalancer::foreign),
    }
}

fn kept(object: &Value, entries: fn(&Value) -> LoadBalancer) -> Option<Box<LoadBalancer>> {
    let kept = balancer::is_classless(object).then(|| entries(object));
    kept.filter(|it| !it.ingress.is_empty()).map(Box::new)
}

/// An entry that does not decode keeps its name, so that it is overwritten or pruned.
fn node(entry: &Value) -> NodeStatus {
    let mut node = NodeStatus::deserialize(entry).unwrap_or_else(|_| NodeStatus {
        name: entry["name"].as_str().unwrap_or_default().into(),
        ..NodeStatus::default()
    });
    node.interfaces.shrink_to_fit();
    node
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn digest(details: &Details) -> u64 {
    let mut hasher = DefaultHasher::new();
    details.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_addresses_of_a_service_that_another_controller_made_ready_are_not_written() {
        let written = |reason: &str| {
            let ports = json!([{"port": 80, "protocol": "TCP"}]);
            let service = json!({"spec": {"type": "LoadBalancer"}, "status": {
                "loadBalancer": {"ingress": [{"ip": "192.0.2.1", "ipMode": "Proxy", "ports": ports}]},
                "conditions": [{"type": READY, "reason": reason}],
            }});
            read_disowned(&service).map_or(json!({}), |it| released_status(&it))
        };
        for reason in ["Programmed", "Accepted", "Reserved", "Satisfied"] {
            assert_eq!(written(reason), json!({}), "{reason}");
        }
        let ingress = json!([{"ip": "192.0.2.1", "ipMode": "Proxy"}]);
        assert_eq!(written("Assigned")["loadBalancer"]["ingress"], ingress);
    }
}
