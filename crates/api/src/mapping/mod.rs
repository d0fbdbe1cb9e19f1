//! `Mapping`: addresses and ports to a Service.

mod details;
mod health_check;
mod port;
mod service_port;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::sync::Arc;

use kube_derive::CustomResource;

pub use self::details::{ConfiguredAddress, MappingDetails};
pub use self::health_check::{HealthCheck, ProbeType};
pub use self::port::{MAX_PORTS, Port};
pub use self::service_port::ServicePort;
use crate::field::Field;
use crate::format::{self, Format, declare};
use crate::forwarding::Protocol;
use crate::publication::Publication;
use crate::registry::{CompiledKind, custom_kind};
use crate::status::{GrantedPort, Status};
use crate::values;

const MAX_ADDRESSES: usize = 64;
/// Addresses times ports. `status.ports` lists them all, and must fit in etcd.
const MAX_LISTENERS: usize = 4096;
const NEEDS_ADDRESS: &str = "list at least one address of a NAT node, or name a pool instead";
const NOT_BOTH: &str = "cannot go with addresses; remove one of the two";
const NEEDS_TCP: &str =
    "probes only TCP ports, and this Mapping has none; add one, or remove healthCheck";

declare! {
    /// What to publish, where, and for whom.
    #[derive(Clone, Debug, PartialEq, Eq, CustomResource)]
    #[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(kind = "Mapping", namespaced, status = "Status<MappingDetails>")]
    #[kube(doc = "Publishes a Service on external addresses and ports.")]
    #[kube(printcolumn(name = "Address", type_ = "string", json_path = ".status.summary.addresses"))]
    #[kube(printcolumn(name = "Ports", type_ = "string", json_path = ".status.summary.ports"))]
    #[kube(printcolumn(name = "Service", type_ = "string", json_path = ".spec.serviceName"))]
    #[kube(printcolumn(name = "Backends", type_ = "integer", json_path = ".status.summary.backends"))]
    #[kube(printcolumn(name = "Sources", type_ = "string", json_path = ".status.summary.sources"))]
    pub struct Spec {
        /// External IPv4 and IPv6 addresses. A NAT node serves those that are on its interfaces.
        /// Give either these or pool.
        pub addresses: Box<[IpAddr]> = values::public_address_format()
            .described("An IP address.")
            .distinct_list(MAX_ADDRESSES, "give an address")
            .rule("size(self) > 0", &format!("is empty; {NEEDS_ADDRESS}"))
            .inspect(require_without_pool)
            .collect()
            .or_default(),
        pub health_check: Option<Arc<HealthCheck>> = HealthCheck::checked_format()
            .map(Arc::new, |check| HealthCheck::clone(check))
            .optional(),
        /// Always service, which is the default.
        pub mode: () = format::choice(
            &[("", ()), ("service", ())],
            "is not a mode; write service, or leave the field out",
        )
        .or_default(),
        /// The AddressPool to take addresses from: one for each family of the Service. They are
        /// chosen once, and status.ports shows them.
        pub pool: Option<Box<str>> = values::name_format(values::name)
            .map(Box::<str>::from, ToString::to_string)
            .optional(),
        /// The ports to publish on every address.
        pub ports: Box<[Port]> = Port::list_format().collect(),
        pub publication: Publication = Publication::flattened(),
    }
}

custom_kind!(Mapping, Spec, spec_format());

impl CompiledKind for Spec {
    type Details = MappingDetails;

    const FORWARDS: bool = true;
    const STORES_NODES: bool = true;
    const ADDRESS_FIELD: &str = "spec.addresses";
    const PORT_FIELD: &str = "spec.ports";

    fn publication(&self) -> Option<&Publication> {
        Some(&self.publication)
    }

    fn recorded(details: &MappingDetails) -> Vec<GrantedPort> {
        details.ports.clone()
    }
}

fn spec_format() -> Format<Spec> {
    Spec::format()
        .required("give addresses, ports and serviceName")
        .and_then(check_listeners)
        .and_then(check_combinations)
        .rule(
            "has(self.addresses) || has(self.pool)",
            &format!("has no addresses; {NEEDS_ADDRESS}"),
        )
        .rule(
            "!has(self.pool) || !has(self.addresses)",
            &format!("pool {NOT_BOTH}"),
        )
        .rule(
            "!has(self.healthCheck) || self.ports.exists(it, !has(it.protocol) || \
             it.protocol.trim().lowerAscii() != 'udp')",
            &format!("healthCheck {NEEDS_TCP}"),
        )
        .rule(
            &format!(
                "!has(self.addresses) || size(self.addresses) * size(self.ports) <= {MAX_LISTENERS}"
            ),
            &format!("addresses times ports is more than {MAX_LISTENERS}; split the Mapping"),
        )
}

fn require_without_pool(addresses: &Field) {
    if addresses.sibling("pool").is_null() {
        addresses.require(NEEDS_ADDRESS);
    }
}

fn check_combinations(spec: Spec, field: &Field) -> Option<Spec> {
    if spec.pool.is_some() && !field.get("addresses").is_absent() {
        field.get("pool").reject_value(NOT_BOTH);
    }
    let is_udp = |port: &Port| port.protocol == Protocol::Udp;
    if spec.health_check.is_some() && !spec.ports.is_empty() && spec.ports.iter().all(is_udp) {
        field.get("healthCheck").reject(NEEDS_TCP.into());
    }
    Some(spec)
}

fn check_listeners(spec: Spec, field: &Field) -> Option<Spec> {
    let (addresses, ports) = (spec.addresses.len(), spec.ports.len());
    // The CEL rule counts repeated entries too.
    let written = |name| field.as_applied()[name].as_array().map_or(0, Vec::len);
    if addresses * ports > MAX_LISTENERS {
        field.get("ports").reject(format!(
            "{ports} ports on {addresses} addresses are more than {MAX_LISTENERS} in all; split \
             the Mapping"
        ));
    } else if written("addresses") * written("ports") > MAX_LISTENERS {
        (field.get("ports")).warn_for_cluster("remove the repeated addresses and ports");
    }
    Some(spec)
}
