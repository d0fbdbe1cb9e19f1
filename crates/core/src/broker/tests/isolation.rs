//! An account neither gets nor disturbs what another account, or the gateway itself, has.

use serde_json::{Value, json};

use super::lab::*;
use crate::edge::Target;
use crate::plan::Protocol::Tcp;

fn own_tunnel(domain: &str) -> Value {
    json!({"protocol": "http", "domain": domain, "upstream": {"url": "web"}})
}

#[test]
fn two_accounts_with_the_same_aliases_keys_and_sites_share_nothing() {
    let mut gateway = Gateway::new();
    let office = rules(&["10.0.0.0/8"]);
    let wishes = [alias("db", None).held(), own_port(Tcp)];
    let a = gateway.connect(
        "a/one/prod",
        &wishes.clone().map(|it| it.served_to(office.clone())),
    );
    let answers = gateway.answers(a);
    let b = gateway.connect("b/one/prod", &[alias("db", None).served()]);
    assert_eq!(gateway.verdicts(b), ["PortNotFound"]);

    gateway.wish(b, &wishes.map(|it| it.served()));
    assert_eq!(gateway.verdicts(b), ["held served", "served"]);
    for (own, other) in answers.iter().zip(gateway.answers(b)) {
        assert!(own.port != other.port && own.served_as != other.served_as);
        assert_eq!(
            gateway.admitted(Tcp, own.port.unwrap()),
            Some(office.clone())
        );
    }
    gateway.wish(b, &[]);
    assert_eq!(gateway.answers(a), answers);
}

#[test]
fn what_a_silent_account_has_is_refused_to_another_which_does_not_learn_whose_it_is() {
    let wishes = [alias("db", Some(5432)), host("shop.apps.test")].map(|it| it.served().held());
    for (first, second) in [("a", "b"), ("b", "a")] {
        let mut gateway = Gateway::new();
        let holder = gateway.connect(&format!("{first}/one/prod"), &wishes);
        let answers = gateway.answers(holder);
        gateway.disconnect(holder);
        let rival = gateway.connect(&format!("{second}/one/prod"), &wishes);
        assert_eq!(gateway.verdicts(rival), ["PortConflict", "HostConflict"]);
        for answer in gateway.answers(rival) {
            let message = answer.refusal.unwrap().message;
            assert!(message.contains("belongs to someone else"), "{message}");
        }
        let target = &gateway.host("shop.apps.test").unwrap().routes[0].backends[0].target;
        assert!(matches!(target, Target::Connector { account, .. } if **account == *first));

        let holder = gateway.connect(&format!("{first}/one/prod"), &wishes);
        assert_eq!(gateway.answers(holder), answers);
        gateway.wish(holder, &[]);
        assert_eq!(gateway.verdicts(rival), ["held served"; 2]);
    }
}

#[test]
fn a_wildcard_and_a_name_under_it_never_belong_to_two_accounts() {
    for names in [
        ["*.shop.test", "x.shop.test"],
        ["x.shop.test", "*.shop.test"],
    ] {
        let mut gateway = Gateway::new();
        for name in ["a", "b"] {
            gateway.account(name, json!({"domains": ["*.shop.test"]}));
        }
        let holder = gateway.connect("b/one/prod", &[host(names[0]).served()]);
        let rival = gateway.connect("a/one/prod", &[host(names[1]).served()]);
        assert_eq!(gateway.verdicts(holder), ["served"]);
        assert_eq!(gateway.verdicts(rival), ["HostConflict"]);
        assert_eq!(gateway.host(names[1]), None);
    }
}

#[test]
fn the_gateways_own_hosts_stay_its_own() {
    let mut gateway = Gateway::new();
    gateway.account(
        "a",
        json!({"domains": ["*.shop.test", "*.apps.test", "*.blog.test"]}),
    );
    gateway.apply("Tunnel", "wiki", own_tunnel("wiki.apps.test"));
    gateway.apply("Tunnel", "shop", own_tunnel("*.shop.test"));
    gateway.apply("Tunnel", "blog", own_tunnel("www.blog.test"));
    gateway.apply("Domain", "later", json!({"subdomain": "later"}));
    let before = gateway.index.compiled.plan.edge.hosts.clone();
    assert_eq!(before.len(), 4);

    let names = [
        "wiki.apps.test",
        "later.apps.test",
        "x.shop.test",
        "*.blog.test",
        "*.apps.test",
    ];
    let session = gateway.connect("a/one/prod", &names.map(|it| host(it).held().served()));
    assert_eq!(gateway.verdicts(session), ["HostConflict"; 5]);
    assert_eq!(gateway.index.compiled.plan.edge.hosts, before);
}

#[test]
fn the_gateways_own_ports_stay_its_own() {
    let mut gateway = Gateway::new();
    gateway.account("a", json!({"ports": [22, 25, 80, 443, 5432, 40_000]}));
    gateway.apply("TCPEndpoint", "db", json!({"alias": "db", "port": 5432}));
    let mapping = json!({"addresses": [ADDRESS], "serviceName": "web", "ports": [{"port": 25}]});
    gateway.apply("Mapping", "mail", mapping);
    let before = gateway.index.compiled.plan.objects.clone();

    for (port, reason) in [
        (22, "ProtectedPort"),
        (40_000, "ProtectedPort"),
        (25, "PortConflict"),
        (80, "PortConflict"),
        (443, "PortConflict"),
        (5432, "PortConflict"),
    ] {
        let wish = alias(&format!("p{port}"), Some(port)).held().served();
        let session = gateway.connect("a/one/prod", &[wish]);
        assert_eq!(gateway.verdicts(session), [reason], "{port}");
    }
    let quic = gateway.connect("a/one/prod", &[udp_port(443).served()]);
    assert_eq!(gateway.verdicts(quic), ["PortConflict"]);
    assert_eq!(gateway.index.compiled.plan.objects, before);
}

#[test]
fn an_object_of_the_gateway_takes_nothing_from_an_account() {
    let mut gateway = Gateway::new();
    let wishes = [alias("db", Some(5432)), host("x.apps.test")].map(|it| it.held().served());
    let session = gateway.connect("b/one/prod", &wishes);
    let answers = gateway.answers(session);
    gateway.apply("TCPEndpoint", "a", json!({"alias": "db", "port": 5432}));
    gateway.apply("Tunnel", "a", own_tunnel("x.apps.test"));
    gateway.apply("Domain", "a", json!({"subdomain": "x"}));
    assert_eq!(gateway.answers(session), answers);
    for kind in ["TCPEndpoint", "Tunnel", "Domain"] {
        let problem = gateway.index.outcomes()[&id(kind, "a")].problem.as_ref();
        assert!(problem.unwrap().reason.to_string().ends_with("Conflict"));
    }
}
