mod edge;
mod floating;
mod health;
mod incremental;
mod load;
mod node_ports;
mod owners;
mod policies;
mod pooled;
mod ports;
mod sharing;

use serde_json::{Value, json};
use smartnat_api::status::{GrantedPort, Reason};

use super::*;
use crate::node::Node;
use crate::plan::{Frontend, Listener, Protocol, Sources};

const V4: &str = "203.0.113.10";
const V6: &str = "2001:db8::10";

fn mapping(name: &str, addresses: &[&str], ports: &[u16]) -> Value {
    let ports = ports
        .iter()
        .map(|it| json!({"port": it, "servicePort": 80}));
    let spec =
        json!({"addresses": addresses, "serviceName": "web", "ports": ports.collect::<Value>()});
    object("Mapping", name, spec)
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": smartnat_api::API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn service(spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec})
}

fn web() -> Value {
    service(json!({"clusterIP": "10.96.0.20", "ports": [{"name": "http", "port": 80}]}))
}

fn slice(name: &str, port: u16, endpoints: &[(&str, Value)]) -> Value {
    let endpoints = endpoints.iter();
    let endpoints = endpoints.map(|(ip, state)| json!({"addresses": [ip], "conditions": state}));
    json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": "web"}},
        "ports": [{"name": "other", "port": 9}, {"name": "http", "port": port}],
        "endpoints": endpoints.collect::<Value>(),
    })
}

fn pod(ip: &str) -> Value {
    slice("web-1", 8080, &[(ip, json!({}))])
}

fn snapshot(objects: &[Value]) -> Snapshot {
    let empty = Snapshot::new(Settings {
        backend_cidrs: vec!["10.244.0.0/16".parse().unwrap()],
        ..Settings::default()
    });
    load::objects(empty, objects)
}

fn run(snapshot: &Snapshot) -> Compiled {
    compile(snapshot, &[V4, V6].map(|it| it.parse().unwrap()).into())
}

fn key(name: &str) -> Id {
    Kind::Mapping.id(Key::new("default", name))
}

fn ports(compiled: &Compiled, name: &str) -> Vec<u16> {
    let granted = compiled.outcomes[&key(name)].ports();
    granted.map(|it| it.port).collect()
}

fn problem(compiled: &Compiled, name: &str) -> String {
    let problem = compiled.outcomes[&key(name)].problem.as_ref();
    problem.map_or(String::new(), |it| format!("{}: {}", it.reason, it.message))
}

fn record(snapshot: &mut Snapshot, name: &str, port: u16) {
    let recorded = &mut snapshot.objects.get_mut(&key(name)).unwrap().recorded;
    recorded.push(GrantedPort::new(
        V4.parse().unwrap(),
        Protocol::Tcp,
        port,
        80,
    ));
}

fn frontend<'a>(compiled: &'a Compiled, name: &str, port: u16) -> &'a Frontend {
    let listener = Listener {
        address: V4.parse().unwrap(),
        protocol: Protocol::Tcp,
        port,
        last_port: port,
    };
    &compiled.plan.objects[&object_ref(&key(name))].frontends[&listener]
}

#[test]
fn backends_are_the_union_of_the_slices_with_terminating_ones_as_a_fallback() {
    let terminating = json!({"ready": false, "serving": true, "terminating": true});
    let rest = [
        ("10.244.0.2", terminating),
        ("10.244.0.3", json!({"ready": false})),
        ("127.0.0.1", json!({})),
    ];
    let backends = |objects: &[Value]| {
        let objects = [objects, &[mapping("a", &[V4], &[80]), web()]].concat();
        let compiled = run(&snapshot(&objects));
        let Frontend::Serve { backends, .. } = frontend(&compiled, "a", 80) else {
            panic!("withdrawn");
        };
        assert_eq!(problem(&compiled, "a"), "");
        json!([backends.active, backends.draining])
    };
    let copy = slice("web-3", 8080, &[("10.244.0.1", json!({"ready": false}))]);
    assert_eq!(
        backends(&[pod("10.244.0.1"), slice("web-2", 9090, &rest), copy]),
        json!([["10.244.0.1:8080"], ["10.244.0.2:9090", "10.244.0.3:9090"]])
    );
    assert_eq!(
        backends(&[slice("web-2", 9090, &rest)]),
        json!([["10.244.0.2:9090"], ["10.244.0.3:9090"]])
    );
}

#[test]
fn says_why_a_port_has_no_backend() {
    let udp_only = service(json!({"ports": [{"port": 80, "protocol": "UDP"}]}));
    #[rustfmt::skip]
    let cases = [
        (V4, vec![], "ServiceNotFound: spec.serviceName: there is no Service \"web\""),
        (V4, vec![service(json!({"type": "ExternalName"}))], "BackendNotAllowed: spec.serviceName: Service \"web\" is an ExternalName"),
        (V4, vec![udp_only], "PortNotFound: spec.ports: Service \"web\" has no port 80/tcp"),
        (V4, vec![web()], "NoReadyEndpoints: spec.serviceName: Service \"web\" has no ready"),
        (V6, vec![web(), pod("10.244.0.1")], "NoReadyEndpoints: spec.addresses: 2001:db8::10 needs IPv6 endpoints"),
        (V4, vec![web(), pod("169.254.0.1")], "BackendNotAllowed: spec.serviceName: endpoint 169.254.0.1 of Service \"web\" is a link-local"),
        (V4, vec![web(), pod("10.9.0.1")], "BackendNotAllowed: spec.serviceName: endpoint 10.9.0.1 of Service \"web\" is outside"),
    ];
    for (address, mut objects, expected) in cases {
        objects.push(mapping("a", &[address], &[80]));
        let compiled = run(&snapshot(&objects));
        let problem = problem(&compiled, "a");
        assert!(problem.starts_with(expected), "{problem}");
        let frontends = compiled.plan.objects[&object_ref(&key("a"))]
            .frontends
            .values();
        let empty = Frontend::Serve {
            sources: Sources::Everyone,
            backends: Arc::default(),
            affinity: false,
            preserve_client_ip: false,
        };
        assert_eq!(frontends.collect::<Vec<_>>(), [&empty]);
    }
}

#[test]
fn a_port_goes_to_its_holder_then_the_oldest_then_the_first_by_name() {
    let mut objects = ["a", "b", "c"].map(|name| mapping(name, &[V4], &[80]));
    let winners = |snapshot: &Snapshot| {
        let plan = run(snapshot).plan;
        (plan.objects.keys().map(|it| it.name.to_string())).collect::<Vec<_>>()
    };
    assert_eq!(winners(&snapshot(&objects)), ["a"]);

    objects[1]["metadata"]["creationTimestamp"] = "2025-01-01T00:00:00Z".into();
    objects[0]["metadata"]["creationTimestamp"] = "2025-01-02T00:00:00Z".into();
    let mut snapshot = snapshot(&objects);
    assert_eq!(winners(&snapshot), ["b"]);

    record(&mut snapshot, "c", 80);
    assert_eq!(winners(&snapshot), ["c"]);
}

#[test]
fn a_conflict_costs_only_that_port_and_a_dropped_port_is_free() {
    let mut snapshot = snapshot(&[
        mapping("a", &[V4], &[80, 81, 82]),
        mapping("b", &[V4], &[81]),
    ]);
    record(&mut snapshot, "b", 81);
    record(&mut snapshot, "b", 82);
    let compiled = run(&snapshot);
    assert_eq!(ports(&compiled, "a"), [80, 82]);
    assert_eq!(ports(&compiled, "b"), [81]);
    let expected = "PortConflict: spec.ports: tcp://203.0.113.10:81 belongs to Mapping default/b";
    assert!(problem(&compiled, "a").starts_with(expected));
}

#[test]
fn an_invalid_object_keeps_its_ports_withdrawn_and_gains_none() {
    let mut broken = mapping("b", &[V4], &[80, 81]);
    broken["spec"]["allowedSource"] = json!([]);
    let mut snapshot = snapshot(&[mapping("a", &[V4], &[80, 81]), broken]);
    record(&mut snapshot, "b", 80);
    let compiled = run(&snapshot);
    assert_eq!(frontend(&compiled, "b", 80), &Frontend::Withdrawn);
    assert_eq!(ports(&compiled, "a"), [81]);
    assert!(problem(&compiled, "b").starts_with("Invalid: "));
}

#[test]
fn the_hosts_own_ports_and_cluster_ips_are_never_taken() {
    let mut broken = mapping("broken", &[V4], &[22]);
    broken["spec"]["mode"] = "pod".into();
    let mut snapshot = snapshot(&[
        web(),
        broken,
        mapping("primary", &[V4], &[22, 80, 40000, 8472]),
        mapping("secondary", &[V6], &[22, 40000]),
        mapping("internal", &["10.96.0.20"], &[80]),
    ]);
    record(&mut snapshot, "broken", 22);
    let node = Node {
        addresses: [V4, V6].map(|it| it.parse().unwrap()).into(),
        primary_addresses: [V4.parse().unwrap()].into(),
        protected_ports: ["20-22", "8472/udp"].map(|it| it.parse().unwrap()).into(),
        ephemeral_ports: 32768..=60999,
        can_announce: true,
        peer_address: None,
        labels: Default::default(),
    };
    snapshot.nodes.insert("nat-1".into(), node);
    let compiled = run(&snapshot);
    assert_eq!(ports(&compiled, "primary"), [80, 8472]);
    assert_eq!(ports(&compiled, "secondary"), [22, 40000]);
    assert_eq!(ports(&compiled, "broken"), [0; 0]);
    assert_eq!(ports(&compiled, "internal"), [0; 0]);
    assert!(problem(&compiled, "primary").starts_with("ProtectedPort: "));
    assert!(problem(&compiled, "internal").starts_with("AddressNotAllowed: "));
}

#[test]
fn a_node_plans_only_its_own_addresses() {
    let compiled = run(&snapshot(&[mapping("a", &["192.0.2.1"], &[80])]));
    assert_eq!(ports(&compiled, "a"), [80]);
    assert!(compiled.plan.objects.is_empty() && compiled.plan.dedicated.is_empty());
    assert_eq!(compiled.plan.idle.len(), 1);
}
