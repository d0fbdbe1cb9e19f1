//! Manifests for files and clusters alike.

use std::net::IpAddr;

use serde_json::{Map, Value, json};

use crate::{FAMILIES, Protocol};

/// A Mapping with its Service and EndpointSlices, all of one name.
///
/// It starts as the standard lab's: both public addresses, both pods, and open to everyone.
#[derive(Clone, Debug)]
pub struct App {
    name: String,
    namespace: String,
    addresses: Vec<IpAddr>,
    ports: Vec<Port>,
    ready: Vec<IpAddr>,
    terminating: Vec<IpAddr>,
    spec: Map<String, Value>,
}

#[derive(Clone, Copy, Debug)]
struct Port {
    protocol: Protocol,
    public: u16,
    pod: u16,
}

impl App {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            namespace: "default".to_owned(),
            addresses: FAMILIES.map(|family| family.public).into(),
            ports: Vec::new(),
            ready: FAMILIES.iter().flat_map(|family| family.pods).collect(),
            terminating: Vec::new(),
            spec: Map::new(),
        }
    }

    pub fn namespace(mut self, namespace: &str) -> Self {
        namespace.clone_into(&mut self.namespace);
        self
    }

    pub fn addresses(mut self, addresses: impl IntoIterator<Item = IpAddr>) -> Self {
        self.addresses = addresses.into_iter().collect();
        self
    }

    /// Adds a port. The Service's port has the public number, and targets `pod`.
    pub fn port(mut self, protocol: Protocol, public: u16, pod: u16) -> Self {
        self.ports.push(Port {
            protocol,
            public,
            pod,
        });
        self
    }

    /// Adds a port for both TCP and UDP.
    pub fn ports(self, public: u16, pod: u16) -> Self {
        self.port(Protocol::Tcp, public, pod)
            .port(Protocol::Udp, public, pod)
    }

    pub fn allow(self, sources: impl IntoIterator<Item = impl ToString>) -> Self {
        let sources: Vec<_> = sources
            .into_iter()
            .map(|source| source.to_string())
            .collect();
        self.spec("allowedSources", json!(sources))
    }

    /// Replaces the ready endpoints.
    pub fn pods(mut self, pods: impl IntoIterator<Item = IpAddr>) -> Self {
        self.ready = pods.into_iter().collect();
        self
    }

    /// Replaces the endpoints that are terminating and still serve.
    pub fn terminating(mut self, pods: impl IntoIterator<Item = IpAddr>) -> Self {
        self.terminating = pods.into_iter().collect();
        self
    }

    /// Sets any field of the Mapping's spec.
    pub fn spec(mut self, field: &str, value: Value) -> Self {
        self.spec.insert(field.to_owned(), value);
        self
    }

    /// All the objects. The text of several apps can be joined as it is.
    pub fn yaml(&self) -> String {
        let [v4, v6] = self.slices();
        to_yaml(&[self.service(), v4, v6, self.mapping()])
    }

    pub fn mapping(&self) -> Value {
        let ports = self.each_port(
            |port| json!({"port": port.public, "protocol": port.protocol.name().to_lowercase()}),
        );
        let mut spec =
            json!({"addresses": self.addresses, "serviceName": self.name, "ports": ports});
        for (field, value) in &self.spec {
            spec[field] = value.clone();
        }
        let mut mapping = object("Mapping", &self.name, spec);
        mapping["metadata"]["namespace"] = self.namespace.as_str().into();
        mapping
    }

    pub fn service(&self) -> Value {
        let ports = self.each_port(|port| {
            json!({
                "name": port.name(),
                "protocol": port.protocol.name(),
                "port": port.public,
                "targetPort": port.pod,
            })
        });
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": self.name, "namespace": self.namespace},
            "spec": {"ipFamilyPolicy": "PreferDualStack", "ports": ports},
        })
    }

    /// The Service as a LoadBalancer of smartnat's class, with `externalTrafficPolicy: Local`.
    pub fn local_balancer(&self) -> Value {
        let mut service = self.service();
        let addresses: Vec<_> = self.addresses.iter().map(ToString::to_string).collect();
        service["metadata"]["annotations"] =
            json!({"metallb.io/loadBalancerIPs": addresses.join(",")});
        service["spec"]["type"] = "LoadBalancer".into();
        service["spec"]["loadBalancerClass"] = "smartnat.aureacentral.com/nat".into();
        service["spec"]["externalTrafficPolicy"] = "Local".into();
        service["spec"]["allocateLoadBalancerNodePorts"] = false.into();
        if let Some(sources) = self.spec.get("allowedSources") {
            service["spec"]["loadBalancerSourceRanges"] = sources.clone();
        }
        service
    }

    /// One for each family, even an empty one, so that applying them replaces earlier endpoints.
    pub fn slices(&self) -> [Value; 2] {
        [("IPv4", true), ("IPv6", false)].map(|(family, is_ipv4)| {
            let ready = self.ready.iter().map(|pod| (pod, true));
            let endpoints: Vec<_> = ready
                .chain(self.terminating.iter().map(|pod| (pod, false)))
                .filter(|(pod, _)| pod.is_ipv4() == is_ipv4)
                .map(|(pod, ready)| {
                    let conditions =
                        json!({"ready": ready, "serving": true, "terminating": !ready});
                    json!({"addresses": [pod], "conditions": conditions})
                })
                .collect();
            let ports = self.each_port(|port| {
                json!({"name": port.name(), "protocol": port.protocol.name(), "port": port.pod})
            });
            json!({
                "apiVersion": "discovery.k8s.io/v1",
                "kind": "EndpointSlice",
                "metadata": {
                    "name": format!("{}-{}", self.name, family.to_lowercase()),
                    "namespace": self.namespace,
                    "labels": {"kubernetes.io/service-name": self.name},
                },
                "addressType": family,
                "ports": ports,
                "endpoints": endpoints,
            })
        })
    }

    fn each_port(&self, entry: impl Fn(&Port) -> Value) -> Vec<Value> {
        self.ports.iter().map(entry).collect()
    }
}

impl Port {
    fn name(&self) -> String {
        format!("{}-{}", self.protocol.name().to_lowercase(), self.public)
    }
}

/// A Node with these InternalIPs, as files need one for each node that has pods.
pub fn cluster_node(name: &str, addresses: &[IpAddr]) -> Value {
    let addresses = (addresses.iter()).map(|it| json!({"type": "InternalIP", "address": it}));
    let status = json!({"addresses": addresses.collect::<Value>()});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status})
}

/// An object of one of smartnat's kinds. It names no namespace.
pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    let mut object = json!({
        "apiVersion": "smartnat.aureacentral.com/v1alpha1",
        "kind": kind,
        "metadata": {"name": name},
    });
    object["spec"] = spec;
    object
}

/// Each rule is an action, `allow` or `deny`, and a prefix.
pub fn ip_policy<'a>(
    name: &str,
    rules: impl IntoIterator<Item = (&'a str, impl ToString)>,
) -> Value {
    let rules = (rules.into_iter())
        .map(|(action, cidr)| json!({"cidr": cidr.to_string(), "action": action}));
    object("IPPolicy", name, json!({"rules": Value::from_iter(rules)}))
}

/// One YAML document for each object.
pub fn to_yaml(objects: &[Value]) -> String {
    let document = |object| serde_saphyr::to_string(object).expect("JSON is also YAML");
    objects
        .iter()
        .map(|object| format!("---\n{}\n", document(object).trim_end()))
        .collect()
}
