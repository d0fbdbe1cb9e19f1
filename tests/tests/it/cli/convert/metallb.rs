//! MetalLB's pools, and their announcement on layer 2.

use serde_json::json;

use super::{Converted, convert, edited, example, no_namespace, yaml};

const NAMESPACES: &str = "namespaces: [shop, blog]";

fn with(rest: &str) -> Converted {
    convert(&format!("{}---\n{rest}", example("metallb")), &[])
}

#[test]
fn pools_keep_their_addresses_namespaces_and_announcements() {
    let metallb = convert(&example("metallb"), &[]);
    metallb.assert_ends(0, "copy Secret tor-password");
    assert_eq!(metallb.notes.lines().count(), 1, "{}", metallb.notes);
    let lan = r"
        addresses: [192.0.2.200-192.0.2.250, '2001:db8:2::100/120']
        announce: Layer2
        interfaces: ^bond0\.20$|^eth0$
        nodeSelector: {matchExpressions: [{key: rack, operator: In, values: [a, b]}]}";
    assert_eq!(metallb.spec("AddressPool", "lan"), &yaml(lan));
    let public = "
        apiVersion: smartnat.aureacentral.com/v1alpha1
        kind: AddressPool
        metadata: {name: public, labels: {reach: world}}
        spec:
          addresses: [203.0.113.1-203.0.113.254]
          autoAssign: false
          namespaceSelector:
            matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: [blog, shop]}]
          announce: BGP
          bgp: {peers: [tor], communities: ['65000:100', '65000:7'], localPref: 200}";
    assert_eq!(metallb.find("AddressPool", "public"), Some(&yaml(public)));
}

#[test]
fn what_kubectl_adds_to_the_objects_changes_nothing() {
    let text = example("metallb");
    let mut items: Vec<_> = text.split("---\n").map(yaml).collect();
    for item in &mut items[..7] {
        let copy = item.to_string();
        let metadata = &mut item["metadata"];
        metadata["annotations"] = json!({"kubectl.kubernetes.io/last-applied-configuration": copy});
        metadata["creationTimestamp"] = "2026-01-01T00:00:00Z".into();
        metadata["generation"] = 1.into();
        item["status"] = json!({});
    }
    items[0]["spec"]["autoAssign"] = true.into();
    items[0]["spec"]["avoidBuggyIPs"] = false.into();
    items[0]["status"] = json!({"assignedIPv4": 1, "availableIPv6": i64::MAX});
    items[3]["spec"]["aggregationLength"] = 32.into();
    items[3]["spec"]["aggregationLengthV6"] = 128.into();
    items[5]["spec"]["peerPort"] = 179.into();
    items[5]["spec"]["disableMP"] = false.into();
    items[5]["spec"]["dualStackAddressFamily"] = false.into();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items, "metadata": {}});
    let printed = convert(&list.to_string(), &[]);
    assert_eq!(printed.items, convert(&text, &[]).items);
    assert_eq!(printed.notes.lines().count(), 1, "{}", printed.notes);
}

#[test]
fn a_restriction_that_cannot_be_carried_closes_its_pool() {
    let selectors = "serviceSelectors: [{matchLabels: {a: b}}]";
    #[rustfmt::skip]
    let cases = [
        ("public", NAMESPACES, selectors, "cannot select Services"),
        ("public", NAMESPACES, "namespace: [shop]", "did you mean namespaces?"),
        ("public", NAMESPACES, "namespaces: shop", "is not a list"),
        ("public", NAMESPACES, "namespaces: [~]", "write a value"),
        ("public", NAMESPACES, "namespaceSelectors: [{a: b}]", "unknown field"),
        ("public", NAMESPACES, "namespaceSelectors: [{matchExpressions: [{key: a, operator: In}]}]", "does not fit"),
        ("public", "autoAssign: false", "autoAssign: never", "is not a boolean"),
        ("public", "peers: [tor]", selectors, "a pool of their own"),
        ("public", "peers: [tor]", "peers: [Tor!]", "would be invalid: spec.bgp.peers[0]"),
        ("public", "\"65000:7\"", "\"large:1:2:3\"", "is a large community"),
        ("public", "name: customers", "name: others", "add the Community"),
        ("public", "[lan]", "[lan, public]", "announce it differently"),
        ("lan", "{rack: b}", "{row: b}", "add the Nodes to the input"),
        ("lan", "interfaces:", "interface:", "did you mean interfaces?"),
        ("lan", "192.0.2.200-192.0.2.250", "192.0.2.250-192.0.2.200", "runs backwards"),
        ("lan", "192.0.2.200-192.0.2.250", "127.0.0.0/8", "cannot be announced"),
    ];
    for (pool, old, new, note) in cases {
        let metallb = edited("metallb", old, new);
        metallb.assert_pool_closed(pool, note);
        let other = if pool == "lan" { "public" } else { "lan" };
        assert!(
            metallb.spec("AddressPool", other)["announce"].is_string(),
            "{new}"
        );
    }
    let apart = edited("metallb", "namespace: metallb-system", "namespace: team");
    apart.assert_pool_closed("lan", "in both metallb-system and team");
    assert_eq!(apart.find("BGPPeer", "tor"), None);
}

#[test]
fn selectors_that_no_single_one_equals_become_the_names_that_match() {
    let both = "namespaces: [shop]\n    namespaceSelectors: [{matchLabels: {tier: web}}]";
    let text = example("metallb")
        .replace(NAMESPACES, both)
        .replace("{rack: b}", "{row: b}");
    convert(&text, &[]).assert_pool_closed("public", "add the Namespaces to the input");
    let objects = "
        - {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
        - {apiVersion: v1, kind: Namespace, metadata: {name: wiki, labels: {tier: web}}}
        - {apiVersion: v1, kind: Namespace, metadata: {name: vault, labels: {tier: db}}}
        - {apiVersion: v1, kind: Node, metadata: {name: n1.lan, labels: {kubernetes.io/hostname: n1, row: b}}}
        - {apiVersion: v1, kind: Node, metadata: {name: n2, labels: {rack: b}}}";
    let metallb = convert(&format!("{text}---{objects}"), &[]);
    metallb.assert_ends(0, "it will not follow their labels");
    let namespaces = &metallb.spec("AddressPool", "public")["namespaceSelector"];
    assert_eq!(
        namespaces["matchExpressions"][0]["values"],
        json!(["shop", "wiki"])
    );
    let nodes = json!({"matchLabels": {"kubernetes.io/hostname": "n1"}});
    assert_eq!(metallb.spec("AddressPool", "lan")["nodeSelector"], nodes);

    let none = text
        .replace("[shop]", "[gone]")
        .replace("tier: web", "tier: old");
    let none = convert(&format!("{none}---{objects}"), &[]);
    assert_eq!(
        none.spec("AddressPool", "public")["namespaceSelector"],
        no_namespace()
    );
}

#[test]
fn advertisements_are_merged_only_where_that_announces_no_more() {
    let second = |spec: &str| {
        with(&format!(
            "{{apiVersion: metallb.io/v1beta1, kind: L2Advertisement, metadata: {{name: more}}, \
             spec: {{ipAddressPools: [lan], {spec}}}}}"
        ))
    };
    let everywhere = second("");
    let lan = everywhere.spec("AddressPool", "lan");
    assert!(
        lan["announce"] == "Layer2" && lan["interfaces"].is_null() && lan["nodeSelector"].is_null()
    );
    let nodes = second("interfaces: [eth0, bond0.20], nodeSelectors: [{matchLabels: {rack: c}}]");
    let racks = &nodes.spec("AddressPool", "lan")["nodeSelector"]["matchExpressions"][0];
    assert_eq!(racks["values"], json!(["a", "b", "c"]));
    second("interfaces: [wan], nodeSelectors: [{matchLabels: {rack: c}}]")
        .assert_pool_closed("lan", "announce it differently");

    let silent = edited("metallb", "[lan]", "[other]");
    silent.assert_ends(0, "its addresses are not announced");
    assert!(silent.spec("AddressPool", "lan")["announce"].is_null());
}

#[test]
fn what_only_steers_new_services_is_a_warning() {
    #[rustfmt::skip]
    let cases = [
        (NAMESPACES, "priority: 5", "pools have no priority"),
        ("autoAssign: false", "autoAssign: true", "may get an address of pool lan instead"),
        ("203.0.113.0/24", "203.0.112.0/23", "a Service may ask for one"),
        ("interfaces: [eth0, bond0.20]", "preferredNodeSelectors: [{weight: 1}]", "prefers no node"),
    ];
    for (old, new, note) in cases {
        edited("metallb", old, new).assert_ends(0, note);
    }
}

#[test]
fn a_service_that_would_not_go_on_as_it_is_is_named() {
    let pool = "metallb.io/address-pool: public";
    #[rustfmt::skip]
    let cases = [
        ("ip: 203.0.113.1", "ip: 203.0.114.1", 1, "Service shop/web: status.loadBalancer.ingress[0].ip: it would lose 203.0.114.1"),
        ("namespace: shop", "namespace: wiki", 1, "no converted pool grants to namespace wiki"),
        (NAMESPACES, "serviceSelectors: [{matchLabels: {a: b}}]", 1, "it would lose 203.0.113.1"),
        (NAMESPACES, "namespaceSelectors: [{matchLabels: {a: b}}]", 0, "depends on the labels of Namespace shop"),
        ("{port: 443}", "{port: 443, protocol: SCTP}", 1, "spec.ports[0].protocol"),
        (pool, "metallb.io/address-pool: old", 1, "no converted pool named old"),
        (pool, "metallb.io/address-pool: lan", 1, "it would lose 203.0.113.1, which is outside the pool lan"),
        (pool, "metallb.io/loadBalancerIPs: 10.9.9.9", 1, "it would not get 10.9.9.9, which no converted pool"),
        (pool, "metallb.io/loadBalancerIPs: 203.0.113.2", 1, "it would lose 203.0.113.1, because it asks for 203.0.113.2"),
        ("type: LoadBalancer", "type: LoadBalancer\n  loadBalancerIP: 10.9.9.9", 1, "spec.loadBalancerIP: it would not get 10.9.9.9, which is outside the pool public"),
        (pool, "example.com/allowed-cidrs: 10.0.0.0/8", 1, "may restrict"),
        ("type: LoadBalancer", "type: LoadBalancer\n  loadBalancerClass: metallb", 0, "will not serve it"),
    ];
    for (old, new, code, note) in cases {
        edited("metallb", old, new).assert_ends(code, note);
    }
}

#[test]
fn the_old_address_pool_is_read_and_the_old_config_map_named() {
    let old = with(
        "- apiVersion: metallb.io/v1beta1
  kind: AddressPool
  metadata: {name: old}
  spec: {protocol: layer2, addresses: [10.0.0.1 - 10.0.0.9], autoAssign: false}
- apiVersion: metallb.io/v1alpha1
  kind: AddressPool
  metadata: {name: routed}
  spec: {protocol: bgp, addresses: [10.1.0.0/24], bgpAdvertisements: [{communities: [customers]}]}",
    );
    let layer2 = "{addresses: [10.0.0.1-10.0.0.9], autoAssign: false, announce: Layer2}";
    assert_eq!(old.spec("AddressPool", "old"), &yaml(layer2));
    let bgp = "{addresses: [10.1.0.0/24], announce: BGP, bgp: {communities: ['65000:100']}}";
    assert_eq!(old.spec("AddressPool", "routed"), &yaml(bgp));
    with("{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {config: 'address-pools: []'}}")
        .assert_ends(1, "configmaptocrs");
}
