//! A connector's objects, from its wishes to their statuses.

use smartnat_api::secret::SecretName;

use super::*;
use crate::edge::{EdgeState, Mode};
use crate::tunnel::{Answer, Claim, KeyRef, LinkState, Offer, Refusal, Wish, Wishes};

fn welcome(has_certificate: bool) -> LinkState {
    let offer = Offer {
        pool: "public".into(),
        base_domain: Some("apps.test".into()),
        addresses: vec![ip(V4)],
        http_port: 80,
        https_port: 443,
        has_certificate,
        auto_assigns: true,
    };
    LinkState {
        offers: Some([offer].into()),
        ..LinkState::default()
    }
}

fn unlinked(objects: &[Value]) -> Lab {
    let settings = Settings {
        is_connector: true,
        ..Settings::default()
    };
    Lab::with(settings, objects)
}

fn connector(objects: &[Value]) -> Lab {
    let mut lab = unlinked(objects);
    lab.link(welcome(false));
    lab
}

fn endpoint(name: &str) -> Value {
    object("TCPEndpoint", name, json!({"alias": "db"}))
}

fn tcp(name: &str) -> Value {
    tunnel(
        name,
        json!({"protocol": "tcp", "upstream": {"url": "tcp://web:80"}}),
    )
}

impl Lab {
    fn link(&mut self, state: LinkState) {
        self.0.set_link(None, Some(Arc::new(state)));
        self.settle();
    }

    fn wishes(&self, key: &KeyRef) -> &Wishes {
        &self.0.wishes().unwrap()[key]
    }

    #[track_caller]
    fn only_wish(&self, key: &KeyRef) -> &Wish {
        let items = &self.wishes(key).items;
        assert_eq!(items.len(), 1, "{items:?}");
        items.values().next().unwrap()
    }
}

#[test]
fn it_wishes_nothing_before_the_gateway_has_named_its_pools() {
    let domain = object("Domain", "shop", json!({"subdomain": "shop"}));
    let mut lab = unlinked(&[domain, tunnel("shop", json!({"subdomain": "shop"}))]);
    assert_eq!(lab.0.wishes(), None);
    lab.link(welcome(false));
    let wish = lab.only_wish(&None);
    assert_eq!(wish.claim, Claim::Host("shop.apps.test".into()));
    assert_eq!(wish.hold.as_ref().unwrap().object, "Domain default/shop");
    assert_eq!(wish.serve.as_ref().unwrap().object, "Tunnel default/shop");
    assert!(lab.plan().objects.is_empty());
}

#[test]
fn the_gateway_ends_tls_only_for_a_subdomain_with_no_tls_settings_of_its_own() {
    for (has_certificate, spec, mode) in [
        (true, json!({"subdomain": "a"}), Mode::Http),
        (false, json!({"subdomain": "a"}), Mode::Passthrough),
        (true, json!({"domain": "a.test"}), Mode::Passthrough),
        (
            true,
            json!({"subdomain": "a", "mutualTls": {"caSecretName": "ca"}}),
            Mode::Passthrough,
        ),
        (
            true,
            json!({"subdomain": "a", "tlsTermination": {"secretName": "a"}}),
            Mode::Passthrough,
        ),
    ] {
        let mut lab = unlinked(&[tunnel("a", spec.clone())]);
        lab.link(welcome(has_certificate));
        assert_eq!(
            lab.only_wish(&None).serve.as_ref().unwrap().mode,
            mode,
            "{spec}"
        );
    }
}

#[test]
fn a_source_list_is_sent_and_also_kept_at_home() {
    let office = Sources::Only(Arc::new(["10.0.0.0/8".parse().unwrap()].into()));
    for object in [tcp("a"), tunnel("a", json!({"subdomain": "a"}))] {
        for (field, value, expected) in [
            ("spec/allowedSources", "10.0.0.0/8", office.to_rules()),
            ("spec/ipPolicies", "missing", Arc::default()),
        ] {
            let lab = connector(&[with(object.clone(), field, json!([value]))]);
            let sent = &lab.only_wish(&None).serve.as_ref().unwrap().sources;
            assert_eq!(sent.to_rules(), expected, "{field} of {object}");
            let key = lab.wishes(&None).items.keys().next().unwrap();
            assert_eq!(lab.host(key).routes[0].sources, *sent);
        }
    }
}

#[test]
fn an_alias_has_one_endpoint_in_all_namespaces_and_one_tunnel() {
    let borrower = |day, name| created(day, with(tcp(name), "spec/portOrAlias", "db"));
    let objects = [
        created(1, endpoint("db")),
        created(2, within("other", endpoint("db"))),
        borrower(3, "first"),
        borrower(4, "second"),
        within("other", borrower(1, "stranger")),
    ];
    let lab = connector(&objects);
    let wish = lab.only_wish(&None);
    assert_eq!(wish.hold.as_ref().unwrap().object, "TCPEndpoint default/db");
    assert_eq!(wish.serve.as_ref().unwrap().object, "Tunnel default/first");
    lab.assert_problem(&objects[1], "PortConflict: spec.alias");
    lab.assert_problem(&objects[3], "PortConflict: spec.portOrAlias");
    lab.assert_problem(&objects[4], "PortNotFound: spec.portOrAlias");
}

#[test]
fn an_older_endpoint_takes_no_alias_by_an_edit() {
    let older = created(1, endpoint("older"));
    let mut lab = connector(&[
        with(older.clone(), "spec/alias", "x"),
        created(2, endpoint("db")),
    ]);
    lab.apply(&older);
    lab.assert_problem(&older, "PortConflict: spec.alias");
    assert!(
        lab.wishes(&None)
            .in_doubt
            .contains("TCPEndpoint default/older")
    );
}

#[test]
fn an_object_with_a_mistake_is_in_doubt_and_not_served() {
    let domain = object("Domain", "a", json!({"subdomain": "a"}));
    for object in [
        tcp("a"),
        endpoint("a"),
        tunnel("a", json!({"subdomain": "a"})),
        domain,
    ] {
        let mut lab = connector(std::slice::from_ref(&object));
        assert!(lab.wishes(&None).in_doubt.is_empty());
        lab.apply(&with(object.clone(), "spec/typo", 1));
        let wishes = lab.wishes(&None);
        assert!(wishes.items.is_empty(), "{wishes:?}");
        assert_eq!(wishes.in_doubt, [id_of(&object).to_string()].into());
    }
}

#[test]
fn a_tunnel_with_a_key_of_its_own_is_served_under_it_and_reserved_under_the_connectors() {
    let db = with(tcp("db"), "spec/apiKeySecretRef/name", "team");
    let db = with(db, "spec/portOrAlias", "db");
    let stranger = within("other", with(tcp("x"), "spec/typo", 1));
    let lab = connector(&[endpoint("db"), db, stranger]);
    let (namespace, name) = ("default".into(), "team".into());
    let team = Some(SecretName { namespace, name });
    let halves = |it: &Wish| (it.hold.is_some(), it.serve.is_some());
    assert_eq!(halves(lab.only_wish(&None)), (true, false));
    assert_eq!(halves(lab.only_wish(&team)), (false, true));
    assert!(lab.wishes(&team).in_doubt.is_empty());
}

#[test]
fn a_mistake_in_a_tunnel_keeps_its_key_in_use_and_its_deletion_does_not() {
    for object in [tcp("a"), tunnel("a", json!({"subdomain": "a"}))] {
        let object = with(object, "spec/apiKeySecretRef/name", "team");
        let mut lab = connector(std::slice::from_ref(&object));
        let (namespace, name) = ("default".into(), "team".into());
        let team = Some(SecretName { namespace, name });
        for typo in ["spec/typo", "spec/another"] {
            lab.apply(&with(object.clone(), typo, 1));
            let wishes = lab.wishes(&team);
            assert!(wishes.items.is_empty() && wishes.in_doubt.contains("Tunnel default/a"));
        }
        lab.delete(&object);
        assert!(!lab.0.wishes().unwrap().contains_key(&team));
    }
}

#[test]
fn an_upstream_outside_the_namespace_needs_the_flag() {
    for url in [
        "tcp://192.0.2.5:22",
        "tcp://localhost:22",
        "tcp://web.other.svc:80",
    ] {
        let db = with(tcp("db"), "spec/upstream/url", url);
        let mut lab = connector(std::slice::from_ref(&db));
        lab.assert_problem(&db, "BackendNotAllowed: spec.upstream.url");
        let key = lab.wishes(&None).items.keys().next().unwrap().clone();
        assert!(lab.routes(&key)[0].ends_with(" closed"), "{url}");

        lab.0
            .edit(|it| !std::mem::replace(&mut it.settings.allow_external_upstreams, true));
        lab.settle();
        assert!(!lab.routes(&key)[0].ends_with(" closed"), "{url}");
    }
}

#[test]
fn what_a_gateway_cannot_route_is_not_asked_for() {
    let objects = [
        mapping("a", &[V4], &[80]),
        with(
            ingress("any", "a.test", &["/"]),
            "spec/rules/0/host",
            Value::Null,
        ),
        tunnel("inner", json!({"domain": "inner.internal"})),
    ];
    let lab = connector(&objects);
    assert!(lab.wishes(&None).items.is_empty());
    lab.assert_problem(&objects[0], "Unservable: a connector does not serve");
    lab.assert_problem(&objects[1], "DomainRequired: ");
    lab.assert_problem(&objects[2], "");
}

#[test]
fn the_status_follows_the_answer_to_the_current_wish() {
    let db = tcp("db");
    let mut lab = connector(std::slice::from_ref(&db));
    let table = lab.plan().edge.clone();
    lab.0.set_edge(Some(Arc::new(EdgeState {
        table,
        ..EdgeState::default()
    })));
    let reason = |lab: &Lab| lab.0.connector_verdict(&id_of(&db)).map(|it| it.0);
    assert_eq!(reason(&lab), None);

    let (key, wish) = lab.wishes(&None).items.clone().pop_first().unwrap();
    let answered = |answer| LinkState {
        answers: [(key.clone(), (wish.clone(), answer))].into(),
        ..welcome(false)
    };
    lab.link(answered(Answer {
        refusal: Some(Refusal::new(Reason::QuotaExceeded, "full")),
        ..Answer::default()
    }));
    assert_eq!(reason(&lab), Some(Reason::QuotaExceeded));

    lab.link(answered(Answer {
        port: Some((ip(V4), 20_001).into()),
        served_as: Some("home.tcp".into()),
        ..Answer::default()
    }));
    assert_eq!(reason(&lab), Some(Reason::Programmed));
    assert_eq!(lab.status(&db)["url"], "tcp://203.0.113.10:20001");

    lab.apply(&with(
        db.clone(),
        "spec/allowedSources",
        json!(["10.0.0.0/8"]),
    ));
    assert_eq!(reason(&lab), None);

    lab.link(LinkState {
        failure: Some(Refusal::new(Reason::KeyExpired, "expired")),
        ..welcome(false)
    });
    assert_eq!(reason(&lab), Some(Reason::KeyExpired));
}

#[test]
fn an_alias_or_a_udp_port_has_one_holder_also_while_that_has_a_mistake() {
    let udp = |name| {
        let upstream = json!({"url": "udp://web:53"});
        tunnel(
            name,
            json!({"protocol": "udp", "portOrAlias": 53, "upstream": upstream}),
        )
    };
    for (holder, rival) in [(endpoint("a"), endpoint("b")), (udp("a"), udp("b"))] {
        let (holder, rival) = (created(2, holder), created(1, rival));
        let rival = with(rival, "metadata/namespace", "other");
        let mut lab = connector(std::slice::from_ref(&holder));
        lab.apply(&rival);
        lab.assert_problem(&rival, "PortConflict");
        lab.apply(&with(holder.clone(), "spec/typo", 1));
        assert!(lab.wishes(&None).items.is_empty());
        lab.apply(&holder);
        lab.assert_problem(&rival, "PortConflict");
        assert!(
            lab.wishes(&None)
                .items
                .keys()
                .all(|it| it.starts_with("default/"))
        );
        assert_eq!(lab.wishes(&None).items.len(), 1);
    }
}

#[test]
fn wishes_that_would_not_fit_in_a_message_cost_only_the_youngest_objects() {
    let prefix = |it: u16| {
        format!(
            "ffff:ffff:ffff:ffff:ffff:ffff:ffff:{:x}/128",
            0x8000 + 2 * it
        )
    };
    let rules =
        Vec::from_iter((0..10_000).map(|it| json!({"action": "allow", "cidr": prefix(it)})));
    let mut objects = Vec::from_iter((1..=9).map(|age| {
        let tunnel = with(tcp(&format!("t{age}")), "spec/ipPolicies", json!(["long"]));
        created(age, tunnel)
    }));
    objects.push(object("IPPolicy", "long", json!({"rules": rules})));
    let lab = connector(&objects);
    lab.assert_problem(&objects[8], "CapacityExceeded");
    let wishes = lab.wishes(&None);
    assert!(wishes.items.contains_key("default/Tunnel:t1"));
    assert!(wishes.in_doubt.contains("Tunnel default/t9"));
    assert!(json!(wishes).to_string().len() < crate::tunnel::MAX_MESSAGE_BYTES);
}
