//! What a cluster with MetalLB looks like from outside, since the tests do not install MetalLB.

use std::net::IpAddr;

use serde_json::{Value, json};
use smartnat_tests::{Cluster, Protocol, Run, eventually, to_yaml};

const KINDS: [(&str, &str, &str); 6] = [
    ("IPAddressPool", "ipaddresspools", "v1beta1"),
    ("L2Advertisement", "l2advertisements", "v1beta1"),
    ("BGPAdvertisement", "bgpadvertisements", "v1beta1"),
    ("Community", "communities", "v1beta1"),
    ("BGPPeer", "bgppeers", "v1beta2"),
    ("BFDProfile", "bfdprofiles", "v1beta1"),
];
/// The port of the pods.
pub const TARGET_PORT: u16 = 8080;

/// A LoadBalancer Service without a class.
pub struct Service {
    pub name: &'static str,
    pub app: &'static str,
    pub traffic_policy: &'static str,
    pub port: (Protocol, u16),
    pub annotations: &'static [(&'static str, &'static str)],
    /// What MetalLB gave it.
    pub addresses: &'static [&'static str],
}

pub fn install(cluster: &Cluster, services: &[Service]) {
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "metallb-system"}});
    let mut objects = vec![namespace];
    objects.extend(KINDS.map(definition));
    objects.extend(services.iter().map(Service::manifest));
    cluster.apply(&to_yaml(&objects));
    let mut addresses: Vec<_> = services
        .iter()
        .flat_map(|it| it.addresses)
        .copied()
        .collect();
    addresses.dedup();
    let objects = include_str!("objects.yaml").replace("ADDRESSES", &addresses.join(" "));
    eventually("MetalLB's kinds are served", || cluster.try_apply(&objects));
    for service in services {
        service.write_status(cluster, service.addresses().collect());
    }
}

impl Service {
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().map(|it| it.parse().unwrap())
    }

    /// As MetalLB's controller does: not by server-side apply, and with the default `ipMode`, VIP.
    pub fn write_status(&self, cluster: &Cluster, addresses: Vec<IpAddr>) {
        let ingress: Vec<_> = addresses.iter().map(|it| json!({"ip": it})).collect();
        let patch = json!({"status": {"loadBalancer": {"ingress": ingress}}});
        let mut kubectl = cluster.command();
        kubectl.args([
            "patch",
            "service",
            self.name,
            "--subresource=status",
            "--type=merge",
        ]);
        kubectl
            .args(["--field-manager=controller", "-p", &patch.to_string()])
            .run();
    }

    fn manifest(&self) -> Value {
        let annotations = self.annotations.iter().copied();
        let family = |it: IpAddr| if it.is_ipv4() { "IPv4" } else { "IPv6" };
        let (protocol, port) = self.port;
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": self.name, "annotations": Value::from_iter(annotations)},
            "spec": {
                "type": "LoadBalancer",
                "externalTrafficPolicy": self.traffic_policy,
                "selector": {"app": self.app},
                "ipFamilies": Value::from_iter(self.addresses().map(family)),
                "ipFamilyPolicy": if self.addresses.len() == 2 { "RequireDualStack" } else { "SingleStack" },
                "ports": [{"port": port, "protocol": protocol.name().to_uppercase(), "targetPort": TARGET_PORT}],
            },
        })
    }
}

fn definition((kind, plural, version): (&str, &str, &str)) -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.metallb.io")},
        "spec": {
            "group": "metallb.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}
