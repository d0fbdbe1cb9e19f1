//! Where Services are placed. Each test runs an index until its record has settled.

mod adoption;
mod placement;
mod requests;

use serde_json::{Value, json};
use smartnat_api::balancer::CLASS;
use smartnat_api::field;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;
use smartnat_api::object::Object;
use smartnat_api::service::Service;
use smartnat_api::status::Reason;

use crate::compile::Snapshot;
use crate::index::Index;
use crate::node::Node;

const A: &str = "203.0.113.1";
const B: &str = "203.0.113.2";
const C: &str = "203.0.113.3";
const A6: &str = "2001:db8::1";
const KEY: &str = "metallb.io/allow-shared-ip";
const EXCLUSIVE: &str = "smartnat.aureacentral.com/exclusive-address";

struct Site {
    index: Index,
    /// Each object is a second younger than the one that was applied before it.
    clock: i64,
}

impl Site {
    fn new(objects: impl IntoIterator<Item = Value>) -> Self {
        Self::holding(&[], objects)
    }

    /// The first of the `held` addresses is the node's primary one.
    fn holding(held: &[&str], objects: impl IntoIterator<Item = Value>) -> Self {
        let held = held.iter().map(|it| it.parse().unwrap());
        let node = Node {
            addresses: held.clone().collect(),
            primary_addresses: held.take(1).collect(),
            protected_ports: Vec::new(),
            ephemeral_ports: 32_768..=60_999,
            can_announce: true,
            peer_address: None,
            labels: Default::default(),
        };
        let mut index = Index::new("controller".into(), Snapshot::default());
        index.set_node("nat-1", Some(node));
        let mut site = Self { index, clock: 0 };
        site.apply(objects);
        site
    }

    fn apply(&mut self, objects: impl IntoIterator<Item = Value>) {
        for value in objects {
            let kind = Kind::named(value["kind"].as_str().unwrap()).unwrap();
            let text = |name| value["metadata"][name].as_str().unwrap_or_default();
            let key = Key::new(text("namespace"), text("name"));
            let (id, mut object) = (kind.id(key.clone()), Object::read(kind, &value));
            self.clock += 1;
            object.created = jiff::Timestamp::from_second(self.clock).ok();
            if let Some(old) = self.index.snapshot().objects.get(&id) {
                (object.created, object.recorded) = (old.created, old.recorded.clone());
            }
            self.index.set_object(id, Some(object));
            self.index.edit(|snapshot| {
                snapshot.imply_namespace(key.namespace.to_string());
                kind == Kind::Service
                    && snapshot.set_service(key, Some(field::read(&value, Service::read).0))
            });
        }
        self.settle();
    }

    fn delete(&mut self, name: &str) {
        self.index.set_object(self.id(name), None);
        self.settle();
    }

    fn settle(&mut self) {
        for _ in 0..8 {
            self.index.compile(drop);
            if !self.index.keep_record() {
                return;
            }
        }
        panic!("the record does not settle");
    }

    /// `name` is `namespace/name`.
    fn id(&self, name: &str) -> Id {
        let (namespace, name) = name.split_once('/').unwrap();
        let mut ids = Kind::ALL.iter().map(|it| it.id(Key::new(namespace, name)));
        ids.find(|id| self.index.outcomes().contains_key(id))
            .unwrap()
    }

    /// The addresses on which it has a port, joined by spaces.
    fn at(&self, name: &str) -> String {
        let ports = self.index.outcomes()[&self.id(name)].ports();
        let mut addresses = Vec::from_iter(ports.map(|it| it.address.to_string()));
        addresses.dedup();
        addresses.join(" ")
    }

    /// Empty unless it is about addresses or ports: these Services have no pods.
    fn refusal(&self, name: &str) -> String {
        let problem = self.index.outcomes()[&self.id(name)].problem.as_ref();
        let problem = problem.filter(|it| it.reason <= Reason::AddressInUse);
        problem.map_or(String::new(), |it| format!("{}: {}", it.reason, it.message))
    }

    #[track_caller]
    fn assert_refused(&self, name: &str, at: &str, parts: &[&str]) {
        let refusal = self.refusal(name);
        assert!(parts.iter().all(|it| refusal.contains(it)), "{refusal}");
        assert_eq!(self.at(name), at, "{refusal}");
    }
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    let (namespace, name) = name.split_once('/').unwrap_or(("", name));
    json!({"kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

fn pool(name: &str, addresses: &[&str]) -> Value {
    let spec = json!({"addresses": addresses, "announce": "Layer2"});
    object("AddressPool", name, spec)
}

fn three_addresses() -> Value {
    pool("world", &[&format!("{A}-{C}")])
}

fn service(name: &str, ports: &[u16]) -> Value {
    let ports: Value = ports.iter().map(|it| json!({"port": it})).collect();
    let spec = json!({"type": "LoadBalancer", "loadBalancerClass": CLASS, "ports": ports});
    object("Service", name, spec)
}

fn mapping(name: &str, address: &str, port: u16) -> Value {
    let spec = json!({"addresses": [address], "serviceName": "web", "ports": [{"port": port}]});
    object("Mapping", name, spec)
}

trait Edit {
    fn set(self, field: &str, value: impl Into<Value>) -> Self;
    fn annotate(self, key: &str, value: &str) -> Self;
    /// Without a class, and with a status as MetalLB writes it.
    fn showing(self, addresses: &[&str]) -> Self;
}

impl Edit for Value {
    fn set(mut self, field: &str, value: impl Into<Value>) -> Self {
        self["spec"][field] = value.into();
        self
    }

    fn annotate(mut self, key: &str, value: &str) -> Self {
        self["metadata"]["annotations"][key] = value.into();
        self
    }

    fn showing(mut self, addresses: &[&str]) -> Self {
        let entries = (addresses.iter()).map(|it| json!({"ip": it, "ipMode": "VIP"}));
        self["status"]["loadBalancer"]["ingress"] = entries.collect();
        self.set("loadBalancerClass", Value::Null)
    }
}
