//! Nothing moves a host to another pool, or hands its requests to a wider host.

use super::*;

fn two_pools() -> [Value; 2] {
    let private = json!({"addresses": [V6], "baseDomain": "corp.test"});
    let public = json!({"addresses": [V4], "baseDomain": "apps.test"});
    [
        created(1, pool("private", private)),
        created(2, pool("public", public)),
    ]
}

/// Each host that has an open route, with its pool.
fn served(lab: &Lab) -> Vec<String> {
    let plan = lab.plan();
    let hosts = plan.edge.hosts.iter();
    let open = hosts.filter(|(_, host)| host.routes.iter().any(|it| it.closed.is_none()));
    open.map(|(name, host)| format!("{name} {}", host.pools.join(",")))
        .collect()
}

#[test]
fn a_mistake_in_a_pool_moves_no_host_and_frees_no_name() {
    let [private, public] = two_pools();
    let edge = private["spec"]["edge"].clone();
    let hosts = [
        ingress("a", "a.test", &["/"]),
        tunnel("b", json!({"subdomain": "b"})),
    ];
    let rival = annotated(
        within("other", ingress("c", "c.corp.test", &["/"])),
        "pool",
        "public",
    );
    let new = ingress("d", "d.test", &["/"]);
    for broken in [
        with(
            private.clone(),
            "spec/edge",
            json!({"addresses": [V6], "baseDomian": "corp.test"}),
        ),
        with(
            with(private.clone(), "spec/edge", Value::Null),
            "spec/egde",
            edge,
        ),
        with(private.clone(), "spec/addresses", "none"),
    ] {
        let mut lab = Lab::new(&[&[private.clone(), public.clone()], &hosts[..]].concat());
        lab.apply(&broken);
        lab.apply(&new);
        lab.apply(&rival);
        let objects = [
            &[broken, public.clone(), new.clone(), rival.clone()],
            &hosts[..],
        ]
        .concat();
        for lab in [&lab.restarted(&objects), &lab] {
            assert_eq!(served(lab), ["a.test private", "b.corp.test private"]);
            lab.assert_problem(&new, "AddressNotAllowed");
        }
    }
}

#[test]
fn an_older_pool_that_gains_an_edge_takes_only_new_hosts() {
    let [private, public] = two_pools();
    let hosts = [
        ingress("a", "a.test", &["/"]),
        tunnel("b", json!({"subdomain": "b"})),
    ];
    let plain = with(private.clone(), "spec/edge", Value::Null);
    let mut lab = Lab::new(&[&[plain, public.clone()], &hosts[..]].concat());
    let new = ingress("c", "c.test", &["/"]);
    lab.apply(&private);
    lab.apply(&new);
    let objects = [&[private, public, new], &hosts[..]].concat();
    for lab in [&lab.restarted(&objects), &lab] {
        assert_eq!(
            served(lab),
            ["a.test public", "b.apps.test public", "c.test private"]
        );
    }
}

#[test]
fn a_domain_with_a_mistake_closes_its_host() {
    let host = tunnel("t", json!({"subdomain": "shop"}));
    let domain = object(
        "Domain",
        "d",
        json!({"subdomain": "shop", "pool": "public"}),
    );
    for (field, value) in [
        ("reclaimPolicy", "Keep"),
        ("subdomain", "a b"),
        ("pool", "gone"),
    ] {
        let mut lab = Lab::new(&[&two_pools()[..], &[domain.clone(), host.clone()]].concat());
        assert_eq!(served(&lab), ["shop.apps.test public"]);
        lab.apply(&with(domain.clone(), &format!("spec/{field}"), value));
        assert_eq!(served(&lab), [""; 0]);
        lab.assert_problem(
            &host,
            "DomainRequired: spec.subdomain: Domain default/d is not ready",
        );
    }
}

#[test]
fn a_name_without_a_pool_or_without_an_object_stays_in_the_table() {
    let manual = with(pool("edge", json!({})), "spec/autoAssign", false);
    let named = |object, pool| annotated(object, "pool", pool);
    let (held, rival) = (
        ingress("a", "a.test", &["/"]),
        within("other", ingress("r", "a.test", &["/"])),
    );
    let spec = json!({"domain": "kept.test", "namespace": "other"});
    let mut lab = Lab::new(&[
        manual,
        named(held.clone(), "edge"),
        named(ingress("w", "*.x.test", &["/"]), "edge"),
        named(ingress("b", "b.x.test", &["/"]), "egde"),
        named(ingress("c", "c.test", &["/"]), "egde"),
        object("DomainReservation", "kept.test", spec),
    ]);
    lab.apply(&named(held, "egde"));
    lab.apply(&named(rival.clone(), "edge"));
    lab.assert_problem(&rival, "HostConflict");
    assert_eq!(served(&lab), ["*.x.test edge"]);
    let plan = lab.plan();
    let hosts = plan
        .edge
        .hosts
        .iter()
        .map(|(name, it)| format!("{name} {}", it.pools[0]));
    assert_eq!(
        Vec::from_iter(hosts),
        ["*.x.test", "a.test", "b.x.test", "kept.test"].map(|it| format!("{it} edge"))
    );
}

#[test]
fn files_give_no_random_subdomain_on_a_pool_that_other_nodes_announce_too() {
    let settings = Settings {
        is_from_files: true,
        ..Settings::default()
    };
    let spec = json!({"addresses": ["192.0.2.8/29"], "announce": "Layer2", "edge": {"baseDomain": "a.test"}});
    let random = tunnel("t", json!({}));
    let lab = Lab::with(
        settings,
        &[object("AddressPool", "edge", spec), random.clone()],
    );
    lab.assert_problem(&random, "AddressNotAllowed: spec.subdomain: is missing");
}
