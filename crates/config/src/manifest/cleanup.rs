//! The objects that clean the NAT nodes once the agents are gone.
//!
//! A Job cannot ask for one pod on each node. So its one pod runs `cleanup-nodes`, which
//! makes a pod from the PodTemplate for each node that is labelled at that moment.

use serde_json::{Value, json};
use smartnat_api::{GROUP, registry};

pub const NAME: &str = "smartnat-cleanup";
const RBAC: &str = "rbac.authorization.k8s.io";

/// The pods are derived from the agent's and the controller's, after the user's changes.
pub fn objects(agent: &Value, controller: &Value, namespace: &str, nodes: &[String]) -> Vec<Value> {
    let labels = json!({
        "app.kubernetes.io/name": "smartnat",
        "app.kubernetes.io/component": "cleanup",
    });
    let global = json!({"name": NAME, "labels": labels});
    let local = json!({"name": NAME, "namespace": namespace, "labels": labels});

    let mut on_node = pod_like(agent, &["hostNetwork", "nodeSelector"], json!(["cleanup"]));
    unmount_api_objects(&mut on_node);
    let capabilities = on_node.pointer_mut("/containers/0/securityContext/capabilities/add");
    if let Some(capabilities) = capabilities.and_then(Value::as_array_mut) {
        capabilities.retain(|it| it != "NET_BIND_SERVICE");
    }
    on_node["automountServiceAccountToken"] = false.into();
    on_node["tolerations"] = json!([{"operator": "Exists"}]);
    let mut args = vec!["cleanup-nodes".to_owned()];
    args.extend(nodes.iter().map(|node| format!("--node={node}")));
    let mut sweeper = pod_like(controller, &["nodeSelector", "tolerations"], args.into());
    sweeper["serviceAccountName"] = NAME.into();

    let rule =
        |resource, verbs| json!({"apiGroups": [""], "resources": [resource], "verbs": verbs});
    let role = |kind, metadata, rules| {
        json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": kind,
            "metadata": metadata,
            "rules": rules,
        })
    };
    let binding = |kind, metadata| {
        json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": NAME},
            "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": namespace}],
        })
    };
    let in_namespace = vec![
        rule("podtemplates", json!(["get"])),
        rule("pods", json!(["list", "create", "delete"])),
        json!({
            "apiGroups": ["coordination.k8s.io"],
            "resources": ["leases"],
            "verbs": ["get", "list", "delete"],
        }),
    ];
    let mut kinds: Vec<_> = registry::custom().map(|it| &it.resource.plural).collect();
    kinds.sort_unstable();
    let statuses: Vec<_> = kinds.iter().map(|it| format!("{it}/status")).collect();
    let in_cluster = vec![
        rule("nodes", json!(["list"])),
        rule("services", json!(["list"])),
        rule("services/status", json!(["patch"])),
        json!({"apiGroups": ["networking.k8s.io"], "resources": ["ingresses"], "verbs": ["list"]}),
        json!({"apiGroups": ["networking.k8s.io"], "resources": ["ingresses/status"], "verbs": ["patch"]}),
        json!({"apiGroups": [GROUP], "resources": kinds, "verbs": ["list"]}),
        json!({"apiGroups": [GROUP], "resources": statuses, "verbs": ["patch"]}),
    ];
    vec![
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": local}),
        role("ClusterRole", &global, in_cluster),
        binding("ClusterRole", &global),
        role("Role", &local, in_namespace),
        binding("Role", &local),
        json!({
            "apiVersion": "v1",
            "kind": "PodTemplate",
            "metadata": local,
            "template": {"metadata": {"labels": labels}, "spec": on_node},
        }),
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": local,
            "spec": {"backoffLimit": 0, "template": {"metadata": {"labels": labels}, "spec": sweeper}},
        }),
    ]
}

fn pod_like(workload: &Value, fields: &[&str], args: Value) -> Value {
    let model = &workload["spec"]["template"]["spec"];
    let mut containers = model["containers"].as_array().into_iter().flatten();
    let main = containers.find(|it| it["name"] == "smartnat");
    let mut container = pick(
        main.unwrap_or(&Value::Null),
        &[
            "name",
            "image",
            "imagePullPolicy",
            "env",
            "securityContext",
            "volumeMounts",
        ],
    );
    container["args"] = args;
    container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    let mut pod = pick(
        model,
        &[fields, &["imagePullSecrets", "securityContext", "volumes"]].concat(),
    );
    pod["enableServiceLinks"] = false.into();
    pod["restartPolicy"] = "Never".into();
    pod["containers"] = json!([container]);
    pod
}

/// Secrets and ConfigMaps may be gone by then, and a pod would wait for them. Cleaning needs none.
fn unmount_api_objects(pod: &mut Value) {
    let Some(volumes) = pod.get_mut("volumes").and_then(Value::as_array_mut) else {
        return;
    };
    let sources = ["secret", "configMap", "projected"];
    volumes.retain(|volume| sources.iter().all(|it| volume[it].is_null()));
    let kept: Vec<_> = volumes.iter().map(|it| it["name"].clone()).collect();
    let mounts = pod.pointer_mut("/containers/0/volumeMounts");
    if let Some(mounts) = mounts.and_then(Value::as_array_mut) {
        mounts.retain(|mount| kept.contains(&mount["name"]));
    }
}

fn pick(object: &Value, fields: &[&str]) -> Value {
    let present = fields.iter().filter(|&&name| !object[name].is_null());
    present.map(|&name| (name, object[name].clone())).collect()
}
