//! The fields that a kubeSpec sets directly.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::DeploymentStrategy;
use k8s_openapi::api::core::v1::{Affinity, EnvVar, ResourceRequirements, ServicePort, Toleration};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use smartnat_api::field::{Field, FieldError};

type Annotations = BTreeMap<String, String>;

pub fn deployment(settings: &Field, workload: &mut Value) -> Result<(), FieldError> {
    settings.only(&[
        "podAnnotations",
        "pod_annotations",
        "env",
        "affinity",
        "resources",
        "tolerations",
        "strategy",
        "replicaCount",
    ])?;
    let kind = workload["kind"].as_str().unwrap_or_default().to_owned();
    let misplaced = |it: &Field| it.error(format!("a {kind} has no such setting; remove it"));
    if let Some(count) = settings.get("replicaCount").given() {
        if !matches!(&*kind, "Deployment" | "StatefulSet") {
            return Err(misplaced(&count));
        }
        let number = count.value().as_u64().and_then(|it| i32::try_from(it).ok());
        let number = number.ok_or_else(|| count.error("is not a whole number of pods"))?;
        *at(workload, "spec.replicas") = number.into();
    }
    if let Some(strategy) = settings.get("strategy").given() {
        let field = match &*kind {
            "Deployment" => "spec.strategy",
            "DaemonSet" | "StatefulSet" => "spec.updateStrategy",
            _ => return Err(misplaced(&strategy)),
        };
        *at(workload, field) = typed::<DeploymentStrategy>(&strategy, |_| ())?;
    }
    match &*kind {
        "Pod" => pod(settings, workload),
        _ => pod(settings, at(workload, "spec.template")),
    }
}

fn pod(settings: &Field, pod: &mut Value) -> Result<(), FieldError> {
    for name in ["pod_annotations", "podAnnotations"] {
        if let Some(annotations) = settings.get(name).given() {
            let annotations = typed::<Annotations>(&annotations, |_| ())?;
            extend(at(pod, "metadata.annotations"), &annotations);
        }
    }
    if let Some(affinity) = settings.get("affinity").given() {
        let affinity = typed::<Affinity>(&affinity, |_| ())?;
        extend(at(pod, "spec.affinity"), &affinity);
    }
    if let Some(tolerations) = settings.get("tolerations").given() {
        let items = tolerations.list()?;
        let items = items.iter().map(|it| typed::<Toleration>(it, |_| ()));
        *at(pod, "spec.tolerations") = items.collect::<Result<_, _>>()?;
    }

    let containers = at(pod, "spec.containers").as_array_mut();
    let containers = containers.map_or(&mut [][..], Vec::as_mut_slice);
    for variable in settings.get("env").list()? {
        if variable.get("name").string()?.is_none_or(str::is_empty) {
            return Err(variable.error("has no name"));
        }
        let variable = typed::<EnvVar>(&variable, flatten_references)?;
        for container in &mut *containers {
            let is_same = |it: &Value| it["name"] == variable["name"];
            *entry(at(container, "env"), is_same) = variable.clone();
        }
    }
    if let (Some(resources), Some(main)) =
        (settings.get("resources").given(), containers.first_mut())
    {
        resources.only(&["limits", "requests"])?;
        let amounts = typed::<ResourceRequirements>(&resources, quote_amounts)?;
        for (bound, amounts) in amounts.as_object().into_iter().flatten() {
            extend(at(main, &format!("resources.{bound}")), amounts);
        }
    }
    Ok(())
}

pub fn service(settings: &Field, service: &mut Value) -> Result<(), FieldError> {
    settings.only(&["annotations", "type", "ports"])?;
    if let Some(annotations) = settings.get("annotations").given() {
        let annotations = typed::<Annotations>(&annotations, |_| ())?;
        extend(at(service, "metadata.annotations"), &annotations);
    }
    let kind = settings.get("type");
    match kind.string()? {
        None => {}
        Some(name @ ("ClusterIP" | "NodePort" | "LoadBalancer" | "ExternalName")) => {
            *at(service, "spec.type") = name.into();
        }
        Some(_) => {
            return Err(kind.error("must be ClusterIP, NodePort, LoadBalancer or ExternalName"));
        }
    }
    for setting in settings.get("ports").list()? {
        let port = typed::<ServicePort>(&setting, |_| ())?;
        if port["port"] == 0 {
            return Err(setting.error("has no port"));
        }
        let protocol = |it: &Value| it["protocol"].as_str().unwrap_or("TCP").to_owned();
        let is_same = |it: &Value| {
            (port["name"].is_string() && it["name"] == port["name"])
                || (it["port"] == port["port"] && protocol(it) == protocol(&port))
        };
        extend(entry(at(service, "spec.ports"), is_same), &port);
    }
    Ok(())
}

/// The setting as Kubernetes would read it. A field that Kubernetes would drop is an error.
fn typed<T: Serialize + DeserializeOwned>(
    setting: &Field,
    prepare: fn(&mut Value),
) -> Result<Value, FieldError> {
    let mut value = setting.value().clone();
    prepare(&mut value);
    let read = T::deserialize(&value).and_then(serde_json::to_value);
    let read = read.map_err(|error| setting.error(error.to_string()))?;
    match dropped(&Field::new(&value), &read) {
        Some(error) => Err(setting.within(error)),
        None => Ok(read),
    }
}

fn dropped(written: &Field, read: &Value) -> Option<FieldError> {
    match written.value() {
        Value::Null => None,
        _ if read.is_null() => {
            Some(written.error("is not a field that Kubernetes has; check its spelling"))
        }
        Value::Object(fields) => {
            (fields.keys()).find_map(|it| dropped(&written.get(it), &read[it]))
        }
        Value::Array(_) => {
            let mut items = written.list().ok()?.into_iter().enumerate();
            items.find_map(|(index, item)| dropped(&item, &read[index]))
        }
        _ => None,
    }
}

/// A kubeSpec may write `localObjectReference: {name: x}` where Kubernetes has `name: x`.
fn flatten_references(variable: &mut Value) {
    for source in ["/valueFrom/configMapKeyRef", "/valueFrom/secretKeyRef"] {
        if let Some(source) = variable.pointer_mut(source)
            && let Some(fields) = source.as_object_mut()
            && let Some(reference) = fields.remove("localObjectReference")
        {
            extend(source, &reference);
        }
    }
}

fn quote_amounts(resources: &mut Value) {
    let bounds = resources.as_object_mut().into_iter().flatten();
    let amounts = bounds.filter_map(|(_, it)| it.as_object_mut()).flatten();
    for (_, amount) in amounts.filter(|(_, amount)| amount.is_number()) {
        *amount = amount.to_string().into();
    }
}

/// The field at a dotted path. What is in the way, which an overlay can cause, is replaced.
fn at<'a>(object: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.').fold(object, |parent, name| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[name]
    })
}

fn extend(object: &mut Value, more: &Value) {
    let mut fields = object.as_object().cloned().unwrap_or_default();
    fields.extend(more.as_object().cloned().unwrap_or_default());
    *object = fields.into();
}

/// The item of a list that matches, or else a new one at its end.
fn entry(list: &mut Value, matches: impl Fn(&Value) -> bool) -> &mut Value {
    let mut items = list.as_array().cloned().unwrap_or_default();
    let index = items.iter().position(matches).unwrap_or_else(|| {
        items.push(Value::Null);
        items.len() - 1
    });
    *list = items.into();
    &mut list[index]
}
