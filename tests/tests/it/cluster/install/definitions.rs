//! A CRD that is older than the agent, and its replacement by the chart's.

use serde_json::json;
use smartnat_tests::{Agent, Cluster, Lab, Mode, Run, eventually};

use super::CHART;
use crate::cluster::{wait_for_log, wait_for_reason};

/// With the fields of the Go SmartNat's, and no others.
fn old_definition() -> String {
    let object = |properties| json!({"type": "object", "properties": properties});
    let list = |items| json!({"type": "array", "items": items});
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
    let spec = object(json!({
        "addresses": list(text.clone()),
        "allowedSources": list(text.clone()),
        "mode": text,
        "serviceName": text,
        "ports": list(object(json!({"port": number, "servicePort": number, "protocol": text}))),
    }));
    let status = object(json!({"invalid": text, "serviceVIP": text}));
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "mappings.smartnat.aureacentral.com"},
        "spec": {
            "group": "smartnat.aureacentral.com",
            "scope": "Namespaced",
            "names": {"kind": "Mapping", "plural": "mappings"},
            "versions": [{
                "name": "v1alpha1",
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": object(json!({"spec": spec, "status": status}))},
            }],
        },
    });
    definition.to_string()
}

#[track_caller]
fn wait_for_refusal(agent: &Agent, text: &str) {
    let remedy = "smartnat crds | kubectl apply -f -";
    eventually(&format!("/readyz says {text}"), || {
        match agent.get("/readyz") {
            Ok((503, body)) if body.contains(text) && body.contains(remedy) => Ok(()),
            other => Err(other),
        }
    });
    wait_for_log(agent, text);
    assert_eq!(agent.get("/healthz").unwrap().0, 200);
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn an_older_crd_fails_readiness_until_the_chart_replaces_it() {
    let (lab, cluster) = (Lab::new(Mode::Auto), Cluster::start());
    let agent = lab.agent().cluster(&cluster).flag("--node-name", "nat-1");
    let mut agent = agent.flag("--max-flows", "1024");
    agent.spawn();
    wait_for_refusal(&agent, "is not installed");

    cluster.apply(&old_definition());
    let mapping = include_str!("../go_mapping.yaml");
    eventually("the old CRD is served", || cluster.try_apply(mapping));
    wait_for_refusal(&agent, "mappings.smartnat.aureacentral.com is older");

    let mut helm = cluster.helm();
    helm.args([
        "install",
        "smartnat",
        CHART,
        "-n",
        "edge",
        "--create-namespace",
    ]);
    helm.args(["--take-ownership", "--force-conflicts"]).run();
    agent.wait_ready();
    wait_for_reason(&cluster, "mapping-sample", "ServiceNotFound");

    let may = |request: &str| {
        let account = "system:serviceaccount:edge:smartnat-agent";
        let question = format!("auth can-i {request} -n edge --as {account}");
        cluster.try_kubectl(&question).is_ok()
    };
    assert!(may("list mappings"));
    for request in [
        "get secrets",
        "list secrets",
        "watch secrets",
        "create pods",
    ] {
        assert!(!may(request), "{request}");
    }
}
