//! What the released agent is given, in two steps.
//!
//! After the second step the manifests alone would lead to other ports and another winner. So an
//! agent that reaches the same result has read what the release stored.

use serde_json::{Value, json};
use smartnat_tests::{App, FAMILIES, Protocol, Traffic, V4, V6, to_yaml};

/// Where the pods behind the allocated ports listen.
pub const POD_PORT: u16 = 80;
/// The TCPEndpoint that the second step deletes. Its reservation stays.
pub const DELETED: &str = "deleted";

pub fn first() -> String {
    common("20000-29999") + &to_yaml(&[retained(DELETED)])
}

/// Moves the pool's range, and adds a rival for a port in use whose name sorts first.
pub fn second() -> String {
    let rival = App::new("a-rival").port(Protocol::Tcp, Traffic::STREAM_PORT, POD_PORT);
    common("1000-1999") + &rival.yaml()
}

/// Whether each object of a step has settled. `items` have their status.
pub fn check(items: &Value, is_second: bool) -> Result<(), String> {
    let mut expected = vec![
        ("AddressPool", "shared", "Accepted"),
        ("IPPolicy", "office", "Accepted"),
        ("TCPEndpoint", "kept", "Reserved"),
        ("Tunnel", "by-alias", "Programmed"),
        ("Tunnel", "allocated", "Programmed"),
        ("Mapping", "web", "Programmed"),
        ("Mapping", "streams", "Programmed"),
        ("Mapping", "short", "Programmed"),
        ("Service", "balanced", "Assigned"),
    ];
    expected.push(match is_second {
        false => ("TCPEndpoint", DELETED, "Reserved"),
        true => ("Mapping", "a-rival", "PortConflict"),
    });
    for (kind, name, reason) in expected {
        let status = &find(items, kind, name)["status"];
        if status["conditions"][0]["reason"] != reason {
            return Err(format!("{kind} {name} is not {reason}: {status}"));
        }
    }
    Ok(())
}

/// Null if there is none.
pub fn find<'a>(items: &'a Value, kind: &str, name: &str) -> &'a Value {
    let mut items = items.as_array().into_iter().flatten();
    let found = items.find(|item| item["kind"] == kind && item["metadata"]["name"] == name);
    found.unwrap_or(&Value::Null)
}

pub fn retained(name: &str) -> Value {
    let spec = json!({"alias": name, "reclaimPolicy": "Retain"});
    object("TCPEndpoint", name, spec)
}

fn common(ports: &str) -> String {
    let addresses = FAMILIES.map(|family| family.public);
    let rules = [V4, V6].map(|it| json!({"cidr": it.allowed_prefix, "action": "allow"}));
    let tunnel = json!({
        "protocol": "tcp",
        "upstream": {"url": format!("tcp://web:{POD_PORT}")},
        "ipPolicies": ["office"],
    });
    let mut by_alias = tunnel.clone();
    by_alias["portOrAlias"] = "kept".into();

    let web = App::new("web").ports(POD_PORT, POD_PORT);
    let allocated = ["tcp", "udp"].map(|it| json!({"servicePort": POD_PORT, "protocol": it}));
    let web = web.spec("ports", json!(allocated));
    let balanced = App::new("balanced").port(Protocol::Tcp, 7000, POD_PORT);
    let mut service = balanced.service();
    service["spec"]["type"] = "LoadBalancer".into();
    service["spec"]["loadBalancerClass"] = "smartnat.aureacentral.com/nat".into();

    let objects = [
        object(
            "AddressPool",
            "shared",
            json!({"addresses": addresses, "ports": ports}),
        ),
        object("IPPolicy", "office", json!({"rules": rules})),
        retained("kept"),
        object("Tunnel", "by-alias", by_alias),
        object("Tunnel", "allocated", tunnel),
        service,
    ];
    let apps = Traffic::apps().map(|app| app.yaml()).concat();
    apps + &web.yaml() + &to_yaml(&objects) + &to_yaml(&balanced.slices())
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    let version = "smartnat.aureacentral.com/v1alpha1";
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}
