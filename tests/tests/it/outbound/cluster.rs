//! Either end on a real API server.

use std::time::Duration;

use serde_json::{Value, json};
use smartnat_tests::edge::{Ingress, Patch, secret};
use smartnat_tests::outbound::{Connector, Home, Key, TunnelLab, endpoint, site};
use smartnat_tests::{Cluster, Protocol, V4, eventually, eventually_eq, object, to_yaml};

use super::common::reaches;

const RBAC: &str = include_str!("../../../../examples/connector-rbac.yaml");

/// With only the rights of the example.
fn connector(lab: &TunnelLab, cluster: &Cluster) -> Connector {
    cluster.apply(RBAC);
    cluster.connect(&lab.home.host);
    let kubeconfig = cluster.kubeconfig_of("smartnat", "smartnat-connector");
    Connector::new(&lab.home.host, &lab.key.text).flag("--kubeconfig", kubeconfig)
}

/// Returns the object's status once its `Ready` condition has this reason.
#[track_caller]
fn wait_for(cluster: &Cluster, what: &str, reason: &str) -> Value {
    eventually(&format!("{what} has the reason {reason}"), || {
        let status = cluster.get(what)["status"].take();
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        match conditions.any(|it| it["type"] == "Ready" && it["reason"] == reason) {
            true => Ok(status),
            false => Err(status.to_string()),
        }
    })
}

#[track_caller]
fn wait_for_event(cluster: &Cluster, name: &str, reason: &str) {
    let selector = format!("involvedObject.name={name},reason={reason}");
    eventually(&format!("{name} has the Event {reason}"), || {
        let events = cluster.get(&format!("events -A --field-selector {selector}"));
        match events["items"][0].is_object() {
            true => Ok(()),
            false => Err(cluster.kubectl("get events -A")),
        }
    });
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_cluster_without_its_gateway_says_why_and_deletes_at_once() {
    let (lab, cluster) = (TunnelLab::start(), crate::cluster::start());
    lab.home.block(&["meta l4proto { tcp, udp }"]);
    cluster.kubectl("create namespace shop");
    let domain = object("Domain", "name", json!({"subdomain": "blog"}));
    let objects = [
        Home::services(),
        endpoint("db").into(),
        vec![site("blog"), domain],
    ];
    let objects = Vec::from_iter(objects.concat().into_iter().map(|it| it.within("shop")));
    cluster.apply(&to_yaml(&objects));

    let mut connector = connector(&lab, &cluster).spawned();
    for what in [
        "tunnel blog",
        "tunnel db",
        "tcpendpoint db-port",
        "domain name",
    ] {
        let status = wait_for(&cluster, &format!("{what} -n shop"), "GatewayUnreachable");
        assert!(status.to_string().contains("203.0.113.10:443"), "{status}");
    }
    // No controller manager runs here, so this does what it does for a namespace that is deleted.
    cluster.kubectl("delete tunnels,tcpendpoints,domains --all -n shop --timeout=10s");
    assert_eq!(connector.process().exit_status(), None);
    assert_eq!(connector.get("/healthz").0, 200);

    cluster.apply(&to_yaml(&objects));
    lab.home.block(&[]);
    let status = wait_for(&cluster, "tunnel blog -n shop", "Programmed");
    assert_eq!(status["url"], "https://blog.apps.test");
    assert_eq!(
        lab.gateway.visitor().get("https://blog.apps.test/").pod(),
        "home"
    );
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn objects_at_home_get_their_status_and_events_and_may_have_their_own_key() {
    let (lab, cluster) = (TunnelLab::start(), crate::cluster::start());
    let team = lab.create_key("team", "--scopes connect");
    lab.apply(&[lab.key.account.clone(), team.account]);
    let connector = connector(&lab, &cluster).start();
    let shop = Ingress::new("shop").path("shop.home.test", "/", "web");
    let ledger = site("ledger").with("spec.apiKeySecretRef.name", "team-key");
    cluster.apply(&to_yaml(
        &[Home::services(), vec![shop.object(), ledger]].concat(),
    ));

    eventually_eq("the address of the Ingress", json!(V4.public), || {
        cluster.get("ingress shop")["status"]["loadBalancer"]["ingress"][0]["ip"].clone()
    });
    wait_for_event(&cluster, "shop", "TunnelConnected");
    let visitor = lab.gateway.visitor();
    assert_eq!(visitor.get("http://shop.home.test/").pod(), "home");

    wait_for(&cluster, "tunnel ledger", "SecretNotFound");
    cluster.apply(&secret("team-key", &[("api-key", &team.text)]).to_string());
    wait_for(&cluster, "tunnel ledger", "Programmed");
    assert_eq!(visitor.get("https://ledger.apps.test/").pod(), "home");
    assert_eq!(lab.gateway.agent.status_of("team")["domains"], 1);
    eventually("the Tunnel counts the request", || {
        let counters = cluster.get("tunnel ledger")["status"]["counters"].take();
        (counters["requests"] == 1).then_some(()).ok_or(counters)
    });

    lab.apply(std::slice::from_ref(&lab.key.account));
    wait_for(&cluster, "tunnel ledger", "KeyNotAccepted");
    assert_eq!(visitor.get("http://shop.home.test/").pod(), "home");
    lab.apply(&[lab.create_key("other", "").account]);
    wait_for_event(&cluster, "shop", "TunnelStopped");
    let told = cluster.kubectl("get tunnels,events -o yaml") + &connector.log();
    assert!(!told.contains(&team.text) && !told.contains(&lab.key.text));
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_gateway_on_kubernetes_keeps_a_port_through_a_deleted_binding_or_account() {
    let cluster = crate::cluster::start();
    let gateway = crate::edge::common::join(&cluster);
    let flags = format!(
        "--kubeconfig {} --namespace default",
        cluster.kubeconfig().display()
    );
    let key = Key::create(&gateway.agent, "home", (V4.public, 443), &flags);
    gateway.apply_to(&cluster, std::slice::from_ref(&key.account));
    let home = Home::behind(&gateway.net.client, 1, "home");
    let objects = [&endpoint("db")[..], &[site("blog")]].concat();
    let connector = Connector::new(&home.host, &key.text);
    let connector = connector.serving("home", &objects).start();
    let port = connector.port_of("db");
    reaches(&gateway.net, port, "home");
    connector.wait_for("blog", "Programmed");
    let visitor = gateway.visitor().trusting_anything();
    assert_eq!(visitor.get("https://blog.apps.test/").pod(), "home");
    let counts = || {
        let status = cluster.get("tunnelaccount home")["status"].take();
        json!([status["ports"], status["domains"]])
    };
    eventually_eq("what the account has", json!([1, 1]), counts);

    let bindings = || {
        cluster.get("tunnelbindings")["items"]
            .as_array()
            .unwrap()
            .len()
    };
    cluster.kubectl("delete tunnelbindings --all");
    eventually_eq("the bindings", 2, bindings);
    reaches(&gateway.net, port, "home");

    cluster.kubectl("delete tunnelaccount home");
    connector.wait_for("db", "KeyNotAccepted");
    eventually("the bindings say why they are closed", || {
        let told = cluster.kubectl("get tunnelbindings -o yaml");
        (told.matches("is missing").count() >= 2)
            .then_some(())
            .ok_or(told)
    });
    let client = gateway.net.from(V4.allowed);
    let client = client.timeout(Duration::from_millis(500));
    assert!(client.ask(Protocol::Tcp, port).is_err());

    gateway.apply_to(&cluster, std::slice::from_ref(&key.account));
    reaches(&gateway.net, port, "home");
    assert_eq!(bindings(), 2);
}
