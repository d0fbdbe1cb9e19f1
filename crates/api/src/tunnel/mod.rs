//! `Tunnel`: publishes one upstream, on an allocated TCP or UDP port or under a hostname.

mod fields;
mod host;
mod port;

use std::sync::Arc;

use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::fields::PortOrAlias;
use self::fields::{Fields, NOT_A_URL};
pub use self::host::HostTunnel;
use self::host::NOT_BOTH_NAMES;
use self::port::NOT_BOTH;
pub use self::port::PortTunnel;
use crate::field::Field;
use crate::format::Format;
use crate::publication::Publication;
use crate::registry::{CompiledKind, custom_kind};
use crate::status::{GrantedPort, Status, Summary};

/// [`Fields`] in the form that the compiler reads.
#[allow(
    clippy::duplicated_attributes,
    reason = "each printer column has a type"
)]
#[derive(Clone, Debug, PartialEq, Eq, CustomResource)]
#[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
#[kube(crates(kube_core = "kube_core"))]
#[kube(kind = "Tunnel", namespaced, status = "Status<TunnelDetails>")]
#[kube(doc = "Publishes one port of a Service, on a reserved TCP or UDP port or under a hostname.")]
#[kube(printcolumn(name = "URL", type_ = "string", json_path = ".status.url"))]
#[kube(printcolumn(name = "Upstream", type_ = "string", json_path = ".spec.upstream.url"))]
#[kube(printcolumn(
    name = "Backends",
    type_ = "integer",
    json_path = ".status.summary.backends"
))]
#[kube(printcolumn(
    name = "Sources",
    type_ = "string",
    json_path = ".status.summary.sources"
))]
pub enum Spec {
    Port(PortTunnel),
    Host(Arc<HostTunnel>),
}

custom_kind!(Tunnel, Spec, spec_format());

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TunnelDetails {
    /// Where clients connect, as https://HOST, tls://HOST:PORT, tcp://ADDRESS:PORT or
    /// udp://ADDRESS:PORT.
    pub url: String,
    /// The AddressPool whose edge serves the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// The port that this Tunnel holds.
    pub ports: Vec<GrantedPort>,
    /// The columns of kubectl get.
    pub summary: Summary,
}

impl Spec {
    fn new(fields: Fields, spec: &Field) -> Option<Self> {
        match fields::is_for_host(spec) {
            true => Some(Self::Host(HostTunnel::new(fields, spec).into())),
            false => PortTunnel::new(fields, spec).map(Self::Port),
        }
    }

    pub fn api_key_secret(&self) -> Option<&str> {
        match self {
            Self::Port(tunnel) => tunnel.api_key_secret.as_deref(),
            Self::Host(tunnel) => tunnel.fields.api_key_secret_ref.as_deref(),
        }
    }

    fn fields(&self) -> Fields {
        match self {
            Self::Port(tunnel) => tunnel.fields(),
            Self::Host(tunnel) => tunnel.fields.clone(),
        }
    }
}

impl CompiledKind for Spec {
    type Details = TunnelDetails;

    const FORWARDS: bool = true;
    const STORES_NODES: bool = true;
    const ADDRESS_FIELD: &str = "spec.portOrAlias";
    const PORT_FIELD: &str = "spec.portOrAlias";
    const SERVICE_FIELD: &str = "spec.upstream.url";

    fn publication(&self) -> Option<&Publication> {
        match self {
            Self::Port(tunnel) => Some(&tunnel.publication),
            Self::Host(_) => None,
        }
    }

    fn recorded(details: &TunnelDetails) -> Vec<GrantedPort> {
        details.ports.clone()
    }
}

fn spec_format() -> Format<Spec> {
    let url = "self.upstream.url.trim().lowerAscii()";
    Fields::format()
        .rule(
            "!has(self.pool) || !has(self.portOrAlias)",
            &format!("pool {NOT_BOTH}"),
        )
        .rule(
            "!has(self.subdomain) || !has(self.domain)",
            &format!("subdomain {NOT_BOTH_NAMES}"),
        )
        .rule(
            "has(self.upstream) || has(self.trafficPolicy)",
            "upstream is missing; give its url",
        )
        .cel_on(
            "upstream.url",
            &format!(
                "!has(self.upstream) || self.protocol.trim().lowerAscii() in ['http', 'tls'] || \
                 {url}.matches('^udp://.+:[0-9]+/?$') || {url}.matches('^tcp://.+:[0-9]+/?$')"
            ),
            NOT_A_URL,
        )
        .convert(Spec::new, Spec::fields)
        .required("give protocol and upstream")
}
