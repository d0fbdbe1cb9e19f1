use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;

#[test]
fn an_address_that_no_other_namespace_uses_comes_first() {
    let plain = pool("world", &["203.0.113.0/24"]).set("announce", "None");
    let primary = "203.0.113.200";
    for (held, pool) in [(&[][..], three_addresses()), (&[primary, A, B, C], plain)] {
        let endpoint = |name| object("TCPEndpoint", name, json!({"alias": "db"}));
        let mut site = Site::holding(held, [pool, service("a/1", &[1]), service("b/1", &[2])]);
        site.apply([endpoint("b/db"), endpoint("c/db")]);
        site.apply([service("b/2", &[3]), service("d/1", &[4])]);
        let names = ["a/1", "b/1", "b/db", "c/db", "b/2", "d/1"];
        assert_eq!(names.map(|it| site.at(it)), [A, B, B, C, B, A]);
    }
}

#[test]
fn within_one_namespace_the_lowest_address_comes_first() {
    let plain = three_addresses().set("announce", "None");
    for (held, pool) in [
        (&[][..], three_addresses()),
        (&["192.0.2.1", A, B, C], plain),
    ] {
        for new in [
            service("a/new", &[2]),
            object("TCPEndpoint", "a/new", json!({"alias": "x"})),
        ] {
            let site = Site::holding(held, [pool.clone(), mapping("a/m", B, 1), new]);
            assert_eq!(site.at("a/new"), A);
        }
    }
}

#[test]
fn a_service_without_a_class_gets_an_unused_address_while_there_is_one() {
    let names = ["a/1", "a/2", "a/3", "a/4"];
    let mut site = Site::new([three_addresses()]);
    site.apply((names.iter().zip(1..)).map(|(name, port)| service(name, &[port]).showing(&[])));
    assert_eq!(names.map(|it| site.at(it)), [A, B, C, A]);
}

#[test]
fn every_address_of_a_range_is_given_out() {
    let ranges = ["203.0.112.255-203.0.113.0", "2001:db8:: - 2001:db8::1"];
    let dual = |name| service(name, &[80]).set("ipFamilies", json!(["IPv4", "IPv6"]));
    let site = Site::new([pool("p", &ranges), dual("a/1"), dual("a/2"), dual("a/3")]);
    assert_eq!(site.at("a/1"), "203.0.112.255 2001:db8::");
    assert_eq!(site.at("a/2"), "203.0.113.0 2001:db8::1");
    site.assert_refused("a/3", "", &["PoolExhausted"]);
}

#[test]
fn a_pool_without_auto_assign_serves_only_those_that_ask() {
    let endpoint = |name, alias| object("TCPEndpoint", name, json!({"alias": alias}));
    let site = Site::new([
        pool("spare", &[A]).set("autoAssign", false),
        service("a/any", &[80]),
        endpoint("a/any-port", "x"),
        endpoint("a/named", "y").set("pool", "spare"),
        mapping("a/asks", A, 80),
    ]);
    for name in ["a/any", "a/any-port"] {
        site.assert_refused(
            name,
            "",
            &["AddressNotAllowed", "autoAssign: false", "spare"],
        );
    }
    assert_eq!([site.at("a/named"), site.at("a/asks")], [A, A]);
}

/// The model tries every address for every Service.
#[test]
fn the_search_finds_the_same_address_as_trying_them_all() {
    let all = Vec::from_iter((1..=6).map(|it| format!("203.0.113.{it}")));
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let mut site = Site::new([pool("p", &["203.0.113.4-203.0.113.6", A, "203.0.113.2/31"])]);
        let mut taken = BTreeMap::<String, (BTreeSet<_>, BTreeSet<u16>)>::new();
        let first = all[rng.usize(..6)].clone();
        site.apply([mapping("n0/m", &first, 1)]);
        taken.insert(first, ([0].into(), [1].into()));
        let mut service_number = |index| {
            let (namespace, ports) = (rng.u8(..3), [rng.u16(1..5), rng.u16(1..5)]);
            (format!("n{namespace}/s{index}"), namespace, ports)
        };
        let services = Vec::from_iter((0..20).map(&mut service_number));
        site.apply(services.iter().map(|it| service(&it.0, &it.2)));
        for (name, namespace, ports) in services {
            let rank = |address: &String| match taken.get(address) {
                None => Some(0),
                Some((_, used)) if ports.iter().any(|it| used.contains(it)) => None,
                Some((users, _)) => Some(if users.iter().eq([&namespace]) { 0 } else { 1 }),
            };
            let given = Some(site.at(&name)).filter(|it| !it.is_empty());
            let best = all.iter().filter_map(|it| Some((rank(it)?, it))).min();
            assert_eq!(given.as_ref(), best.map(|it| it.1), "seed {seed}, {name}");
            if let Some(address) = given {
                let (users, used) = taken.entry(address).or_default();
                users.insert(namespace);
                used.extend(ports);
            }
        }
    }
}

#[test]
fn thousands_of_new_services_are_placed_at_once() {
    let count: u16 = 3000;
    let services = (0..count).map(|number| {
        let namespace = if number % 2 == 0 { 0 } else { number };
        service(&format!("n{namespace}/s{number}"), &[80, 1000 + number])
    });
    let last = std::net::Ipv4Addr::from_bits(0xc612_0000 + u32::from(count) * 2 / 3);
    let mut site = Site::new([pool("p", &[&format!("198.18.0.1-{last}")])]);
    site.apply(services);
    let outcomes = site.index.outcomes().values();
    let addresses: BTreeSet<_> = outcomes
        .flat_map(|it| it.ports())
        .map(|it| it.address)
        .collect();
    assert_eq!(addresses.len(), usize::from(count) * 2 / 3);
}
