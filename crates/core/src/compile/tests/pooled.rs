//! Mappings that name a pool or a port of their Service, and Tunnels that name a pool.

use smartnat_api::endpoint_slice::EndpointSlice;
use smartnat_api::field;
use smartnat_api::object::Object;

use super::*;
use crate::index::Index;

const NEXT: &str = "203.0.113.11";

/// An agent in file mode, on a node that holds `V4`, `NEXT` and `V6`.
struct Host(Index);

impl Host {
    fn start(objects: &[Value]) -> Self {
        let mut host = Self(Index::new("nat-1".into(), Snapshot::default()));
        host.load(objects);
        host
    }

    /// Like a reload or a restart, it keeps only the record.
    fn load(&mut self, objects: &[Value]) {
        let mut new = load::objects(Snapshot::default(), objects);
        let node = floating::gateway(&["203.0.113.1", V4, NEXT, V6]);
        new.nodes.insert("nat-1".into(), node);
        for (id, old) in &self.0.snapshot().objects {
            match new.objects.get_mut(id) {
                Some(object) => object.recorded = old.recorded.clone(),
                None if old.reservation().is_some() => {
                    drop(new.objects.insert(id.clone(), Object::clone(old)))
                }
                None => {}
            }
        }
        self.0.replace_objects(new);
        self.settle();
    }

    fn settle(&mut self) {
        for _ in 0..8 {
            if self.0.is_stale() {
                self.0.compile(drop);
                self.0.keep_record();
            }
        }
        assert!(!self.0.is_stale());
    }

    fn listeners(&self, id: &Id) -> Vec<String> {
        let ports = self.0.outcomes()[id].ports();
        ports.map(|it| it.listener().to_string()).collect()
    }

    fn problem(&self, name: &str) -> String {
        problem(&self.0.compiled, name)
    }
}

fn pool(name: &str, addresses: &[&str]) -> Value {
    object("AddressPool", name, json!({"addresses": addresses}))
}

fn pooled(name: &str, ports: Value) -> Value {
    let spec = json!({"pool": "public", "serviceName": "web", "ports": ports});
    object("Mapping", name, spec)
}

fn on(name: &str, ports: &[u16]) -> Value {
    let ports = ports
        .iter()
        .map(|it| json!({"port": it, "servicePort": 80}));
    pooled(name, ports.collect())
}

fn site(more: &[Value]) -> Vec<Value> {
    let base = [pool("public", &[V4, NEXT, V6]), web(), pod("10.244.0.1")];
    [&base, more].concat()
}

#[test]
fn an_address_has_all_ports_free_and_is_kept_through_edits() {
    let mut host = Host::start(&site(&[mapping("fixed", &[V4], &[81]), on("a", &[80, 81])]));
    let at_next =
        |ports: &[u16]| Vec::from_iter(ports.iter().map(|it| format!("tcp://{NEXT}:{it}")));
    assert_eq!(host.listeners(&key("a")), at_next(&[80, 81]));

    host.load(&site(&[on("a", &[90])]));
    assert_eq!(host.listeners(&key("a")), at_next(&[90]));

    // It stays even when its only port is refused there, or the Mapping is invalid.
    let holder = mapping("fixed", &[NEXT], &[91]);
    host.load(&site(&[holder.clone(), on("a", &[90])]));
    host.load(&site(&[holder, on("a", &[91])]));
    assert!(host.problem("a").starts_with("PortConflict: "));
    host.load(&site(&[pooled("a", json!([]))]));
    host.load(&site(&[pooled("a", json!([{"servicePort": 80}]))]));
    assert!(host.listeners(&key("a"))[0].contains(NEXT));
    host.load(&site(&[on("a", &[91])]));
    assert_eq!(
        (host.listeners(&key("a")), host.problem("a")),
        (at_next(&[91]), String::new())
    );

    host.load(&[
        pool("public", &[V4]),
        web(),
        pod("10.244.0.1"),
        on("a", &[91]),
    ]);
    assert_eq!(host.listeners(&key("a")), [format!("tcp://{V4}:91")]);
}

#[test]
fn there_is_one_address_for_each_family_of_the_service() {
    let with = |cluster_ips: &[&str], addresses: &[&str]| {
        let spec = json!({"clusterIPs": cluster_ips, "ports": [{"name": "http", "port": 80}]});
        [pool("public", addresses), service(spec), on("a", &[80])]
    };
    let both = [format!("tcp://{V4}:80"), format!("tcp://[{V6}]:80")];
    let dual = ["10.96.0.20", "fd00:96::20"];
    let mut host = Host::start(&with(&dual, &[V4, V6]));
    assert_eq!(host.listeners(&key("a")), both);
    host.load(&with(&dual[1..], &[V4, V6]));
    assert_eq!(host.listeners(&key("a")), both[1..]);
    assert_eq!(
        Host::start(&with(&dual, &[V4])).listeners(&key("a")),
        both[..1]
    );
    let problem = Host::start(&with(&dual[1..], &[V4])).problem("a");
    assert!(problem.contains("needs an IPv6 address"), "{problem}");

    // Without ClusterIPs, the endpoints say. An address outlives them.
    let mut host = Host::start(&with(&[], &[V4, V6]));
    assert!(host.problem("a").starts_with("NoReadyEndpoints: "));
    let slice = field::read(&pod("10.244.0.1"), EndpointSlice::read).0;
    for slice in [Some(slice), None] {
        host.0.set_slice(Key::new("default", "web-1"), slice);
        host.settle();
        assert_eq!(host.listeners(&key("a")), both[..1]);
    }
}

#[test]
fn a_pool_must_exist_be_granted_and_have_room() {
    let with = |field: &str, value: Value| {
        let mut objects = site(&[on("a", &[80, 81])]);
        objects[0]["spec"][field] = value;
        objects
    };
    let mut missing = site(&[on("a", &[80])]);
    missing[0]["metadata"]["name"] = "other".into();
    #[rustfmt::skip]
    let cases = [
        (missing.clone(), "AddressNotAllowed: spec.pool: there is no AddressPool \"public\""),
        (with("namespaceSelector", json!({"matchLabels": {"a": "b"}})), "AddressNotAllowed: spec.pool: "),
        (with("maxPortsPerNamespace", json!(1)), "QuotaExceeded: "),
        (site(&[mapping("b", &[V4, NEXT], &[80]), on("a", &[80])]), "PoolExhausted: spec.pool: no IPv4"),
    ];
    for (objects, expected) in cases {
        let host = Host::start(&objects);
        assert!(
            host.problem("a").starts_with(expected),
            "{}",
            host.problem("a")
        );
        assert_eq!(host.0.snapshot().objects[&key("a")].recorded, []);
    }

    let mut host = Host::start(&site(&[on("a", &[80])]));
    host.load(&missing);
    let closed = run(host.0.snapshot());
    assert_eq!(frontend(&closed, "a", 80), &Frontend::Withdrawn);
}

#[test]
fn an_announcing_pool_gives_each_mapping_of_one_port_an_address() {
    let mut objects = vec![
        floating::pool("public", json!({"addresses": ["198.51.100.0/24"]})),
        web(),
    ];
    objects.extend((0..50).map(|it| on(&format!("m{it}"), &[80])));
    let host = Host::start(&objects);
    let all = (0..50).flat_map(|it| host.listeners(&key(&format!("m{it}"))));
    assert_eq!(all.collect::<BTreeSet<_>>().len(), 50);
}

#[test]
fn ports_that_fit_on_no_address_are_refused_without_walking_the_prefix() {
    let problem = |ports: &str, entries: Value| {
        let pool = json!({"addresses": ["2001:db8:1::/64"], "ports": ports});
        let ports = json!([{"name": "http", "port": 80}, {"name": "other", "port": 81}]);
        Host::start(&[
            floating::pool("public", pool),
            service(json!({"clusterIPs": ["fd00:96::20"], "ports": ports})),
            pooled("a", entries),
        ])
        .problem("a")
    };
    let beside = |first: u16, last: u16| json!([{"port": first, "endPort": last, "servicePort": 80}, {"servicePort": 81}]);
    let two = || json!([{"servicePort": 80}, {"servicePort": 81}]);
    for (ports, entries, fits) in [
        ("10000-65535", beside(10_000, 65_535), false),
        ("10000-65535", beside(10_001, 65_535), true),
        ("10000-65535", beside(10_000, 65_534), true),
        ("10000-10001", beside(9000, 11_000), false),
        ("10000-10001", beside(20_000, 21_000), true),
        ("10000-10000", two(), false),
        ("10000-10001", two(), true),
    ] {
        let found = problem(ports, entries);
        let expected =
            format!("PoolExhausted: spec.ports: AddressPool public allocates from {ports}");
        assert_eq!(found.starts_with(&expected), !fits, "{found}");
        assert_eq!(found.contains("PoolExhausted"), !fits, "{found}");
    }
}

#[test]
fn a_named_port_keeps_its_public_port_whatever_becomes_of_the_service() {
    let with = |entries: Value, ports: Value| {
        let mut objects = site(&[pooled("a", entries)]);
        objects[1]["spec"]["ports"] = ports;
        objects
    };
    let http = |port| json!([{"name": "http", "port": port}]);
    let named = || json!([{"servicePort": "http"}, {"port": 80, "servicePort": "HTTP"}]);
    let numbered = |port| json!([{"servicePort": port}, {"port": 80, "servicePort": port}]);
    let mut host = Host::start(&with(numbered(80), http(80)));
    let first = host.listeners(&key("a"));
    assert_eq!(first.len(), 2);
    let both =
        json!([{"servicePort": 81}, {"servicePort": "http"}, {"port": 80, "servicePort": 81}]);
    for (entries, ports, number, problem) in [
        (named(), http(80), 80, ""),
        (named(), http(81), 81, ""),
        (
            named(),
            json!([{"name": "www", "port": 81}]),
            0,
            "has no port http/tcp; add it to the Service, or set servicePort and protocol to one of [www/tcp]",
        ),
        (named(), http(81), 81, ""),
        (both, http(81), 81, ""),
        (numbered(81), http(81), 81, ""),
    ] {
        host.load(&with(entries, ports));
        assert_eq!(host.listeners(&key("a")), first);
        assert!(
            host.0.outcomes()[&key("a")]
                .ports()
                .all(|it| it.service_port == number)
        );
        let found = host.problem("a");
        assert!(
            found.ends_with(problem) && found.is_empty() == problem.is_empty(),
            "{found}"
        );
        assert_eq!(host.0.snapshot().reservations().count(), 1);
    }
    // An earlier release refuses the field, even if it is empty.
    let reservation = json!(host.0.snapshot().reservations().next().unwrap());
    assert_eq!(reservation["servicePort"], 81);
    assert_eq!(reservation.get("servicePortName"), None);
}

#[test]
fn a_tunnel_gets_a_port_of_its_protocol_from_its_pool() {
    let spec = json!({"protocol": "udp", "pool": "second", "upstream": {"url": "udp://web:53"}});
    let host = Host::start(&[
        pool("first", &[V4]),
        pool("second", &[NEXT]),
        object("Tunnel", "dns", spec),
    ]);
    let listeners = host.listeners(&Kind::Tunnel.id(Key::new("default", "dns")));
    assert!(
        listeners[0].starts_with("udp://203.0.113.11:"),
        "{listeners:?}"
    );
}
