//! `Mapping`: addresses and ports to a Service.

mod details;
mod port;
#[cfg(test)]
mod tests;

use std::net::IpAddr;

use kube_derive::CustomResource;

pub use self::details::{ConfiguredAddress, MappingDetails};
pub use self::port::{MAX_PORTS, Port};
use crate::field::Field;
use crate::format::{self, Format, declare};
use crate::publication::Publication;
use crate::registry::{CompiledKind, custom_kind};
use crate::status::{GrantedPort, Status};
use crate::values;

const MAX_ADDRESSES: usize = 64;
/// Addresses times ports. `status.ports` lists them all, and must fit in etcd.
const MAX_LISTENERS: usize = 4096;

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
        pub addresses: Box<[IpAddr]> = values::public_address_format()
            .described("An IP address.")
            .distinct_list(MAX_ADDRESSES, "give an address")
            .non_empty("list at least one address of a NAT node")
            .collect(),
        /// Always service, which is the default.
        pub mode: () = format::choice(
            &[("", ()), ("service", ())],
            "is not a mode; write service, or leave the field out",
        )
        .or_default(),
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
        .rule(
            &format!("size(self.addresses) * size(self.ports) <= {MAX_LISTENERS}"),
            &format!("addresses times ports is more than {MAX_LISTENERS}; split the Mapping"),
        )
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
