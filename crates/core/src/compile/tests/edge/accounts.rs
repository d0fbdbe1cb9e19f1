//! What a TunnelAccount opens at a gateway, and what the edge learns of it.

use super::*;

/// Without `pools`, it has all.
fn account(name: &str, digit: &str, pools: &[&str]) -> Value {
    let keys = json!([{"name": "prod", "sha256": digit.repeat(64)}]);
    let pools = Some(pools).filter(|it| !it.is_empty());
    object("TunnelAccount", name, json!({"keys": keys, "pools": pools}))
}

fn pool_at(name: &str, address: &str) -> Value {
    let edge = json!({"baseDomain": format!("{name}.test")});
    with(pool(name, edge), "spec/addresses", json!([address]))
}

/// Each port of the pool, and whether the kernel admits everyone to it.
fn openness(lab: &Lab, pool: &Value) -> Vec<(Protocol, u16, bool)> {
    let plan = lab.plan();
    let frontends = plan.objects[&object_ref(&id_of(pool))].frontends.iter();
    let sources = Sources::Everyone;
    let open = Frontend::Edge { sources };
    Vec::from_iter(frontends.map(|(at, it)| (at.protocol, at.port, *it == open)))
}

#[test]
fn an_account_opens_the_edge_ports_and_quic_of_its_own_pools_only() {
    let pools = [pool_at("public", V4), pool_at("inner", V6)];
    let guarded = ["public", "inner"].map(|it| {
        tunnel(
            it,
            json!({"pool": it, "subdomain": "a", "allowedSources": ["10.0.0.0/8"]}),
        )
    });
    let mut lab = Lab::new(&[pools.clone(), guarded].concat());
    let closed = [(Protocol::Tcp, 80, false), (Protocol::Tcp, 443, false)];
    assert_eq!(openness(&lab, &pools[0]), closed);

    let home = account("home", "a", &["public"]);
    lab.apply(&home);
    lab.assert_problem(&home, "");
    let open = [
        (Protocol::Tcp, 80, true),
        (Protocol::Tcp, 443, true),
        (Protocol::Udp, 443, true),
    ];
    assert_eq!(openness(&lab, &pools[0]), open);
    assert_eq!(openness(&lab, &pools[1]), closed);
    assert_ne!(
        lab.host("a.public.test").routes[0].sources,
        Sources::Everyone
    );
    let site = lab.plan().edge.site.clone();
    let ports = site.ports.iter().chain(&site.udp_ports);
    let taking = ports.filter(|it| it.takes_connectors).map(|it| it.address);
    assert_eq!(Vec::from_iter(taking), [(ip(V4), 443).into(); 2]);
    let offers = site.accounts["home"].offers.iter().map(|it| &*it.pool);
    assert_eq!(Vec::from_iter(offers), ["public"]);

    lab.apply(&with(home, "spec/keys/0/sha256", "short"));
    assert_eq!(openness(&lab, &pools[0]), closed);
    assert!(lab.plan().edge.site.accounts.is_empty());
}

#[test]
fn quic_takes_no_port_from_a_mapping() {
    let game = with(
        mapping("game", &[V4], &[443]),
        "spec/ports/0/protocol",
        "UDP",
    );
    let public = pool_at("public", V4);
    let mut lab = Lab::new(&[public.clone(), game.clone()]);
    lab.apply(&account("home", "a", &[]));
    assert_eq!(lab.0.outcomes()[&id_of(&game)].ports().count(), 1);
    assert_eq!(openness(&lab, &public).len(), 2);
    lab.assert_problem(&public, "");
    let warning = lab.0.outcomes()[&id_of(&public)].warning.as_ref();
    assert!(warning.unwrap().contains("connectors cannot use QUIC"));
}

#[test]
fn a_namespace_that_only_looks_like_an_accounts_keeps_its_pools() {
    let game = mapping("game", &[V4], &[5000]);
    let game = with(game, "metadata/namespace", "billing.account");
    let lab = Lab::new(&[pool_at("public", V4), game.clone()]);
    assert_eq!(lab.0.outcomes()[&id_of(&game)].ports().count(), 1);
}

#[test]
fn an_account_that_no_connector_can_use_says_why() {
    let lost = account("lost", "a", &["typo"]);
    let twins = [account("one", "b", &[]), account("two", "b", &[])];
    let lab = Lab::new(&[lost.clone(), twins[0].clone(), twins[1].clone()]);
    lab.assert_problem(
        &lost,
        "AddressNotAllowed: spec.pools: it has no pool with an edge",
    );
    lab.assert_problem(
        &twins[0],
        "KeyNotAccepted: spec.keys: account two has the key",
    );
    lab.assert_problem(
        &twins[1],
        "KeyNotAccepted: spec.keys: account one has the key",
    );
}

#[test]
fn a_check_that_knows_no_node_finds_nothing_wrong_with_an_account() {
    let home = account("home", "a", &["public"]);
    let compiled = run(&snapshot(&[pool_at("public", V4), home.clone()]));
    assert_eq!(compiled.outcomes[&id_of(&home)].problem, None);
}

#[test]
fn a_tunnel_that_needs_a_connector_is_refused_without_one() {
    for (upstream, complaint) in [
        (
            json!({"url": "tcp://10.244.0.1:80"}),
            "url: \"tcp://10.244.0.1:80\" is an IP address",
        ),
        (
            json!({"url": "tcp://web.other:80"}),
            "url: \"tcp://web.other:80\" is outside namespace",
        ),
        (
            json!({"url": "tcp://web:80", "proxyProtocolVersion": 2}),
            "proxyProtocolVersion: needs",
        ),
    ] {
        let db = tunnel("db", json!({"protocol": "tcp", "upstream": upstream}));
        let lab = Lab::new(std::slice::from_ref(&db));
        lab.assert_problem(&db, &format!("Invalid: spec.upstream.{complaint}"));
        assert_eq!(lab.0.outcomes()[&id_of(&db)].ports().count(), 0);
    }
}
