use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use smartnat_api::tailnet::status::RoutePlan;
use smartnat_k8s::trimmed::Trim;

use super::{claims, zone};
use crate::resource::Gateway;

#[test]
fn routes_follow_once_they_have_stood_for_the_quiet_period() {
    let routes = |last: u8| BTreeSet::from([format!("10.0.{last}.0/24").parse().unwrap()]);
    let (mut applied, mut plan) = (None, RoutePlan::default());
    // The time, what is wanted, and what is advertised.
    let steps = [
        (0, 1, 1),
        (1, 2, 1),
        (30, 3, 1),
        (59, 3, 1),
        (60, 3, 3),
        (61, 4, 3),
        (62, 3, 3),
        (95, 4, 3),
    ];
    for (second, wanted, expected) in steps {
        let time = (
            Duration::from_secs(30),
            Timestamp::from_second(second).unwrap(),
        );
        let (now, next) = claims::plan(applied.as_ref(), routes(wanted), &plan, time);
        assert_eq!(now, routes(expected), "at {second}");
        assert_eq!(next.pending_since.is_some(), wanted != expected);
        (applied, plan) = (Some(now), next);
    }
    for since in ["nonsense", "2999-01-01T00:00:00Z"] {
        plan.pending_since = Some(since.into());
        let time = (
            Duration::from_secs(30),
            Timestamp::from_second(500).unwrap(),
        );
        let (now, next) = claims::plan(applied.as_ref(), routes(4), &plan, time);
        assert_eq!(
            (now, next.pending_since),
            (routes(3), Some(time.1.to_string()))
        );
    }
}

#[test]
fn the_zone_takes_only_sound_names_that_are_in_it_and_free() {
    let gateway = Gateway::trim(&json!({"metadata": {"name": "a"}, "spec": {
        "tailnetRef": {"name": "office"},
        "hostname": "a",
        "stateSecretRef": {"name": "a"},
        "routes": {"lan": ["10.0.0.0/24"]},
        "service": {"loadBalancerIP": "10.1.0.1", "tailnetLBCIDR": "10.1.0.0/24"},
        "dns": {"zone": "T.test.", "image": "dns:1", "serviceName": "dns", "serviceClusterIP": "10.2.0.1",
                "staticRecords": [{"name": "www", "target": "web.t.test"}]},
    }}));
    let (dns, address) = (gateway.spec.unwrap().dns, [IpAddr::from([100, 64, 0, 9])]);
    let long = format!("{}.t.test", "a".repeat(64));
    let names = [
        "web.t.test",
        "www.t.test",
        "webt.test",
        "a\n$INCLUDE b.t.test",
        &long,
    ];
    let render = |names: &[&str]| {
        let hosts = names.iter().map(|it| (*it, &address[..]));
        zone::render(&dns, [10, 1, 0, 1].into(), hosts)
    };
    assert_eq!(
        Vec::from_iter(render(&names).file.lines().skip(3)),
        [
            "ns-smartnat.t.test. IN A 10.1.0.1",
            "web.t.test. IN A 100.64.0.9",
            "www.t.test. IN CNAME web.t.test.",
        ]
    );
    assert_ne!(render(&names).serial, render(&[]).serial);
}
