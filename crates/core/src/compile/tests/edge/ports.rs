//! The pools' ports, and whom the kernel admits on them.

use super::*;
use crate::edge::EdgeState;

fn frontends(lab: &Lab) -> Vec<String> {
    let pool = object_ref(&Kind::AddressPool.id(Key::new("", "edge")));
    let plan = lab.plan();
    let all = plan.objects[&pool].frontends.iter();
    all.map(|(listener, frontend)| match frontend {
        Frontend::Edge { sources } => format!("{listener} {}", json!(sources)),
        other => format!("{listener} {other:?}"),
    })
    .collect()
}

#[test]
fn a_port_stays_with_whichever_had_it_first_the_pool_or_a_mapping() {
    let edge = pool("edge", json!({"addresses": [V4]}));
    let web = created(1, mapping("a", &[V4], &[443]));
    let lab = Lab::new(&[edge.clone(), web.clone()]);
    lab.assert_problem(
        &web,
        "PortConflict: spec.ports: tcp://203.0.113.10:443 belongs to AddressPool edge",
    );
    assert_eq!(lab.status(&edge)["usedPorts"], 0);

    let host = tunnel("t", json!({"domain": "a.test"}));
    let mut lab = Lab::new(&[pool("edge", Value::Null), web.clone(), host.clone()]);
    lab.apply(&edge);
    lab.assert_problem(&web, "");
    lab.assert_problem(
        &edge,
        "PortConflict: spec.edge: tcp://203.0.113.10:443 belongs to Mapping",
    );
    lab.assert_problem(&host, "PortConflict");
    lab.delete(&web);
    lab.assert_problem(&host, "");

    lab.apply(&with(edge, "spec/port", 1));
    let withdrawn = [80, 443].map(|port| format!("tcp://{V4}:{port} Withdrawn"));
    assert_eq!(frontends(&lab), withdrawn);
}

#[test]
fn the_default_addresses_are_free_ones_that_then_stay_and_are_announced() {
    let edge = pool("edge", json!({}));
    let lab = Lab::new(&[with(
        edge.clone(),
        "spec/externalAddresses",
        json!({V4: "198.51.100.1"}),
    )]);
    assert_eq!(
        lab.status(&edge)["edge"]["addresses"],
        json!(["198.51.100.1", V6])
    );

    let spec =
        json!({"addresses": ["192.0.2.8/29", "2001:db8:1::/64"], "announce": "Layer2", "edge": {}});
    let (edge, web) = (
        object("AddressPool", "edge", spec),
        mapping("a", &["192.0.2.8"], &[80]),
    );
    let mut lab = Lab::new(&[edge.clone(), web.clone()]);
    lab.assert_problem(&web, "");
    lab.delete(&web);
    let expected = json!(["192.0.2.9", "2001:db8:1::1"]);
    assert_eq!(json!(lab.plan().floating.pools["edge"].addresses), expected);
    assert_eq!(lab.plan().edge.site.ports.len(), 4);
}

#[test]
fn the_kernel_admits_the_union_of_the_routes_sources_and_everyone_for_a_challenge() {
    let mut lab = Lab::new(&[pool("edge", json!({"addresses": [V4]}))]);
    let expect = |lab: &Lab, http: &str, https: &str| {
        let expected = [
            format!("tcp://{V4}:80 {http}"),
            format!("tcp://{V4}:443 {https}"),
        ];
        assert_eq!(frontends(lab), expected);
    };
    let everyone = r#""everyone""#;
    expect(&lab, everyone, everyone);

    let rules = json!({"rules": [{"cidr": "10.2.0.0/16", "action": "allow"}]});
    let modules = json!({"modules": {"ipRestriction": {"policies": ["office"]}}});
    for object in [
        object("IPPolicy", "office", rules),
        object("TrafficPolicy", "guard", modules),
        annotated(ingress("a", "a.test", &["/"]), "traffic-policy", "guard"),
        annotated(ingress("b", "b.test", &["/"]), "ip-policies", "missing"),
        tunnel(
            "c",
            json!({"domain": "c.test", "allowedSources": ["10.1.0.0/16"]}),
        ),
        tunnel(
            "d",
            json!({"domain": "d.test", "allowedSource": ["10.3.0.0/16"]}),
        ),
        tunnel("e", json!({"domain": "e.internal"})),
    ] {
        lab.apply(&object);
    }
    let union = r#"{"only":["10.1.0.0/16","10.2.0.0/16"]}"#;
    expect(&lab, union, union);

    for (pool, http) in [("other", union), ("edge", everyone)] {
        lab.0.set_edge(Some(Arc::new(EdgeState {
            challenged_pools: [pool.into()].into(),
            ..EdgeState::default()
        })));
        lab.settle();
        expect(&lab, http, union);
    }
}
