use super::*;

#[test]
fn a_shown_address_is_kept_against_older_services_and_stays_shared() {
    let site = Site::new([
        three_addresses(),
        service("a/unplaced", &[80]).showing(&[]),
        service("a/asks", &[53]).set("loadBalancerIP", A),
        service("a/web", &[80]).showing(&[A]),
        service("b/dns", &[53]).showing(&[A]),
        service("a/other-port", &[25]),
    ]);
    assert_eq!([site.at("a/web"), site.at("b/dns")], [A, A]);
    assert_eq!([site.at("a/unplaced"), site.at("a/other-port")], [B, C]);
    site.assert_refused("a/asks", "", &["PortConflict", "Service b/dns"]);
}

#[test]
fn a_service_waits_for_the_pool_that_grants_its_address() {
    let dual = service("a/dual", &[80]).set("ipFamilies", json!(["IPv4", "IPv6"]));
    let mut site = Site::new([
        service("a/web", &[80]).showing(&[B]),
        service("a/asks", &[81])
            .set("loadBalancerIP", B)
            .showing(&[B]),
        dual.showing(&[C, A6]),
    ]);
    let waits = ["AddressNotAllowed: status.loadBalancer: shows", B];
    for pools in [vec![], vec![pool("first", &[A, C, "2001:db8::9"])]] {
        site.apply(pools);
        site.assert_refused("a/web", "", &waits);
        site.assert_refused("a/asks", "", &waits);
    }
    site.assert_refused("a/dual", C, &[A6]);

    site.apply([pool("second", &[B, A6]).set("autoAssign", false)]);
    assert_eq!([site.at("a/web"), site.at("a/asks")], [B, B]);
    assert_eq!(site.at("a/dual"), format!("{C} {A6}"));
    assert_eq!(site.refusal("a/dual"), "");
}

#[test]
fn an_address_that_waits_to_be_adopted_is_given_to_no_other_service() {
    let only = |namespace| json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
    let mut site = Site::new([
        pool("of-b", &[A]).set("namespaceSelector", only("b")),
        service("b/new", &[80]),
        service("a/web", &[80]).showing(&[A]),
    ]);
    site.assert_refused("b/new", "", &["PoolExhausted"]);
    site.apply([pool("of-a", &[A]).set("namespaceSelector", only("a"))]);
    assert_eq!(site.at("a/web"), A);
}

#[test]
fn adoption_takes_no_port_from_its_holder_and_is_not_held_up_by_a_quota() {
    let mut site = Site::new([service("a/old", &[80]).showing(&[A]), mapping("b/m", A, 80)]);
    site.apply([
        three_addresses().set("maxPortsPerNamespace", 1),
        service("a/large", &[1, 2, 3]).showing(&[B]),
    ]);
    site.assert_refused("a/old", "", &["PortConflict", "Mapping b/m"]);
    assert_eq!([site.at("a/large"), site.refusal("a/large")], [B, ""]);
}

#[test]
fn a_request_replaces_the_shown_address_and_a_closed_service_keeps_it() {
    let site = Site::new([
        pool("world", &[A, B]),
        pool("office", &[C]),
        service("a/asks", &[80])
            .set("loadBalancerIP", B)
            .showing(&[A]),
        (service("a/named", &[81]).annotate("metallb.io/address-pool", "office")).showing(&[A]),
        (service("a/doubted", &[82]).annotate("tailscale.com/expose", "true")).showing(&[A]),
        (service("a/invalid", &[83]).annotate(EXCLUSIVE, "perhaps")).showing(&[A]),
        service("a/on-each-node", &[84]).showing(&["192.0.2.1", B]),
    ]);
    assert_eq!([site.at("a/asks"), site.at("a/named")], [B, C]);
    site.assert_refused("a/doubted", A, &["UnknownRestriction"]);
    site.assert_refused("a/invalid", A, &["Invalid"]);
    assert_eq!(site.at("a/on-each-node"), B);
}
