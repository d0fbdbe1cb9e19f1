//! Each refusal gives its reason, and ends by itself with its cause.

use serde_json::json;
use smartnat_tests::{
    App, Lab, Maps, Mode, Protocol, V4, eventually, eventually_eq, ip_policy, object, to_yaml,
};

use super::{endpoint, pool, tunnel, url, wait_for};
use crate::cluster::{start, start_agent, wait_until_programmed};
use crate::flows::{SILENCE, assert_fails};

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn refusals_give_their_reason_and_recover_unaided() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let servers = lab.serve(80);
    let agent = start_agent(&lab, &cluster);
    let apply = |object| cluster.apply(&to_yaml(&[object]));
    let refused = |what, reason, remedy: &str| {
        let status = wait_for(&cluster, what, reason);
        let message = status["conditions"][0]["message"].as_str().unwrap();
        assert!(message.contains(remedy), "{message}");
    };

    apply(pool("20000-20000"));
    apply(endpoint("first", "Delete"));
    wait_for(&cluster, "tcpendpoint first", "Reserved");
    apply(endpoint("second", "Delete"));
    refused(
        "tcpendpoint second",
        "PoolExhausted",
        "no free tcp port in 20000-20000",
    );
    cluster.kubectl("delete tcpendpoint first");
    assert_eq!(
        wait_for(&cluster, "tcpendpoint second", "Reserved")["port"],
        20_000
    );

    let mut quota = pool("20000-20009");
    quota["spec"]["maxPortsPerNamespace"] = 1.into();
    apply(quota);
    wait_for(&cluster, "addresspool shared", "Accepted");
    apply(endpoint("third", "Delete"));
    refused("tcpendpoint third", "QuotaExceeded", "maxPortsPerNamespace");
    apply(pool("20000-20009"));
    wait_for(&cluster, "tcpendpoint third", "Reserved");

    let web = App::new("web")
        .addresses([V4.other_public])
        .port(Protocol::Tcp, 80, 80)
        .pods([V4.pods[0]]);
    let selector = json!({"matchLabels": {"team": "web"}});
    apply(object(
        "AddressPool",
        "web",
        json!({"addresses": [V4.other_public], "namespaceSelector": selector}),
    ));
    cluster.apply(&web.yaml());
    refused(
        "mapping web",
        "AddressNotAllowed",
        "is not granted to namespace default",
    );
    assert!(
        lab.ask(Protocol::Tcp, V4.allowed, (V4.other_public, 80))
            .is_err()
    );
    cluster.kubectl("label namespace default team=web");
    wait_for(&cluster, "mapping web", "Programmed");
    assert_eq!(
        lab.ask(Protocol::Tcp, V4.allowed, (V4.other_public, 80))
            .unwrap(),
        "a"
    );

    let mut guarded = tunnel("db", Some("third"));
    guarded["spec"]["ipPolicies"] = json!(["office"]);
    apply(guarded);
    refused(
        "tunnel db",
        "PolicyNotFound",
        "there is no IPPolicy \"office\"",
    );
    let server = url(&cluster.get("tunnel db")["status"]);
    assert!(lab.from(V4.allowed).is_ignored(Protocol::Tcp, server));
    assert_eq!(servers[0].peers().len(), 1);
    let office = |action| ip_policy("office", [(action, V4.allowed_prefix)]);
    apply(office("allow"));
    wait_for(&cluster, "tunnel db", "Programmed");

    let stream = lab
        .from(V4.allowed)
        .timeout(std::time::Duration::from_secs(1))
        .tcp(server)
        .unwrap();
    stream.echo(b"still allowed").unwrap();
    apply(office("deny"));
    wait_for(&cluster, "ippolicy office", "Accepted");
    wait_until_programmed(&cluster);
    let denied = || Maps::of(&agent).counters("db").dropped.source_denied;
    let before = denied();
    assert_fails(stream.echo(b"no longer"), SILENCE);
    assert!(denied() > before);
    assert_eq!(lab.ask(Protocol::Tcp, V4.denied, server).unwrap(), "a");

    for (upstream, remedy) in [
        ("tcp://10.244.1.5:80", "is an IP address"),
        ("tcp://web.other:80", "is outside namespace default"),
    ] {
        let mut tunnel = tunnel("stray", None);
        tunnel["spec"]["upstream"]["url"] = upstream.into();
        apply(tunnel);
        refused("tunnel stray", "Invalid", remedy);
    }
    cluster.kubectl("create service externalname outside --external-name db.example.com");
    let mut stray = tunnel("stray", None);
    stray["spec"]["upstream"]["url"] = "tcp://outside:80".into();
    apply(stray);
    refused("tunnel stray", "BackendNotAllowed", "is an ExternalName");
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn load_balancers_share_an_address_where_their_ports_allow() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let _servers = lab.serve(80);
    let _agent = start_agent(&lab, &cluster);
    let publish = |name: &str, port, class: &str, pod: usize| {
        let app = App::new(name)
            .port(Protocol::Tcp, port, 80)
            .pods([V4.pods[pod]]);
        let mut service = app.service();
        service["spec"]["type"] = "LoadBalancer".into();
        service["spec"]["loadBalancerClass"] = class.into();
        cluster.apply(&(to_yaml(&[service]) + &to_yaml(&app.slices())));
    };
    let address = |name: &str| {
        wait_for(&cluster, &format!("service {name}"), "Assigned")["loadBalancer"]["ingress"][0]["ip"].take()
    };
    let ours = "smartnat.aureacentral.com/nat";
    publish("foreign", 443, "example.com/other", 0);
    publish("first", 443, ours, 0);
    wait_for(&cluster, "service first", "AddressNotAllowed");
    // The node holds two of these eight.
    cluster.apply(&to_yaml(&[object(
        "AddressPool",
        "shared",
        json!({"addresses": ["203.0.113.8/29"]}),
    )]));
    assert_eq!(address("first"), json!(V4.public));
    publish("beside", 444, ours, 0);
    assert_eq!(address("beside"), json!(V4.public));
    publish("second", 443, ours, 1);
    assert_eq!(address("second"), json!(V4.other_public));
    publish("third", 443, ours, 1);
    wait_for(&cluster, "service third", "PoolExhausted");

    cluster.kubectl("delete service first");
    assert_eq!(address("third"), json!(V4.public));
    for server in [V4.public, V4.other_public] {
        eventually("the pod answers", || {
            lab.ask(Protocol::Tcp, V4.allowed, (server, 443))
                .ok()
                .filter(|pod| pod == "b")
                .ok_or("not yet")
        });
    }
    assert_eq!(
        cluster.get("service foreign")["status"],
        json!({"loadBalancer": {}})
    );

    // Nothing else changes, so only its own loss can make it look for another address.
    cluster.kubectl("delete services second third");
    let rest = object(
        "AddressPool",
        "shared",
        json!({"addresses": [V4.other_public]}),
    );
    cluster.apply(&to_yaml(&[rest]));
    eventually_eq("the address", json!(V4.other_public), || address("beside"));
}
