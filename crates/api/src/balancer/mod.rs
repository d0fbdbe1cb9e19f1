//! A Service of type LoadBalancer that smartnat serves.

mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use serde_json::{Value, json};

pub(crate) use self::status::undo_translation;
pub use self::status::{BalancerDetails, LoadBalancer, TRANSLATED, translation};
use crate::field::Field;
pub use crate::foreign::POOL_ANNOTATION;
use crate::foreign::{Doubt, Metadata, Placement, SourceRules};
use crate::forwarding::Protocol;
use crate::publication::{Access, Publication};
use crate::registry::{CompiledKind, KindSpec};
use crate::status::GrantedPort;
use crate::values;

pub const CLASS: &str = "smartnat.aureacentral.com/nat";
const MAX_PORTS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    /// Without one, it is served only under `--default-load-balancer`.
    pub has_class: bool,
    /// It gets one address of each.
    pub families: BTreeSet<Family>,
    /// `ipFamilyPolicy: RequireDualStack`.
    pub requires_both: bool,
    pub placement: Box<Placement>,
    pub ports: BTreeSet<(Protocol, u16)>,
    pub publication: Publication,
    /// Set if it has a block list. These longest-prefix rules then stand for all its source lists.
    pub source_rules: Option<Arc<BTreeMap<IpNet, bool>>>,
    /// While there is one, the Service is closed.
    pub doubts: Box<[Doubt]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    V4,
    V6,
}

/// Which Services of type LoadBalancer are served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Classes {
    #[default]
    Own,
    /// With `--default-load-balancer`.
    OwnAndNone,
}

/// Whether it is a LoadBalancer of smartnat's class.
pub fn is_ours(service: &Value) -> bool {
    service["spec"]["type"] == "LoadBalancer" && service["spec"]["loadBalancerClass"] == CLASS
}

/// Whether it is a LoadBalancer that is left to the cluster's default one.
pub fn is_classless(service: &Value) -> bool {
    let class = &service["spec"]["loadBalancerClass"];
    service["spec"]["type"] == "LoadBalancer" && (class.is_null() || class == "")
}

impl Classes {
    pub fn new(is_default: bool) -> Self {
        match is_default {
            true => Self::OwnAndNone,
            false => Self::Own,
        }
    }

    pub fn include(self, service: &Value) -> bool {
        is_ours(service) || (self == Self::OwnAndNone && is_classless(service))
    }
}

impl Spec {
    /// The addresses that it asks for, at most one of each family.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.placement.addresses.iter().map(|it| it.wanted)
    }

    pub fn pool(&self) -> Option<&str> {
        self.placement.pool.as_ref().map(|it| &*it.wanted)
    }

    /// A Service without a class was written for load balancers that give each its own address. One
    /// with a sharing key needs room for the others of that key.
    pub fn prefers_unused(&self) -> bool {
        !self.has_class || self.placement.sharing.is_some()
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
        let requires_both = spec.get("ipFamilyPolicy").parse(requires_both) == Some(true);
        if requires_both {
            families.extend([Family::V4, Family::V6]);
        }
        let has_class = !is_classless(root.value());
        if families.is_empty() && !has_class {
            families.extend(
                LoadBalancer::foreign(root.value())
                    .addresses()
                    .map(Family::of),
            );
        }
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
            has_class,
            families,
            requires_both,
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
            "ipFamilies": self.families.iter().map(|it| it.name()).collect::<Value>(),
            "ports": ports.collect::<Value>(),
        });
        if self.has_class {
            spec["loadBalancerClass"] = CLASS.into();
        }
        if self.requires_both {
            spec["ipFamilyPolicy"] = "RequireDualStack".into();
        }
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

fn requires_both(policy: &str) -> Result<bool, String> {
    match policy.to_ascii_lowercase().as_str() {
        "" | "singlestack" | "preferdualstack" => Ok(false),
        "requiredualstack" => Ok(true),
        _ => Err("is not a policy; write SingleStack, PreferDualStack or RequireDualStack".into()),
    }
}

fn port(item: &Field) -> Option<(Protocol, u16)> {
    let protocol = item.get("protocol").parse(values::protocol);
    let port = item.get("port").parse(values::port)?;
    Some((protocol.unwrap_or(Protocol::Tcp), port))
}
