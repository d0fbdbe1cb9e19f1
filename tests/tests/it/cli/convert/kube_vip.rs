//! The ConfigMap of kube-vip's cloud provider.

use serde_json::json;

use super::{ANNOUNCE, convert, edited, example, yaml};

const SKIP: &str = "skip-end-ips-in-cidr: \"true\"";

#[test]
fn each_entry_becomes_a_pool_for_the_namespaces_that_it_served() {
    let kube_vip = convert(&example("kube-vip"), &[ANNOUNCE]);
    assert_eq!((kube_vip.code, &*kube_vip.notes), (Some(0), ""));
    let shop = "
        addresses: [198.51.100.17-198.51.100.22]
        namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}
        announce: Layer2
        interfaces: ^eth1$";
    assert_eq!(kube_vip.spec("AddressPool", "cidr-shop"), &yaml(shop));
    let global = "
        addresses: [192.0.2.200-192.0.2.220, '2001:db8:2::10-2001:db8:2::20']
        namespaceSelector:
          matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [shop]}]
        announce: Layer2";
    assert_eq!(kube_vip.spec("AddressPool", "range-global"), &yaml(global));

    let shadowed = edited("kube-vip", SKIP, "cidr-global: 10.0.0.0/24");
    shadowed.assert_ends(0, "give --announce");
    assert_eq!(
        shadowed.spec("AddressPool", "range-global")["autoAssign"],
        false
    );
    assert!(shadowed.spec("AddressPool", "cidr-global")["autoAssign"].is_null());
}

#[test]
fn a_pool_has_the_addresses_that_kube_vip_handed_out() {
    for (value, expected) in [
        ("10.0.0.0/29, 10.0.0.8/29,", json!(["10.0.0.1-10.0.0.14"])),
        (
            "10.0.0.9/32,fd00::/120",
            json!(["10.0.0.9/32", "fd00::/120"]),
        ),
        (
            "10.0.0.250-10.0.1.5",
            json!(["10.0.0.250-10.0.0.254", "10.0.1.1-10.0.1.5"]),
        ),
    ] {
        let kube_vip = edited("kube-vip", "198.51.100.16/29", value);
        assert_eq!(
            kube_vip.spec("AddressPool", "cidr-shop")["addresses"],
            expected
        );
    }
    let whole = edited("kube-vip", SKIP, "search-order: desc");
    whole.assert_ends(0, "picks the lowest address first");
    assert_eq!(
        whole.spec("AddressPool", "cidr-shop")["addresses"],
        json!(["198.51.100.16/29"])
    );
}

#[test]
fn an_error_closes_every_pool_of_the_config_map() {
    for (old, new, note) in [
        ("198.51.100.16/29", "0.0.0.0/32", "asks for DHCP"),
        ("198.51.100.16/29", "198.51.100.16/92", "is not a prefix"),
        ("cidr-shop", "cdir-shop", "unknown key"),
        ("cidr-shop", "cidr-", "names no namespace"),
        (
            "interface-shop",
            "interface-blog",
            "an interface belongs to a pool",
        ),
    ] {
        edited("kube-vip", old, new).assert_pool_closed("range-global", note);
    }
}

#[test]
fn a_config_map_elsewhere_grants_nothing_until_it_is_named() {
    let text = example("kube-vip").replace("kube-system", "team");
    let unnamed = convert(&text, &[]);
    unnamed.assert_ends(1, "give --kube-vip-configmap team/kubevip");
    assert!(unnamed.items.is_empty());
    assert_eq!(
        convert(&text, &["--kube-vip-configmap=team/kubevip"])
            .items
            .len(),
        2
    );
}
