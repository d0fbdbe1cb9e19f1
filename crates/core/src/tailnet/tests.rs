use std::net::IpAddr;

use serde_json::{Value, json};
use smartnat_api::endpoint_slice::EndpointSlice;
use smartnat_api::field;
use smartnat_api::tailnet::ingress::CONSENT;

use super::ingress::*;
use crate::plan::{Frontend, Protocol};

fn expose(name: &str, port: u16, hosts: &[&str]) -> Expose {
    Expose {
        name: name.into(),
        protocol: Protocol::Tcp,
        port,
        backend: Backend {
            namespace: "shop".into(),
            service: name.into(),
            port: 80,
        },
        http: (!hosts.is_empty()).then(|| Http {
            hosts: hosts.iter().map(ToString::to_string).collect(),
            head_timeout_ms: None,
            deadline_ms: None,
            tls: None,
        }),
    }
}

fn endpoints(from: &str, consent: Option<&str>, pods: Value) -> Endpoints {
    let service = json!({
        "metadata": {"annotations": {CONSENT: consent}},
        "spec": {"ports": [{"name": "dns", "port": 80, "protocol": "UDP"}, {"name": "web", "port": 80}]},
    });
    let slice = json!({
        "ports": [{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "web", "port": 8080}],
        "endpoints": pods,
    });
    let service = field::read(&service, Service::read).0;
    let slice = field::read(&slice, EndpointSlice::read).0;
    let expose = expose("web", 80, &[]);
    resolve(from, &expose, Some(&service), [&slice].into_iter())
}

#[test]
fn another_namespace_needs_consent_and_learns_nothing_without_it() {
    let pods = json!([{"addresses": ["10.0.0.1"]}]);
    for (from, consent, is_served) in [
        ("shop", None, true),
        ("team", None, false),
        ("team", Some(""), false),
        ("team", Some("team-b,a-team"), false),
        ("team", Some("other, team"), true),
        ("team", Some("*"), true),
    ] {
        let found = endpoints(from, consent, pods.clone());
        assert_eq!(!found.active.is_empty(), is_served, "{from} {consent:?}");
    }
    let absent = resolve("team", &expose("web", 80, &[]), None, [].into_iter());
    assert_eq!(absent, endpoints("team", None, pods));
}

#[test]
fn pods_that_shut_down_serve_only_while_none_is_ready() {
    let ending = json!({"addresses": ["10.0.0.2"], "conditions": {"terminating": true}});
    let unready = json!({"addresses": ["10.0.0.3"], "conditions": {"ready": false}});
    let shown = |pods| {
        let found = endpoints("shop", None, pods);
        format!("{:?} {:?}", found.active, found.draining)
    };
    assert_eq!(
        shown(json!([{"addresses": ["10.0.0.1"]}, ending, {"addresses": ["169.254.0.1"]}])),
        "{10.0.0.1:8080} {10.0.0.2:8080}"
    );
    assert_eq!(
        shown(json!([ending, unready])),
        "{10.0.0.2:8080} {10.0.0.3:8080}"
    );
    assert_eq!(shown(json!([unready])), "{} {10.0.0.3:8080}");
}

#[test]
fn names_share_a_port_and_a_name_has_a_route_for_each_port() {
    let config = Config {
        exposes: vec![
            expose("a", 443, &["a.test"]),
            expose("b", 443, &["b.test"]),
            expose("c", 8443, &["a.test"]),
            expose("d", 5432, &[]),
        ],
        ..Config::default()
    };
    let identity: [IpAddr; 2] = ["100.64.0.2", "fd7a:115c:a1e0::2"].map(|it| it.parse().unwrap());
    let plan = plan(&config, &vec![Endpoints::default(); 4], &identity);
    let frontends = plan.objects.values().flat_map(|it| it.frontends.iter());
    let ports: Vec<_> = frontends
        .map(|(at, it)| (at.port, matches!(it, Frontend::Edge { .. })))
        .collect();
    let expected = [(443, true), (8443, true), (5432, false)].map(|it| [it; 2]);
    assert_eq!(ports, expected.as_flattened());
    let routes = plan.edge.hosts["a.test"].routes.iter();
    let routes: Vec<_> = routes
        .map(|it| (&*it.object.name, it.matches.port))
        .collect();
    assert_eq!(routes, [("a", Some(443)), ("c", Some(8443))]);
}
