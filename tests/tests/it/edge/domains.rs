//! A Domain holds a name for its namespace.

use serde_json::{Value, json};
use smartnat_tests::edge::{EdgeLab, Ingress, Patch, http_tunnel, service};
use smartnat_tests::{Cluster, Lab, Mode, V4, V6, eventually, object};

use super::common::{join, refusal};
use crate::cluster::start;

fn domain(name: &str, reclaim_policy: &str) -> Value {
    let spec = json!({"subdomain": name, "reclaimPolicy": reclaim_policy});
    object("Domain", name, spec)
}

/// In the namespace `other`: a Tunnel `takes-NAME` to pod `b`, for each of the two subdomains.
fn rivals() -> Vec<Value> {
    let rival = |name| {
        http_tunnel(
            &format!("takes-{name}"),
            &format!("{name}.apps.test"),
            "web",
        )
    };
    let objects = ["kept", "freed"].map(rival).into_iter();
    let objects = objects.chain(service("web", 80, &V4.pods[1..]));
    objects.map(|it| it.within("other")).collect()
}

fn subdomain_tunnel(name: &str, subdomain: Option<&str>) -> Value {
    let tunnel = object(
        "Tunnel",
        name,
        json!({"protocol": "http", "upstream": {"url": "http://a:80"}}),
    );
    subdomain
        .into_iter()
        .fold(tunnel, |it, name| it.with("spec.subdomain", name))
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn in_files_a_retained_name_outlives_its_domain_and_the_agent() {
    let mut lab = EdgeLab::new(Lab::new(Mode::Auto));
    lab.pool["spec"]["edge"]["certificateSecret"] = json!({"name": "base"});
    let mut lab = lab.started();
    let base = [
        lab.ca.issue(&["*.apps.test"]).secret("base"),
        subdomain_tunnel("random", None),
    ];
    let owner = [
        domain("kept", "Retain"),
        domain("freed", "Delete"),
        object("Domain", "custom", json!({"domain": "api.example.test"})),
        subdomain_tunnel("app", Some("kept")),
    ];
    let pod = |lab: &EdgeLab, name: &str| {
        let reply = lab.visitor().get(&format!("https://{name}.apps.test/"));
        reply.pod().to_owned()
    };
    lab.apply(&[&base[..], &owner].concat());
    let kept = lab.wait_for_ready("kept");
    assert_eq!(kept["domain"], "kept.apps.test");
    assert_ne!(kept["adopted"], true);
    assert_eq!(lab.wait_for_ready("app")["url"], "https://kept.apps.test");
    let records = lab.wait_for_ready("custom")["dnsRecords"].to_string();
    for text in [
        "api.example.test".into(),
        V4.public.to_string(),
        V6.public.to_string(),
    ] {
        assert!(records.contains(&text), "{records}");
    }
    let random = lab.wait_for_ready("random")["url"]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(random.ends_with(".apps.test"), "{random}");

    lab.apply(&[&base[..], &rivals(), &owner].concat());
    refusal(&lab, "takes-freed", "HostConflict");
    assert_eq!([pod(&lab, "kept"), pod(&lab, "freed")], ["a", ""]);

    lab.apply(&[&base[..], &rivals()].concat());
    lab.edge.kill();
    lab.agent.restart();
    lab.edge.restart();
    refusal(&lab, "takes-kept", "HostConflict");
    assert_eq!(pod(&lab, "freed"), "b");
    assert_eq!(lab.visitor().get(&random).pod(), "a");

    lab.apply(&[&base[..], &rivals(), &owner[..1], &owner[3..]].concat());
    assert_eq!(lab.wait_for_ready("kept")["adopted"], true);
    assert_eq!(pod(&lab, "kept"), "a");
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn require_domain_serves_only_reserved_hosts() {
    let mut lab = EdgeLab::new(Lab::new(Mode::Auto));
    lab.agent.args.push("--require-domain".into());
    let lab = lab.started();
    let ingress = |name: &str| {
        Ingress::new(&format!("{name}-site")).path(&format!("{name}.apps.test"), "/", "a")
    };
    lab.apply(&[
        domain("held", "Delete"),
        ingress("held").object(),
        ingress("loose").object(),
    ]);
    assert_eq!(lab.visitor().get("http://held.apps.test/").pod(), "a");
    assert_eq!(lab.visitor().get("http://loose.apps.test/").status, 404);
    assert!(refusal(&lab, "loose-site", "DomainRequired").contains("loose.apps.test"));
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn on_a_cluster_a_retained_name_is_adopted_by_its_namespace_only() {
    let cluster = start();
    let lab = join(&cluster);
    cluster.kubectl("create namespace other");
    let owner = [
        domain("kept", "Retain"),
        domain("freed", "Delete"),
        subdomain_tunnel("app", Some("kept")),
    ];
    lab.apply_to(&cluster, &owner);
    assert_eq!(
        ready(&cluster, "domain kept", "Reserved")["domain"],
        "kept.apps.test"
    );
    ready(&cluster, "domain freed", "Reserved");
    assert_eq!(
        ready(&cluster, "tunnel app", "Programmed")["url"],
        "https://kept.apps.test"
    );
    assert!(cluster.kubectl("get domains").contains("kept.apps.test"));
    let renamed =
        cluster.try_kubectl(r#"patch domain kept --type merge -p {"spec":{"subdomain":"x"}}"#);
    assert!(renamed.is_err(), "{renamed:?}");

    lab.apply_to(&cluster, &rivals());
    ready(&cluster, "tunnel takes-freed -n other", "HostConflict");
    cluster.kubectl("delete domain/kept domain/freed tunnel/app");
    ready(&cluster, "tunnel takes-freed -n other", "Programmed");
    ready(&cluster, "tunnel takes-kept -n other", "HostConflict");
    let pod = |name| {
        lab.visitor()
            .get(&format!("http://{name}.apps.test/"))
            .pod()
            .to_owned()
    };
    assert_eq!(["kept", "freed"].map(pod), ["", "b"]);

    lab.apply_to(&cluster, &[owner[0].clone(), owner[2].clone()]);
    assert_eq!(ready(&cluster, "domain kept", "Reserved")["adopted"], true);
    ready(&cluster, "tunnel app", "Programmed");
    assert_eq!(pod("kept"), "a");
}

/// Waits until `Ready` has this reason, and returns the status.
#[track_caller]
fn ready(cluster: &Cluster, what: &str, reason: &str) -> Value {
    eventually(&format!("{what} is {reason}"), || {
        let status = cluster.get(what)["status"].take();
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let holds = conditions.any(|it| it["type"] == "Ready" && it["reason"] == reason);
        holds.then(|| status.clone()).ok_or(status.to_string())
    })
}
