//! A Service of type LoadBalancer that asks for smartnat.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::field::Field;
pub use crate::foreign::POOL_ANNOTATION;
use crate::foreign::{Doubt, Metadata, Placement, SourceRules};
use crate::forwarding::Protocol;
use crate::publication::{Access, Publication};
use crate::registry::{CompiledKind, KindSpec};
use crate::status::{GrantedPort, Summary};
use crate::values;

pub const CLASS: &str = "smartnat.aureacentral.com/nat";
/// The type of the condition that records which address of a pool a Service has, while
/// `status.loadBalancer` shows a public one in its place. The pool's map may change at any time.
pub const TRANSLATED: &str = "smartnat.aureacentral.com/Translated";
const TRANSLATED_TO: &str = " is translated to ";
const MAX_PORTS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    /// It gets one address of each.
    pub families: BTreeSet<Family>,
    pub placement: Box<Placement>,
    pub ports: BTreeSet<(Protocol, u16)>,
    pub publication: Publication,
    /// Set if it has a block list. These longest-prefix rules then stand for all its source lists.
    pub source_rules: Option<Arc<BTreeMap<IpNet, bool>>>,
    /// While there is one, the Service is closed.
    pub doubts: Box<[Doubt]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4,
    V6,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BalancerDetails {
    pub load_balancer: LoadBalancer,
    /// For `smartnat status`. A Service's own status has no such field.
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

pub fn is_ours(service: &Value) -> bool {
    service["spec"]["type"] == "LoadBalancer" && service["spec"]["loadBalancerClass"] == CLASS
}

/// The message of [`TRANSLATED`], from pairs of a pool's address and the public one.
pub fn translation(pairs: impl IntoIterator<Item = (IpAddr, IpAddr)>) -> String {
    let texts = (pairs.into_iter()).map(|(own, public)| format!("{public}{TRANSLATED_TO}{own}"));
    texts.collect::<Vec<_>>().join("; ")
}

/// Replaces the public addresses of the `ports` that `status` lists with the pool's own.
pub(crate) fn undo_translation(status: &Value, ports: &mut [GrantedPort]) {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let found = conditions.find(|it| it["type"] == TRANSLATED);
    let message = found.and_then(|it| it["message"].as_str());
    let pairs = message.unwrap_or_default().split("; ").filter_map(|pair| {
        let (public, own) = pair.split_once(TRANSLATED_TO)?;
        Some((public.parse().ok()?, own.parse().ok()?))
    });
    let own: BTreeMap<IpAddr, IpAddr> = pairs.collect();
    for port in &mut *ports {
        port.address = *own.get(&port.address).unwrap_or(&port.address);
    }
    ports.sort_unstable();
}

impl Spec {
    /// The addresses that it asks for, at most one of each family.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.placement.addresses.iter().map(|it| it.wanted)
    }

    pub fn pool(&self) -> Option<&str> {
        self.placement.pool.as_ref().map(|it| &*it.wanted)
    }

    pub fn denied(&self) -> impl Iterator<Item = &IpNet> {
        let rules = self.source_rules.iter().flat_map(|rules| rules.iter());
        rules.filter(|(_, admits)| !**admits).map(|(net, _)| net)
    }

    /// Whether its source lists keep anybody out.
    pub fn is_restricted(&self) -> bool {
        self.families.iter().any(|family| self.restricts(*family))
    }

    /// Like [`Self::is_restricted`], for the clients that could reach `address`.
    pub fn keeps_someone_from(&self, address: IpAddr) -> bool {
        self.families.contains(&Family::of(address)) && self.restricts(Family::of(address))
    }

    fn restricts(&self, family: Family) -> bool {
        let everyone = match family {
            Family::V4 => IpNet::V4(Default::default()),
            Family::V6 => IpNet::V6(Default::default()),
        };
        let allowed = self.publication.access.sources.as_ref();
        allowed.is_some_and(|list| !list.contains(&everyone))
            || self.denied().any(|net| everyone.contains(net))
    }
}

impl KindSpec for Spec {
    type Resource = k8s_openapi::api::core::v1::Service;

    fn read(root: &Field) -> Option<Self> {
        let (metadata, spec) = (root.get("metadata"), root.get("spec"));
        let foreign = Metadata::read(root);
        let placement = Placement::read(&spec, &foreign);
        let asked = placement.addresses.iter().map(|it| Family::of(it.wanted));
        let families = spec.get("ipFamilies").items(2);
        let families = families.iter().filter_map(|it| it.parse(Family::parse));
        let mut families: BTreeSet<_> = families.chain(asked).collect();
        if families.is_empty() {
            families.insert(Family::V4);
        }
        let ports = spec.get("ports").required("list at least one port");
        let sources = SourceRules::read(&spec, &foreign);
        let source_rules = (!sources.denied.is_empty()).then(|| sources.longest_prefix_rules());
        let access = Access {
            sources: sources.allowed,
            policies: BTreeSet::new(),
        };
        Some(Self {
            families,
            placement: Box::new(placement),
            source_rules: source_rules.map(Arc::new),
            doubts: foreign.doubts().into(),
            ports: ports.items(MAX_PORTS).iter().filter_map(port).collect(),
            publication: Publication::plain(&metadata.get("name").text()?, access),
        })
    }

    fn to_json(&self) -> Value {
        let ports = self.ports.iter().map(|(protocol, port)| {
            json!({"port": port, "protocol": protocol.to_string().to_uppercase()})
        });
        let mut spec = json!({
            "type": "LoadBalancer",
            "loadBalancerClass": CLASS,
            "ipFamilies": self.families.iter().map(|it| it.name()).collect::<Value>(),
            "ports": ports.collect::<Value>(),
        });
        if let Some(address) = self.addresses().next() {
            spec["loadBalancerIP"] = json!(address);
        }
        if let Some(prefixes) = &self.publication.access.sources {
            spec["loadBalancerSourceRanges"] = prefixes.iter().map(ToString::to_string).collect();
        }
        if self.source_rules.is_some() {
            spec["deniedSources"] = self.denied().map(ToString::to_string).collect();
        }
        spec
    }

    fn derived_crd() -> Option<Value> {
        None
    }
}

impl CompiledKind for Spec {
    type Details = BalancerDetails;

    const FORWARDS: bool = true;
    const ADDRESS_FIELD: &str = "spec.loadBalancerIP";
    const PORT_FIELD: &str = "spec.ports";
    const SERVICE_FIELD: &str = "spec.selector";

    fn publication(&self) -> Option<&Publication> {
        Some(&self.publication)
    }

    fn recorded(details: &BalancerDetails) -> Vec<GrantedPort> {
        details.load_balancer.granted().collect()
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

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() {
            Self::V4
        } else {
            Self::V6
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::V4 => "IPv4",
            Self::V6 => "IPv6",
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut all = [Self::V4, Self::V6].into_iter();
        all.find(|family| family.name().eq_ignore_ascii_case(text))
            .ok_or_else(|| "is not a family; write IPv4 or IPv6".into())
    }
}

fn port(item: &Field) -> Option<(Protocol, u16)> {
    let protocol = item.get("protocol").parse(values::protocol);
    let port = item.get("port").parse(values::port)?;
    Some((protocol.unwrap_or(Protocol::Tcp), port))
}
