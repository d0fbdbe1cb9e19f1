//! The Deployment, the NetworkPolicy and the Services of an egress.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use k8s_openapi::api::networking::v1::{
    NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicyPort,
    NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};
use smartnat_api::tailnet;
use smartnat_api::tailnet::egress::{Host, Target};

use super::claims::Grant;
use crate::controller::deployment::{self, metadata};
use crate::controller::options::Options;
use crate::controller::pod::{EGRESS_LABEL, egress_deployment};
use crate::controller::pod_spec::{self, Role, variable};
use crate::controller::tailscaled::Files;
use crate::controller::verdict::Verdict;
use crate::resource::Egress;

/// The objects as JSON, with the Tailnet's kubeSpec applied.
pub struct Workload {
    pub deployment: Value,
    pub network_policy: Value,
    /// One for each target, in order.
    pub services: Vec<Value>,
}

/// `files` is tailscaled's configuration.
pub fn render(
    options: &Options,
    tailnet: &tailnet::Spec,
    (egress, grant): (&Egress, &Grant),
    files: &Files,
) -> Result<Workload, Verdict> {
    let name = name(egress);
    let role = Role {
        command: "egress",
        account: "smartnat-egress",
        variables: vec![variable("SMARTNAT_EGRESS_NAME", &egress.key.name)],
        image: grant.spec.image.as_ref(),
        resources: grant.spec.resources.as_ref(),
        secret: &name,
        state: "mem:",
    };
    let pod = pod_spec::render(options, tailnet, role)?;
    let identity = files.hash(&grant.tag);
    let mut workload = Workload {
        deployment: json!(deployment::new(
            &name,
            ("egress", labels(egress)),
            identity,
            pod
        )),
        network_policy: json!(network_policy(egress, grant)),
        services: (grant.targets.iter())
            .map(|&(it, port)| json!(service(egress, it, port)))
            .collect(),
    };
    let Workload {
        deployment,
        network_policy,
        services,
    } = &mut workload;
    let kube_spec = &tailnet.proxy.kube_spec;
    deployment::customise(kube_spec, deployment, Some((network_policy, services)))?;
    Ok(workload)
}

/// The name of an egress's Secret, Deployment and NetworkPolicy.
pub fn name(egress: &Egress) -> String {
    egress_deployment(&egress.key.name)
}

fn labels(egress: &Egress) -> BTreeMap<String, String> {
    [(EGRESS_LABEL.into(), egress.key.name.to_string())].into()
}

fn selector(egress: &Egress) -> LabelSelector {
    LabelSelector {
        match_labels: Some(labels(egress)),
        match_expressions: None,
    }
}

fn protocol(target: &Target) -> Option<String> {
    Some(target.protocol.to_string().to_uppercase())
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
