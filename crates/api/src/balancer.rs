//! A Service of type LoadBalancer that asks for smartnat.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::field::Field;
use super::publication::{self, Access, Publication};
use super::values;
use crate::forwarding::Protocol;

pub const CLASS: &str = "smartnat.aureacentral.com/nat";
pub const POOL_ANNOTATION: &str = "smartnat.aureacentral.com/pool";
/// The older spelling of `loadBalancerSourceRanges`, which charts still use.
const SOURCES_ANNOTATION: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const MAX_PORTS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    /// It gets one address of each.
    pub families: BTreeSet<Family>,
    pub address: Option<IpAddr>,
    pub pool: Option<String>,
    pub ports: BTreeSet<(Protocol, u16)>,
    pub publication: Publication,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    V4,
    V6,
}

pub fn is_ours(service: &Value) -> bool {
    service["spec"]["type"] == "LoadBalancer" && service["spec"]["loadBalancerClass"] == CLASS
}

impl Spec {
    pub fn read(root: &Field) -> Option<Self> {
        let (metadata, spec) = (root.get("metadata"), root.get("spec"));
        let annotations = metadata.get("annotations");
        let address = spec.get("loadBalancerIP").parse(|text| match text {
            "" => Ok(None),
            _ => values::public_address(text).map(Some),
        });
        let address = address.flatten();
        let families = spec.get("ipFamilies").items(2);
        let families = families.iter().filter_map(|it| it.parse(Family::parse));
        let mut families: BTreeSet<_> = families.chain(address.map(Family::of)).collect();
        if families.is_empty() {
            families.insert(Family::V4);
        }
        let ports = spec.get("ports").required("list at least one port");
        let sources = publication::read_sources(&spec.get("loadBalancerSourceRanges"));
        let annotated = || annotations.get(SOURCES_ANNOTATION).parse(prefixes)?;
        let access = Access {
            sources: sources.or_else(annotated),
            policies: BTreeSet::new(),
        };
        Some(Self {
            families,
            address,
            pool: annotations.get(POOL_ANNOTATION).parse(values::name),
            ports: ports.items(MAX_PORTS).iter().filter_map(port).collect(),
            publication: Publication::plain(&metadata.get("name").text()?, access),
        })
    }

    pub fn to_json(&self) -> Value {
        let ports = self.ports.iter().map(|(protocol, port)| {
            json!({"port": port, "protocol": protocol.to_string().to_uppercase()})
        });
        let mut spec = json!({
            "type": "LoadBalancer",
            "loadBalancerClass": CLASS,
            "ipFamilies": self.families.iter().map(|it| it.name()).collect::<Value>(),
            "ports": ports.collect::<Value>(),
        });
        if let Some(address) = self.address {
            spec["loadBalancerIP"] = json!(address);
        }
        if let Some(prefixes) = &self.publication.access.sources {
            spec["loadBalancerSourceRanges"] = prefixes.iter().map(ToString::to_string).collect();
        }
        spec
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

fn prefixes(text: &str) -> Result<Option<Arc<BTreeSet<IpNet>>>, String> {
    if text.is_empty() {
        return Ok(None);
    }
    let prefixes = text.split(',').map(|prefix| values::prefix(prefix.trim()));
    Ok(Some(Arc::new(prefixes.collect::<Result<_, _>>()?)))
}
