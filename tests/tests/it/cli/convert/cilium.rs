//! Cilium's pools and L2 announcement policies.

use serde_json::json;

use super::{convert, edited, example, yaml};

const ENDS: &str = "allowFirstLastIPs: \"No\"";

#[test]
fn a_pool_keeps_its_blocks_its_namespace_and_its_policy() {
    let cilium = convert(&example("cilium"), &[]);
    assert_eq!((cilium.code, &*cilium.notes), (Some(0), ""));
    let shop = "
        addresses: [192.0.2.65-192.0.2.78, '2001:db8:2::101-2001:db8:2::1fe', 192.0.2.100-192.0.2.120]
        namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}
        announce: Layer2
        interfaces: ^eth[0-9]+
        nodeSelector:
          matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}]";
    assert_eq!(cilium.spec("AddressPool", "shop"), &yaml(shop));

    let disabled = edited("cilium", ENDS, "disabled: true");
    disabled.assert_ends(
        0,
        "CiliumLoadBalancerIPPool shop: spec.disabled: becomes autoAssign",
    );
    assert_eq!(disabled.spec("AddressPool", "shop")["autoAssign"], false);
}

#[test]
fn a_prefix_has_its_ends_as_it_had_them_in_cilium() {
    for (fields, expected) in [
        ("blocks: [{cidr: 10.0.0.8/29}]", "10.0.0.8/29"),
        ("cidrs: [{cidr: 10.0.0.8/29}]", "10.0.0.9-10.0.0.14"),
        (
            "cidrs: [{cidr: 10.0.0.8/29}], allowFirstLastIPs: 'Yes'",
            "10.0.0.8/29",
        ),
        ("cidrs: [{cidr: 10.0.0.8/31}]", "10.0.0.8/31"),
        (
            "blocks: [{cidr: '', start: 10.0.0.8}], serviceSelector: ~",
            "10.0.0.8/32",
        ),
    ] {
        let pool = format!(
            "{{apiVersion: cilium.io/v2alpha1, kind: CiliumLoadBalancerIPPool, \
             metadata: {{name: a}}, spec: {{{fields}, disabled: false}}}}"
        );
        let routed = convert(&pool, &["--announce=bgp"]);
        let spec = json!({"addresses": [expected], "announce": "BGP"});
        assert_eq!(routed.spec("AddressPool", "a"), &spec, "{fields}");
    }
}

#[test]
fn a_choice_of_services_closes_the_pool_unless_it_is_one_of_namespaces() {
    let policy = "loadBalancerIPs: true";
    let selecting = |label| format!("{policy}\n  serviceSelector: {{matchLabels: {{{label}}}}}");
    let conflict =
        "{name: shop}\nstatus: {conditions: [{type: cilium.io/PoolConflict, status: 'True'}]}";
    #[rustfmt::skip]
    let cases = [
        ("namespace: shop}", "namespace: shop, color: red}", "cannot select Services"),
        ("service.namespace", "service.name", "cannot select Services"),
        ("serviceSelector", "serviceSelectors", "did you mean serviceSelector?"),
        ("stop: 192.0.2.120", "stop: 192.0.2.1", "runs backwards"),
        ("{name: shop}", conflict, "overlaps another pool"),
        (policy, &selecting("color: red"), "no policy is for all of its Services"),
        ("^eth[0-9]+", "^eth[0-9", "is not a regular expression"),
        ("nodeSelector", "nodeSelectors", "workers has errors"),
    ];
    for (old, new, note) in cases {
        edited("cilium", old, new).assert_pool_closed("shop", note);
    }
    let same = edited(
        "cilium",
        policy,
        &selecting("io.kubernetes.service.namespace: shop"),
    );
    assert_eq!(same.items, convert(&example("cilium"), &[]).items);

    let silent = edited("cilium", policy, "externalIPs: true");
    silent.assert_ends(0, "give --announce");
    assert!(silent.spec("AddressPool", "shop")["announce"].is_null());
}
