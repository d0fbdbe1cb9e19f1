//! The Deployment around a pod, and the Tailnet's kubeSpec.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy};
use k8s_openapi::api::core::v1::{PodSpec, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use serde_json::{Value, json};
use smartnat_config::kube_spec;

use super::reason::Reason;
use super::store::named;
use super::verdict::Verdict;

/// A hash of tailscaled's configuration and tag, so that a change of either replaces the pod.
const IDENTITY: &str = "smartnat.aureacentral.com/identity";

pub type Labels = BTreeMap<String, String>;

pub fn metadata(name: &str, labels: Labels) -> ObjectMeta {
    ObjectMeta {
        labels: Some(labels),
        ..named(name)
    }
}

pub fn new(
    name: &str,
    (component, selector): (&str, Labels),
    identity: String,
    pod: PodSpec,
) -> Deployment {
    let mut labels = selector.clone();
    labels.insert("app.kubernetes.io/name".into(), "smartnat".into());
    labels.insert("app.kubernetes.io/component".into(), component.into());
    Deployment {
        metadata: metadata(name, labels.clone()),
        spec: Some(DeploymentSpec {
            replicas: Some(1),
            strategy: Some(DeploymentStrategy {
                type_: Some("Recreate".into()),
                rolling_update: None,
            }),
            selector: LabelSelector {
                match_labels: Some(selector),
                match_expressions: None,
            },
            template: PodTemplateSpec {
                metadata: Some(ObjectMeta {
                    labels: Some(labels),
                    annotations: Some([(IDENTITY.into(), identity)].into()),
                    ..ObjectMeta::default()
                }),
                spec: Some(pod),
            },
            ..DeploymentSpec::default()
        }),
        status: None,
    }
}

/// One kubeSpec serves all of a Tailnet's pods. `service` is for every Service of an egress, and an
/// overlay that names an object is for the pod that has it. `egress` holds an egress's NetworkPolicy
/// and Services. Other pods take only what concerns a Deployment.
pub fn customise(
    kube_spec: &Value,
    deployment: &mut Value,
    egress: Option<(&mut Value, &mut Vec<Value>)>,
) -> Result<(), Verdict> {
    let mut objects = vec![deployment];
    if let Some((network_policy, services)) = egress {
        objects.push(network_policy);
        objects.extend(services);
    }
    apply(kube_spec.clone(), &mut objects).map_err(|why| {
        let message = format!("the Tailnet's spec.proxy.kubeSpec.{why}");
        Verdict::no(Reason::Invalid, message)
    })
}

fn apply(mut kube_spec: Value, objects: &mut [&mut Value]) -> Result<(), String> {
    let names = |objects: &[&mut Value]| -> Vec<Value> {
        let name = |it: &&mut Value| json!([it["kind"], it["metadata"]["name"]]);
        objects.iter().map(name).collect()
    };
    let before = names(objects);
    let settings = (kube_spec.as_object_mut()).and_then(|it| it.remove("service"));
    for service in objects.iter_mut().filter(|it| it["kind"] == "Service") {
        kube_spec::apply(&json!({"service": settings}), [&mut **service])
            .map_err(|it| it.to_string())?;
    }
    if let Some(overlays) = kube_spec.get_mut("overlays").and_then(Value::as_array_mut) {
        overlays.retain(|it| {
            (!it["name"].is_string() || before.iter().any(|own| own[1] == it["name"]))
                && (before.len() > 1 || it["kind"] == "Deployment")
        });
    }
    kube_spec::apply(&kube_spec, objects.iter_mut().map(|it| &mut **it))
        .map_err(|it| it.to_string())?;
    let spec = &objects[0]["spec"];
    if spec["replicas"].as_u64().is_none_or(|count| count > 1) {
        return Err("deployment.replicaCount: a pod is one node; write 0 or 1".into());
    }
    if spec["template"]["spec"]["hostNetwork"] == true {
        return Err(
            "overlays: the pod would take over its node's routing; remove hostNetwork".into(),
        );
    }
    match names(objects) == before {
        true => Ok(()),
        false => Err("overlays: an object's kind and name are fixed; remove that patch".into()),
    }
}
