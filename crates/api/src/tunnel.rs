//! `Tunnel`: publishes one port of a Service on a reserved TCP port.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::details::TunnelDetails;
use super::field::Field;
use super::kind::Kind;
use super::meta::Key;
use super::publication::{self, Access, Publication};
use super::{schema, values};

const FIELDS: &[&str] = &[
    "protocol",
    "allowedSources",
    "ipPolicies",
    "portOrAlias",
    "upstream",
];
const NOT_TCP: &str = "is not a supported protocol; write tcp";
const NOT_A_URL: &str = "is not the URL of a Service; write one like tcp://postgres:5432";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    /// `None` asks for a port of the Tunnel's own.
    pub endpoint: Option<PortOrAlias>,
    pub service_port: u16,
    pub publication: Publication,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PortOrAlias {
    Port(u16),
    Alias(String),
}

impl Spec {
    pub fn read(root: &Field) -> Option<Self> {
        let spec = root.get("spec").required("give protocol and upstream");
        spec.closed(FIELDS).then_some(())?;
        let protocol = spec.get("protocol").required("write tcp");
        protocol.parse(|text| match text.eq_ignore_ascii_case("tcp") {
            true => Ok(()),
            false => Err(NOT_TCP.into()),
        });
        let endpoint = spec.get("portOrAlias").parse(|text| {
            match text.bytes().all(|byte| byte.is_ascii_digit()) {
                true => values::port(text).map(PortOrAlias::Port),
                false => values::alias(text).map(PortOrAlias::Alias),
            }
        });
        let access = Access::read(&spec);
        let upstream = spec.get("upstream").required("give its url");
        upstream.closed(&["url"]).then_some(())?;
        let namespace = Key::read(root)?.namespace;
        let url = upstream.get("url");
        let url = url.required("write one like tcp://postgres:5432");
        let (service, service_port) = url.parse(|text| parse_url(text, &namespace))?;
        Some(Self {
            endpoint,
            service_port,
            publication: Publication::plain(&service, access),
        })
    }

    pub fn to_json(&self) -> Value {
        let url = format!(
            "tcp://{}:{}",
            self.publication.service_name, self.service_port
        );
        let mut spec = json!({"protocol": "tcp", "upstream": {"url": url}});
        match &self.endpoint {
            Some(PortOrAlias::Port(port)) => spec["portOrAlias"] = json!(port),
            Some(PortOrAlias::Alias(alias)) => spec["portOrAlias"] = json!(alias),
            None => {}
        }
        self.publication.access.add_to_json(&mut spec);
        spec
    }
}

fn parse_url(text: &str, namespace: &str) -> Result<(String, u16), String> {
    let text = text.to_ascii_lowercase();
    let authority = text.strip_prefix("tcp://").ok_or(NOT_A_URL)?;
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
        [service] => Ok((service.into(), port)),
        [service, own] | [service, own, "svc", ..] if own == namespace => {
            Ok((service.into(), port))
        }
        _ => Err(format!(
            "is outside namespace {namespace}; name a Service of the Tunnel's own namespace"
        )),
    }
}

pub fn definition() -> Value {
    let mut url = schema::checked_text(
        "tcp://SERVICE:PORT, with a Service of this namespace and one of its ports.",
        "self.trim().lowerAscii().matches('^tcp://.+:[0-9]+/?$')",
        NOT_A_URL,
    );
    url["maxLength"] = 300.into();
    let spec = json!({
        "protocol": schema::word("Always tcp.", "['tcp']", NOT_TCP),
        "portOrAlias": {
            "description": "The alias or the port of a TCPEndpoint in this namespace. Without it, \
                the Tunnel gets a port for as long as it exists.",
            "x-kubernetes-int-or-string": true,
        },
        "upstream": schema::object("Where connections go.", &["url"], json!({"url": url})),
        "allowedSources": publication::sources_schema(),
        "ipPolicies": publication::policies_schema(),
    });
    schema::definition::<TunnelDetails>(
        Kind::Tunnel,
        "Publishes one port of a Service on a reserved TCP port.",
        schema::object(
            "What to publish, and for whom.",
            &["protocol", "upstream"],
            spec,
        ),
        &[
            ("URL", "string", ".status.url"),
            ("Upstream", "string", ".spec.upstream.url"),
            ("Backends", "integer", ".status.summary.backends"),
            ("Sources", "string", ".status.summary.sources"),
        ],
    )
}
