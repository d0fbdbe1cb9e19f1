//! A Tunnel of the protocol tcp or udp, which the kernel forwards like a Mapping.

use super::fields::{Fields, PortOrAlias, UpstreamFields, written_protocol};
use crate::field::Field;
use crate::forwarding::Protocol;
use crate::publication::Publication;
use crate::upstream::{Scheme, Url};

pub(super) const NOT_BOTH: &str = "cannot go with portOrAlias; set the pool on the TCPEndpoint";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortTunnel {
    /// `None` asks for a port of the Tunnel's own.
    pub endpoint: Option<PortOrAlias>,
    pub pool: Option<Box<str>>,
    pub protocol: Protocol,
    pub service_port: u16,
    pub publication: Publication,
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
        let inner = ["protocol", "proxyProtocolVersion", "tls"].map(|it| upstream.get(it));
        for field in own.map(|it| spec.get(it)).iter().chain(&inner) {
            if !field.is_absent() {
                field
                    .reject("needs the protocol http or tls; remove it, or change protocol".into());
            }
        }
        let url = fields.upstream?.url;
        if let Some(protocol) = written_protocol(spec).filter(|it| *it != url.scheme) {
            let complaint =
                format!("does not match protocol {protocol}; start it with {protocol}://");
            upstream.get("url").reject_value(&complaint);
        }
        if fields.port_or_alias.is_some() && fields.pool.is_some() {
            spec.get("pool").reject_value(NOT_BOTH);
        }
        if fields.port_or_alias.is_some() && fields.protocol == Scheme::Udp {
            (spec.get("portOrAlias")).reject_value(
                "names a TCPEndpoint, which has no UDP port; remove it, or use a Mapping for a \
                 fixed port",
            );
        }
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
                ..Publication::plain(&url.host, fields.access)
            },
            description: fields.description.map(Into::into),
        })
    }

    pub(super) fn fields(&self) -> Fields {
        let scheme = match self.protocol {
            Protocol::Tcp => Scheme::Tcp,
            Protocol::Udp => Scheme::Udp,
        };
        let (host, port) = (self.publication.service_name.to_string(), self.service_port);
        Fields {
            protocol: scheme,
            pool: self.pool.as_deref().map(Into::into),
            access: self.publication.access.clone(),
            port_or_alias: self.endpoint.clone(),
            preserve_client_ip: self.publication.preserve_client_ip.filter(|it| *it),
            upstream: Some(UpstreamFields {
                url: Url { scheme, host, port },
                is_http2: None,
                proxy_protocol_version: None,
                tls: None,
            }),
            subdomain: None,
            domain: None,
            tls_termination: None,
            mutual_tls: None,
            traffic_policy: None,
            description: self.description.as_deref().map(Into::into),
        }
    }
}
