//! `AddressPool`: which namespaces may use which addresses, and how the nodes announce them.

mod announcement;
mod block;
mod edge;
mod external;
mod status;

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use kube_derive::CustomResource;

pub use self::announcement::{Announce, Announcement, Routes};
pub use self::block::AddressBlock;
pub use self::edge::Edge;
pub use self::external::ExternalAddresses;
use self::status::PoolSchema;
pub use self::status::{AddressOwners, Claim, EdgeDetails, NodeObstacle, PoolDetails, PoolNode};
use crate::format::{Format, declare};
use crate::registry::{CompiledKind, custom_kind};
use crate::selector::LabelSelector;
use crate::status::{GrantedPort, OwnStatus};
use crate::values;

/// The fields that have no bearing on who may use which address.
const ANNOUNCEMENT_FIELDS: [&str; 6] = [
    "announce",
    "nodeSelector",
    "interfaces",
    "sourceAddresses",
    "bgp",
    "externalAddresses",
];
const MAX_ADDRESSES: usize = 1024;
/// Below the NodePorts, and the ports that Linux gives to the host's own connections.
const DEFAULT_PORTS: RangeInclusive<u16> = 20_000..=29_999;

declare! {
    /// What is granted, and to whom.
    #[derive(Clone, Debug, PartialEq, Eq, CustomResource)]
    #[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(kind = "AddressPool", status = "OwnStatus<PoolSchema>")]
    #[kube(doc = "Grants addresses to namespaces. Once any pool exists, every address needs a \
        grant.")]
    #[kube(printcolumn(name = "Addresses", type_ = "string", json_path = ".spec.addresses"))]
    #[kube(printcolumn(name = "Ports", type_ = "string", json_path = ".status.ports"))]
    #[kube(printcolumn(name = "Used", type_ = "integer", json_path = ".status.usedPorts"))]
    #[kube(printcolumn(name = "Announce", type_ = "string", json_path = ".spec.announce", priority = 1))]
    #[kube(printcolumn(
        name = "Redundant",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Redundant\")].status",
        priority = 1
    ))]
    pub struct Spec {
        /// The addresses that are granted. Ports are allocated on those that a NAT node holds, or
        /// with announce on any of them.
        pub addresses: Box<[AddressBlock]> = AddressBlock::format()
            .list(MAX_ADDRESSES, "give a prefix")
            .non_empty("list at least one address or prefix")
            .collect(),
        /// With false, the pool is used only by objects that name it or ask for one of its addresses.
        /// The default is true.
        pub auto_assigns as "autoAssign": bool = values::boolean_format().or(true),
        /// Whether Mappings on these addresses may set egress.
        pub allows_egress as "allowEgress": bool = values::boolean_format().or(false),
        /// Drop TCP and UDP to unmapped ports instead of passing them to the host. The primary
        /// address of an interface is exempt. An announced address is always dedicated.
        pub is_dedicated as "dedicated": bool = values::boolean_format().or(false),
        /// The most ports, chosen or allocated, that one namespace holds on these addresses.
        /// Lowering it takes no port away.
        pub quota as "maxPortsPerNamespace": Option<u32> = values::count_format().optional(),
        /// The namespaces that may use the addresses. The default is all.
        pub selector as "namespaceSelector": LabelSelector = LabelSelector::format(),
        /// The range to allocate from. The default is 20000-29999. A port that an object chooses
        /// itself may be outside it.
        pub ports: RangeInclusive<u16> = values::port_range_format().or(DEFAULT_PORTS),
        pub announcement: Box<Announcement> =
            Announcement::flattened().map(Box::new, |it| Announcement::clone(it)),
        /// Behind a 1:1 NAT: from an address of the pool to the public one that statuses and URLs
        /// show in its place.
        pub external_addresses: ExternalAddresses = external::format().or_default(),
        /// Serves the hostnames of Ingresses and Tunnels on this pool. Its nodes must run smartnat edge.
        pub edge: Option<Box<Edge>> = Edge::format().map(Box::new, |it| Edge::clone(it)).optional(),
    }
}

custom_kind!(AddressPool, Spec, spec_format());

/// What could be read of an invalid pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Draft {
    pub spec: Spec,
    /// Its errors are all in how the addresses are announced or shown.
    has_sound_grant: bool,
}

impl Draft {
    /// Each of the `errors` starts with its path.
    pub fn new(spec: &Spec, mut errors: impl Iterator<Item = impl AsRef<str>>) -> Self {
        let has_sound_grant = errors.all(|error| {
            let path = error.as_ref().strip_prefix("spec.").unwrap_or_default();
            ANNOUNCEMENT_FIELDS.contains(&path.split(['.', '[', ':']).next().unwrap_or_default())
        });
        let spec = spec.clone();
        Self {
            spec,
            has_sound_grant,
        }
    }

    /// Whether it is certain that the edit from `earlier` was to grant the same to the same.
    pub fn grants_like(&self, earlier: &Spec) -> bool {
        let unannounced = |spec: &Spec| Spec {
            announcement: Box::default(),
            external_addresses: ExternalAddresses::new(),
            ..spec.clone()
        };
        self.has_sound_grant && unannounced(&self.spec) == unannounced(earlier)
    }
}

impl Spec {
    pub fn announces(&self) -> bool {
        self.announcement.method != Announce::None
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|block| block.contains(address))
    }
}

impl CompiledKind for Spec {
    type Details = PoolDetails;

    const STORES_NODES: bool = true;
    const ADDRESS_FIELD: &str = "spec.edge.addresses";
    const PORT_FIELD: &str = "spec.edge";

    fn recorded(details: &PoolDetails) -> Vec<GrantedPort> {
        (details.edge.iter())
            .flat_map(|it| it.ports.clone())
            .collect()
    }

    fn dedicated(&self) -> Vec<IpNet> {
        let blocks = self.addresses.iter().filter(|_| self.is_dedicated);
        blocks.flat_map(|block| block.prefixes()).collect()
    }
}

fn spec_format() -> Format<Spec> {
    (Spec::format().required("give addresses")).and_then(|spec, field| {
        spec.announcement.check(&spec.addresses, field);
        if let Some(edge) = &spec.edge {
            edge.check(&spec.addresses, &field.get("edge"));
        }
        Some(spec)
    })
}
