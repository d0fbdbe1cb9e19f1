//! `AddressPool`: which namespaces may use which addresses.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::details::PoolDetails;
use super::field::Field;
use super::kind::Kind;
use super::selector::Selector;
use super::{schema, values};

const MAX_ADDRESSES: usize = 1024;
/// Below the NodePorts, and the ports that Linux gives to the host's own connections.
const DEFAULT_PORTS: RangeInclusive<u16> = 20_000..=29_999;

const FIELDS: &[&str] = &[
    "addresses",
    "allowEgress",
    "dedicated",
    "maxPortsPerNamespace",
    "namespaceSelector",
    "ports",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub addresses: Box<[IpNet]>,
    pub selector: Selector,
    pub ports: RangeInclusive<u16>,
    pub quota: Option<u32>,
    pub is_dedicated: bool,
    pub allows_egress: bool,
}

impl Spec {
    pub fn read(root: &Field) -> Option<Self> {
        let spec = root.get("spec").required("give addresses");
        spec.closed(FIELDS).then_some(())?;
        let addresses = spec.get("addresses");
        let addresses = addresses.required("list at least one address or prefix");
        let addresses = (addresses.items(MAX_ADDRESSES).into_iter())
            .filter_map(|item| item.required("give a prefix").parse(values::prefix));
        let flag = |name| spec.get(name).parse(values::boolean).unwrap_or(false);
        Some(Self {
            addresses: addresses.collect(),
            selector: Selector::read(&spec.get("namespaceSelector")),
            ports: (spec.get("ports").parse(values::port_range)).unwrap_or(DEFAULT_PORTS),
            quota: spec.get("maxPortsPerNamespace").parse(values::count),
            is_dedicated: flag("dedicated"),
            allows_egress: flag("allowEgress"),
        })
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|net| net.contains(&address))
    }

    pub fn to_json(&self) -> Value {
        let mut spec = json!({
            "addresses": self.addresses.iter().map(ToString::to_string).collect::<Value>(),
            "namespaceSelector": self.selector,
            "ports": format!("{}-{}", self.ports.start(), self.ports.end()),
            "dedicated": self.is_dedicated,
            "allowEgress": self.allows_egress,
        });
        if let Some(quota) = self.quota {
            spec["maxPortsPerNamespace"] = quota.into();
        }
        spec
    }
}

pub fn definition() -> Value {
    let spec = json!({
        "addresses": {
            "description": "The addresses that are granted. Ports are allocated on those that a \
                NAT node holds.",
            "type": "array",
            "maxItems": MAX_ADDRESSES,
            "x-kubernetes-validations": [{
                "rule": "size(self) > 0",
                "message": "is empty; list at least one address or prefix",
            }],
            "items": schema::prefix("An address or a prefix."),
        },
        "namespaceSelector":
            Selector::schema("The namespaces that may use the addresses. The default is all."),
        "ports": {
            "description": "The range to allocate from. The default is 20000-29999. A port that \
                an object chooses itself may be outside it.",
            "x-kubernetes-int-or-string": true,
            "x-kubernetes-validations": [{
                "rule": "type(self) == int || self.matches('^[0-9 ]+(-[0-9 ]+)?$')",
                "message": "is not a range of ports; write one like 20000-29999",
            }],
        },
        "maxPortsPerNamespace": schema::count(
            "The most ports, chosen or allocated, that one namespace holds on these addresses. \
                Lowering it takes no port away.",
            0,
        ),
        "dedicated": schema::flag(
            "Drop TCP and UDP to unmapped ports instead of passing them to the host. The primary \
                address of an interface is exempt.",
        ),
        "allowEgress": schema::flag("Whether Mappings on these addresses may set egress."),
    });
    schema::definition::<PoolDetails>(
        Kind::AddressPool,
        "Grants addresses to namespaces. Once any pool exists, every address needs a grant.",
        schema::object("What is granted, and to whom.", &["addresses"], spec),
        &[
            ("Addresses", "string", ".spec.addresses"),
            ("Ports", "string", ".status.ports"),
            ("Used", "integer", ".status.usedPorts"),
        ],
    )
}
