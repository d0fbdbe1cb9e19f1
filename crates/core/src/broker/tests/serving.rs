//! Which sessions get a binding's clients, and which clients the kernel admits.

use std::net::Ipv4Addr;
use std::sync::Arc;

use ipnet::IpNet;
use smartnat_api::tunnel_binding::MAX_SOURCES;

use super::lab::*;
use crate::edge::Mode;
use crate::plan::Protocol::{Tcp, Udp};
use crate::plan::Sources;
use crate::tunnel::Wish;

fn open_to(prefix: &str) -> [Wish; 2] {
    [alias("db", None), host("shop.apps.test")].map(|it| it.held().served_to(rules(&[prefix])))
}

#[test]
fn the_first_users_key_and_site_form_the_pool_and_other_keys_stand_by() {
    let mut gateway = Gateway::new();
    let wishes = open_to("10.0.0.0/8");
    let [first, same_key, other, same_site] =
        ["a/one/prod", "a/one/east", "a/connect/spare", "a/two/prod"]
            .map(|it| gateway.connect(it, &wishes));
    let unheld = wishes.map(|it| Wish { hold: None, ..it });
    gateway.wish(other, &unheld);
    assert_eq!(gateway.verdicts(first), ["held served"; 2]);
    assert_eq!(gateway.verdicts(same_site), ["held served"; 2]);
    assert_eq!(gateway.verdicts(same_key), ["adopted served"; 2]);
    assert_eq!(gateway.verdicts(other), ["PortConflict", "HostConflict"]);

    for session in [first, same_site] {
        gateway.disconnect(session);
    }
    assert_eq!(gateway.verdicts(other), ["PortConflict", "HostConflict"]);
    gateway.disconnect(same_key);
    assert_eq!(gateway.verdicts(other), ["served"; 2]);
}

#[test]
fn only_the_source_lists_of_the_sites_that_serve_count() {
    let mut gateway = Gateway::new();
    let first = gateway.connect("a/one/prod", &open_to("10.0.0.0/8"));
    gateway.connect("a/two/spare", &open_to("0.0.0.0/0"));
    let port = gateway.port(first);
    let expect = |gateway: &Gateway, prefixes: &[&str]| {
        let route = &gateway.host("shop.apps.test").unwrap().routes[0];
        for sources in [&gateway.admitted(Tcp, port).unwrap(), &route.sources] {
            assert_eq!(sources.to_rules(), rules(prefixes).to_rules());
        }
    };
    expect(&gateway, &["10.0.0.0/8"]);
    let second = gateway.connect("a/one/east", &open_to("192.0.2.0/24"));
    expect(&gateway, &["10.0.0.0/8", "192.0.2.0/24"]);
    gateway.disconnect(first);
    expect(&gateway, &["0.0.0.0/0"]);
    assert_eq!(gateway.answers(second)[0].served_as, None);
}

#[test]
fn a_ports_source_list_goes_into_the_kernel_and_follows_its_edits() {
    let office = rules(&["10.0.0.0/8", "!10.1.0.0/16", "2001:db8::/32"]);
    for protocol in [Tcp, Udp] {
        let mut gateway = Gateway::new();
        let session = gateway.connect("a/one/prod", &[own_port(protocol).served()]);
        let port = gateway.port(session);
        for (sent, expected) in [
            (office.clone(), office.clone()),
            (Sources::Only(Arc::default()), rules(&[])),
            (Sources::Everyone, Sources::Everyone),
        ] {
            gateway.wish(session, &[own_port(protocol).served_to(sent)]);
            assert_eq!(gateway.admitted(protocol, port), Some(expected));
        }
    }
}

#[test]
fn a_source_list_that_cannot_be_stored_closes_the_port() {
    let long = (0..=MAX_SOURCES as u32).map(|it| IpNet::new_assert(Ipv4Addr::from(it).into(), 32));
    for (sources, reason) in [
        (Sources::Only(Arc::new(long.collect())), "CapacityExceeded"),
        (rules(&["10.1.2.3/8"]), "Invalid"),
    ] {
        let mut gateway = Gateway::new();
        let session = gateway.connect("a/one/prod", &[own_port(Tcp).served()]);
        let port = gateway.port(session);
        gateway.wish(session, &[own_port(Tcp).served_to(sources)]);
        assert_eq!(gateway.verdicts(session), [reason]);
        assert_eq!(gateway.admitted(Tcp, port), None);

        gateway.wish(session, &[own_port(Tcp).served()]);
        assert_eq!(gateway.port(session), port);
    }
}

#[test]
fn the_source_lists_of_one_account_have_a_limit_in_all() {
    let mut gateway = Gateway::new();
    let long = (0..15_000u32).map(|it| IpNet::new_assert(Ipv4Addr::from(it).into(), 32));
    let long = Sources::Only(Arc::new(long.collect()));
    let wishes = [20_001, 20_002, 20_003].map(|it| udp_port(it).served_to(long.clone()));
    let session = gateway.connect("a/one/prod", &wishes);
    assert_eq!(
        gateway.verdicts(session),
        ["served", "served", "CapacityExceeded"]
    );
    let other = gateway.connect("b/one/prod", &wishes[2..]);
    assert_eq!(gateway.verdicts(other), ["served"]);
}

#[test]
fn the_gateway_ends_tls_only_for_a_subdomain_whose_users_all_ask_for_that() {
    let mut gateway = Gateway::new();
    gateway.account("a", serde_json::json!({"domains": ["shop.test"]}));
    let names = ["shop.apps.test", "shop.test"];
    let mut wishes = names.map(|it| host(it).served());
    (wishes.iter_mut().flat_map(|it| &mut it.serve)).for_each(|it| it.mode = Mode::Http);
    gateway.connect("a/one/prod", &wishes);
    let modes = |gateway: &Gateway| names.map(|it| gateway.host(it).unwrap().mode);
    assert_eq!(modes(&gateway), [Mode::Passthrough; 2]);

    let mut public = pool(ADDRESS, "apps.test");
    public["edge"]["certificateSecret"]["name"] = "wildcard".into();
    gateway.apply("AddressPool", "public", public);
    assert_eq!(modes(&gateway), [Mode::Http, Mode::Passthrough]);
    gateway.connect("a/one/east", &[host(names[0]).served()]);
    assert_eq!(modes(&gateway), [Mode::Passthrough; 2]);
}
