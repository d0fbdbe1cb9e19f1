//! `v1/Service`.

use std::net::IpAddr;
use std::time::Duration;

use super::field::{self, Field};
use super::values;
use crate::balancer::{self, LoadBalancer};
use crate::foreign;
use crate::forwarding::Protocol;

pub const API_VERSION: &str = "v1";

const SPEC_FIELDS: &[&str] = &[
    "ports",
    "type",
    "clusterIP",
    "clusterIPs",
    "ipFamilies",
    "loadBalancerClass",
    "loadBalancerIP",
    "loadBalancerSourceRanges",
    "sessionAffinity",
    "sessionAffinityConfig",
    "externalTrafficPolicy",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    /// Empty for a headless Service.
    pub cluster_ips: Box<[IpAddr]>,
    /// For the type ExternalName: where it leads. It is empty if that is no hostname or address.
    pub external_name: Option<Box<str>>,
    /// `sessionAffinity: ClientIP`.
    pub has_affinity: bool,
    pub affinity_timeout: Option<Duration>,
    /// `externalTrafficPolicy: Local`.
    pub is_policy_local: bool,
    pub ports: Box<[NamedPort]>,
    /// Only of the LoadBalancers that smartnat may serve. This and the fields below are kept apart
    /// from the balancer's spec, so that an error in that takes no guard and no address away.
    pub node_ports: Box<[NodePort]>,
    /// It asks for an address to itself.
    pub is_exclusive: bool,
    /// Of a LoadBalancer without a class: the addresses that another one has put in its status.
    pub shown: Box<[IpAddr]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodePort {
    pub protocol: Protocol,
    pub port: u16,
    /// `None` for the `healthCheckNodePort`, which leads to no pod.
    pub service_port: Option<u16>,
}

/// A port of a Service or of an EndpointSlice. The name joins the two.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedPort {
    pub name: Box<str>,
    pub protocol: Protocol,
    pub port: u16,
}

impl Service {
    pub fn read(root: &Field) -> Self {
        root.open(&["spec", "metadata"]);
        let spec = root.get("spec");
        spec.open(SPEC_FIELDS);

        let mut fields = vec![spec.get("clusterIP")];
        fields.extend(spec.get("clusterIPs").items(usize::MAX));
        let cluster_ip = |text: &str| match text {
            "" | "None" => Ok(None),
            _ => values::address(text).map(Some),
        };
        let parsed = fields.iter().filter_map(|field| field.parse(cluster_ip));
        let mut cluster_ips: Vec<_> = parsed.flatten().collect();
        cluster_ips.dedup();

        let kind = spec.get("type").text().unwrap_or_default();
        let affinity =
            spec.get("sessionAffinity")
                .parse(|text| match text.to_ascii_lowercase().as_str() {
                    "clientip" => Ok(true),
                    "" | "none" => Ok(false),
                    _ => Err("is not an affinity; write ClientIP or None".into()),
                });
        let timeout = spec.get("sessionAffinityConfig").get("clientIP");
        let is_classless = balancer::is_classless(root.value());
        let is_balancer = is_classless || balancer::is_ours(root.value());
        Self {
            is_exclusive: is_balancer && foreign::is_exclusive(root),
            shown: match is_classless {
                true => LoadBalancer::foreign(root.value()).addresses().collect(),
                false => Box::default(),
            },
            has_affinity: affinity.unwrap_or(false),
            affinity_timeout: timeout.get("timeoutSeconds").parse(affinity_timeout),
            is_policy_local: (spec.get("externalTrafficPolicy").parse(is_local)).unwrap_or(false),
            cluster_ips: cluster_ips.into(),
            external_name: (kind.eq_ignore_ascii_case("ExternalName"))
                .then(|| external_name(&spec)),
            ports: NamedPort::read_all(&spec.get("ports")),
            node_ports: match is_balancer {
                true => NodePort::read_all(&spec),
                false => Box::default(),
            },
        }
    }
}

fn external_name(spec: &Field) -> Box<str> {
    let name = field::peek(&spec.value()["externalName"], |text| {
        let address = values::address(text).map(|it| it.to_string());
        address.or_else(|_| values::hostname(text))
    });
    name.unwrap_or_default().into()
}

/// Kubernetes allows up to a day.
fn affinity_timeout(text: &str) -> Result<Duration, String> {
    match text.parse() {
        Ok(seconds @ 1..=86_400) => Ok(Duration::from_secs(seconds)),
        _ => Err("is not a timeout; write seconds from 1 to 86400".into()),
    }
}

fn is_local(policy: &str) -> Result<bool, String> {
    match policy.to_ascii_lowercase().as_str() {
        "local" => Ok(true),
        "" | "cluster" => Ok(false),
        _ => Err("is not a traffic policy; write Local or Cluster".into()),
    }
}

impl NodePort {
    fn read_all(spec: &Field) -> Box<[Self]> {
        let number = |field: Field| {
            let number = field.parse(|text| match text {
                "" | "0" => Ok(None),
                _ => values::port(text).map(Some),
            });
            number.flatten()
        };
        let ports = spec.get("ports").items(usize::MAX);
        let ports = ports.iter().filter_map(|item| {
            let named = NamedPort::read(item)?;
            Some(Self {
                protocol: named.protocol,
                port: number(item.get("nodePort"))?,
                service_port: Some(named.port),
            })
        });
        let health = number(spec.get("healthCheckNodePort")).map(|port| Self {
            protocol: Protocol::Tcp,
            port,
            service_port: None,
        });
        ports.chain(health).collect()
    }
}

impl NamedPort {
    pub fn read_all(list: &Field) -> Box<[Self]> {
        let ports = list.items(usize::MAX);
        ports.iter().filter_map(Self::read).collect()
    }

    fn read(field: &Field) -> Option<Self> {
        field.open(&["port", "name", "protocol"]).then_some(())?;
        let protocol = field.get("protocol");
        let port = field.get("port").required("give the port's number");
        Some(Self {
            name: field.get("name").text().unwrap_or_default().into(),
            port: port.parse(values::port)?,
            protocol: match protocol.is_absent() {
                true => Protocol::Tcp,
                false => protocol.parse(values::service_protocol)??,
            },
        })
    }
}
