//! `discovery.k8s.io/v1/EndpointSlice`.

use std::net::IpAddr;
use std::sync::Arc;

use super::field::Field;
use super::node::NodeId;
use super::service::NamedPort;
use super::values;

pub const KIND: &str = "EndpointSlice";
pub const API_VERSION: &str = "discovery.k8s.io/v1";
pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndpointSlice {
    pub service: Arc<str>,
    pub ports: Box<[NamedPort]>,
    pub endpoints: Box<[Endpoint]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub address: IpAddr,
    pub health: Health,
    pub node: Option<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Ready,
    /// Shutting down, and still able to serve.
    Terminating,
    NotReady,
}

impl EndpointSlice {
    pub fn read(root: &Field) -> Self {
        root.open(&["endpoints", "ports", "addressType", "metadata"]);
        let label = root.get("metadata").get("labels").get(SERVICE_LABEL);
        let service = label.required("set this label to the Service's name");

        let mut endpoints = Vec::new();
        if root.get("addressType").text().as_deref() != Some("FQDN") {
            for field in root.get("endpoints").items(usize::MAX) {
                read_endpoint(&field, &mut endpoints);
            }
        }
        Self {
            service: service.text().unwrap_or_default().into(),
            ports: NamedPort::read_all(&root.get("ports")),
            endpoints: endpoints.into(),
        }
    }
}

fn read_endpoint(field: &Field, endpoints: &mut Vec<Endpoint>) {
    if !field.open(&["addresses", "conditions"]) {
        return;
    }
    let conditions = field.get("conditions");
    conditions.open(&["ready", "serving", "terminating"]);
    let condition = |name, default| match conditions.get(name) {
        field if field.is_absent() => default,
        field => field.parse(values::boolean).unwrap_or(false),
    };
    let terminating = condition("terminating", false);
    let ready = condition("ready", true);
    let serving = condition("serving", ready);
    let health = match (terminating, ready, serving) {
        (false, true, _) => Health::Ready,
        (true, _, true) => Health::Terminating,
        _ => Health::NotReady,
    };
    let addresses = field.get("addresses").required("give the pod's address");
    let addresses = addresses.items(usize::MAX);
    let first = addresses.first().and_then(|it| it.parse(values::address));
    let node = field.value()["nodeName"].as_str();
    let node = node.map(|name| NodeId::of(name.trim()));
    endpoints.extend(first.map(|address| Endpoint {
        address,
        health,
        node,
    }));
    if let Some(second) = addresses.get(1) {
        second.reject(
            "is not used, since Kubernetes reads only the first address of an endpoint; give each \
             pod an endpoint of its own"
                .into(),
        );
    }
}
