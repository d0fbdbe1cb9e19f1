//! `Tunnel`: publishes one port of a Service on an allocated TCP or UDP port.

use std::net::IpAddr;

use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::format::{self, Format, declare};
use crate::forwarding::Protocol;
use crate::meta::Key;
use crate::publication::{Access, Publication};
use crate::registry::{CompiledKind, custom_kind};
use crate::status::{GrantedPort, Status, Summary};
use crate::{field, values};

const MAX_URL_CHARS: usize = 300;
const NOT_A_URL: &str = "is not the URL of a Service; write one like tcp://postgres:5432";
const NOT_BOTH: &str = "cannot go with portOrAlias; set the pool on the TCPEndpoint";

/// [`Fields`] in the form that the compiler reads, which it shares with Mappings.
#[allow(
    clippy::duplicated_attributes,
    reason = "each printer column has a type"
)]
#[derive(Clone, Debug, PartialEq, Eq, CustomResource)]
#[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
#[kube(crates(kube_core = "kube_core"))]
#[kube(kind = "Tunnel", namespaced, status = "Status<TunnelDetails>")]
#[kube(doc = "Publishes one port of a Service on a reserved TCP or UDP port.")]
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
pub struct Spec {
    /// `None` asks for a port of the Tunnel's own.
    pub endpoint: Option<PortOrAlias>,
    pub pool: Option<Box<str>>,
    pub protocol: Protocol,
    pub service_port: u16,
    pub publication: Publication,
}

declare! {
    /// What to publish, and for whom.
    struct Fields {
        /// tcp or udp.
        protocol: Protocol = format::choice(
            &[("tcp", Protocol::Tcp), ("udp", Protocol::Udp)],
            "is not a supported protocol; write tcp or udp",
        )
        .required("write tcp or udp")
        .or(Protocol::Tcp),
        access: Access = Access::flattened(),
        /// The AddressPool to allocate from. The default is any that is granted to the namespace.
        pool: Option<String> = values::name_format(values::name).optional(),
        /// The alias or the port of a TCPEndpoint in this namespace. Without it, the Tunnel gets a
        /// port for as long as it exists.
        port_or_alias: Option<PortOrAlias> = PortOrAlias::format().optional(),
        /// Pods see the client's address, so on other nodes they need the return path, or routes back
        /// through the NAT node. The default is false.
        preserve_client_ip as "preserveClientIP": Option<bool> = values::boolean_format().optional(),
        /// Where connections go.
        upstream: Upstream = url_format()
            .described(
                "tcp://SERVICE:PORT or udp://SERVICE:PORT, with a Service of this namespace and one \
                 of its ports.",
            )
            .required("write one like tcp://postgres:5432")
            .inside("url")
            .required("give its url"),
    }
}

custom_kind!(Tunnel, Spec, spec_format());

/// The scheme of the URL, and the name and the port of a Service.
type Upstream = (Protocol, String, u16);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PortOrAlias {
    Port(u16),
    Alias(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TunnelDetails {
    /// Where clients connect, as tcp://ADDRESS:PORT or udp://ADDRESS:PORT.
    pub url: String,
    /// The port that this Tunnel holds.
    pub ports: Vec<GrantedPort>,
    /// The columns of kubectl get.
    pub summary: Summary,
}

impl Spec {
    fn new(fields: Fields) -> Self {
        let (_, service_name, service_port) = fields.upstream;
        Self {
            endpoint: fields.port_or_alias,
            pool: fields.pool.map(Into::into),
            protocol: fields.protocol,
            service_port,
            publication: Publication {
                preserve_client_ip: fields.preserve_client_ip.or(Some(false)),
                ..Publication::plain(&service_name, fields.access)
            },
        }
    }

    fn fields(&self) -> Fields {
        let service_name = self.publication.service_name.to_string();
        Fields {
            protocol: self.protocol,
            pool: self.pool.as_deref().map(Into::into),
            access: self.publication.access.clone(),
            port_or_alias: self.endpoint.clone(),
            preserve_client_ip: self.publication.preserve_client_ip.filter(|it| *it),
            upstream: (self.protocol, service_name, self.service_port),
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
        Some(&self.publication)
    }

    fn recorded(details: &TunnelDetails) -> Vec<GrantedPort> {
        details.ports.clone()
    }
}

impl PortOrAlias {
    fn format() -> Format<Self> {
        let parse = |text: &str| match text.bytes().all(|byte| byte.is_ascii_digit()) {
            true => values::port(text).map(Self::Port),
            false => values::alias(text).map(Self::Alias),
        };
        format::int_or_string(parse, |value| match value {
            Self::Port(port) => json!(port),
            Self::Alias(alias) => json!(alias),
        })
    }
}

fn spec_format() -> Format<Spec> {
    Fields::format()
        .and_then(check_combinations)
        .rule(
            "!has(self.pool) || !has(self.portOrAlias)",
            &format!("pool {NOT_BOTH}"),
        )
        .map(Spec::new, Spec::fields)
        .required("give protocol and upstream")
}

fn check_combinations(fields: Fields, spec: &field::Field) -> Option<Fields> {
    let written = field::peek(spec.get("protocol").value(), values::protocol);
    if let Some(protocol) = written.filter(|it| *it != fields.upstream.0) {
        let complaint = format!("does not match protocol {protocol}; start it with {protocol}://");
        spec.get("upstream").get("url").reject_value(&complaint);
    }
    if fields.port_or_alias.is_some() && fields.pool.is_some() {
        spec.get("pool").reject_value(NOT_BOTH);
    }
    if fields.port_or_alias.is_some() && fields.protocol == Protocol::Udp {
        (spec.get("portOrAlias")).reject_value(
            "names a TCPEndpoint, which has no UDP port; remove it, or use a Mapping for a \
             fixed port",
        );
    }
    Some(fields)
}

fn url_format() -> Format<Upstream> {
    let read = |url: &field::Field| {
        let namespace = Key::namespace_of(url.root().value());
        url.parse(|text| parse_url(text, &namespace))
    };
    let write =
        |(scheme, service, port): &Upstream| Some(json!(format!("{scheme}://{service}:{port}")));
    let has_plain_port = |text: &str| {
        let port = text.trim().rsplit(':').next().unwrap_or_default();
        port.bytes().all(|it| it.is_ascii_digit() || it == b'/')
    };
    Format::new(json!({"type": "string"}), read, write)
        .cel(
            "self.trim().lowerAscii().matches('^udp://.+:[0-9]+/?$') || \
             self.trim().lowerAscii().matches('^tcp://.+:[0-9]+/?$')",
            NOT_A_URL,
        )
        .with("maxLength", MAX_URL_CHARS)
        .cluster_needs(has_plain_port, "write the port with digits only")
}

fn parse_url(text: &str, namespace: &str) -> Result<Upstream, String> {
    let text = text.to_ascii_lowercase();
    let (scheme, authority) = text.split_once("://").ok_or(NOT_A_URL)?;
    let scheme = values::protocol(scheme).map_err(|_| NOT_A_URL)?;
    let authority = authority.strip_suffix('/').unwrap_or(authority);
    let (host, port) = authority.rsplit_once(':').ok_or(NOT_A_URL)?;
    let port = values::port(port).map_err(|_| NOT_A_URL)?;
    if host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() {
        return Err(format!(
            "is an IP address; name a Service of namespace {namespace}"
        ));
    }
    let host = values::name(host.trim_end_matches('.')).map_err(|_| NOT_A_URL)?;
    match host.split('.').collect::<Vec<_>>()[..] {
        [service] => Ok((scheme, service.into(), port)),
        [service, own] | [service, own, "svc", ..] if own == namespace => {
            Ok((scheme, service.into(), port))
        }
        _ => Err(format!(
            "is outside namespace {namespace}; name a Service of the Tunnel's own namespace"
        )),
    }
}
