//! The fields of a Tunnel, as they are written.

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::json;
use smartnat_policy::TlsVersion;

use crate::field::{self, Field};
use crate::format::{self, Format, declare};
use crate::ip_policy::MAX_DESCRIPTION;
use crate::policy::{CheckedPolicy, tls_version_format};
use crate::publication::Access;
use crate::route::ProxyProtocol;
use crate::upstream::{Scheme, Url};
use crate::values;

const MAX_URL_CHARS: usize = 300;
pub(super) const NOT_A_URL: &str =
    "is not the URL of a Service; write one like tcp://postgres:5432";

declare! {
    /// What to publish, and for whom.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub(super) struct Fields {
        /// http or tls for a hostname on the edge; tcp or udp for a port.
        pub protocol: Scheme = format::choice(
            &[("tcp", Scheme::Tcp), ("udp", Scheme::Udp), ("http", Scheme::Http), ("tls", Scheme::Tls)],
            "is not a supported protocol; write http, tls, tcp or udp",
        )
        .required("write http, tls, tcp or udp")
        .or(Scheme::Tcp),
        pub access: Access = Access::flattened(),
        /// The AddressPool to allocate from, or whose edge serves the host. The default is one that
        /// is granted to the namespace.
        pub pool: Option<String> = values::name_format(values::name).optional(),
        /// The alias or the port of a TCPEndpoint in this namespace. Without it, the Tunnel gets a
        /// port for as long as it exists. At a connector, a udp Tunnel may give the port that it wants.
        pub port_or_alias: Option<PortOrAlias> = PortOrAlias::format().optional(),
        /// Pods see the client's address, so on other nodes they need the return path, or routes back
        /// through the NAT node. The default is false.
        pub preserve_client_ip as "preserveClientIP": Option<bool> =
            values::boolean_format().optional(),
        /// Where connections go. It may be left out if trafficPolicy answers or forwards every request.
        pub upstream: Option<UpstreamFields> = UpstreamFields::format().optional(),
        /// One label under the pool's baseDomain. With neither this nor domain, the Tunnel has a
        /// random subdomain for as long as it exists.
        pub subdomain: Option<String> = values::subdomain_format().optional(),
        /// A whole hostname, or a wildcard for one label. One that ends in .internal is reached only
        /// by forward-internal from this namespace.
        pub domain: Option<String> = values::host_pattern_format().optional(),
        /// Where TLS ends, and with which certificate.
        pub tls_termination: Option<TlsTermination> = TlsTermination::format().optional(),
        /// Clients must present a certificate.
        pub mutual_tls: Option<String> = values::name_format(values::name)
            .described("A Secret of this namespace, whose ca.crt signs the clients' certificates.")
            .required("name a Secret with ca.crt")
            .inside("caSecretName")
            .optional(),
        /// The rules for its connections and requests. If they are missing or wrong, it serves nobody.
        pub traffic_policy: Option<PolicySource> = PolicySource::format().optional(),
        /// For a connector: the Tunnel runs under this key, which must be one of the same gateway.
        pub api_key_secret_ref: Option<String> = values::name_format(values::name)
            .described("A Secret of this namespace, with the key in api-key.")
            .required("name a Secret with api-key")
            .inside("name")
            .optional(),
        /// A note for people.
        pub description: Option<String> =
            format::text().with("maxLength", MAX_DESCRIPTION).optional(),
    }
}

declare! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub(super) struct UpstreamFields {
        /// SCHEME://SERVICE:PORT, with a Service of this namespace and one of its ports. The scheme is
        /// http or https for the protocol http, tcp or tls for tls, and otherwise the protocol.
        pub url: Url = url_format().required("write one like tcp://postgres:5432"),
        /// http1, the default, or http2, which gRPC needs.
        pub is_http2 as "protocol": Option<bool> = format::choice(
            &[("http1", false), ("http2", true)],
            "is not a protocol of upstreams; write http1 or http2",
        )
        .optional(),
        /// 1 or 2: each connection starts with a PROXY protocol header. With the protocol tcp, only a
        /// connector can send it.
        pub proxy_protocol_version: Option<ProxyProtocol> = proxy_protocol_format().optional(),
        /// For an https or tls upstream.
        pub tls: Option<UpstreamTlsFields> = UpstreamTlsFields::format().optional(),
    }
}

declare! {
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub(super) struct UpstreamTlsFields {
        /// Whether its certificate is checked. The default is true with caSecretName and for an
        /// upstream outside the cluster, and false for a Service.
        pub verify: Option<bool> = values::boolean_format().optional(),
        /// The name to send and to check. The default is the URL's host.
        pub server_name: Option<String> = values::hostname_format().optional(),
        /// A Secret of this namespace. Its ca.crt replaces the system's roots, and its tls.crt and
        /// tls.key, if it has them, are the edge's client certificate.
        pub ca_secret_name: Option<String> = values::name_format(values::name).optional(),
    }
}

declare! {
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub(super) struct TlsTermination {
        /// edge, the default, or upstream, which passes TLS through and needs the protocol tls.
        pub passes_through as "terminateAt": bool = format::choice(
            &[("edge", false), ("upstream", true)],
            "is not a place to end TLS; write edge or upstream",
        )
        .or(false),
        /// The oldest TLS version that clients may use: "1.2", the default, or "1.3".
        pub min_version: Option<TlsVersion> = tls_version_format().optional(),
        /// A kubernetes.io/tls Secret of this namespace. The default is the pool's certificate for a
        /// subdomain, and otherwise one by ACME.
        pub secret_name: Option<String> = values::name_format(values::name).optional(),
    }
}

declare! {
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub(super) struct PolicySource {
        /// The rules, as in a TrafficPolicy's spec.policy.
        pub inline: Option<Arc<CheckedPolicy>> =
            CheckedPolicy::format(|_| "inline policy".into()).optional(),
        /// A TrafficPolicy to use instead.
        pub target_ref: Option<String> = values::name_format(values::name)
            .described("The name of a TrafficPolicy of this namespace.")
            .required("name a TrafficPolicy")
            .inside("name")
            .optional(),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PortOrAlias {
    Port(u16),
    Alias(String),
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

/// The protocol, if it is one. `field` is any field of the Tunnel.
pub(super) fn written_protocol(field: &Field) -> Option<Scheme> {
    let protocol = &field.root().value()["spec"]["protocol"];
    let scheme = field::peek(protocol, |text| Scheme::named(text).ok_or_else(String::new));
    scheme.filter(|it| *it != Scheme::Https)
}

/// A Tunnel with a name and a mistake in its protocol counts too, so that its host stays closed.
pub(super) fn is_for_host(field: &Field) -> bool {
    let spec = &field.root().value()["spec"];
    match written_protocol(field) {
        Some(protocol) => matches!(protocol, Scheme::Http | Scheme::Tls),
        None => !spec["subdomain"].is_null() || !spec["domain"].is_null(),
    }
}

fn proxy_protocol_format() -> Format<ProxyProtocol> {
    const COMPLAINT: &str = "is not a version of the PROXY protocol; write 1 or 2";
    let parse = |text: &str| match text {
        "1" => Ok(ProxyProtocol::V1),
        "2" => Ok(ProxyProtocol::V2),
        _ => Err(COMPLAINT.into()),
    };
    format::int_or_string(parse, |version| match version {
        ProxyProtocol::V1 => json!("1"),
        ProxyProtocol::V2 => json!("2"),
    })
    .rule("string(self) in ['1', '2']", COMPLAINT)
}

fn url_format() -> Format<Url> {
    let read = |url: &Field| {
        url.parse(|text| match written_protocol(url) {
            _ if !is_for_host(url) => parse_port_url(text),
            Some(Scheme::Tls) => Url::parse(text, Scheme::Tcp),
            _ => Url::parse(text, Scheme::Http),
        })
    };
    let check_port = |url: &Field| {
        let text = url.as_applied().as_str().unwrap_or_default();
        let port = text.trim().rsplit(':').next().unwrap_or_default();
        if !is_for_host(url) && !port.bytes().all(|it| it.is_ascii_digit() || it == b'/') {
            url.warn_for_cluster("write the port with digits only");
        }
    };
    Format::new(json!({"type": "string"}), read, |url| {
        Some(json!(url.to_string()))
    })
    .with("maxLength", MAX_URL_CHARS)
    .inspect(check_port)
}

/// It takes none of the shorthands of [`Url::parse`].
fn parse_port_url(text: &str) -> Result<Url, String> {
    let text = text.to_ascii_lowercase();
    let (scheme, authority) = text.split_once("://").ok_or(NOT_A_URL)?;
    let scheme = Scheme::named(scheme).filter(|it| matches!(it, Scheme::Tcp | Scheme::Udp));
    let scheme = scheme.ok_or(NOT_A_URL)?;
    let authority = authority.strip_suffix('/').unwrap_or(authority);
    let (host, port) = authority.rsplit_once(':').ok_or(NOT_A_URL)?;
    let port = values::port(port).map_err(|_| NOT_A_URL)?;
    let host = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().to_string(),
        Err(_) => values::name(host.trim_end_matches('.')).map_err(|_| NOT_A_URL)?,
    };
    Ok(Url { scheme, host, port })
}
