//! A Tunnel of the protocol tcp or udp, which the kernel forwards like a Mapping, or a connector relays.

use std::net::IpAddr;

use super::fields::{Fields, PortOrAlias, UpstreamFields, written_protocol};
use crate::field::Field;
use crate::forwarding::Protocol;
use crate::meta::Key;
use crate::publication::Publication;
use crate::route::ProxyProtocol;
use crate::upstream::{self, Scheme, Url};

pub(super) const NOT_BOTH: &str = "cannot go with portOrAlias; set the pool on the TCPEndpoint";
const NO_UDP_ENDPOINT: &str = "names a TCPEndpoint, which has no UDP port; remove it, or for a fixed port \
                               use a Mapping, or a number with a connector";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortTunnel {
    /// `None` asks for a port of the Tunnel's own.
    pub endpoint: Option<PortOrAlias>,
    pub pool: Option<Box<str>>,
    pub protocol: Protocol,
    pub service_port: u16,
    pub publication: Publication,
    pub proxy_protocol: Option<ProxyProtocol>,
    /// The upstream is no Service of its namespace, and `service_name` is the URL's host.
    is_outside: bool,
    pub(super) api_key_secret: Option<Box<str>>,
    description: Option<Box<str>>,
}

impl PortTunnel {
    pub(super) fn new(fields: Fields, spec: &Field) -> Option<Self> {
        let upstream = spec.get("upstream").required("give its url");
        let own = [
            "subdomain",
            "domain",
            "tlsTermination",
            "mutualTls",
            "trafficPolicy",
        ];
        let inner = ["protocol", "tls"].map(|it| upstream.get(it));
        for field in own.map(|it| spec.get(it)).iter().chain(&inner) {
            if !field.is_absent() {
                field
                    .reject("needs the protocol http or tls; remove it, or change protocol".into());
            }
        }
        let UpstreamFields {
            url,
            proxy_protocol_version,
            ..
        } = fields.upstream?;
        if proxy_protocol_version.is_some() && fields.protocol == Scheme::Udp {
            let message = "has no effect on datagrams; remove it, or change protocol";
            upstream.get("proxyProtocolVersion").reject(message.into());
        }
        if let Some(protocol) = written_protocol(spec).filter(|it| *it != url.scheme) {
            let complaint =
                format!("does not match protocol {protocol}; start it with {protocol}://");
            upstream.get("url").reject_value(&complaint);
        }
        if fields.port_or_alias.is_some() && fields.pool.is_some() {
            spec.get("pool").reject_value(NOT_BOTH);
        }
        if matches!(fields.port_or_alias, Some(PortOrAlias::Alias(_)))
            && fields.protocol == Scheme::Udp
        {
            spec.get("portOrAlias").reject_value(NO_UDP_ENDPOINT);
        }
        let namespace = Key::namespace_of(spec.root().value());
        let service = upstream::own_service(&url.host, &namespace);
        let service = service.filter(|_| url.host.parse::<IpAddr>().is_err());
        Some(Self {
            endpoint: fields.port_or_alias,
            pool: fields.pool.map(Into::into),
            protocol: match fields.protocol {
                Scheme::Udp => Protocol::Udp,
                _ => Protocol::Tcp,
            },
            service_port: url.port,
            publication: Publication {
                preserve_client_ip: fields.preserve_client_ip.or(Some(false)),
                ..Publication::plain(service.unwrap_or(&url.host), fields.access)
            },
            proxy_protocol: proxy_protocol_version,
            is_outside: service.is_none(),
            api_key_secret: fields.api_key_secret_ref.map(Into::into),
            description: fields.description.map(Into::into),
        })
    }

    /// What it asks for that only a connector can do. The kernel forwards to pods, and adds no header.
    pub fn unforwardable(&self, namespace: &str) -> Option<String> {
        if self.proxy_protocol.is_some() {
            let message = "spec.upstream.proxyProtocolVersion: needs the protocol http or tls, or a \
                           connector; remove it, or change protocol";
            return Some(message.into());
        }
        if let Some(port) = self.udp_port() {
            return Some(format!("spec.portOrAlias: {port} {NO_UDP_ENDPOINT}"));
        }
        let url = Some(self.url()).filter(|_| self.is_outside)?;
        let why = match url.host.parse::<IpAddr>() {
            Ok(_) => format!("is an IP address; name a Service of namespace {namespace}"),
            Err(_) => format!(
                "is outside namespace {namespace}; name a Service of the Tunnel's own namespace"
            ),
        };
        Some(format!("spec.upstream.url: \"{url}\" {why}"))
    }

    /// The public port that a udp Tunnel has chosen.
    pub fn udp_port(&self) -> Option<u16> {
        match (&self.endpoint, self.protocol) {
            (Some(PortOrAlias::Port(port)), Protocol::Udp) => Some(*port),
            _ => None,
        }
    }

    pub fn url(&self) -> Url {
        let scheme = match self.protocol {
            Protocol::Tcp => Scheme::Tcp,
            Protocol::Udp => Scheme::Udp,
        };
        let (host, port) = (self.publication.service_name.to_string(), self.service_port);
        Url { scheme, host, port }
    }

    pub(super) fn fields(&self) -> Fields {
        let url = self.url();
        Fields {
            protocol: url.scheme,
            pool: self.pool.as_deref().map(Into::into),
            access: self.publication.access.clone(),
            port_or_alias: self.endpoint.clone(),
            preserve_client_ip: self.publication.preserve_client_ip.filter(|it| *it),
            upstream: Some(UpstreamFields {
                url,
                is_http2: None,
                proxy_protocol_version: self.proxy_protocol,
                tls: None,
            }),
            subdomain: None,
            domain: None,
            tls_termination: None,
            mutual_tls: None,
            traffic_policy: None,
            api_key_secret_ref: self.api_key_secret.as_deref().map(Into::into),
            description: self.description.as_deref().map(Into::into),
        }
    }
}
