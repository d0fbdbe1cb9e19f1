//! Pools, reservations, policies and load balancers, from files and on an API server.

mod adoption_cluster;
mod allocation_cluster;
mod examples;
mod files;
mod limits_cluster;
mod refusals_cluster;
mod requests;
mod restrictions;

use std::net::SocketAddr;

use serde_json::{Value, json};
use smartnat_tests::{App, Cluster, Protocol, V4, eventually, object, to_yaml};

fn pool(ports: &str) -> Value {
    object(
        "AddressPool",
        "shared",
        json!({"addresses": [V4.public], "ports": ports}),
    )
}

fn endpoint(name: &str, reclaim_policy: &str) -> Value {
    object(
        "TCPEndpoint",
        name,
        json!({"alias": name, "reclaimPolicy": reclaim_policy}),
    )
}

/// The Service `web`, whose port 80 leads to the first pod.
fn web() -> String {
    let app = App::new("web")
        .port(Protocol::Tcp, 80, 80)
        .pods([V4.pods[0]]);
    to_yaml(&[app.service()]) + &to_yaml(&app.slices())
}

/// To port 80 of the Service `web`.
fn tunnel(name: &str, port_or_alias: Option<&str>) -> Value {
    let mut spec = json!({"protocol": "tcp", "upstream": {"url": "tcp://web:80"}});
    if let Some(alias) = port_or_alias {
        spec["portOrAlias"] = alias.into();
    }
    object("Tunnel", name, spec)
}

#[track_caller]
fn url(status: &Value) -> SocketAddr {
    let url = status["url"].as_str().unwrap();
    url.strip_prefix("tcp://").unwrap().parse().unwrap()
}

/// Waits until `what`, such as `tunnel db -n team`, has this reason at its current generation,
/// and returns its status.
#[track_caller]
fn wait_for(cluster: &Cluster, what: &str, reason: &str) -> Value {
    eventually(&format!("{what} is {reason}"), || {
        let object = cluster.get(what);
        has_reason(&object, reason)
            .then(|| object["status"].clone())
            .ok_or_else(|| object["status"].to_string())
    })
}

fn has_reason(object: &Value, reason: &str) -> bool {
    let ready = &object["status"]["conditions"][0];
    let generation = |value: &Value| value.as_i64().unwrap_or_default();
    ready["reason"] == reason
        && generation(&ready["observedGeneration"]) >= generation(&object["metadata"]["generation"])
}
