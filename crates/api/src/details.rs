//! The part of `status` that differs by kind. Doc comments become the descriptions in the CRDs.

use std::collections::BTreeMap;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::kind::Kind;
use super::status::{GrantedPort, Overview, Summary};
use super::values;
use crate::forwarding::Protocol;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Details {
    Mapping(Overview),
    Tunnel(TunnelDetails),
    Balancer(BalancerDetails),
    Endpoint(EndpointDetails),
    Policy(PolicyDetails),
    Pool(PoolDetails),
    None(NoDetails),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TunnelDetails {
    /// Where clients connect, as tcp://ADDRESS:PORT.
    pub url: String,
    /// The port that this Tunnel holds.
    pub ports: Vec<GrantedPort>,
    /// The columns of kubectl get.
    pub summary: Summary,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EndpointDetails {
    /// The external address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<IpAddr>,
    /// The external port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The reservation was there before this object, and is never deleted with it.
    pub adopted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyDetails {
    /// How many different rules it has.
    pub rule_count: usize,
    /// How many objects refer to it.
    pub user_count: usize,
    /// The first 256 of them, as KIND/NAME.
    pub users: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolDetails {
    /// The pool's addresses that a live NAT node holds.
    pub addresses: Vec<IpAddr>,
    /// The range that ports are allocated from.
    pub ports: String,
    /// The ports that are held through this pool, chosen or allocated.
    pub used_ports: u64,
    /// The ports of each namespace, as maxPortsPerNamespace counts them.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub namespaces: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct NoDetails {}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BalancerDetails {
    pub load_balancer: LoadBalancer,
    /// For `smartnat status`. A Service has no room for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadBalancer {
    pub ingress: Vec<Ingress>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ingress {
    pub ip: IpAddr,
    #[serde(default)]
    pub ip_mode: String,
    #[serde(default)]
    pub ports: Vec<IngressPort>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IngressPort {
    pub port: u16,
    pub protocol: String,
}

impl Details {
    /// What does not decode is left empty, and so gets written again.
    pub fn read(kind: Kind, status: &Value) -> Self {
        fn read<'a, T: Default + Deserialize<'a>>(status: &'a Value) -> T {
            T::deserialize(status).unwrap_or_default()
        }
        match kind {
            Kind::Mapping => Self::Mapping(read(status)),
            Kind::Tunnel => Self::Tunnel(read(status)),
            Kind::Service => Self::Balancer(read(status)),
            Kind::TcpEndpoint => Self::Endpoint(read(status)),
            Kind::IpPolicy => Self::Policy(read(status)),
            Kind::AddressPool => Self::Pool(read(status)),
            Kind::PortReservation => Self::None(NoDetails {}),
        }
    }

    /// The ports that this puts on record, sorted.
    pub fn recorded(&self) -> Vec<GrantedPort> {
        let mut ports = match self {
            Self::Mapping(details) => details.ports.clone(),
            Self::Tunnel(details) => details.ports.clone(),
            Self::Balancer(details) => details.load_balancer.granted().collect(),
            Self::Endpoint(details) => details.granted().into_iter().collect(),
            Self::Policy(_) | Self::Pool(_) | Self::None(_) => Vec::new(),
        };
        ports.sort_unstable();
        ports.dedup_by_key(|port| port.listener());
        ports
    }
}

impl EndpointDetails {
    fn granted(&self) -> Option<GrantedPort> {
        Some(GrantedPort {
            allocated: true,
            ..GrantedPort::new(self.host?, Protocol::Tcp, self.port?, 0)
        })
    }
}

impl LoadBalancer {
    pub fn new(ports: &[GrantedPort]) -> Self {
        let by_address = ports.chunk_by(|a, b| a.address == b.address);
        let ingress = by_address.map(|ports| Ingress {
            ip: ports[0].address,
            // With VIP, kube-proxy would take the address's traffic on every node.
            ip_mode: "Proxy".into(),
            ports: (ports.iter())
                .map(|it| IngressPort {
                    port: it.port,
                    protocol: it.protocol.to_string().to_uppercase(),
                })
                .collect(),
        });
        Self {
            ingress: ingress.collect(),
        }
    }

    fn granted(&self) -> impl Iterator<Item = GrantedPort> {
        self.ingress.iter().flat_map(|ingress| {
            ingress.ports.iter().filter_map(|it| {
                let protocol = values::protocol(&it.protocol).ok()?;
                Some(GrantedPort::new(ingress.ip, protocol, it.port, it.port))
            })
        })
    }
}
