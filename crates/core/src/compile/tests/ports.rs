use super::*;

fn range(name: &str, first: u16, last: u16) -> Value {
    let mut mapping = mapping(name, &[V4], &[first]);
    mapping["spec"]["ports"][0]["endPort"] = last.into();
    mapping
}

fn pool(more: Value) -> Value {
    let mut pool = object("AddressPool", "shared", more);
    pool["spec"]["addresses"] = json!([V4]);
    pool
}

fn hold(snapshot: &mut Snapshot, addresses: &[&str]) {
    let node = Node {
        addresses: addresses.iter().map(|it| it.parse().unwrap()).collect(),
        primary_addresses: [].into(),
        protected_ports: Vec::new(),
        ephemeral_ports: 32_768..=60_999,
        can_announce: true,
        peer_address: None,
        labels: Default::default(),
    };
    snapshot.nodes.insert("nat".into(), node);
}

fn listeners(compiled: &Compiled, name: &str) -> Vec<(u16, u16)> {
    let granted = compiled.outcomes[&key(name)]
        .ports()
        .map(|it| it.listener());
    granted.map(|it| (it.port, it.last_port)).collect()
}

#[test]
fn a_range_is_granted_whole_and_a_refused_growth_keeps_the_rest() {
    let mut snapshot = snapshot(&[
        web(),
        pod("10.244.0.1"),
        range("a", 100, 199),
        mapping("b", &[V4], &[120]),
    ]);
    record(&mut snapshot, "b", 120);
    assert_eq!(listeners(&run(&snapshot), "a"), []);

    record(&mut snapshot, "a", 150);
    snapshot.objects.get_mut(&key("a")).unwrap().recorded[0].end_port = Some(160);
    let compiled = run(&snapshot);
    assert_eq!(listeners(&compiled, "a"), [(150, 160)]);
    assert!(problem(&compiled, "a").starts_with("PortConflict: "));
    let backends = &compiled.outcomes[&key("a")].grants[0].backends;
    assert_eq!(json!(backends.active), json!(["10.244.0.1:8130"]));
}

#[test]
fn a_range_that_would_pass_the_last_port_has_no_backend() {
    let compiled = run(&snapshot(&[
        web(),
        pod("10.244.0.1"),
        range("a", 1, 60_000),
    ]));
    assert!(problem(&compiled, "a").contains("would end above port 65535"));
    assert!(
        compiled.outcomes[&key("a")].grants[0]
            .backends
            .active
            .is_empty()
    );
}

#[test]
fn even_an_invalid_pool_makes_every_address_need_a_grant() {
    let compiled = run(&snapshot(&[
        pool(json!({"dedicatd": true})),
        mapping("a", &[V4], &[80]),
    ]));
    assert!(problem(&compiled, "a").starts_with("AddressNotAllowed: "));
    assert!(compiled.plan.objects.is_empty() && compiled.plan.dedicated.is_empty());
    assert_eq!(compiled.plan.idle.len(), 1);
}

#[test]
fn a_quota_counts_each_port_of_a_range_and_takes_none_away() {
    let objects = [
        pool(json!({"maxPortsPerNamespace": 10})),
        range("a", 1, 10),
        mapping("b", &[V4], &[80]),
    ];
    let mut snapshot = snapshot(&objects);
    assert!(problem(&run(&snapshot), "b").starts_with("QuotaExceeded: "));
    record(&mut snapshot, "b", 80);
    let compiled = run(&snapshot);
    assert_eq!(ports(&compiled, "b"), [80]);
    assert!(problem(&compiled, "a").starts_with("QuotaExceeded: "));
}

#[test]
fn egress_needs_the_pools_leave_and_gives_a_pod_one_address() {
    let leaving = |name, port| {
        let mut mapping = mapping(name, &[V4], &[port]);
        mapping["spec"]["egress"] = true.into();
        mapping
    };
    let compile = |allows| {
        run(&snapshot(&[
            pool(json!({"allowEgress": allows})),
            web(),
            pod("10.244.0.1"),
            leaving("a", 80),
            leaving("b", 81),
        ]))
    };
    let pods =
        |compiled: &Compiled, name| compiled.plan.objects[&object_ref(&key(name))].egress.len();
    let refused = compile(false);
    assert!(problem(&refused, "a").starts_with("AddressNotAllowed: spec.egress"));
    assert_eq!(pods(&refused, "a"), 0);
    let allowed = compile(true);
    assert_eq!((pods(&allowed, "a"), pods(&allowed, "b")), (1, 0));
    assert!(problem(&allowed, "b").starts_with("EgressConflict: "));
    assert!(
        allowed
            .plan
            .internal
            .contains(&"10.96.0.20/32".parse().unwrap())
    );
}

#[test]
fn a_tunnel_borrows_only_its_own_namespaces_port_and_shares_it_with_none() {
    let reservation = json!({"address": V4, "port": 20_000, "namespace": "default", "alias": "db"});
    let tunnel = |name, port_or_alias: Value| {
        let upstream = json!({"url": "tcp://web:80"});
        object(
            "Tunnel",
            name,
            json!({"protocol": "tcp", "portOrAlias": port_or_alias, "upstream": upstream}),
        )
    };
    let mut foreign = tunnel("c", 20_000.into());
    foreign["metadata"]["namespace"] = "other".into();
    let compiled = run(&snapshot(&[
        web(),
        pod("10.244.0.1"),
        object("PortReservation", "tcp-203.0.113.10-20000", reservation),
        object("TCPEndpoint", "db", json!({"alias": "db"})),
        tunnel("a", "db".into()),
        tunnel("b", 20_000.into()),
        foreign,
        mapping("thief", &[V4], &[20_000]),
    ]));
    let tunnels = compiled
        .outcomes
        .iter()
        .filter(|(id, _)| id.kind == Kind::Tunnel);
    let reasons: Vec<_> = tunnels
        .map(|(_, it)| it.problem.as_ref().map(|it| it.reason))
        .collect();
    assert_eq!(
        reasons,
        [None, Some(Reason::PortConflict), Some(Reason::PortNotFound)]
    );
    assert!(problem(&compiled, "thief").contains("belongs to TCPEndpoint default/db"));
    assert_eq!(compiled.plan.objects.len(), 1);
}

#[test]
fn a_mistake_in_a_pool_keeps_its_ports_held_and_shut() {
    let mut leaving = mapping("b", &[V4], &[80]);
    leaving["spec"]["egress"] = true.into();
    let broken = pool(json!({"dedicated": true, "port": "1-2"}));
    let mut snapshot = snapshot(&[
        broken,
        web(),
        pod("10.244.0.1"),
        mapping("a", &[V4], &[80, 81]),
        leaving,
    ]);
    hold(&mut snapshot, &[V4]);
    record(&mut snapshot, "b", 80);
    let compiled = run(&snapshot);
    assert_eq!(
        (ports(&compiled, "a"), ports(&compiled, "b")),
        (vec![], vec![80])
    );
    assert!(problem(&compiled, "b").starts_with("AddressNotAllowed: "));
    assert_eq!(*frontend(&compiled, "b", 80), Frontend::Withdrawn);
    assert!(
        compiled
            .plan
            .objects
            .values()
            .all(|it| it.egress.is_empty())
    );
    assert_eq!(json!(compiled.plan.dedicated), json!([V4]));
}

#[test]
fn a_reserved_port_is_not_free_while_its_namespace_has_no_grant() {
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": "default"}});
    let reservation = json!({"address": V4, "port": 20_000, "namespace": "gone", "alias": "db", "reclaimPolicy": "Retain"});
    let compiled = run(&snapshot(&[
        pool(json!({"namespaceSelector": selector})),
        object("PortReservation", "tcp-203.0.113.10-20000", reservation),
        mapping("thief", &[V4], &[20_000]),
    ]));
    assert!(problem(&compiled, "thief").contains("belongs to PortReservation"));
}

#[test]
fn nothing_is_allocated_on_a_link_local_address() {
    let mut snapshot = snapshot(&[
        object("AddressPool", "all", json!({"addresses": ["0.0.0.0/0"]})),
        object("TCPEndpoint", "db", json!({"alias": "db"})),
    ]);
    hold(&mut snapshot, &["169.254.20.10", V4]);
    let changes = run(&snapshot).changes;
    assert_eq!(changes[0].reservation().address.to_string(), V4);
}
