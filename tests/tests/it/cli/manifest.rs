//! `smartnat manifest`. The cluster suite compares it with the chart, and installs it.

use serde_json::{Value, json};
use smartnat_tests::{Run, smartnat};

use super::EXAMPLES;

#[test]
fn the_example_changes_the_objects_that_it_names() {
    let file = format!("{EXAMPLES}/install/kube-spec.yaml");
    let printed = smartnat()
        .args(["manifest", "-n", "edge", "-f", &file])
        .run();
    let objects: Vec<Value> = serde_saphyr::from_multiple(&printed).unwrap();
    let find = |kind| objects.iter().find(|it| it["kind"] == kind).unwrap();
    let (agent, controller) = (find("DaemonSet"), find("Deployment"));
    assert_eq!(agent["metadata"]["name"], "smartnat-agent");
    assert_eq!(agent["metadata"]["namespace"], "edge");
    assert_eq!(controller["metadata"]["name"], "smartnat-controller");
    assert_eq!(controller["spec"]["replicas"], 2);

    let pod = &agent["spec"]["template"]["spec"];
    assert_eq!(pod["priorityClassName"], "system-node-critical");
    let container = &pod["containers"][0];
    assert_eq!(container["args"][3], "--mode=tc");
    assert_eq!(container["env"][5]["name"], "SMARTNAT_MAX_FLOWS");
    assert_eq!(container["resources"]["requests"]["memory"], "1Gi");
    let image = concat!("registry.example.com/smartnat:", env!("CARGO_PKG_VERSION"));
    assert_eq!(container["image"], image);
}

#[test]
fn a_mistake_is_named_and_nothing_is_printed() {
    let agent = |it| json!({"spec": {"components": {"agent": {"kubeSpec": it}}}}).to_string();
    let path = "spec.template.spec.containers.[name:smartnut].image";
    let overlay = json!({"kind": "DaemonSet", "patches": [{"path": path, "value": "x"}]});
    let surge = json!({"strategy": {"rollingUpdate": {"maxSurge": 1}}});
    for (file, expected) in [
        (agent(json!({"overlays": [overlay]})), path),
        (
            agent(json!({"deployment": {"replicaCount": 2}})),
            "spec.components.agent.kubeSpec.deployment.replicaCount",
        ),
        (agent(json!({"deployment": surge})), "maxSurge"),
        (
            "spec: {components: {agnet: {}}}".into(),
            "did you mean agent",
        ),
        ("metadata: {namespace: A_B}".into(), "metadata.namespace"),
        (
            "spec: {failover: {peerPort: 0}}".into(),
            "failover.peerPort",
        ),
        (
            "spec: {failover: {takeoverAfter: soon}}".into(),
            "failover.takeoverAfter",
        ),
        (
            "spec: {failover: {bgpSecrets: [../a]}}".into(),
            "failover.bgpSecrets[0]",
        ),
        ("spec: [".into(), "not valid YAML"),
        ("spec: {}\n---\nspec: {}".into(), "several documents"),
    ] {
        let output = smartnat()
            .args(["manifest", "-f", "-"])
            .input(&file)
            .outcome();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(error.contains(expected), "{file}: {error}");
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    }
}
