//! Announcing pools and BGPPeers in the plan.

use smartnat_api::field;
use smartnat_api::node::{ClusterNode, EXCLUSION_LABEL};

use super::*;
use crate::floating::{MAX_SOURCES, Method};
use crate::index::Index;

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

pub fn pool(name: &str, more: Value) -> Value {
    let mut spec = json!({"addresses": ["203.0.113.8/29", "2001:db8::/64"], "announce": "Layer2"});
    for (field, value) in more.as_object().unwrap() {
        spec[field] = value.clone();
    }
    object("AddressPool", name, spec)
}

pub fn balancer(name: &str, families: &[&str]) -> Value {
    let mut balancer = service(json!({
        "type": "LoadBalancer",
        "loadBalancerClass": smartnat_api::balancer::CLASS,
        "ipFamilies": families,
        "ports": [{"name": "http", "port": 80}],
    }));
    balancer["metadata"]["name"] = name.into();
    balancer
}

pub fn gateway(addresses: &[&str]) -> Node {
    Node {
        addresses: addresses.iter().map(|it| ip(it)).collect(),
        primary_addresses: addresses.iter().take(1).map(|it| ip(it)).collect(),
        protected_ports: Vec::new(),
        ephemeral_ports: 32_768..=60_999,
        can_announce: true,
        peer_address: None,
        labels: Default::default(),
    }
}

pub fn member(name: &str, labels: Value, internal: &[&str]) -> Value {
    let addresses = (internal.iter()).map(|it| json!({"type": "InternalIP", "address": it}));
    let status = json!({"addresses": addresses.collect::<Value>()});
    json!({"kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status})
}

/// As `nat-1` sees it, which holds no address.
pub fn site(objects: &[Value]) -> Snapshot {
    let mut snapshot = snapshot(objects);
    snapshot.nodes.insert("nat-1".into(), gateway(&[]));
    snapshot.local_node = Some("nat-1".into());
    snapshot
}

fn plan(snapshot: &Snapshot) -> Compiled {
    compile(snapshot, &snapshot.nodes["nat-1"].addresses)
}

fn offers(compiled: &Compiled, name: &str) -> Value {
    let outcome = &compiled.outcomes[&Kind::Service.id(Key::new("default", name))];
    outcome.offers.iter().map(|it| json!(it.address)).collect()
}

fn warning(compiled: &Compiled, kind: Kind, name: &str) -> String {
    let outcome = &compiled.outcomes[&kind.id(Key::new("", name))];
    outcome.warning.clone().unwrap_or_default()
}

#[test]
fn an_eligible_node_plans_the_addresses_in_use_whatever_the_other_leases() {
    let spec = json!({
        "nodeSelector": {"matchLabels": {"edge": "yes"}},
        "sourceAddresses": ["10.0.0.248/29", "fd00::/64"],
    });
    let objects = [pool("a", spec), mapping("a", &[V4, V6], &[80]), web()];
    let mut snapshot = site(&objects);
    let unselected = plan(&snapshot);
    assert_eq!(ports(&unselected, "a"), [80, 80]);
    assert!(unselected.plan.objects.is_empty() && unselected.plan.floating.pools.is_empty());

    let mut relabel = |labels| {
        let node = field::read(&member("nat-1", labels, &[]), ClusterNode::read).0;
        let is_news = snapshot.set_cluster_node("nat-1", Some(node));
        (is_news, plan(&snapshot).plan)
    };
    let (_, selected) = relabel(json!({"edge": "yes"}));
    let planned = &selected.floating.pools["a"];
    assert_eq!(planned.addresses, [V4, V6].map(ip).into());
    assert_eq!(selected.objects[&object_ref(&key("a"))].frontends.len(), 2);
    assert_eq!(planned.sources.len(), 7 + MAX_SOURCES);
    assert!(
        ["10.0.0.255", "fd00::"]
            .iter()
            .all(|it| !planned.sources.contains(&ip(it)))
    );
    assert!(!selected.floating.is_cordoned);

    assert_eq!(
        relabel(json!({"edge": "yes", "other": "1"})),
        (false, selected.clone())
    );
    let (is_news, excluded) = relabel(json!({"edge": "yes", EXCLUSION_LABEL: ""}));
    assert!(is_news && excluded.floating.is_cordoned);
    assert_eq!(excluded.objects, selected.objects);

    snapshot.nodes.insert("nat-2".into(), gateway(&[]));
    assert_eq!(plan(&snapshot).plan, excluded);
}

#[test]
fn the_whole_range_is_allocated_but_for_what_is_in_use() {
    let addresses = json!({"addresses": ["203.0.113.255/24", "2001:db8::/32"]});
    let mut taken = web();
    taken["spec"]["clusterIP"] = "203.0.113.2".into();
    let mut objects = vec![pool("a", addresses), taken];
    objects.push(member("worker", json!({}), &["203.0.113.3", "2001:db8::1"]));
    objects.extend(["a", "b"].map(|name| balancer(name, &["IPv4", "IPv6"])));
    let mut snapshot = site(&objects);
    snapshot
        .nodes
        .insert("nat-1".into(), gateway(&["203.0.113.1"]));
    snapshot.contested.insert(ip("203.0.113.4"));
    let compiled = plan(&snapshot);
    assert_eq!(
        offers(&compiled, "a"),
        json!(["203.0.113.5", "2001:db8::2"])
    );
    assert_eq!(
        offers(&compiled, "b"),
        json!(["203.0.113.6", "2001:db8::3"])
    );
    assert!(compiled.plan.floating.pools["a"].addresses.is_empty());

    // A refusal that holds on every address ends the search.
    let full = pool(
        "a",
        json!({"addresses": ["2001:db8::/32"], "maxPortsPerNamespace": 0}),
    );
    let endpoint = object("TCPEndpoint", "db", json!({"alias": "db"}));
    let compiled = plan(&site(&[full, endpoint, balancer("a", &["IPv6"])]));
    let problems = compiled
        .outcomes
        .values()
        .filter_map(|it| it.problem.as_ref());
    let reasons: Vec<_> = problems.map(|it| it.reason).collect();
    assert_eq!(reasons, [Reason::QuotaExceeded; 2]);
}

#[test]
fn without_an_eligible_node_nothing_is_allocated_and_nothing_is_taken() {
    let mut snapshot = site(&[
        pool("a", json!({})),
        balancer("old", &["IPv4"]),
        balancer("web", &["IPv4"]),
    ]);
    let [old, new] = ["old", "web"].map(|it| Kind::Service.id(Key::new("default", it)));
    let held = GrantedPort::new(ip(V4), Protocol::Tcp, 80, 80);
    snapshot.objects.get_mut(&old).unwrap().recorded = vec![held];
    let released = r#"{"addresses":[],"primaryAddresses":[],"protectedPorts":[],
        "ephemeralPorts":{"start":32768,"end":60999}}"#;
    snapshot
        .nodes
        .insert("nat-1".into(), serde_json::from_str(released).unwrap());
    for remedy in ["upgrade the agents", "start an agent"] {
        let compiled = compile(&snapshot, &BTreeSet::new());
        assert_eq!(compiled.outcomes[&old].record(), [held]);
        let problem = compiled.outcomes[&new].problem.as_ref().unwrap();
        assert!(problem.reason == Reason::NoEligibleNode && problem.message.contains(remedy));
        snapshot.nodes.clear();
    }
}

#[test]
fn a_nodes_address_is_left_alone_unless_only_a_cloud_lists_it() {
    for (announce, is_refused) in [("Layer2", true), ("Hook", false)] {
        let mut snapshot = site(&[
            pool("a", json!({"announce": announce})),
            member("nat-1", json!({}), &["10.0.0.1", V4]),
            mapping("listed", &[V4], &[80]),
            mapping("held", &[V6], &[80]),
        ]);
        snapshot
            .nodes
            .insert("nat-1".into(), gateway(&["10.0.0.1", V6]));
        let compiled = plan(&snapshot);
        let expected = "AddressInUse: spec.addresses: 2001:db8::10 is an address of node nat-1";
        assert!(problem(&compiled, "held").starts_with(expected));
        assert_eq!(ports(&compiled, "held"), [80]);
        assert_eq!(
            problem(&compiled, "listed").starts_with("AddressInUse"),
            is_refused
        );
        let served = usize::from(!is_refused);
        assert_eq!(compiled.plan.objects.len(), served);
        assert_eq!(compiled.plan.floating.pools["a"].addresses.len(), served);
    }
}

#[test]
fn the_older_of_two_pools_keeps_an_address_and_idle_fields_are_reported() {
    let mut older = pool(
        "z",
        json!({"addresses": [V4], "sourceAddresses": ["203.0.113.11"]}),
    );
    older["metadata"]["creationTimestamp"] = "2025-01-01T00:00:00Z".into();
    let newer = json!({
        "addresses": ["203.0.113.8/29"],
        "announce": "BGP",
        "allowEgress": true,
        "sourceAddresses": ["10.0.0.1", "10.0.0.240"],
    });
    let plain = json!({"addresses": ["192.0.2.1"], "announce": "None", "interfaces": "eth"});
    let mut egress = mapping("routed", &["203.0.113.12"], &[80]);
    egress["spec"]["egress"] = true.into();
    let compiled = plan(&site(&[
        older,
        pool("a", newer),
        pool("plain", plain),
        member("worker", json!({}), &["10.0.0.1"]),
        mapping("shared", &[V4], &[80]),
        mapping("source", &["203.0.113.11"], &[80]),
        egress,
        web(),
        pod("10.244.0.1"),
    ]));
    let floating = &compiled.plan.floating;
    assert_eq!(floating.pool_of(ip(V4)).unwrap().method, Method::Layer2);
    assert_eq!(floating.pools["a"].addresses, [ip("203.0.113.12")].into());
    assert_eq!(floating.pools["a"].sources, [ip("10.0.0.240")].into());
    assert!(problem(&compiled, "source").contains("is a source address of AddressPool z"));
    assert!(problem(&compiled, "routed").contains("announces 203.0.113.12 by BGP"));
    assert!(!compiled.plan.has_egress());

    let said = warning(&compiled, Kind::AddressPool, "a");
    for part in [
        "allowEgress: has no",
        "overlaps AddressPool z",
        "of node worker",
        "no valid BGPPeer",
    ] {
        assert!(said.contains(part), "{said}");
    }
    assert_eq!(warning(&compiled, Kind::AddressPool, "z"), "");
    assert!(warning(&compiled, Kind::AddressPool, "plain").starts_with("spec.interfaces: has no"));
}

#[test]
fn a_bad_edit_keeps_the_announcement_and_keeps_the_grant_only_if_that_is_untouched() {
    let peer = |hold| {
        let spec = json!({"myASN": 1, "peerASN": 2, "peerAddress": "10.0.0.1", "holdTime": hold});
        object("BGPPeer", "tor", spec)
    };
    let mut index = Index::new("nat-1".into(), site(&[]));
    let mut edit = |more: Value, hold| {
        let objects = [pool("a", more), peer(hold), mapping("a", &[V4], &[80])];
        let mut new = load::objects(index.snapshot().emptied(), &objects);
        record(&mut new, "a", 80);
        index.replace_objects(new);
        index.compile(drop);
        assert_eq!(ports(&index.compiled, "a"), [80]);
        let is_served = *frontend(&index.compiled, "a", 80) != Frontend::Withdrawn;
        (is_served, index.compiled.plan.floating.clone())
    };
    let (is_served, valid) = edit(json!({"interfaces": "eth0"}), "3s");
    assert!(is_served && valid.bgp_peers.len() == 1 && valid.pools.len() == 1);
    #[rustfmt::skip]
    let edits = [
        (json!({"interfaces": "eth["}), true),
        (json!({"announce": "Layer3", "bgp": {"communities": ["none"]}}), true),
        (json!({"interfaces": "eth[", "namespaceSelector": {"matchLabels": {"a": "b"}}}), false),
        (json!({"namespaceSelecter": {"matchLabels": {"a": "b"}}}), false),
        (json!({"sourceAddresses": [V4]}), true),
    ];
    for (more, stays_open) in edits {
        assert_eq!(
            edit(more.clone(), "2s"),
            (stays_open, valid.clone()),
            "{more}"
        );
    }
}

#[test]
fn a_node_has_one_session_with_each_router_that_selects_it() {
    let peer = |name, address, racks: &[&str]| {
        let selectors = racks.iter().map(|it| json!({"matchLabels": {"rack": it}}));
        let mut spec = json!({"myASN": 65001, "peerASN": 65000, "peerAddress": address, "bfd": {}});
        spec["nodeSelectors"] = selectors.collect();
        object("BGPPeer", name, spec)
    };
    let mut snapshot = site(&[
        peer("all", "10.0.0.1", &[]),
        peer("copy", "10.0.0.1", &["a"]),
        peer("either", "10.0.0.2", &["b", "a"]),
        peer("other", "10.0.0.3", &["b"]),
    ]);
    snapshot.nodes.get_mut("nat-1").unwrap().labels = [("rack".into(), "a".into())].into();
    let compiled = plan(&snapshot);
    let peers = &compiled.plan.floating.bgp_peers;
    assert!(peers.keys().eq(["all", "either"]));
    let (all, bfd) = (&peers["all"], peers["all"].bfd.unwrap());
    assert_eq!(
        (all.port, all.hold_time.as_secs(), all.has_graceful_restart),
        (179, 9, true)
    );
    assert_eq!((bfd.interval.as_millis(), bfd.multiplier), (100, 3));
    assert!(warning(&compiled, Kind::BgpPeer, "copy").contains("BGPPeer all already"));
}

#[test]
fn a_pod_on_another_node_is_listed_with_it_if_its_flows_leave_from_a_floating_source() {
    let pods = ["10.244.0.1", "10.244.0.2", "10.244.0.3", "10.9.0.1"].map(|it| (it, json!({})));
    let mut slice = slice("web-1", 8080, &pods);
    for (index, node) in ["worker", "nat-1", "unknown", "worker"].iter().enumerate() {
        slice["endpoints"][index]["nodeName"] = json!(node);
    }
    let nodes = |sources: &str, preserves: bool| {
        let mut mapping = mapping("a", &[V4], &[80]);
        mapping["spec"]["preserveClientIP"] = preserves.into();
        let compiled = plan(&site(&[
            pool("a", json!({"sourceAddresses": [sources]})),
            member("worker", json!({}), &["fd00::9", "10.0.0.9"]),
            member("nat-1", json!({}), &["10.0.0.1"]),
            mapping,
            web(),
            slice.clone(),
        ]));
        json!(compiled.plan.objects[&object_ref(&key("a"))].pod_nodes)
    };
    assert_eq!(
        nodes("10.0.0.240/29", false),
        json!({"10.244.0.1": "10.0.0.9"})
    );
    // The return path needs the node too.
    assert_eq!(nodes("fd00::f0/125", true), nodes("10.0.0.240/29", false));
    assert_eq!(nodes("fd00::f0/125", false), json!({}));
}

#[test]
fn the_peers_port_is_protected_and_is_on_the_best_known_address() {
    let mut node = gateway(&[V4]);
    let internal = [Some(ip("fd00::1")), Some(ip("10.0.0.1"))];
    #[rustfmt::skip]
    let cases = [
        ("10.1.0.1:7950", &internal[..], "10.1.0.1:7950"),
        ("[::]:7950", &internal, "[fd00::1]:7950"),
        ("0.0.0.0:7950", &internal, "10.0.0.1:7950"),
        ("[::]:7950", &[], "203.0.113.10:7950"),
    ];
    for (listen, internal, expected) in cases {
        node.peer_address = node.reachable_at(listen.parse().unwrap(), internal);
        assert_eq!(node.peer_address, expected.parse().ok());
    }
    let mut snapshot = snapshot(&[mapping("a", &[V4], &[7950, 7951])]);
    snapshot.nodes.insert("nat-1".into(), node.clone());
    assert_eq!(ports(&run(&snapshot), "a"), [7951]);
    node.peer_address = "10.0.0.1:7950".parse().ok();
    snapshot.nodes.insert("nat-1".into(), node);
    assert_eq!(ports(&run(&snapshot), "a"), [7950, 7951]);
}

#[test]
fn an_older_plain_pool_keeps_its_addresses() {
    let listed = json!({"addresses": ["203.0.113.8/30", "2001:db8::/64"]});
    let mut old = object("AddressPool", "old", listed);
    old["metadata"]["creationTimestamp"] = "2025-01-01T00:00:00Z".into();
    let addresses = json!({"addresses": ["203.0.113.8/29", "2001:db8::/63"]});
    let mut snapshot = site(&[
        old,
        pool("new", addresses),
        mapping("a", &[V4], &[80]),
        web(),
        pod("10.244.0.1"),
        balancer("b", &["IPv4", "IPv6"]),
    ]);
    let node = gateway(&["10.0.0.1", V4]);
    snapshot.nodes.insert("nat-1".into(), node);
    let compiled = plan(&snapshot);
    assert!(matches!(
        frontend(&compiled, "a", 80),
        Frontend::Serve { .. }
    ));
    assert!(compiled.announcements.pool_of(ip(V4)).is_none());
    assert_eq!(
        offers(&compiled, "b"),
        json!(["203.0.113.12", "2001:db8:0:1::1"])
    );
    assert!(warning(&compiled, Kind::AddressPool, "new").contains("overlaps AddressPool old"));
}

#[test]
fn a_held_address_that_is_refused_keeps_its_guards() {
    let mut restricted = balancer("web", &["IPv4"]);
    restricted["spec"]["loadBalancerIP"] = V4.into();
    restricted["spec"]["loadBalancerSourceRanges"] = json!(["198.51.100.0/24"]);
    restricted["spec"]["ports"][0]["nodePort"] = 30_080.into();
    let mut snapshot = site(&[pool("a", json!({})), restricted]);
    let node = gateway(&["10.0.0.1", V4]);
    snapshot.nodes.insert("nat-1".into(), node);
    let compiled = plan(&snapshot);
    let frontends = compiled
        .plan
        .objects
        .values()
        .flat_map(|it| it.frontends.iter());
    let listeners: Vec<_> = frontends.map(|(it, _)| (it.address, it.port)).collect();
    assert_eq!(listeners, [(ip(V4), 30_080)]);
}
