//! What the chart renders. These tests need Helm, and no server.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use smartnat_tests::{Run, smartnat};

use super::CHART;

/// By kind and name.
pub type Objects = BTreeMap<String, Value>;

pub fn template(values: &Value) -> Command {
    let mut helm = Command::new("helm");
    helm.env("KUBECONFIG", "/dev/null");
    helm.args(["template", "any", CHART, "-n", "edge", "-f", "-"]);
    helm.args(["--kube-version", "1.34.0"])
        .input(&values.to_string());
    helm
}

pub fn objects(yaml: &str) -> Objects {
    let documents: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap();
    let named = documents.into_iter().filter(|it| !it.is_null()).map(|it| {
        let name = [&it["kind"], &it["metadata"]["name"]].map(|it| it.as_str().unwrap());
        (name.join("/"), it)
    });
    named.collect()
}

#[track_caller]
pub fn assert_equal(values: &Value, file: &Value) {
    let mut chart = objects(&template(values).run());
    for (name, object) in &mut chart {
        if name.ends_with("/smartnat-cleanup") {
            let hook = object["metadata"]
                .as_object_mut()
                .unwrap()
                .remove("annotations");
            assert_eq!(hook.unwrap()["helm.sh/hook"], "post-delete", "{name}");
        }
    }
    let mut manifest = Objects::new();
    let is_gateway = !chart.contains_key("Deployment/smartnat-connector");
    for flags in [&[][..]]
        .into_iter()
        .chain(is_gateway.then_some(&["--cleanup"][..]))
    {
        let mut command = smartnat();
        command
            .args(["manifest", "-n", "edge", "-f", "-"])
            .args(flags);
        manifest.extend(objects(&command.input(&file.to_string()).run()));
    }
    // Helm keeps its release in the namespace, so a chart cannot make that.
    manifest.remove("Namespace/edge").unwrap();
    let names = |objects: &Objects| objects.keys().cloned().collect::<Vec<_>>();
    assert_eq!(names(&chart), names(&manifest), "run `cargo xtask crds`?");
    for (name, object) in &chart {
        assert_eq!(object, &manifest[name], "{name}");
    }
}

#[test]
#[ignore = "needs Helm; run cargo xtask test"]
fn the_chart_and_the_manifest_are_the_same_install() {
    assert_equal(&json!({}), &json!({}));

    let term = json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"a": "b"}}});
    let common = json!({
        "podAnnotations": {"a/b": "true"},
        "env": [{"name": "SMARTNAT_LOG", "value": "debug"}, {"name": "POD_IP", "value": "::"}],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
        "tolerations": [{"key": "edge", "operator": "Exists"}],
        "resources": {"requests": {"memory": "1Gi"}, "limits": {"memory": "2Gi"}},
    });
    let (mut agent, mut controller) = (common.clone(), common);
    agent["strategy"] = json!({"type": "OnDelete"});
    controller["strategy"] = json!({"type": "Recreate"});
    controller["replicaCount"] = 3.into();
    let service = json!({"type": "NodePort", "annotations": {"c": "d"}});
    let secrets = json!([{"name": "pull"}]);
    let mut values = json!({
        "image": {"repository": "registry.example.com:5000/nat", "tag": "2"},
        "imagePullSecrets": secrets,
    });
    let mut spec = json!({"image": "registry.example.com:5000/nat:2", "imagePullSecrets": secrets});
    for (name, settings) in [("agent", agent), ("controller", controller)] {
        spec["components"][name]["kubeSpec"] = json!({"deployment": settings, "service": service});
        values[name] = settings;
        values[name]["service"] = service.clone();
    }
    assert_equal(&values, &json!({"spec": spec}));
}

#[test]
#[ignore = "needs Helm; run cargo xtask test"]
fn the_default_load_balancer_is_one_switch_for_the_agent_and_the_controller() {
    let values = json!({"defaultLoadBalancer": true});
    assert_equal(&values, &json!({"spec": values}));
    let flagged = smartnat()
        .args(["manifest", "--default-load-balancer"])
        .run();
    let plain = template(&json!({})).run();
    for (yaml, expected) in [
        (template(&values).run(), true),
        (flagged, true),
        (plain, false),
    ] {
        for name in ["DaemonSet/smartnat-agent", "Deployment/smartnat-controller"] {
            let workload = objects(&yaml)[name].to_string();
            assert_eq!(
                workload.contains("SMARTNAT_DEFAULT_LOAD_BALANCER"),
                expected
            );
        }
    }
}

#[test]
#[ignore = "needs Helm; run cargo xtask test"]
fn the_return_path_is_one_switch_and_its_agent_gets_no_account() {
    let all = json!({"enabled": true, "existingSecret": "ours", "port": 7001, "tunnel": "always"});
    for settings in [json!({"enabled": true}), all] {
        let values = json!({"returnPath": settings, "defaultLoadBalancer": true});
        assert_equal(&values, &json!({"spec": values}));
    }
    let on = json!({"enabled": true});
    let spec = json!({"returnPath": on, "mountBpffs": true});
    let values = json!({"returnPath": on, "agent": {"mountBpffs": true}});
    assert_equal(&values, &json!({"spec": spec}));

    let flagged = objects(&smartnat().args(["manifest", "--return-path"]).run());
    let pod = &flagged["DaemonSet/smartnat-return"]["spec"]["template"]["spec"];
    assert_eq!(pod["automountServiceAccountToken"], false);
    assert!(!pod.to_string().contains("peer-key"), "{pod}");
    assert!(!template(&json!({})).run().contains("smartnat-return"));
}

#[test]
#[ignore = "needs Helm; run cargo xtask test"]
fn the_edge_is_one_switch_follows_the_agent_and_changes_secrets_only_for_acme() {
    let on = json!({"edge": {"enabled": true}, "returnPath": {"enabled": true}});
    assert_equal(&on, &json!({"spec": on}));
    let flagged = objects(&smartnat().args(["manifest", "--edge"]).run());
    assert!(flagged.contains_key("IngressClass/smartnat"));
    let verbs = &flagged["Role/smartnat-edge"]["rules"][0]["verbs"];
    assert_eq!(*verbs, json!(["create"]));
    assert!(flagged.contains_key("ValidatingAdmissionPolicyBinding/smartnat-edge"));
    assert!(!template(&json!({})).run().contains("smartnat-edge"));

    for class in [
        json!({"name": "public", "default": true}),
        json!({"create": false}),
    ] {
        let mut values = json!({
            "edge": {
                "enabled": true,
                "acme": {"directory": "https://ca.example/dir", "email": "a@b.example", "caSecret": "ca"},
                "dnsResolver": "192.0.2.53,[2001:db8::53]:5353",
                "dnsPolicy": "ClusterFirstWithHostNet",
                "accessLog": false,
                "drainSeconds": 600,
                "port": 7002,
                "extraArgs": ["--idle-timeout=5m"],
            },
            "ingressClass": class,
            "allowExternalUpstreams": true,
            "requireDomain": true,
            "imagePullSecrets": [{"name": "pull"}],
        });
        let mut spec = values.clone();
        for (name, field, value) in [
            (
                "agent",
                "tolerations",
                json!([{"key": "edge", "operator": "Exists"}]),
            ),
            (
                "edge",
                "env",
                json!([{"name": "SMARTNAT_LOG", "value": "debug"}]),
            ),
        ] {
            spec["components"][name]["kubeSpec"]["deployment"][field] = value.clone();
            values[name][field] = value;
        }
        assert_equal(&values, &json!({"spec": spec}));
    }
    let lone = json!({"edge": {"enabled": true, "acme": {"email": "a@b.example"}}});
    let error = String::from_utf8(template(&lone).outcome().stderr).unwrap();
    assert!(error.contains("edge.acme has no directory"), "{error}");
}

#[test]
#[ignore = "needs Helm; run cargo xtask test"]
fn only_the_mount_of_bpffs_is_privileged_and_both_host_pods_have_an_selinux_type() {
    let values = json!({"agent": {"mountBpffs": true}});
    assert_equal(&values, &json!({"spec": {"mountBpffs": true}}));
    let count = |values: &Value, text| template(values).run().matches(text).count();
    assert_eq!(count(&values, "privileged: true"), 1);
    assert_eq!(count(&json!({}), "privileged: true"), 0);
    assert_eq!(count(&json!({}), "spc_t"), 2);
    let none = json!({"agent": {"seLinuxOptions": null}});
    assert_eq!(count(&none, "seLinuxOptions"), 0);
}

/// `--reuse-values` keeps an older chart's `agent.capabilities`.
#[test]
#[ignore = "needs Helm; run cargo xtask test"]
fn only_the_agent_binds_low_ports_whatever_its_other_capabilities() {
    let agent = json!({"capabilities": ["SYS_ADMIN"]});
    let values =
        json!({"agent": agent, "returnPath": {"enabled": true}, "edge": {"enabled": true}});
    let mut chart = objects(&template(&values).run());
    chart.retain(|_, it| it.to_string().contains("NET_BIND_SERVICE"));
    assert_eq!(Vec::from_iter(chart.keys()), ["DaemonSet/smartnat-agent"]);
}

#[test]
#[ignore = "needs Helm; run cargo xtask test"]
fn failover_has_the_same_settings_in_both_and_only_the_agent_mounts_secrets() {
    let failover = json!({
        "peerPort": 7000,
        "existingSecret": "ours",
        "heartbeatInterval": "250ms",
        "takeoverAfter": "5m",
        "addressHook": "http://127.0.0.1:9000/move",
        "bgpSecrets": ["tor-1", "tor.2", "tor-1"],
    });
    let sidecar = json!({"name": "hook", "image": "registry.example.com/hook:1"});
    let volume = json!({"name": "hook", "configMap": {"name": "hook"}});
    let mount = json!({"name": "hook", "mountPath": "/hook"});
    let patches = [
        ("containers", &sidecar),
        ("volumes", &volume),
        ("containers.[name:smartnat].volumeMounts", &mount),
    ]
    .map(
        |(list, value)| json!({"path": format!("spec.template.spec.{list}.[-1]"), "value": value}),
    );
    let overlays = json!({"overlays": [{"kind": "DaemonSet", "patches": patches}]});
    let spec = json!({"failover": failover, "components": {"agent": {"kubeSpec": overlays}}});
    let agent = json!({"sidecars": [sidecar], "volumes": [volume], "volumeMounts": [mount]});
    let values = json!({"failover": failover, "agent": agent});
    assert_equal(&values, &json!({"spec": spec}));

    let chart = objects(&template(&values).run());
    let text = |name: &str| chart[name].to_string();
    for expected in ["]:7000", "250ms", "5m", "9000/move", "tor.2/password"] {
        assert!(text("DaemonSet/smartnat-agent").contains(expected));
    }
    assert!(!text("PodTemplate/smartnat-cleanup").contains("secret"));
}

/// Argo CD renders the chart at each sync, and `--reuse-values` leaves out a newer chart's values.
#[test]
#[ignore = "needs Helm; run cargo xtask test"]
fn without_a_cluster_no_key_is_made_and_the_values_of_failover_may_be_absent() {
    let chart = objects(&template(&json!({})).run());
    assert!(chart.keys().all(|name| !name.starts_with("Secret/")));
    let agent = json!({"sidecars": null, "volumes": null, "volumeMounts": null});
    let mut older = json!({"failover": null, "edge": null, "ingressClass": null, "agent": agent});
    for name in [
        "connector",
        "credentials",
        "watchNamespace",
        "extraEnv",
        "podAnnotations",
    ] {
        older[name] = Value::Null;
    }
    assert_eq!(objects(&template(&older).run()), chart);
}

/// Argo CD creates PostDelete hooks after it has deleted all else, and only namespaced ones work.
#[test]
#[ignore = "needs Helm; run cargo xtask test"]
fn under_argocd_each_part_of_the_cleanup_is_a_namespaced_hook_or_is_kept() {
    let chart = template(&json!({"cleanup": {"argocd": true}})).run();
    let manifest = smartnat()
        .args(["manifest", "-n", "edge", "--argocd"])
        .run();
    for (yaml, hook, kept) in [
        (chart, ["helm.sh/hook", "post-delete"], 2),
        (manifest, ["argocd.argoproj.io/hook", "PostDelete"], 3),
    ] {
        let mut parts = objects(&yaml);
        parts.retain(|name, _| name.ends_with("/smartnat-cleanup") || name == "Namespace/edge");
        assert_eq!(parts.len(), 5 + kept);
        for (name, object) in parts {
            let annotations = &object["metadata"]["annotations"];
            let is_hook = annotations[hook[0]] == hook[1];
            let is_kept = annotations["argocd.argoproj.io/sync-options"] == "Delete=false";
            let is_namespaced = object["metadata"]["namespace"] == "edge";
            assert_eq!(
                (is_hook, is_kept),
                (is_namespaced, !is_namespaced),
                "{name}"
            );
        }
    }
}

#[test]
#[ignore = "needs Helm; run cargo xtask test"]
fn the_schema_refuses_what_would_not_work() {
    let surge = json!({"strategy": {"rollingUpdate": {"maxSurge": 1}}});
    for (values, expected) in [
        (json!({"agent": {"nodeSelecter": {}}}), "nodeSelecter"),
        (json!({"agent": surge}), "maxSurge"),
        (
            json!({"controller": {"replicaCount": "two"}}),
            "replicaCount",
        ),
        (
            json!({"failover": {"takeoverAfter": "120"}}),
            "takeoverAfter",
        ),
        (json!({"env": [{"name": "A", "value": 1}]}), "value"),
    ] {
        let error = String::from_utf8(template(&values).outcome().stderr).unwrap();
        assert!(
            error.contains("schema") && error.contains(expected),
            "{error}"
        );
    }
}

#[test]
#[ignore = "needs Helm; run cargo xtask test"]
fn monitoring_is_optional_and_carries_the_files_unchanged() {
    let on = json!({"enabled": true, "labels": {"release": "metrics"}});
    let values = json!({"serviceMonitor": on, "alerts": on, "dashboard": on});
    let chart = objects(&template(&values).run());
    assert_eq!(chart.len(), objects(&template(&json!({})).run()).len() + 3);
    let file = |name| fs::read_to_string(format!("{CHART}/files/{name}")).unwrap();

    let rules = &chart["PrometheusRule/smartnat"];
    let alerts: Value = serde_saphyr::from_str(&file("alerts.yaml")).unwrap();
    assert_eq!(rules["spec"], json!({"groups": alerts["groups"]}));
    assert_eq!(rules["metadata"]["labels"]["release"], "metrics");
    let dashboard = &chart["ConfigMap/smartnat-dashboard"];
    assert_eq!(dashboard["data"]["smartnat.json"], file("dashboard.json"));
    assert_eq!(dashboard["metadata"]["labels"]["grafana_dashboard"], "1");

    let monitor = &chart["ServiceMonitor/smartnat"]["spec"];
    for service in ["Service/smartnat-agent", "Service/smartnat-controller"] {
        let service = &chart[service];
        assert_eq!(
            monitor["endpoints"][0]["port"],
            service["spec"]["ports"][0]["name"]
        );
        for (label, value) in monitor["selector"]["matchLabels"].as_object().unwrap() {
            assert_eq!(&service["metadata"]["labels"][label], value);
        }
    }
}
