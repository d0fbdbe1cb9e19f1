use super::*;

const POOL: &str = "smartnat.aureacentral.com/pool";

#[test]
fn each_spelling_of_a_request_is_met_or_refused_and_never_replaced() {
    for (key, value) in [
        ("metallb.io/loadBalancerIPs", C),
        ("metallb.universe.tf/loadBalancerIPs", C),
        ("lbipam.cilium.io/ips", C),
        ("io.cilium/lb-ipam-ips", C),
        ("kube-vip.io/loadbalancerIPs", C),
        ("metallb.io/address-pool", "office"),
        ("metallb.universe.tf/address-pool", "office"),
        (POOL, "office"),
    ] {
        let asks = |name| service(name, &[80]).annotate(key, &format!(" {value} "));
        let mut site = Site::new([pool("world", &[A, B]), asks("a/first"), asks("a/second")]);
        site.assert_refused("a/first", "", &[key, value]);
        site.apply([pool("office", &[C]).set("autoAssign", false)]);
        assert_eq!(site.at("a/first"), C, "{key}");
        site.assert_refused("a/second", "", &["80"]);
    }
}

#[test]
fn an_address_outside_the_named_pool_is_refused() {
    let asks = |name, pool| {
        service(name, &[80])
            .set("loadBalancerIP", A)
            .annotate(POOL, pool)
    };
    let mut site = Site::new([
        pool("world", &[A]),
        pool("office", &[B]),
        asks("a/outside", "office"),
        asks("a/misspelt", "ofice"),
        asks("a/inside", "world"),
    ]);
    let contradiction = ["AddressNotAllowed", POOL, "office does not have", A];
    site.assert_refused("a/outside", "", &contradiction);
    site.assert_refused("a/misspelt", "", &["AddressNotAllowed", "ofice"]);
    assert_eq!([site.at("a/inside"), site.refusal("a/inside")], [A, ""]);

    site.apply([asks("a/inside", "ofice")]);
    site.assert_refused("a/inside", A, &["AddressNotAllowed", "ofice"]);
}

#[test]
fn a_service_that_requires_both_families_says_which_it_lacks() {
    let dual = |name, policy: &str| {
        let service = service(name, &[80]).set("ipFamilies", json!(["IPv4", "IPv6"]));
        service.set("ipFamilyPolicy", policy)
    };
    let mut site = Site::new([
        pool("world", &[A, B, C, A6]),
        dual("a/old", "RequireDualStack"),
        dual("a/strict", "RequireDualStack"),
        dual("a/lenient", "PreferDualStack"),
    ]);
    let lacks = ["PoolExhausted", "no IPv6 address", "RequireDualStack"];
    site.assert_refused("a/strict", B, &lacks);
    assert_eq!([site.at("a/lenient"), site.refusal("a/lenient")], [C, ""]);

    // A change of pods recompiles only this Service.
    let labels = json!({"kubernetes.io/service-name": "strict"});
    let slice = json!({"metadata": {"labels": labels}, "endpoints": []});
    let slice = field::read(&slice, smartnat_api::endpoint_slice::EndpointSlice::read).0;
    site.index.set_slice(Key::new("a", "strict-1"), Some(slice));
    assert_eq!(site.index.compile(drop), 1);
    site.assert_refused("a/strict", B, &lacks);

    site.delete("a/old");
    assert_eq!(site.at("a/strict"), format!("{B} {A6}"));
    assert_eq!(site.refusal("a/strict"), "");
}

#[test]
fn services_with_one_key_share_an_address_or_are_refused() {
    for key in [
        KEY,
        "metallb.universe.tf/allow-shared-ip",
        "lbipam.cilium.io/sharing-key",
        "io.cilium/lb-ipam-sharing-key",
    ] {
        let keyed = |name, port, value| service(name, &[port]).annotate(key, value);
        let site = Site::new([
            three_addresses(),
            keyed("a/follows", 80, "dns"),
            keyed("a/leads", 53, "dns").set("loadBalancerIP", C),
            keyed("a/first", 25, "mail"),
            service("a/bystander", &[143]),
            keyed("a/second", 143, "mail"),
            keyed("a/clashes", 25, "mail"),
        ]);
        assert_eq!([site.at("a/follows"), site.at("a/leads")], [C, C]);
        assert_eq!([site.at("a/first"), site.at("a/second")], [A, A]);
        assert_eq!(site.at("a/bystander"), B);
        site.assert_refused("a/clashes", "", &["PortConflict", key, "Service a/first"]);
    }
}

#[test]
fn a_key_crosses_namespaces_as_its_product_lets_it_and_keeps_none_out() {
    let metallb = |name, port| service(name, &[port]).annotate(KEY, "k");
    let services = [("a/one", 80), ("b/fits", 81), ("c/clashes", 80)];
    let mut site = Site::new([three_addresses()]);
    site.apply(services.map(|(name, port)| metallb(name, port)));
    assert_eq!(services.map(|(name, _)| site.at(name)), [A, A, B]);

    let cilium = |name, port, namespaces| {
        let service = service(name, &[port]).annotate("lbipam.cilium.io/sharing-key", "k");
        service.annotate("lbipam.cilium.io/sharing-cross-namespace", namespaces)
    };
    let site = Site::new([
        three_addresses(),
        cilium("a/one", 80, "b, c,"),
        cilium("b/mutual", 81, "*"),
        cilium("c/unwilling", 82, ""),
        cilium("d/unwanted", 83, "a"),
    ]);
    let names = ["a/one", "b/mutual", "c/unwilling", "d/unwanted"];
    assert_eq!(names.map(|it| site.at(it)), [A, A, B, C]);
}

#[test]
fn a_key_that_contradicts_another_request_is_refused() {
    let keyed = |name, port| service(name, &[port]).annotate(KEY, "k");
    let site = Site::new([
        pool("world", &[A]),
        pool("office", &[B]),
        keyed("a/public", 80).set("loadBalancerIP", A),
        keyed("a/private", 81).annotate(POOL, "office"),
        keyed("a/two-keys", 82).annotate("metallb.universe.tf/allow-shared-ip", "other"),
        keyed("a/alone", 83).annotate(EXCLUSIVE, "true"),
    ]);
    site.assert_refused("a/private", "", &[KEY, "office does not have"]);
    site.assert_refused("a/two-keys", "", &["Invalid", "give one sharing key"]);
    site.assert_refused("a/alone", "", &["Invalid", EXCLUSIVE, KEY]);
}

#[test]
fn nothing_else_gets_a_port_on_an_exclusive_address() {
    let alone = |name, port| service(name, &[port]).annotate(EXCLUSIVE, "true");
    let mut site = Site::new([pool("world", &[A, B]), mapping("a/early", "192.0.2.1", 1)]);
    site.apply([service("a/plain", &[80]), alone("a/alone", 81)]);
    assert_eq!([site.at("a/plain"), site.at("a/alone")], [A, B]);

    site.apply([
        alone("a/alone", 82),
        mapping("a/early", B, 1),
        service("a/asks", &[2]).set("loadBalancerIP", B),
        service("a/shows", &[3]).showing(&[B]),
        service("a/crowded", &[80]),
        object("TCPEndpoint", "b/port", json!({"alias": "port"})),
        alone("a/late", 4),
        alone("a/late-asks", 5).set("loadBalancerIP", A),
    ]);
    for name in ["a/early", "a/asks", "a/shows"] {
        site.assert_refused(name, "", &["PortConflict", "a/alone has", "to itself"]);
    }
    site.assert_refused("a/crowded", "", &["PoolExhausted"]);
    site.assert_refused("a/late", "", &["PoolExhausted", EXCLUSIVE]);
    site.assert_refused("a/late-asks", "", &["PortConflict", "also uses"]);
    assert_eq!([site.at("b/port"), site.at("a/alone")], [A, B]);

    site.apply([alone("a/alone", 82).set("loadBalancerIP", "nonsense")]);
    site.assert_refused("a/early", "", &["to itself"]);
    site.delete("a/alone");
    assert_eq!(site.at("a/early"), B);
}

#[test]
fn asking_to_be_alone_evicts_nobody_and_keeps_the_guards_of_node_ports() {
    let web = service("a/web", &[80]).set("loadBalancerSourceRanges", json!(["10.0.0.0/8"]));
    let web = web.set("ports", json!([{"port": 80, "nodePort": 30080}]));
    let plain = pool("world", &[B]).set("announce", "None");
    let mut site = Site::holding(&[A, B], [plain, web.clone(), mapping("b/m", B, 1)]);
    site.apply([web.annotate(EXCLUSIVE, "true"), mapping("b/new", B, 2)]);
    site.assert_refused("a/web", B, &["PortConflict", "also uses"]);
    assert_eq!([site.at("b/m"), site.at("b/new")], [B, B]);

    site.delete("b/m");
    site.delete("b/new");
    assert_eq!(site.refusal("a/web"), "");
    assert_eq!(site.index.outcomes()[&site.id("a/web")].guards.len(), 1);
}

#[test]
fn an_earlier_user_of_an_exclusive_address_may_change_all_its_ports() {
    let kinds: [fn(u16) -> Value; 2] = [|it| service("b/y", &[it]), |it| mapping("b/y", A, it)];
    for other in kinds {
        let mut site = Site::new([pool("world", &[A]), service("a/x", &[80]), other(81)]);
        let alone = service("a/x", &[80]).annotate(EXCLUSIVE, "true");
        site.apply([three_addresses(), alone]);
        site.apply([other(82)]);
        assert_eq!([site.at("b/y"), site.refusal("b/y")], [A, ""]);
        site.assert_refused("a/x", A, &["b/y also uses"]);
    }
}
