//! The objects of an install, for those who do not use Helm.

pub mod cleanup;
mod connector;
mod edge;
mod failover;
mod pod;
mod return_path;

use anyhow::{Result, anyhow};
use serde_json::{Value, json};

use self::connector::Connector;
pub use self::connector::ConnectorFlags;
use self::edge::Edge;
use self::pod::switch;
use self::return_path::ReturnPath;
use crate::{kube_spec, yaml};
use smartnat_api::field::{Field, FieldError};
use smartnat_api::{self as api, values};

/// What `cargo xtask dist` calls the image. No registry has it.
pub const LOCAL_IMAGE: &str = concat!("localhost/smartnat:", env!("CARGO_PKG_VERSION"));
const RBAC: &str = include_str!("../../../../examples/rbac.yaml");
const WORKLOADS: &str = include_str!("workloads.yaml");
const AGENT: &str = "smartnat-agent";
const CONTROLLER: &str = "smartnat-controller";
const RETURN: &str = "smartnat-return";

/// What the command line says. It wins over the file.
#[derive(Default)]
pub struct Overrides {
    pub image: Option<String>,
    pub namespace: Option<String>,
    pub default_load_balancer: Option<bool>,
    pub return_path: Option<bool>,
    pub edge: Option<bool>,
    pub connector: ConnectorFlags,
    /// The nodes to clean, instead of the labelled ones.
    pub nodes: Vec<String>,
}

pub struct Manifest {
    pub image: String,
    pub install: Vec<Value>,
    /// Empty for a connector, which leaves nothing on a node.
    pub cleanup: Vec<Value>,
}

impl Manifest {
    /// The install, with the cleanup as PostDelete hooks.
    ///
    /// Argo CD deletes every other object before it creates those, so the Namespace must be kept.
    /// It looks for a cluster-scoped hook in the Application's namespace, and so tries to create it
    /// again and again. Those are therefore ordinary objects, and kept too.
    pub fn for_argocd(self) -> Vec<Value> {
        let mut objects = self.install;
        let keep = json!({"argocd.argoproj.io/sync-options": "Delete=false"});
        let hook = json!({
            "argocd.argoproj.io/hook": "PostDelete",
            "argocd.argoproj.io/hook-delete-policy": "HookSucceeded",
        });
        for namespace in objects.iter_mut().filter(|it| it["kind"] == "Namespace") {
            annotate(namespace, &keep);
        }
        for mut object in self.cleanup {
            let is_namespaced = object["metadata"]["namespace"].is_string();
            annotate(&mut object, if is_namespaced { &hook } else { &keep });
            objects.push(object);
        }
        objects
    }
}

/// `file` is what the user wrote, or null.
pub fn render(file: &Value, overrides: &Overrides) -> Result<Manifest> {
    let [rbac, workloads, edge, connector] =
        [RBAC, WORKLOADS, edge::OBJECTS, connector::OBJECTS].map(yaml::values);
    let objects = [rbac?, workloads?, edge?, connector?];
    let manifest = customise(objects, &Field::new(file), overrides);
    manifest.map_err(|error| match &*error.path {
        "" => anyhow!(error.message),
        _ => anyhow!("{error}"),
    })
}

fn customise(
    [rbac, mut workloads, edge_objects, connector_objects]: [Vec<Value>; 4],
    file: &Field,
    overrides: &Overrides,
) -> Result<Manifest, FieldError> {
    let (metadata, spec) = (file.get("metadata"), file.get("spec"));
    let components = spec.get("components");
    file.only(&["spec", "apiVersion", "kind", "metadata"])?;
    metadata.only(&["namespace", "name", "labels", "annotations"])?;
    spec.only(&[
        "components",
        "image",
        "hub",
        "imagePullSecrets",
        "mountBpffs",
        "failover",
        "defaultLoadBalancer",
        "returnPath",
        "edge",
        "ingressClass",
        "allowExternalUpstreams",
        "requireDomain",
        "connector",
        "credentials",
        "watchNamespace",
    ])?;
    components.only(&[
        "agent",
        "controller",
        "return",
        "edge",
        "cleanup",
        "connector",
    ])?;

    let namespace = metadata.get("namespace");
    let written = namespace.string()?.map(values::name).transpose();
    let written = written.map_err(|why| namespace.error(why))?;
    let namespace = overrides.namespace.clone().or(written);
    let namespace = namespace.as_deref().unwrap_or("smartnat");
    let image = overrides.image.clone().unwrap_or(image(&spec)?);
    let secrets = pull_secrets(&spec)?;
    let mounts_bpffs = switch(&spec.get("mountBpffs"))?;
    let policy = policy_variables(&spec, overrides)?;
    let edge = Edge::read(&spec.get("edge"), &spec.get("ingressClass"))?;
    let has_edge = overrides.edge.unwrap_or(edge.is_enabled);
    let return_path = ReturnPath::read(&spec.get("returnPath"))?;
    let returns = overrides.return_path.unwrap_or(return_path.is_enabled);
    let mut install: Vec<_> = api::definitions().into_iter().map(kept).collect();

    if let Some(connector) = Connector::read(&spec, &overrides.connector)? {
        let balances = switch(&spec.get("defaultLoadBalancer"))?;
        let gateway = [
            ("edge", has_edge),
            ("returnPath", returns),
            (
                "defaultLoadBalancer",
                overrides.default_load_balancer.unwrap_or(balances),
            ),
        ];
        if let Some((field, _)) = gateway.into_iter().find(|(_, is_on)| *is_on) {
            let message = "is enabled only on a gateway, and this is a connector; turn it off";
            return Err(spec.get(field).error(message));
        }
        let objects = connector_objects.into_iter().map(|it| moved(it, namespace));
        for mut object in objects.filter_map(|it| connector.fill(it, namespace, &edge)) {
            fill_pod(&mut object, &image, &secrets);
            add_variables(&mut object, &policy);
            install.push(object);
        }
        change(&components.get("connector"), connector::NAME, &mut install)?;
        return Ok(Manifest {
            image,
            install,
            cleanup: Vec::new(),
        });
    }

    workloads.retain(|it| returns || it["metadata"]["name"] != RETURN);
    for workload in &mut workloads {
        let is_return = workload["metadata"]["name"] == RETURN;
        if workload["kind"] == "DaemonSet" {
            let pod = &mut workload["spec"]["template"]["spec"];
            if !is_return {
                failover::add(&spec.get("failover"), pod)?;
            }
            if returns {
                return_path.add(pod);
            }
            if has_edge && !is_return {
                let user = json!({"name": "SMARTNAT_EDGE_USER", "value": edge::USER});
                pod::push(&mut pod["containers"][0]["env"], user);
            }
            if mounts_bpffs {
                pod["initContainers"] = json!([mount_bpffs(&image)]);
            }
        }
        workload["metadata"]["namespace"] = namespace.into();
        fill_pod(workload, &image, &secrets);
        if !is_return {
            add_variables(workload, &policy);
        }
    }

    install.extend(rbac.into_iter().map(|it| moved(it, namespace)));
    install.extend(workloads);
    change(&components.get("agent"), AGENT, &mut install)?;
    change(&components.get("controller"), CONTROLLER, &mut install)?;
    if returns {
        change(&components.get("return"), RETURN, &mut install)?;
    }
    if has_edge {
        let agent = install.iter().find(|it| it["kind"] == "DaemonSet");
        let agent = agent.cloned().unwrap_or_default();
        for mut object in edge_objects.into_iter().map(|it| moved(it, namespace)) {
            fill_pod(&mut object, &image, &secrets);
            install.extend(edge.fill(object, &agent));
        }
        change(&components.get("edge"), edge::NAME, &mut install)?;
    }

    let find = |kind: &str| install.iter().find(|it| it["kind"] == kind);
    let [agent, controller] =
        ["DaemonSet", "Deployment"].map(|it| find(it).unwrap_or(&Value::Null));
    let surge = &agent["spec"]["updateStrategy"]["rollingUpdate"]["maxSurge"];
    if ![Value::Null, json!(0), json!("0%")].contains(surge) {
        return Err(components.get("agent").error(
            "a node runs one agent at a time, so maxSurge would stall every rollout; remove it, \
             since forwarding goes on while the agent is replaced",
        ));
    }
    let mut cleanup = cleanup::objects(agent, controller, namespace, &overrides.nodes);
    for template in cleanup
        .iter_mut()
        .filter(|it| returns && it["kind"] == "PodTemplate")
    {
        template["template"]["spec"]["nodeSelector"] = json!({"kubernetes.io/os": "linux"});
    }
    change(&components.get("cleanup"), cleanup::NAME, &mut cleanup)?;
    Ok(Manifest {
        image,
        install,
        cleanup,
    })
}

/// The variables that must be the same in the agent and the controller.
fn policy_variables(spec: &Field, overrides: &Overrides) -> Result<Vec<Value>, FieldError> {
    let mut variables = Vec::new();
    for (field, name, flag) in [
        (
            "defaultLoadBalancer",
            "SMARTNAT_DEFAULT_LOAD_BALANCER",
            overrides.default_load_balancer,
        ),
        (
            "allowExternalUpstreams",
            "SMARTNAT_ALLOW_EXTERNAL_UPSTREAMS",
            None,
        ),
        ("requireDomain", "SMARTNAT_REQUIRE_DOMAIN", None),
    ] {
        if flag.unwrap_or(switch(&spec.get(field))?) {
            variables.push(json!({"name": name, "value": "true"}));
        }
    }
    Ok(variables)
}

fn add_variables(workload: &mut Value, variables: &[Value]) {
    let env = workload.pointer_mut("/spec/template/spec/containers/0/env");
    if let Some(env) = env.and_then(Value::as_array_mut) {
        env.extend_from_slice(variables);
    }
}

fn change(component: &Field, name: &str, objects: &mut [Value]) -> Result<(), FieldError> {
    component.only(&["kubeSpec"])?;
    let changes = component.get("kubeSpec");
    let mut objects: Vec<_> = objects.iter_mut().collect();
    // The component's own workload and Service come first, so that its settings go to them.
    objects.sort_by_key(|it| {
        (
            it["metadata"]["name"] != name,
            it["spec"]["template"].is_null(),
        )
    });
    kube_spec::apply(changes.value(), objects).map_err(|error| changes.within(error))
}

fn image(spec: &Field) -> Result<String, FieldError> {
    match (spec.get("image").string()?, spec.get("hub").string()?) {
        (Some(_), Some(_)) => Err(spec.error("has both image and hub; keep one")),
        (Some(""), _) | (_, Some("")) => Err(spec.error("names an empty image")),
        (Some(image), None) => Ok(image.to_owned()),
        (None, Some(hub)) => Ok(LOCAL_IMAGE.replace("localhost", hub.trim_end_matches('/'))),
        (None, None) => Ok(LOCAL_IMAGE.to_owned()),
    }
}

fn pull_secrets(spec: &Field) -> Result<Vec<Value>, FieldError> {
    let secret = |secret: &Field| {
        secret.only(&["name"])?;
        let name = secret.get("name").string()?;
        Ok(json!({"name": name.ok_or_else(|| secret.error("has no name"))?}))
    };
    let secrets = spec.get("imagePullSecrets").list()?;
    secrets.iter().map(secret).collect()
}

fn fill_pod(workload: &mut Value, image: &str, secrets: &[Value]) {
    let is_controller = workload["metadata"]["name"] == CONTROLLER;
    let Some(pod) = workload.pointer_mut("/spec/template/spec") else {
        return;
    };
    if !secrets.is_empty() {
        pod["imagePullSecrets"] = secrets.into();
    }
    let container = &mut pod["containers"][0];
    container["image"] = image.into();
    container["imagePullPolicy"] = "IfNotPresent".into();
    if let (true, Some(env)) = (is_controller, container["env"].as_array_mut()) {
        env.push(json!({"name": "SMARTNAT_IMAGE", "value": image}));
        let names: Vec<_> = secrets
            .iter()
            .filter_map(|it| it["name"].as_str())
            .collect();
        if !names.is_empty() {
            env.push(json!({"name": "SMARTNAT_IMAGE_PULL_SECRETS", "value": names.join(",")}));
        }
    }
}

/// Only a privileged container's mounts can propagate to the host.
fn mount_bpffs(image: &str) -> Value {
    json!({
        "name": "mount-bpffs",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "args": ["mount-bpffs", "/run/bpf"],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"privileged": true, "runAsUser": 0, "readOnlyRootFilesystem": true},
        "volumeMounts": [{"name": "bpf", "mountPath": "/run/bpf", "mountPropagation": "Bidirectional"}],
    })
}

/// What an overlay has put in the way is left for the API server to refuse.
fn annotate(object: &mut Value, more: &Value) {
    let metadata = object.get_mut("metadata").and_then(Value::as_object_mut);
    let annotations = metadata.map(|it| it.entry("annotations").or_insert_with(|| json!({})));
    if let Some(annotations) = annotations.and_then(Value::as_object_mut) {
        annotations.extend(more.as_object().cloned().unwrap_or_default());
    }
}

/// Deleting a CRD deletes every object of its kind, so no tool should do that in passing.
fn kept(mut definition: Value) -> Value {
    let annotations = &mut definition["metadata"]["annotations"];
    annotations["helm.sh/resource-policy"] = "keep".into();
    annotations["argocd.argoproj.io/sync-options"] = "Prune=false,Delete=false".into();
    definition
}

/// An object of `examples/rbac.yaml`, the edge or the connector, in the install's namespace.
fn moved(mut object: Value, namespace: &str) -> Value {
    if object["kind"] == "Namespace" {
        let labels = json!({"pod-security.kubernetes.io/enforce": "privileged"});
        object["metadata"] = json!({"name": namespace, "labels": labels});
        return object;
    }
    object["metadata"]["labels"] = json!({"app.kubernetes.io/name": "smartnat"});
    if let Some(own) = object.pointer_mut("/metadata/namespace") {
        *own = namespace.into();
    }
    let subjects = object.get_mut("subjects").and_then(Value::as_array_mut);
    for subject in subjects.into_iter().flatten() {
        subject["namespace"] = namespace.into();
    }
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_roles_cover_every_kind() {
        let objects = yaml::values(RBAC).unwrap();
        let rules = objects.iter().filter_map(|it| it["rules"].as_array());
        let rules: Vec<_> = rules.flatten().collect();
        let has = |list: &Value, item: &str| list.as_array().unwrap().contains(&item.into());
        for kind in api::registry::custom() {
            let plural = &kind.resource.plural;
            let status = format!("{plural}/status");
            for (resource, verb) in [(plural, "list"), (plural, "watch"), (&status, "patch")] {
                assert!(
                    (rules.iter())
                        .any(|it| has(&it["resources"], resource) && has(&it["verbs"], verb)),
                    "examples/rbac.yaml lets nobody {verb} {resource}"
                );
            }
        }
    }
}
