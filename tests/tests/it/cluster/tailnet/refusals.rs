//! What is refused, and that a refusal harms nothing else.

use serde_json::json;
use smartnat_tests::{
    Dialect, Gateway, Headscale, Lab, Mode, Protocol, Run, V4, smartnat, to_yaml,
};

use super::*;
use crate::cluster::{start, start_agent, wait_for_log, wait_for_reason};

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn each_refusal_has_its_reason_and_takes_nothing_over() {
    let cluster = &start();
    let headscale = Headscale::start(cluster, Dialect::Rpc);
    let _controller = start_controller(cluster);
    let target = |name| json!([{"name": name, "address": "192.0.2.5", "port": 80}]);
    cluster.apply(&to_yaml(&[egress("older", "office", target("web"))]));
    wait_for(cluster, "tneg older", "Ready", "TailnetNotFound");
    cluster.kubectl("-n smartnat create service clusterip postgres --tcp=1");
    cluster.kubectl("-n smartnat create configmap office-hosts --from-literal=hosts=mine");
    let foreign = || get(cluster, "service/postgres configmap/office-hosts");
    let before = foreign();
    add_office(cluster, &headscale);
    cluster.apply(EGRESS);
    assert!(
        wait_for(cluster, BILLING, "Ready", "NameConflict").contains("Service smartnat/postgres")
    );
    wait_for(cluster, OFFICE, "HostsRendered", "NameConflict");
    assert_eq!(foreign(), before);
    let policy = get(cluster, "networkpolicy smartnat-egress-billing")["spec"].take();
    let allowed = &policy["ingress"][0]["from"][0]["namespaceSelector"]["matchExpressions"][0];
    assert_eq!(allowed["values"], json!(["billing"]));

    // Even an older egress cannot take a tag that is in use.
    patch(
        cluster,
        "tneg older",
        json!({"spec": {"tag": "tag:egress-billing"}}),
    );
    assert!(wait_for(cluster, "tneg older", "Ready", "TagConflict").contains("billing"));
    let status = get(cluster, "tneg older")["status"].take();
    assert_eq!(
        json!([status["tag"], status["targets"]]),
        json!(["tag:egress-older", []])
    );

    let mut stray = egress("stray", "office", target("stray"));
    stray["metadata"]["namespace"] = "default".into();
    let mut misspelt = egress("misspelt", "office", target("misspelt"));
    misspelt["spec"]["tags"] = "tag:a".into();
    cluster.apply(&to_yaml(&[
        stray,
        misspelt,
        egress("late", "office", target("syslog")),
    ]));
    wait_for(
        cluster,
        "tneg stray -n default",
        "Ready",
        "NamespaceNotAllowed",
    );
    assert!(wait_for(cluster, "tneg misspelt", "Ready", "Invalid").contains("did you mean tag?"));
    wait_for(cluster, "tneg late", "Ready", "NameConflict");
    assert_eq!(service(cluster, "syslog")[0].port(), 514);
    let tags: Vec<_> = (headscale.state().auth_keys.iter())
        .map(|it| it.request["aclTags"][0].clone())
        .collect();
    assert!(
        !tags
            .iter()
            .any(|it| *it == "tag:egress-stray" || *it == "tag:egress-misspelt")
    );

    add_tailnet(cluster, "twin", &headscale.url, "unused");
    wait_for(cluster, "tailnet twin", "Ready", "ServerConflict");
    patch(cluster, OFFICE, json!({"spec": {"polcy": {}}}));
    wait_for(cluster, BILLING, "Ready", "TailnetNotReady");
    wait_for(cluster, "tailnet twin", "Ready", "ServerConflict");
    assert_eq!(
        get(cluster, BILLING)["status"]["targets"][0]["name"],
        "postgres"
    );
    cluster.kubectl("-n smartnat delete --wait=false tneg older");
    assert!(wait_for(cluster, "tneg older", "Ready", "Deleting").contains("polcy"));
    assert!(
        cluster
            .try_kubectl("-n smartnat get deployment smartnat-egress-older")
            .is_err()
    );
    patch(cluster, OFFICE, json!({"spec": {"polcy": null}}));
    let moved = cluster.try_apply(&EGRESS.replace("{name: office}", "{name: twin}"));
    assert!(moved.unwrap_err().contains("cannot move"));
    let prefix = cluster.try_apply(&EGRESS.replace("10.200.0.5", "10.200.0.0/24"));
    assert!(prefix.unwrap_err().contains("give no prefix"));

    // A target keeps its port through edits, and its Service follows it to the other family.
    let port = || {
        entry(
            &get(cluster, BILLING)["status"]["targets"],
            "name",
            "ledger",
        )["listenPort"]
            .clone()
    };
    let before = port();
    let ledger = json!([{"name": "ledger", "address": "192.0.2.5", "port": 1}]);
    patch(cluster, BILLING, json!({"spec": {"targets": ledger}}));
    wait_until(cluster, "service ledger", |it| {
        it["spec"]["ipFamilies"] == json!(["IPv4"])
    });
    wait_for(cluster, "tneg late", "Ready", "PodNotReady");
    assert!(before.is_u64() && port() == before);

    let two = json!({"deployment": {"replicaCount": 2}});
    patch(
        cluster,
        OFFICE,
        json!({"spec": {"proxy": {"kubeSpec": two}}}),
    );
    assert!(
        wait_for(cluster, BILLING, "Ready", "Invalid").contains("kubeSpec.deployment.replicaCount")
    );
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn mappings_are_served_without_the_tailnet_kinds_or_rights() {
    let (cluster, lab) = (&start(), Lab::new(Mode::Auto));
    cluster.kubectl("delete crd tailnets.smartnat.aureacentral.com");
    cluster.kubectl("delete clusterrolebinding smartnat-tailnet");
    let (_servers, agent) = (lab.serve(Gateway::POD), start_agent(&lab, cluster));
    wait_for_log(&agent, "the tailnet kinds are off");
    cluster.apply(&Gateway::web(&[0]).yaml());
    wait_for_reason(cluster, "web", "Programmed");
    assert_eq!(
        lab.ask(Protocol::Tcp, V4.allowed, Gateway::at(V4)).unwrap(),
        "a"
    );

    cluster.install_crds();
    cluster.apply(crate::cluster::RBAC);
    let headscale = Headscale::start(cluster, Dialect::Rpc);
    add_office(cluster, &headscale);
    wait_for(cluster, OFFICE, "Ready", "Connected");
}

#[test]
fn validate_checks_both_kinds() {
    let validate = |yaml: &str| smartnat().args(["validate", "-"]).input(yaml).outcome();
    assert!(
        validate(&format!("{TAILNET}---\n{EGRESS}"))
            .status
            .success()
    );
    for (yaml, fault) in [
        (TAILNET.replace("https://", ""), "spec.server"),
        (
            TAILNET.replace("tagOwners: [\"group:admins\"]", ""),
            "spec.policy.tagOwners",
        ),
        (
            TAILNET.replace("office-hosts", "office-policy"),
            "holds the policy",
        ),
        (
            EGRESS.replace("10.200.0.5", "10.200.0.256"),
            "spec.targets[0].address",
        ),
        (
            EGRESS.replace("10.200.0.5", "127.0.0.1"),
            "a loopback address",
        ),
        (EGRESS.replace("syslog", "postgres"), "an earlier entry"),
        (EGRESS.replace("[billing]", "[]"), "spec.consumerNamespaces"),
    ] {
        let output = validate(&yaml);
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(
            !output.status.success() && printed.contains(fault),
            "{fault}: {printed}"
        );
    }
}
