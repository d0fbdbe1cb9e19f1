//! A key's scopes, and an account's domains, pools and quotas.

use serde_json::json;

use super::lab::*;
use crate::plan::Protocol::{Tcp, Udp};

#[test]
fn a_custom_domain_needs_a_grant_and_is_closed_without_it() {
    let mut gateway = Gateway::new();
    gateway.account("a", json!({"domains": ["shop.test", "*.a.test"]}));
    for (name, verdict) in [
        ("x.apps.test", "served"),
        ("shop.test", "served"),
        ("x.a.test", "served"),
        ("*.a.test", "served"),
        ("a.test", "DomainNotGranted"),
        ("x.y.a.test", "DomainNotGranted"),
        ("x.shop.test", "DomainNotGranted"),
        ("apps.test", "DomainNotGranted"),
        ("*.apps.test", "DomainNotGranted"),
        ("x.y.apps.test", "DomainNotGranted"),
    ] {
        let session = gateway.connect("a/one/prod", &[host(name).served()]);
        assert_eq!(gateway.verdicts(session), [verdict], "{name}");
        assert_eq!(gateway.host(name).is_some(), verdict == "served", "{name}");
    }
    let other = gateway.connect("b/one/prod", &[host("y.a.test").served()]);
    assert_eq!(gateway.verdicts(other), ["DomainNotGranted"]);

    gateway.account("a", json!({}));
    assert_eq!(gateway.host("shop.test"), None);
}

#[test]
fn a_name_that_a_binding_cannot_have_is_refused_and_not_stored() {
    let mut gateway = Gateway::new();
    gateway.account("a", json!({"domains": ["*.internal"]}));
    let hosts = ["X.apps.test", ".apps.test", "a/b.apps.test", "db.internal"].map(host);
    let aliases = ["", "5432", "Tunnel default/db at r-prod"].map(|it| alias(it, None));
    for wish in hosts.into_iter().chain(aliases) {
        let session = gateway.connect("a/one/prod", &[wish.clone().held().served()]);
        assert_eq!(gateway.verdicts(session), ["Invalid"], "{wish:?}");
    }
    assert_eq!(gateway.bindings().len(), 0);
}

#[test]
fn an_account_gets_nothing_of_a_pool_that_it_may_not_use() {
    let mut gateway = Gateway::new();
    gateway.apply("AddressPool", "inner", pool("192.0.2.10", "corp.test"));
    let wishes = [
        own_port(Tcp).served().in_pool("inner"),
        host("x.corp.test").served(),
    ];
    let session = gateway.connect("a/one/prod", &wishes);
    assert_eq!(gateway.verdicts(session), ["served"; 2]);
    let port = gateway.port(session);

    gateway.account("a", json!({"pools": ["public"]}));
    let refusals = ["AddressNotAllowed", "DomainNotGranted"];
    assert_eq!(gateway.verdicts(session), refusals);
    assert_eq!(gateway.admitted(Tcp, port), None);
    assert_eq!(gateway.host("x.corp.test"), None);

    let fresh = gateway.connect("a/one/east", &[own_port(Tcp).served()]);
    assert_eq!(gateway.port(fresh).ip().to_string(), ADDRESS);
}

#[test]
fn a_port_outside_the_pools_range_needs_a_grant_and_is_closed_without_it() {
    let mut gateway = Gateway::new();
    let wishes = [
        udp_port(53).served(),
        alias("mail", Some(25)).held(),
        udp_port(20_053).served(),
    ];
    let session = gateway.connect("a/one/prod", &wishes);
    let refused = ["AddressNotAllowed", "AddressNotAllowed", "served"];
    assert_eq!(gateway.verdicts(session), refused);

    gateway.account("a", json!({"ports": [25, 53]}));
    assert_eq!(gateway.verdicts(session), ["served", "held", "served"]);
    let dns = gateway.port(session);
    assert_eq!(dns.port(), 53);

    gateway.disconnect(session);
    gateway.account("a", json!({}));
    assert_eq!(gateway.admitted(Udp, dns), None);
}

#[test]
fn a_new_pool_with_another_range_closes_no_chosen_port_and_lends_none() {
    let mut gateway = Gateway::new();
    let wish = alias("db", Some(20_001)).held().served();
    let session = gateway.connect("a/one/prod", std::slice::from_ref(&wish));
    let inner = json!({"addresses": ["192.0.2.10"], "ports": "10000-10999"});
    gateway.apply("AddressPool", "inner", inner);
    assert_eq!(gateway.verdicts(session), ["held served"]);
    gateway.wish(session, &[wish.in_pool("inner")]);
    assert_eq!(gateway.verdicts(session), ["AddressNotAllowed"]);
}

#[test]
fn a_quota_counts_all_sites_of_one_account_and_lowering_it_takes_nothing_away() {
    let mut gateway = Gateway::new();
    gateway.account("a", json!({"limits": {"ports": 2, "domains": 1}}));
    let first = [own_port(Udp).served(), host("x.apps.test").served()];
    let prod = gateway.connect("a/one/prod", &first);
    gateway.connect("a/one/east", &[alias("db", None).held()]);
    let more = [
        alias("db", None).held(),
        own_port(Tcp).served(),
        host("y.apps.test").held(),
    ];
    let spare = gateway.connect("a/two/spare", &more);
    let refused = ["adopted", "QuotaExceeded", "QuotaExceeded"];
    assert_eq!(gateway.verdicts(spare), refused);
    let other = gateway.connect("b/one/prod", &more[..2]);
    assert_eq!(gateway.verdicts(other), ["held", "served"]);

    gateway.wish(prod, &[]);
    assert_eq!(gateway.verdicts(spare), ["adopted", "served", "held"]);
    gateway.account("a", json!({"limits": {"ports": 0, "domains": 0}}));
    assert_eq!(gateway.verdicts(spare), ["adopted", "served", "held"]);
}

#[test]
fn each_scope_allows_only_its_half_of_a_wish() {
    for (who, verdict, is_served) in [
        ("a/reserve/prod", "held ScopeMissing", false),
        ("a/connect/prod", "served ScopeMissing", true),
    ] {
        let mut gateway = Gateway::new();
        let session = gateway.connect(who, &[host("x.apps.test").held().served()]);
        assert_eq!(gateway.verdicts(session), [verdict]);
        let binding = gateway.bindings()[0];
        assert_eq!(binding.is_served(), is_served);
        assert_eq!(binding.is_reserved(), !is_served);
    }
}

#[test]
fn a_key_that_may_not_reserve_releases_nothing_of_the_site_that_it_names() {
    let mut gateway = Gateway::new();
    let creator = gateway.connect("a/one/prod", &[alias("db", Some(5432)).held()]);
    gateway.disconnect(creator);
    let session = gateway.connect("a/connect/prod", &[alias("db", Some(5433)).served()]);
    assert_eq!(gateway.verdicts(session), ["PortConflict"]);
    gateway.wish(session, &[]);
    assert_eq!(gateway.bindings()[0].port, Some(5432));
}

#[test]
fn a_key_that_may_not_connect_neither_gets_nor_stops_the_clients_of_its_site() {
    for order in [
        ["a/reserve/prod", "a/one/prod"],
        ["a/one/prod", "a/reserve/prod"],
    ] {
        let mut gateway = Gateway::new();
        let sessions = order.map(|it| gateway.connect(it, &[alias("db", None).held().served()]));
        for (who, session) in order.into_iter().zip(sessions) {
            let expected = match who {
                "a/one/prod" => "held served",
                _ => "held ScopeMissing",
            };
            assert_eq!(gateway.verdicts(session), [expected], "{who} of {order:?}");
        }
    }
}

#[test]
fn a_session_whose_key_is_gone_changes_nothing() {
    let mut gateway = Gateway::new();
    gateway.connect("a/one/prod", &[alias("db", None).held()]);
    let stray = gateway.connect("a/removed/prod", &[host("x.apps.test").served()]);
    assert!(!gateway.index.answers().contains_key(&stray));
    assert_eq!(gateway.bindings().len(), 1);
}

#[test]
fn an_account_whose_last_pool_is_removed_has_none() {
    let mut gateway = Gateway::new();
    gateway.account("a", json!({"pools": ["public"]}));
    let wishes = [own_port(Tcp).served(), host("shop.apps.test").served()];
    let session = gateway.connect("a/one/prod", &wishes);
    let port = gateway.port(session);
    assert!(gateway.admitted(Tcp, port).is_some());

    gateway.account("a", json!({"pools": []}));
    assert_eq!(gateway.admitted(Tcp, port), None);
    assert!(gateway.host("shop.apps.test").is_none());
}
