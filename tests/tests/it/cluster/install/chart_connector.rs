//! The chart's connector mode, and `smartnat manifest --connector`.

use serde_json::{Value, json};
use smartnat_tests::{Cluster, Run, eventually, smartnat, to_yaml};

use super::chart::{Objects, assert_equal, objects, template};

const DEPLOYMENT: &str = "Deployment/smartnat-connector";
const ACCOUNT: &str = "--as=system:serviceaccount:edge:smartnat-connector";

fn pod(objects: &Objects) -> &Value {
    &objects[DEPLOYMENT]["spec"]["template"]["spec"]
}

#[test]
#[ignore = "needs Helm; run cargo xtask test"]
fn the_chart_and_the_manifest_are_the_same_connector() {
    let credentials = json!({"existingSecret": "smartnat-api-key"});
    let on = json!({"connector": {"enabled": true}});
    assert_equal(&json!({"credentials": credentials}), &json!({"spec": on}));

    for class in [
        json!({"name": "public", "default": true}),
        json!({"create": false}),
    ] {
        let mut values = json!({
            "connector": {"replicas": 3},
            "credentials": {"existingSecret": "ours"},
            "watchNamespace": "shop",
            "edge": {
                "acme": {"directory": "https://ca.example/dir", "email": "a@b.example", "caSecret": "ca"},
                "dnsResolver": "192.0.2.53",
                "accessLog": false,
                "drainSeconds": 600,
            },
            "ingressClass": class,
            "allowExternalUpstreams": true,
            "requireDomain": true,
            "imagePullSecrets": [{"name": "pull"}],
        });
        let settings = json!({
            "tolerations": [{"key": "edge", "operator": "Exists"}],
            "resources": {"limits": {"memory": "2Gi"}},
        });
        let mut spec = values.clone();
        for (name, value) in settings.as_object().unwrap() {
            values["connector"][name] = value.clone();
        }
        spec["components"]["connector"]["kubeSpec"]["deployment"] = settings;
        assert_equal(&values, &json!({"spec": spec}));
    }
}

#[test]
#[ignore = "needs Helm; run cargo xtask test"]
fn an_injected_key_needs_no_secret() {
    let env = json!([{"name": "SMARTNAT_API_KEY", "value": "vault:secret/data/nat#key"}]);
    let (on, annotations) = (json!({"enabled": true}), json!({"vault/role": "nat"}));
    let values = json!({"connector": on, "extraEnv": env, "podAnnotations": annotations});
    let changes = json!({"deployment": {"env": env, "podAnnotations": annotations}});
    let spec = json!({"connector": on, "components": {"connector": {"kubeSpec": changes}}});
    assert_equal(&values, &json!({"spec": spec}));
    let pod = pod(&objects(&template(&values).run())).to_string();
    assert!(
        !pod.contains("API_KEY_FILE") && !pod.contains("secretName"),
        "{pod}"
    );
}

#[test]
#[ignore = "needs Helm; run cargo xtask test"]
fn a_key_is_only_in_its_secret_and_nothing_of_a_gateway_is_installed() {
    let on = json!({"enabled": true});
    let values = json!({"credentials": {"apiKey": "hunter2\n"}, "serviceMonitor": on});
    let mut chart = objects(&template(&values).run());
    let secret = chart.remove("Secret/smartnat-api-key").unwrap();
    assert_eq!(secret["data"], json!({"api-key": "aHVudGVyMg=="}));
    let rest = json!(chart).to_string();
    assert!(!rest.contains("hunter2") && !rest.contains("aHVudGVyMg"));
    let flagged = smartnat().args(["manifest", "--connector"]).run();
    assert_eq!(pod(&chart), pod(&objects(&flagged)));

    let monitor = chart.remove("ServiceMonitor/smartnat").unwrap();
    let (monitor, service) = (&monitor["spec"], &chart["Service/smartnat-connector"]);
    assert_eq!(
        monitor["endpoints"][0]["port"],
        service["spec"]["ports"][0]["name"]
    );
    for (label, value) in monitor["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(&service["metadata"]["labels"][label], value);
    }
    chart.retain(|name, _| {
        !name.contains("/smartnat-connector") && !name.starts_with("CustomResourceDefinition/")
    });
    assert_eq!(Vec::from_iter(chart.keys()), ["IngressClass/smartnat"]);
}

#[test]
#[ignore = "needs Helm; run cargo xtask test"]
fn the_chart_wants_one_key_and_one_mode() {
    let (on, key) = (json!({"enabled": true}), json!({"apiKey": "hunter2"}));
    let env = json!([{"name": "SMARTNAT_API_KEY", "value": "hunter2"}]);
    let both = json!({"apiKey": "hunter2", "existingSecret": "ours"});
    for (values, expected) in [
        (json!({"connector": on}), "has no API key"),
        (json!({"credentials": both}), "keep one"),
        (json!({"credentials": key, "extraEnv": env}), "keep one"),
        (
            json!({"credentials": key, "edge": on}),
            "edge.enabled is for a gateway",
        ),
        (json!({"extraEnv": env}), "set connector.enabled"),
        (json!({"watchNamespace": "shop"}), "set connector.enabled"),
    ] {
        let error = String::from_utf8(template(&values).outcome().stderr).unwrap();
        assert!(
            error.contains(expected) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn the_manifest_takes_no_key_and_one_mode() {
    let env = json!({"deployment": {"env": [{"name": "SMARTNAT_API_KEY", "value": "hunter2"}]}});
    let injected = json!({"components": {"connector": {"kubeSpec": env}}});
    for (flags, spec, expected) in [
        (
            "--connector",
            json!({"credentials": {"apiKey": "hunter2"}}),
            "in a Secret",
        ),
        ("--existing-secret ours", injected, "keep one"),
        (
            "--connector",
            json!({"connector": {"replicas": -1}}),
            "connector.replicas",
        ),
        ("--connector --edge", json!({}), "only on a gateway"),
        ("--connector --cleanup", json!({}), "nothing to clean up"),
        ("--watch-namespace shop", json!({}), "give --connector"),
    ] {
        let mut command = smartnat();
        command.args(["manifest", "-f", "-"]).args(flags.split(' '));
        let output = command.input(&json!({"spec": spec}).to_string()).outcome();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(
            error.contains(expected) && !error.contains("hunter2"),
            "{flags}: {error}"
        );
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    }
}

#[test]
#[ignore = "needs root, Kubernetes and Helm; run cargo xtask test"]
fn its_pod_is_restricted_and_its_rights_follow_the_watched_namespace() {
    let cluster = Cluster::start();
    for namespace in ["edge", "shop"] {
        cluster.kubectl(&format!("create namespace {namespace}"));
    }
    cluster.kubectl("label namespace edge pod-security.kubernetes.io/enforce=restricted");
    let helm = |values: &Value| {
        let mut helm = cluster.helm();
        helm.args([
            "upgrade",
            "--install",
            "smartnat",
            super::CHART,
            "-n",
            "edge",
            "-f",
            "-",
        ]);
        helm.input(&values.to_string());
        helm
    };
    let expect_rights = |rights: &[(&str, bool)]| {
        for (right, expected) in rights {
            eventually(&format!("may {right}: {expected}"), || {
                let answer = cluster.try_kubectl(&format!("auth can-i {right} {ACCOUNT}"));
                (answer.is_ok() == *expected)
                    .then_some(())
                    .ok_or(format!("{answer:?}"))
            });
        }
    };
    let mut values = json!({"credentials": {"apiKey": "hunter2"}});
    helm(&values).run();
    let spec =
        cluster.get("deployment smartnat-connector -n edge")["spec"]["template"]["spec"].take();
    let metadata = json!({"name": "connector", "namespace": "edge"});
    cluster.apply(&to_yaml(&[
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
    ]));
    expect_rights(&[
        ("list secrets -A", true),
        ("create domainreservations -A", true),
        ("create secrets -n shop", false),
    ]);

    values["watchNamespace"] = "shop".into();
    helm(&values).run();
    expect_rights(&[
        ("watch tunnels -n shop", true),
        ("patch ingresses --subresource=status -n shop", true),
        ("list secrets -n edge", true),
        ("update leases -n edge", true),
        ("watch ingressclasses -A", true),
        ("get namespaces/kube-system -A", true),
        ("get namespaces/shop -A", false),
        ("get secrets -n default", false),
        ("list domainreservations -A", false),
    ]);
    let create = |name: &str| {
        cluster.try_kubectl(&format!(
            "-n edge create secret generic {name} --dry-run=server {ACCOUNT}"
        ))
    };
    let refusal = eventually("the policy holds", || {
        create("other").err().ok_or("it may write any Secret")
    });
    assert!(refusal.contains("named smartnat-acme-*"), "{refusal}");
    create("smartnat-acme-site").unwrap();

    helm(&json!({"cleanup": {"enabled": false}})).run();
    let error = String::from_utf8(helm(&values).outcome().stderr).unwrap();
    assert!(error.contains("uninstall the gateway first"), "{error}");
}
