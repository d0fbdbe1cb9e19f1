//! Which namespace holds a name.

use super::*;

fn domain(name: &str, spec: Value) -> Value {
    object("Domain", name, spec)
}

fn reserved(lab: &Lab) -> Vec<String> {
    let all = lab.0.snapshot.domain_reservations();
    all.map(|it| format!("{} {}", it.domain, it.namespace))
        .collect()
}

#[test]
fn another_namespace_gets_no_name_that_overlaps_a_held_one() {
    for (held, wanted, expected) in [
        (
            "a.test",
            "A.test.",
            "HostConflict: spec.rules[0].host: a.test belongs to namespace default",
        ),
        (
            "*.x.test",
            "a.x.test",
            "HostConflict: spec.rules[0].host: a.x.test overlaps *.x.test",
        ),
        (
            "a.x.test",
            "*.x.test",
            "HostConflict: spec.rules[0].host: *.x.test overlaps a.x.test",
        ),
        (
            "",
            "",
            "HostConflict: spec.rules[0].host: the rules without a host belong",
        ),
        (
            "a.test",
            "*.apps.test",
            "HostConflict: spec.rules[0].host: *.apps.test would take",
        ),
        ("*.x.test", "a.b.x.test", "ServiceNotFound"),
        ("db.internal", "db.internal", "ServiceNotFound"),
    ] {
        let second = created(2, within("other", ingress("a", wanted, &["/more"])));
        let first = created(1, ingress("b", held, &["/"]));
        let lab = Lab::new(&[first.clone(), second.clone()]);
        lab.assert_problem(&first, "");
        lab.assert_problem(&second, expected);
        let routes: usize = lab
            .plan()
            .edge
            .hosts
            .values()
            .map(|it| it.routes.len())
            .sum();
        assert_eq!(routes, if expected == "ServiceNotFound" { 2 } else { 1 });
    }
}

#[test]
fn a_served_host_stays_with_its_namespace_also_for_a_process_that_starts_later() {
    let older = created(1, within("other", ingress("a", "b.test", &["/"])));
    let holder = created(2, ingress("b", "a.test", &["/"]));
    let mut lab = Lab::new(&[older.clone(), holder.clone()]);
    assert_eq!(reserved(&lab), [""; 0]);
    let older = with(older, "spec/rules/0/host", "a.test");
    let late_domain = within("other", domain("a", json!({"domain": "a.test"})));
    lab.apply(&older);
    lab.apply(&late_domain);
    assert_eq!(reserved(&lab), ["a.test default"]);
    for _ in 0..2 {
        lab.assert_problem(&older, "HostConflict");
        lab.assert_problem(&late_domain, "HostConflict");
        assert_eq!(&*lab.host("a.test").namespace, "default");
        lab.0.edit(|it| {
            (it.last_table, it.recorded_hosts) = Default::default();
            true
        });
        lab.settle();
    }
    lab.delete(&holder);
    assert_eq!(lab.routes("a.test"), [r#"Prefix("") a other/web:http"#]);
    assert_eq!(reserved(&lab), ["a.test other"]);
    lab.delete(&late_domain);
    assert_eq!(reserved(&lab), [""; 0]);
}

#[test]
fn a_domain_goes_before_older_objects_and_a_retained_name_is_adopted() {
    let rival = created(
        1,
        within("other", tunnel("t", json!({"subdomain": "shop"}))),
    );
    let spec = json!({"subdomain": "shop", "reclaimPolicy": "Retain"});
    let first = created(2, domain("first", spec));
    let mut lab = Lab::new(&[rival.clone(), first.clone()]);
    let status = lab.status(&first);
    assert_eq!(
        (&status["domain"], &status["adopted"]),
        (&json!("shop.apps.test"), &json!(false))
    );
    assert!(lab.host("shop.apps.test").has_domain);

    lab.apply(&with(first.clone(), "spec/subdomain", "not a name"));
    lab.assert_problem(&rival, "HostConflict");
    lab.delete(&first);
    lab.assert_problem(&rival, "HostConflict");

    let [second, third] = ["second", "third"].map(|it| domain(it, json!({"subdomain": "shop"})));
    lab.apply(&second);
    lab.apply(&created(1, third.clone()));
    assert_eq!(lab.status(&second)["adopted"], true);
    lab.assert_problem(
        &third,
        "HostConflict: spec.subdomain: shop.apps.test belongs to Domain",
    );
    lab.delete(&third);
    lab.delete(&second);
    assert_eq!(reserved(&lab), ["shop.apps.test default"]);
}

#[test]
fn with_require_domain_only_declared_random_and_internal_names_are_served() {
    let settings = Settings {
        require_domain: true,
        ..Settings::default()
    };
    let cases = [
        (ingress("a", "a.x.test", &["/"]), ""),
        (ingress("b", "b.test", &["/"]), "DomainRequired"),
        (ingress("c", "", &["/"]), "DomainRequired"),
        (tunnel("d", json!({})), ""),
        (tunnel("e", json!({"domain": "e.internal"})), ""),
    ];
    let mut objects = vec![domain("all", json!({"domain": "*.x.test"}))];
    objects.extend(cases.iter().map(|it| it.0.clone()));
    let lab = Lab::with(settings, &objects);
    for (object, expected) in &cases {
        lab.assert_problem(object, expected);
    }
}

#[test]
fn a_random_subdomain_follows_the_uid_alone() {
    let url = |uid: &str, upstream: &str| {
        let object = tunnel("t", json!({"upstream": {"url": upstream}}));
        let mut lab = Lab::new(&[]);
        lab.apply(&with(object.clone(), "metadata/uid", uid));
        lab.status(&object)["url"].as_str().unwrap().to_owned()
    };
    let first = url("1", "web");
    assert!(
        first.ends_with(".apps.test") && first.len() == 30,
        "{first}"
    );
    assert_eq!(first, url("1", "web:81"));
    assert_ne!(first, url("2", "web"));
}

#[test]
fn a_host_is_served_by_one_granted_pool_and_never_moves_for_a_mistake() {
    let mut private = pool(
        "private",
        json!({"addresses": [V6], "baseDomain": "corp.test"}),
    );
    private["spec"]["namespaceSelector"] =
        json!({"matchLabels": {"kubernetes.io/metadata.name": "default"}});
    let (private, public) = (
        created(1, private),
        created(2, pool("public", json!({"addresses": [V4]}))),
    );
    let plain = ingress("a", "a.test", &["/"]);
    let stranger = within("other", ingress("b", "b.corp.test", &["/"]));
    let elsewhere = annotated(ingress("c", "a.test", &["/c"]), "pool", "public");
    let misspelt = annotated(ingress("d", "a.test", &["/d"]), "pool", "privat");
    let objects = [private.clone(), public, plain.clone(), stranger.clone()];
    let mut lab = Lab::new(&[&objects[..], &[elsewhere.clone(), misspelt.clone()]].concat());
    lab.assert_problem(
        &stranger,
        "AddressNotAllowed: spec.rules[0].host: b.corp.test is under",
    );
    lab.assert_problem(&elsewhere, "HostConflict");
    lab.assert_problem(&misspelt, "AddressNotAllowed");
    assert_eq!(
        lab.routes("a.test")[..2],
        [r#"Prefix("/c") c closed"#, r#"Prefix("/d") d closed"#]
    );

    lab.apply(&with(private, "spec/edge/httpPort", "eighty"));
    assert_eq!(lab.host("a.test").pools, ["private".into()]);
    lab.assert_problem(&plain, "AddressNotAllowed");
}
