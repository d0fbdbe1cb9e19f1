use super::*;

fn only(namespace: &str) -> Value {
    json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}})
}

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

#[test]
fn the_other_family_comes_only_from_the_pool_of_the_first() {
    let dual = |name, port| service(name, &[port]).set("ipFamilies", json!(["IPv4", "IPv6"]));
    let mut site = Site::new([
        pool("public", &[C, A6]),
        dual("a/public", 1).annotate(KEY, "k"),
        dual("a/shows", 2).showing(&[A]),
        dual("a/keyed", 3).annotate(KEY, "k").showing(&[A]),
        dual("a/asks", 4).set("loadBalancerIP", A).showing(&[]),
        (dual("a/strict", 5).set("ipFamilyPolicy", "RequireDualStack")).showing(&[A]),
    ]);
    let all = |site: &Site| ["a/shows", "a/keyed", "a/asks", "a/strict"].map(|it| site.at(it));
    assert_eq!(all(&site), [""; 4]);
    site.assert_refused("a/strict", "", &["not adopted yet"]);

    site.apply([pool("internal", &[A])]);
    assert_eq!(all(&site), [A; 4]);
    assert_eq!(site.refusal("a/shows"), "");
    site.assert_refused("a/strict", A, &["no IPv6 address of AddressPool internal"]);

    site.apply([pool("internal", &[A, "fd00::1"]).set("autoAssign", false)]);
    assert_eq!(all(&site), [&*format!("{A} fd00::1"); 4]);
}

#[test]
fn a_shown_address_is_set_aside_until_another_replaces_it() {
    let asks = service("a/web", &[80]).set("loadBalancerIP", B);
    let names = service("a/web", &[80]).annotate("metallb.io/address-pool", "office");
    for web in [asks, names] {
        let mut site = Site::new([
            pool("world", &[A]),
            pool("office", &[B]).set("namespaceSelector", only("c")),
            service("b/new", &[80]),
            web.showing(&[A]),
        ]);
        site.assert_refused("a/web", "", &["AddressNotAllowed"]);
        site.assert_refused("b/new", "", &["PoolExhausted"]);
        site.apply([pool("office", &[B]).set("autoAssign", false)]);
        assert_eq!([site.at("a/web"), site.at("b/new")], [B, A]);
    }
}

#[test]
fn a_key_leads_to_no_address_that_another_namespace_only_shows_or_asks_for() {
    let keyed = |name, port| service(name, &[port]).annotate(KEY, "k");
    let of_b = || three_addresses().set("namespaceSelector", only("b"));
    for ungranted in [
        keyed("a/web", 80).showing(&[C]),
        keyed("a/web", 80).set("loadBalancerIP", C),
    ] {
        let site = Site::new([of_b(), ungranted, keyed("b/new", 80)]);
        assert_eq!(site.at("b/new"), A);
    }

    let site = Site::new([
        of_b(),
        service("a/web", &[80]).showing(&[C]),
        keyed("b/asks", 81).set("loadBalancerIP", C),
        keyed("b/new", 80),
    ]);
    site.assert_refused("b/new", "", &["PortConflict", "another namespace"]);

    let adopts = keyed("a/web", 80).showing(&[C]);
    let site = Site::new([three_addresses(), keyed("b/new", 81), adopts]);
    assert_eq!(site.at("b/new"), C);
}
