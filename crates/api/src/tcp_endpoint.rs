//! `TCPEndpoint`: reserves a TCP port under an alias.

use std::net::IpAddr;

use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::format::declare;
use crate::forwarding::Protocol;
use crate::registry::{CompiledKind, custom_kind};
use crate::reservation::Reclaim;
use crate::status::{GrantedPort, Status};
use crate::values;

declare! {
    /// What to reserve.
    #[derive(Clone, Debug, PartialEq, Eq, CustomResource)]
    #[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(kind = "TCPEndpoint", root = "TcpEndpoint", namespaced)]
    #[kube(status = "Status<EndpointDetails>")]
    #[kube(doc = "Reserves a TCP port on a shared address, for a Tunnel to publish a Service on.")]
    #[kube(printcolumn(name = "Alias", type_ = "string", json_path = ".spec.alias"))]
    #[kube(printcolumn(name = "Host", type_ = "string", json_path = ".status.host"))]
    #[kube(printcolumn(name = "Port", type_ = "integer", json_path = ".status.port"))]
    pub struct Spec {
        /// The name by which a Tunnel of this namespace finds the port.
        pub alias: String =
            values::alias_format().required("give the name by which Tunnels find the port"),
        /// The AddressPool to allocate from. The default is any that is granted to the namespace.
        pub pool: Option<String> = values::name_format(values::name).optional(),
        /// The port to reserve. The default is a free one of the pool's range.
        pub port: Option<u16> = values::port_format().optional(),
        /// Delete, the default, frees the port when this object is deleted. Retain keeps it for
        /// the next TCPEndpoint of this namespace with the same alias.
        pub reclaim_policy: Reclaim = Reclaim::format().or(Reclaim::Delete),
    }
}

custom_kind!(TcpEndpoint, Spec, Spec::format().required("give an alias"));

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EndpointDetails {
    /// The external address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<IpAddr>,
    /// The pool's own address, if its externalAddresses put another in host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// The external port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The reservation was there before this object, and is never deleted with it.
    pub adopted: bool,
}

impl CompiledKind for Spec {
    type Details = EndpointDetails;

    const ADDRESS_FIELD: &str = "spec.pool";

    fn recorded(details: &EndpointDetails) -> Vec<GrantedPort> {
        let granted = (details.address.or(details.host))
            .zip(details.port)
            .map(|(host, port)| GrantedPort {
                allocated: true,
                ..GrantedPort::new(host, Protocol::Tcp, port, 0)
            });
        granted.into_iter().collect()
    }
}
