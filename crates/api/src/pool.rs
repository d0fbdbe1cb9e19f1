//! `AddressPool`: which namespaces may use which addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::format::declare;
use crate::registry::{CompiledKind, custom_kind};
use crate::selector::NamespaceSelector;
use crate::status::Status;
use crate::values;

const MAX_ADDRESSES: usize = 1024;
/// Below the NodePorts, and the ports that Linux gives to the host's own connections.
const DEFAULT_PORTS: RangeInclusive<u16> = 20_000..=29_999;

declare! {
    /// What is granted, and to whom.
    #[derive(Clone, Debug, PartialEq, Eq, CustomResource)]
    #[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(kind = "AddressPool", status = "Status<PoolDetails>")]
    #[kube(doc = "Grants addresses to namespaces. Once any pool exists, every address needs a \
        grant.")]
    #[kube(printcolumn(name = "Addresses", type_ = "string", json_path = ".spec.addresses"))]
    #[kube(printcolumn(name = "Ports", type_ = "string", json_path = ".status.ports"))]
    #[kube(printcolumn(name = "Used", type_ = "integer", json_path = ".status.usedPorts"))]
    pub struct Spec {
        /// The addresses that are granted. Ports are allocated on those that a NAT node holds.
        pub addresses: Box<[IpNet]> = values::prefix_format()
            .described("An address or a prefix.")
            .list(MAX_ADDRESSES, "give a prefix")
            .non_empty("list at least one address or prefix")
            .collect(),
        /// Whether Mappings on these addresses may set egress.
        pub allows_egress as "allowEgress": bool = values::boolean_format().or(false),
        /// Drop TCP and UDP to unmapped ports instead of passing them to the host. The primary
        /// address of an interface is exempt.
        pub is_dedicated as "dedicated": bool = values::boolean_format().or(false),
        /// The most ports, chosen or allocated, that one namespace holds on these addresses.
        /// Lowering it takes no port away.
        pub quota as "maxPortsPerNamespace": Option<u32> = values::count_format().optional(),
        /// The namespaces that may use the addresses. The default is all.
        pub selector as "namespaceSelector": NamespaceSelector = NamespaceSelector::format(),
        /// The range to allocate from. The default is 20000-29999. A port that an object chooses
        /// itself may be outside it.
        pub ports: RangeInclusive<u16> = values::port_range_format().or(DEFAULT_PORTS),
    }
}

custom_kind!(AddressPool, Spec, Spec::format().required("give addresses"));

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

impl Spec {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|net| net.contains(&address))
    }
}

impl CompiledKind for Spec {
    type Details = PoolDetails;

    fn dedicated(&self) -> &[IpNet] {
        if self.is_dedicated {
            &self.addresses
        } else {
            &[]
        }
    }
}
