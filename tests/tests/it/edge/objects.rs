//! What an API server and the state folder keep of the edge's objects.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use smartnat_tests::edge::*;
use smartnat_tests::*;

use crate::cluster;

const RBAC: &str = include_str!("../../../../examples/rbac.yaml");

fn reason(cluster: &Cluster, what: &str, kind: &str) -> Value {
    let status = cluster.get(what)["status"].take();
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let found = conditions.find(|it| it["type"] == kind);
    found.map_or(Value::Null, |it| it["reason"].clone())
}

#[track_caller]
fn wait_for_events(cluster: &Cluster, ingress: &str, expected: &[&str]) {
    eventually(&format!("{ingress} has the Events {expected:?}"), || {
        let list = cluster.get(&format!(
            "events -A --field-selector involvedObject.name={ingress}"
        ));
        let events = list["items"].as_array().unwrap().iter();
        let reasons: BTreeSet<_> = events.map(|it| it["reason"].as_str().unwrap()).collect();
        (expected.iter().all(|it| reasons.contains(it)))
            .then_some(())
            .ok_or(format!("{reasons:?}"))
    });
}

fn addresses(cluster: &Cluster, ingress: &str) -> Value {
    cluster.get(&format!("ingress {ingress}"))["status"]["loadBalancer"]["ingress"].take()
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_controller_without_an_edge_writes_every_status_and_event() {
    let (net, cluster) = (Lab::new(Mode::Auto), cluster::start());
    let control = Agent::new(&net.node).listen("127.0.0.1:8081".parse().unwrap());
    let mut control = cluster::join(control, &cluster, "control", "controller").start();
    let agent = cluster::join(net.agent(), &cluster, "nat-1", "agent");
    let mut lab = EdgeLab::with_agent(net, agent);
    lab.edge.set_flag("--kubeconfig", cluster.kubeconfig());
    let mut lab = lab.started();

    let class = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "IngressClass",
        "metadata": {"name": "public"},
        "spec": {"controller": "smartnat.aureacentral.com/edge"},
    });
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "other"}});
    let rival = |host| {
        Ingress::new("rival")
            .path(host, "/", "web")
            .object()
            .within("other")
    };
    let site = |path| {
        let site = Ingress::new("site")
            .path("a.test", "/", "web")
            .path("a.test", path, "gone");
        site.object().with("spec.ingressClassName", "public")
    };
    let deny =
        json!({"type": "custom-response", "config": {"status_code": 418, "headers": {"x-a": "b"}}});
    let inline = json!({"on_http_request": [{"actions": [deny]}]});
    let objects = [
        namespace,
        rival("b.test"),
        site("/gone"),
        Ingress::new("secretless")
            .path("c.test", "/", "web")
            .tls("c.test", "none")
            .object(),
        http_tunnel("teapot", "d.test", "web").with("spec.trafficPolicy.inline", inline),
        object(
            "Domain",
            "shop",
            json!({"subdomain": "shop", "reclaimPolicy": "Retain"}),
        ),
    ];
    lab.apply_to(&cluster, &objects);
    assert_eq!(addresses(&cluster, "site"), Value::Null);
    cluster.apply(&to_yaml(&[class]));
    wait_for_events(&cluster, "site", &["TunnelConnected", "BackendSkipped"]);
    wait_for_events(&cluster, "secretless", &["SecretNotFound"]);
    assert_eq!(
        addresses(&cluster, "site"),
        json!([{"ip": V4.public}, {"ip": V6.public}])
    );

    assert_eq!(lab.visitor().get("http://d.test/").status, 418);
    eventually_eq("the Tunnel counts it", json!({"4xx": 1}), || {
        cluster.get("tunnel teapot")["status"]["counters"]["responses"].take()
    });
    assert_eq!(reason(&cluster, "tunnel teapot", "Ready"), "Programmed");
    eventually("the pool counts packets", || {
        let status = cluster.get("addresspool edge")["status"].take();
        let is_counted = status["counters"]["packetsIn"].as_u64() > Some(0);
        (is_counted && status["edgeNodes"][0]["name"] == "nat-1")
            .then_some(())
            .ok_or(status)
    });
    assert_eq!(
        reason(&cluster, "addresspool edge", "EdgeRunning"),
        "Running"
    );

    // The rival is no younger and is first by name, so only the record keeps it out after a restart.
    cluster.apply(&to_yaml(&[rival("a.test"), site("/moved")]));
    wait_for_events(&cluster, "rival", &["RuleSkipped", "HostConflict"]);
    wait_for_events(&cluster, "site", &["RoutesUpdated"]);
    assert_eq!(
        cluster.get("domainreservation a.test")["spec"]["namespace"],
        "default"
    );
    control.restart();
    lab.agent.restart();
    assert_eq!(
        lab.wait_for_condition("rival", "False")["reason"],
        "HostConflict"
    );

    assert_eq!(
        reason(&cluster, "domain shop", "CertificateReady"),
        "SelfSigned"
    );
    let renamed = object("Domain", "shop", json!({"subdomain": "store"}));
    let refusal = cluster.try_apply(&to_yaml(&[renamed])).unwrap_err();
    assert!(refusal.contains("immutable"), "{refusal}");

    cluster.kubectl("delete ingressclass public");
    wait_for_events(&cluster, "site", &["TunnelStopped"]);
    assert_eq!(addresses(&cluster, "site"), Value::Null);
    eventually_eq("the record ends with the contest", "", || {
        cluster.kubectl("get domainreservation a.test --ignore-not-found -o name")
    });
    assert!(!control.log().contains("cannot write"), "{}", control.log());
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn the_roles_of_a_release_without_an_edge_go_on_working() {
    let (net, cluster) = (Lab::new(Mode::Auto), cluster::start());
    let roles = RBAC.replace("[ingressclasses, ingresses]", "[networkpolicies]");
    cluster.apply(&roles.replace(
        "[domainreservations, domains, trafficpolicies]",
        "[tunnels]",
    ));
    eventually("the rights are gone", || {
        let list = "get domains --as=system:serviceaccount:smartnat:smartnat-controller";
        cluster.try_kubectl(list).err().ok_or("it may list them")
    });
    let pool =
        json!({"addresses": [V4.public, V4.other_public], "edge": {"addresses": [V4.public]}});
    cluster.apply(&to_yaml(&[object("AddressPool", "edge", pool)]));
    let agent = cluster::start_agent(&net, &cluster);
    cluster::wait_until_programmed(&cluster);
    assert_eq!(agent.log().matches("cannot watch ingresses").count(), 1);
    let ready = || reason(&cluster, "addresspool edge", "Ready");
    eventually_eq(
        "the pool says why its ports are closed",
        json!("Unservable"),
        ready,
    );
    cluster.apply(RBAC);
    eventually_eq("they open with the rights", json!("Accepted"), ready);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_state_folder_keeps_random_subdomains_and_each_hosts_namespace() {
    let net = Lab::new(Mode::Auto);
    let random = object(
        "Tunnel",
        "random",
        json!({"protocol": "http", "upstream": {"url": "web"}}),
    );
    let holder = http_tunnel("holder", "a.test", "web");
    let config = Config::new(&to_yaml(&[edge_pool(), random.clone(), holder.clone()]));
    let mut agent = net.agent().config(&config).start();
    let url = agent.status_of("random")["url"].take();
    assert!(url.as_str().unwrap().ends_with(".apps.test"), "{url}");

    agent.kill();
    let first = http_tunnel("first", "a.test", "web").within("other");
    let objects = [edge_pool(), holder, first, random];
    config.replace(&to_yaml(&objects));
    agent.restart();
    assert_eq!(agent.status_of("random")["url"], url);
    assert_eq!(
        agent.status_of("first")["conditions"][0]["reason"],
        "HostConflict"
    );

    config.replace(&to_yaml(&objects[..3]));
    eventually_eq("it is gone", Value::Null, || agent.status_of("random"));
    config.replace(&to_yaml(&objects));
    eventually("a new Tunnel has a new name", || {
        let new = agent.status_of("random")["url"].take();
        (new.is_string() && new != url).then_some(()).ok_or(new)
    });
}

#[test]
fn validate_checks_only_the_ingresses_of_smartnats_classes() {
    let broken = |name: &str, class: Value| {
        let ingress = Ingress::new(name).path("a.test", "no-slash", name).object();
        ingress.with("spec.ingressClassName", class)
    };
    let version = "networking.k8s.io/v1";
    let spec = json!({"controller": "smartnat.aureacentral.com/edge"});
    let yaml = to_yaml(&[
        broken("own", "smartnat".into()),
        broken("named", "public".into()),
        broken("classless", Value::Null),
        broken("foreign", "nginx".into()),
        broken("Not a name", "nginx".into()),
        json!({"apiVersion": version, "kind": "IngressClass", "metadata": {"name": "public"}, "spec": spec}),
        json!({"apiVersion": version, "kind": "NetworkPolicy", "metadata": {"name": "all"}}),
        http_tunnel("outside", "b.test", "example.com"),
    ]);
    let faulty = |flags: &[&str]| {
        let mut validate = smartnat();
        validate.args(["validate", "-o", "json", "-"]).args(flags);
        let report: Value =
            serde_json::from_slice(&validate.input(&yaml).outcome().stdout).unwrap();
        let errors = report["errors"].as_array().unwrap().iter();
        Value::from_iter(errors.map(|it| it["object"].clone()))
    };
    let [own, named] = ["Ingress default/own", "Ingress default/named"];
    assert_eq!(faulty(&[]), json!([own, named, "Tunnel default/outside"]));
    assert_eq!(
        faulty(&["--default-ingress-class", "--allow-external-upstreams"]),
        json!([own, named, "Ingress default/classless"])
    );
}
