//! Hosts, from the objects to the table and the statuses.

mod accounts;
mod connector;
mod holders;
mod partial;
mod pools;
mod ports;
mod routes;
mod status;

use jiff::Timestamp;
use smartnat_api::object::Object;

use super::floating::{gateway, ip};
use super::*;
use crate::edge::{Host, Target};
use crate::index::Index;
use crate::report::{LocalAddress, NodeState, Programmed};

const PRIMARY: &str = "203.0.113.2";

/// An agent that keeps its own records, as with files.
struct Lab(Index);

impl Lab {
    fn new(objects: &[Value]) -> Self {
        Self::with(Settings::default(), objects)
    }

    /// Besides `objects`, it has the Service `web` with one pod, and a pool unless they have one.
    fn with(settings: Settings, objects: &[Value]) -> Self {
        let has_pool = objects.iter().any(|it| it["kind"] == "AddressPool");
        let mut all = vec![web(), pod("10.244.0.1")];
        all.extend((!has_pool).then(|| pool("edge", json!({"baseDomain": "apps.test"}))));
        all.extend_from_slice(objects);
        let snapshot = load::objects(Snapshot::new(settings), &all);
        let mut lab = Self(Index::new("nat-1".into(), snapshot));
        lab.settle();
        lab
    }

    /// Compiles, records, and has the dataplane program the plan.
    fn settle(&mut self) {
        let addresses = [PRIMARY, V4, V6];
        for _ in 0..4 {
            let local = addresses.map(|address| {
                let (interface, primary) = ("eth0".into(), address == PRIMARY);
                (ip(address), LocalAddress { interface, primary })
            });
            let state = NodeState {
                addresses: local.into(),
                programmed: Some(Programmed {
                    plan: self.plan(),
                    ..Programmed::default()
                }),
                ..NodeState::empty()
            };
            self.0.set_local(state, gateway(&addresses));
            self.0.compile(drop);
            self.0.keep_record();
        }
        assert!(!self.0.is_stale());
    }

    fn apply(&mut self, value: &Value) {
        let id = id_of(value);
        let old = self.0.snapshot.objects.get(&id);
        let object = Object {
            recorded: old.map(|it| it.recorded.clone()).unwrap_or_default(),
            ..Object::read(id.kind, value)
        };
        self.0.set_object(id, Some(object));
        self.settle();
    }

    fn delete(&mut self, value: &Value) {
        self.0.set_object(id_of(value), None);
        self.settle();
    }

    /// As a process of a cluster starts: with only what the statuses hold.
    fn restarted(&self, objects: &[Value]) -> Self {
        let mut lab = Self(Index::new(
            "nat-1".into(),
            load::objects(Snapshot::default(), &[web()]),
        ));
        for value in objects {
            let stored = with(value.clone(), "status", self.status(value));
            let id = id_of(value);
            lab.0.snapshot.imply_namespace(id.key.namespace.to_string());
            lab.0
                .set_object(id.clone(), Some(Object::read(id.kind, &stored)));
        }
        lab.settle();
        lab
    }

    fn plan(&self) -> Arc<Plan> {
        self.0.compiled.plan.clone()
    }

    fn host(&self, name: &str) -> Arc<Host> {
        self.plan().edge.hosts[name].clone()
    }

    /// Each as its path, its object, and its backend or that it is closed.
    fn routes(&self, name: &str) -> Vec<String> {
        let host = self.host(name);
        let routes = host.routes.iter().map(|route| {
            let end = match route.backends.first().map(|it| &it.target) {
                _ if route.closed.is_some() => "closed".into(),
                Some(Target::Service(key)) => key.to_string(),
                Some(Target::External { host, port }) => format!("external {host}:{port}"),
                Some(Target::Connector { binding, .. }) => format!("connector {binding}"),
                None => "policy".into(),
            };
            format!("{:?} {} {end}", route.matches.path, route.object.name)
        });
        routes.collect()
    }

    fn problem(&self, value: &Value) -> String {
        let problem = self.0.outcomes()[&id_of(value)].problem.as_ref();
        problem.map_or(String::new(), |it| format!("{}: {}", it.reason, it.message))
    }

    #[track_caller]
    fn assert_problem(&self, value: &Value, start: &str) {
        let problem = self.problem(value);
        assert!(
            problem.starts_with(start) && problem.is_empty() == start.is_empty(),
            "{problem}"
        );
    }

    fn status(&self, value: &Value) -> Value {
        let description = (self.0).describe(&id_of(value), &[], &[], Timestamp::UNIX_EPOCH);
        json!(description.unwrap().status)
    }
}

fn id_of(value: &Value) -> Id {
    let (kind, metadata) = (value["kind"].as_str().unwrap(), &value["metadata"]);
    let kind = Kind::named(kind).unwrap();
    let namespace = metadata["namespace"].as_str().unwrap_or("default");
    let namespace = if kind.is_namespaced() { namespace } else { "" };
    kind.id(Key::new(namespace, metadata["name"].as_str().unwrap()))
}

fn pool(name: &str, edge: Value) -> Value {
    let spec = json!({"addresses": ["203.0.113.0/28", "2001:db8::/64"], "edge": edge});
    object("AddressPool", name, spec)
}

/// Each path is a `Prefix` that leads to `web`.
fn ingress(name: &str, host: &str, paths: &[&str]) -> Value {
    let paths = paths.iter().map(|path| {
        let backend = json!({"service": {"name": "web", "port": {"name": "http"}}});
        json!({"path": path, "pathType": "Prefix", "backend": backend})
    });
    let rule = json!({"host": host, "http": {"paths": paths.collect::<Value>()}});
    let spec = json!({"ingressClassName": "smartnat", "rules": [rule]});
    json!({"kind": "Ingress", "metadata": {"name": name}, "spec": spec})
}

fn tunnel(name: &str, mut spec: Value) -> Value {
    for (field, default) in [
        ("protocol", json!("http")),
        ("upstream", json!({"url": "web"})),
    ] {
        spec.as_object_mut()
            .unwrap()
            .entry(field)
            .or_insert(default);
    }
    object("Tunnel", name, spec)
}

/// `path` is a JSON pointer without its first slash, whose last parts need not exist.
fn with(mut object: Value, path: &str, value: impl Into<Value>) -> Value {
    let field = path
        .split('/')
        .fold(&mut object, |at, key| match key.parse::<usize>() {
            Ok(index) => &mut at[index],
            Err(_) => &mut at[key.replace("~1", "/")],
        });
    *field = value.into();
    object
}

fn annotated(object: Value, key: &str, value: &str) -> Value {
    let key = match key.strip_prefix("nginx:") {
        Some(name) => format!("nginx.ingress.kubernetes.io~1{name}"),
        None => format!("smartnat.aureacentral.com~1{key}"),
    };
    with(object, &format!("metadata/annotations/{key}"), value)
}

fn within(namespace: &str, object: Value) -> Value {
    with(object, "metadata/namespace", namespace)
}

fn created(day: u8, object: Value) -> Value {
    let time = format!("2025-01-{day:02}T00:00:00Z");
    with(object, "metadata/creationTimestamp", time)
}
