//! The Deployment, the Services and the Role of a gateway.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{
    ConfigMapVolumeSource, Container, PodSecurityContext, Service, ServicePort, ServiceSpec,
    Sysctl, Volume,
};
use k8s_openapi::api::rbac::v1::{self as rbac, PolicyRule, RoleBinding, RoleRef, Subject};
use serde_json::{Value, json};
use smartnat_api::tailnet;
use smartnat_api::tailnet::gateway::{DNS_PORT, Spec};

use super::claims::name;
use super::zone::{COREFILE, FOLDER};
use crate::controller::deployment::{self, Labels, metadata};
use crate::controller::options::Options;
use crate::controller::pod;
use crate::controller::pod_spec::{self, ACCOUNT_FOLDER, Role, read_only_mount, strings, variable};
use crate::controller::tailscaled::Files;
use crate::controller::verdict::Verdict;
use crate::resource::Gateway;

const ACCOUNT: &str = "smartnat-gateway";
/// That of CoreDNS's own image.
const DNS_USER: i64 = 65532;

pub fn deployment(
    options: &Options,
    tailnet: &tailnet::Spec,
    (gateway, spec): (&Gateway, &Spec),
    files: &Files,
) -> Result<Value, Verdict> {
    let (name, state) = (name(gateway), format!("kube:{}", spec.state_secret));
    let role = Role {
        command: "tailnet-gateway",
        account: ACCOUNT,
        variables: vec![
            variable("SMARTNAT_OBJECT_NAME", &gateway.key.name),
            variable("SMARTNAT_CONFIG_MAP", &name),
        ],
        image: None,
        resources: None,
        secret: &name,
        state: &state,
    };
    let mut pod = pod_spec::render(options, tailnet, role)?;
    let tailscaled = &mut pod.containers[1];
    tailscaled.image = spec.image.clone().or(tailscaled.image.take());
    tailscaled.env.get_or_insert_default().extend([
        // It must start while the cluster's DNS is down.
        variable("TS_KUBERNETES_READ_API_SERVER_ADDRESS_FROM_ENV", "true"),
        variable("TS_DEBUG_FIREWALL_MODE", "auto"),
    ]);
    (tailscaled.volume_mounts.get_or_insert_default())
        .push(read_only_mount("account", ACCOUNT_FOLDER));
    let mut dns = Container {
        image: Some(spec.dns.image.clone()),
        args: strings(["-conf", &format!("{FOLDER}/{COREFILE}")]),
        volume_mounts: Some(vec![read_only_mount("dns", FOLDER)]),
        ..pod_spec::sidecar(&pod, "coredns", DNS_USER)
    };
    // Its program has this file capability, and would not start without.
    let capabilities = dns
        .security_context
        .as_mut()
        .and_then(|it| it.capabilities.as_mut());
    capabilities
        .into_iter()
        .for_each(|it| it.add = strings(["NET_BIND_SERVICE"]));
    pod.containers.push(dns);
    pod.volumes.get_or_insert_default().push(Volume {
        config_map: Some(ConfigMapVolumeSource {
            name: name.clone(),
            ..ConfigMapVolumeSource::default()
        }),
        ..pod_spec::volume("dns")
    });
    pod.security_context = Some(PodSecurityContext {
        sysctls: Some(vec![Sysctl {
            name: "net.ipv4.ip_unprivileged_port_start".into(),
            value: DNS_PORT.to_string(),
        }]),
        ..PodSecurityContext::default()
    });
    // The next pod starts only once this one is gone.
    pod.termination_grace_period_seconds = Some(5);
    let selector = ("gateway", labels(gateway));
    let mut object = json!(deployment::new(&name, selector, files.hash(""), pod));
    deployment::customise(&tailnet.proxy.kube_spec, &mut object, None)?;
    if spec.replicas == 0 {
        object["spec"]["replicas"] = 0.into();
    }
    Ok(object)
}

/// The load balancer, and the Service for the cluster's own DNS.
pub fn services(gateway: &Gateway, spec: &Spec) -> [Service; 2] {
    let (own, dns) = (&spec.service, &spec.dns);
    let mut pooled = own.pool_labels.clone();
    pooled.extend(labels(gateway));
    let balancer = ServiceSpec {
        type_: Some("LoadBalancer".into()),
        load_balancer_ip: Some(own.address.to_string()),
        load_balancer_class: own.class.clone(),
        ..dns_service(gateway, own.address)
    };
    let internal = ServiceSpec {
        cluster_ip: Some(dns.service_address.to_string()),
        ..dns_service(gateway, dns.service_address)
    };
    let named = [
        (metadata(&name(gateway), pooled), balancer),
        (metadata(&dns.service_name, labels(gateway)), internal),
    ];
    named.map(|(metadata, spec)| Service {
        metadata,
        spec: Some(spec),
        status: None,
    })
}

/// They let tailscaled at its state, and at no other Secret.
pub fn rights(gateway: &Gateway, spec: &Spec, namespace: &str) -> (rbac::Role, RoleBinding) {
    let (name, metadata) = (name(gateway), metadata(&name(gateway), labels(gateway)));
    let role = rbac::Role {
        metadata: metadata.clone(),
        rules: Some(vec![PolicyRule {
            api_groups: strings([""]),
            resources: strings(["secrets"]),
            resource_names: strings([&spec.state_secret]),
            verbs: ["get", "update", "patch"].map(Into::into).into(),
            non_resource_urls: None,
        }]),
    };
    let binding = RoleBinding {
        metadata,
        role_ref: RoleRef {
            api_group: "rbac.authorization.k8s.io".into(),
            kind: "Role".into(),
            name,
        },
        subjects: Some(vec![Subject {
            kind: "ServiceAccount".into(),
            name: ACCOUNT.into(),
            namespace: Some(namespace.into()),
            api_group: None,
        }]),
    };
    (role, binding)
}

fn labels(gateway: &Gateway) -> Labels {
    [(pod::LABEL.into(), name(gateway))].into()
}

fn dns_service(gateway: &Gateway, address: IpAddr) -> ServiceSpec {
    let port = |protocol: &str| ServicePort {
        name: Some(protocol.to_lowercase()),
        protocol: Some(protocol.into()),
        port: DNS_PORT.into(),
        ..ServicePort::default()
    };
    ServiceSpec {
        ip_families: strings([if address.is_ipv4() { "IPv4" } else { "IPv6" }]),
        selector: Some(labels(gateway)),
        ports: Some(vec![port("UDP"), port("TCP")]),
        ..ServiceSpec::default()
    }
}
