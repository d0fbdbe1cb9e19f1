//! The Deployment, the NetworkPolicy and the Services of an egress.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy};
use k8s_openapi::api::core::v1::{PodSpec, PodTemplateSpec, Service, ServicePort, ServiceSpec};
use k8s_openapi::api::networking::v1::{
    NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicyPort,
    NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{
    LabelSelector, LabelSelectorRequirement, ObjectMeta,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};
use smartnat_api::tailnet;
use smartnat_api::tailnet::egress::{Host, Target};
use smartnat_config::kube_spec;

use super::claims::Grant;
use super::options::Options;
use super::pod_spec;
use super::reason::Reason;
use super::store::named;
use super::verdict::Verdict;
use crate::resource::Egress;
use crate::text::sha256;

/// On the objects and the pod of an egress. Its value is the egress's name.
pub const LABEL: &str = "smartnat.aureacentral.com/tailnet-egress";
/// A hash of tailscaled's configuration and tag, so that a change of either replaces the pod.
const IDENTITY: &str = "smartnat.aureacentral.com/identity";

/// The objects as JSON, with the Tailnet's kubeSpec applied.
pub struct Workload {
    pub deployment: Value,
    pub network_policy: Value,
    /// One for each target, in order.
    pub services: Vec<Value>,
}

/// The name of an egress's Secret, Deployment and NetworkPolicy.
pub fn name(egress: &Egress) -> String {
    format!("smartnat-egress-{}", egress.key.name)
}

/// `config` is tailscaled's configuration file.
pub fn render(
    options: &Options,
    tailnet: &tailnet::Spec,
    (egress, grant): (&Egress, &Grant),
    config: &str,
) -> Result<Workload, Verdict> {
    let identity = sha256(&format!("{} {config}", grant.tag));
    let names = (&*egress.key.name, grant.spec);
    let pod = pod_spec::render(options, &tailnet.proxy, names, &name(egress))?;
    let mut workload = Workload {
        deployment: json!(deployment(egress, identity, pod)),
        network_policy: json!(network_policy(egress, grant)),
        services: (grant.targets.iter())
            .map(|&(it, port)| json!(service(egress, it, port)))
            .collect(),
    };
    workload
        .apply_kube_spec(&tailnet.proxy.kube_spec)
        .map_err(|why| {
            Verdict::no(
                Reason::Invalid,
                format!("the Tailnet's spec.proxy.kubeSpec.{why}"),
            )
        })?;
    Ok(workload)
}

impl Workload {
    fn objects(&mut self) -> impl Iterator<Item = &mut Value> {
        [&mut self.deployment, &mut self.network_policy]
            .into_iter()
            .chain(&mut self.services)
    }

    fn names(&mut self) -> Vec<Value> {
        self.objects()
            .map(|it| json!([it["kind"], it["metadata"]["name"]]))
            .collect()
    }

    /// A Tailnet's kubeSpec serves all of its egresses: `service` is for every Service, and an
    /// overlay that names an object is for the egress that has it.
    fn apply_kube_spec(&mut self, kube_spec: &Value) -> Result<(), String> {
        let (names, mut rest) = (self.names(), kube_spec.clone());
        let settings = rest.as_object_mut().and_then(|it| it.remove("service"));
        for service in &mut self.services {
            kube_spec::apply(&json!({"service": settings}), [service])
                .map_err(|it| it.to_string())?;
        }
        if let Some(overlays) = rest.get_mut("overlays").and_then(Value::as_array_mut) {
            overlays.retain(|it| {
                !it["name"].is_string() || names.iter().any(|own| own[1] == it["name"])
            });
        }
        kube_spec::apply(&rest, self.objects()).map_err(|it| it.to_string())?;
        let spec = &self.deployment["spec"];
        if spec["replicas"].as_u64().is_none_or(|count| count > 1) {
            return Err("deployment.replicaCount: an egress is one node; write 0 or 1".into());
        }
        if spec["template"]["spec"]["hostNetwork"] == true {
            return Err(
                "overlays: the pod would take over its node's routing; remove hostNetwork".into(),
            );
        }
        match self.names() == names {
            true => Ok(()),
            false => Err("overlays: an object's kind and name are fixed; remove that patch".into()),
        }
    }
}

fn labels(egress: &Egress) -> BTreeMap<String, String> {
    [(LABEL.into(), egress.key.name.to_string())].into()
}

fn selector(egress: &Egress) -> LabelSelector {
    LabelSelector {
        match_labels: Some(labels(egress)),
        match_expressions: None,
    }
}

fn metadata(name: &str, labels: BTreeMap<String, String>) -> ObjectMeta {
    ObjectMeta {
        labels: Some(labels),
        ..named(name)
    }
}

fn protocol(target: &Target) -> Option<String> {
    Some(target.protocol.to_string().to_uppercase())
}

fn deployment(egress: &Egress, identity: String, pod: PodSpec) -> Deployment {
    let mut labels = labels(egress);
    labels.insert("app.kubernetes.io/name".into(), "smartnat".into());
    labels.insert("app.kubernetes.io/component".into(), "egress".into());
    Deployment {
        metadata: metadata(&name(egress), labels.clone()),
        spec: Some(DeploymentSpec {
            replicas: Some(1),
            strategy: Some(DeploymentStrategy {
                type_: Some("Recreate".into()),
                rolling_update: None,
            }),
            selector: selector(egress),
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

fn network_policy(egress: &Egress, grant: &Grant) -> NetworkPolicy {
    let namespaces = LabelSelectorRequirement {
        key: "kubernetes.io/metadata.name".into(),
        operator: "In".into(),
        values: Some(grant.spec.consumer_namespaces.iter().cloned().collect()),
    };
    let consumers = NetworkPolicyPeer {
        namespace_selector: Some(LabelSelector {
            match_expressions: Some(vec![namespaces]),
            match_labels: None,
        }),
        ..NetworkPolicyPeer::default()
    };
    let ports = (grant.targets.iter()).map(|&(target, port)| NetworkPolicyPort {
        protocol: protocol(target),
        port: Some(IntOrString::Int(port.into())),
        end_port: None,
    });
    NetworkPolicy {
        metadata: metadata(&name(egress), labels(egress)),
        spec: Some(NetworkPolicySpec {
            pod_selector: selector(egress).into(),
            policy_types: Some(vec!["Ingress".into()]),
            ingress: Some(vec![NetworkPolicyIngressRule {
                from: Some(vec![consumers]),
                ports: Some(ports.collect()),
            }]),
            egress: None,
        }),
    }
}

/// Nothing translates between IPv4 and IPv6, so a Service has the family of its target.
fn service(egress: &Egress, target: &Target, listen_port: u16) -> Service {
    let (policy, family) = match target.host {
        Host::Address(address) if address.is_ipv4() => ("SingleStack", Some("IPv4")),
        Host::Address(_) => ("SingleStack", Some("IPv6")),
        Host::Name(_) => ("PreferDualStack", None),
    };
    Service {
        metadata: metadata(&target.name, labels(egress)),
        spec: Some(ServiceSpec {
            ip_family_policy: Some(policy.into()),
            ip_families: family.map(|it| vec![it.into()]),
            selector: Some(labels(egress)),
            ports: Some(vec![ServicePort {
                protocol: protocol(target),
                port: target.port.into(),
                target_port: Some(IntOrString::Int(listen_port.into())),
                ..ServicePort::default()
            }]),
            ..ServiceSpec::default()
        }),
        status: None,
    }
}

#[cfg(test)]
mod tests;
