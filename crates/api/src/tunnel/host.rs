//! A Tunnel of the protocol http or tls, which the edge serves.

use std::net::IpAddr;

use smartnat_policy::{Pem, TerminateTls};

use super::fields::{Fields, UpstreamFields};
use crate::field::Field;
use crate::meta::Key;
use crate::route::{Mode, PathMatch, RouteOptions, Transport, UpstreamTls};
use crate::routing::{HostName, HostRules, Routing, Rule};
use crate::secret::CA_CERTIFICATE;
use crate::upstream::{Scheme, Upstream};
use crate::values;

pub(super) const NOT_BOTH_NAMES: &str = "cannot go with domain; give only one of the two";

#[derive(Debug, PartialEq, Eq)]
pub struct HostTunnel {
    pub routing: Routing,
    pub(super) fields: Fields,
}

impl HostTunnel {
    pub(super) fn new(fields: Fields, spec: &Field) -> Self {
        let namespace = Key::namespace_of(spec.root().value());
        let termination = fields.tls_termination.clone().unwrap_or_default();
        let mode = match (fields.protocol, termination.passes_through) {
            (Scheme::Tls, true) => Mode::Passthrough,
            (Scheme::Tls, false) => Mode::Tls,
            _ => Mode::Http,
        };
        check(&fields, mode, spec);
        let upstream = fields.upstream.as_ref();
        if let Some(upstream) = upstream {
            check_upstream(upstream, mode, &spec.get("upstream"));
        }

        let (name, field) = match (&fields.domain, &fields.subdomain) {
            (Some(name), _) => (HostName::Full(name.as_str().into()), "spec.domain"),
            (_, Some(label)) => (HostName::Subdomain(label.as_str().into()), "spec.subdomain"),
            _ => (HostName::Random, "spec.subdomain"),
        };
        let host = HostRules {
            name,
            field: field.into(),
            secret: termination.secret_name.map(Into::into),
            is_listed_for_tls: false,
            rules: vec![Rule {
                path: PathMatch::Prefix("".into()),
                is_fallback: false,
                written_length: None,
                upstream: upstream.map_or(Upstream::None, |it| it.url.upstream(&namespace)),
                field: "spec.upstream.url".into(),
                options: RouteOptions::default(),
                rewrite: None,
            }],
        };
        let client_cas = fields.mutual_tls.clone().map(|name| Pem::Secret {
            namespace,
            name,
            key: CA_CERTIFICATE.into(),
        });
        let tls = TerminateTls {
            min_version: termination.min_version,
            client_cas: Vec::from_iter(client_cas),
            ..TerminateTls::default()
        };
        let policy = fields.traffic_policy.clone().unwrap_or_default();
        let routing = Routing {
            hosts: [host].into(),
            mode,
            pool: fields.pool.as_deref().map(Into::into),
            access: fields.access.clone(),
            allows_http: false,
            transport: upstream.map(|it| transport(it, mode)).unwrap_or_default(),
            verifies_external: upstream.and_then(|it| it.tls.as_ref()?.verify).is_none(),
            tls: (tls != TerminateTls::default()).then(|| tls.into()),
            policy: policy.inline,
            policy_names: policy.target_ref.into_iter().map(Into::into).collect(),
            warnings: Box::default(),
        };
        Self { routing, fields }
    }
}

fn transport(upstream: &UpstreamFields, mode: Mode) -> Transport {
    let tls = upstream.tls.clone().unwrap_or_default();
    let own_name = Some(&upstream.url.host).filter(|it| it.parse::<IpAddr>().is_err());
    let tls = UpstreamTls {
        verifies: tls.verify.unwrap_or(tls.ca_secret_name.is_some()),
        // An ExternalName's certificate is for the name that it leads to, which is the default.
        server_name: (tls.server_name)
            .or_else(|| own_name.filter(|_| tls.ca_secret_name.is_some()).cloned()),
        secret: tls.ca_secret_name,
    };
    Transport {
        is_http2: upstream.is_http2 == Some(true),
        tls: (upstream.url.scheme.is_tls() && mode != Mode::Passthrough).then(|| tls.into()),
        proxy_protocol: upstream.proxy_protocol_version,
        is_udp: false,
    }
}

fn check(fields: &Fields, mode: Mode, spec: &Field) {
    let (termination, policy) = (spec.get("tlsTermination"), spec.get("trafficPolicy"));
    if policy.is_absent() {
        spec.get("upstream").require("give its url");
    } else if policy.value().is_object()
        && policy.get("inline").is_absent() == policy.get("targetRef").is_absent()
    {
        policy.reject("needs exactly one of inline and targetRef".into());
    }
    refuse(
        [spec.get("portOrAlias"), spec.get("preserveClientIP")],
        "is only for the protocols tcp and udp; remove it",
    );
    if fields.domain.is_some() {
        refuse([spec.get("subdomain")], NOT_BOTH_NAMES);
    }
    let at_edge = || {
        let [version, secret] = ["minVersion", "secretName"].map(|it| termination.get(it));
        [version, secret, spec.get("mutualTls")]
    };
    if fields.domain.as_deref().is_some_and(values::is_internal) {
        let why = "has no effect on a .internal domain; set it where the requests come in";
        refuse(at_edge().into_iter().chain([spec.get("pool")]), why);
    }
    let passes_through = (fields.tls_termination.as_ref()).is_some_and(|it| it.passes_through);
    match mode {
        Mode::Passthrough => refuse(
            at_edge(),
            "needs the edge to end TLS; remove it, or set tlsTermination.terminateAt to edge",
        ),
        Mode::Http if passes_through => termination
            .get("terminateAt")
            .reject_value("needs the protocol tls, since the edge could read no request"),
        Mode::Http | Mode::Tls => {}
    }
}

fn check_upstream(upstream: &UpstreamFields, mode: Mode, field: &Field) {
    let scheme = upstream.url.scheme;
    let wanted = match (mode, scheme) {
        (Mode::Http, Scheme::Http | Scheme::Https) => None,
        (Mode::Http, _) => Some("does not match protocol http; start it with http:// or https://"),
        (Mode::Passthrough, Scheme::Http) => Some("would be sent TLS; start it with tls://"),
        (_, Scheme::Udp) => Some("does not match protocol tls; start it with tcp:// or tls://"),
        _ => None,
    };
    if let Some(complaint) = wanted {
        field.get("url").reject_value(complaint);
    }
    if mode != Mode::Http && upstream.is_http2 == Some(true) {
        let why = "needs the protocol http; a tls Tunnel relays bytes, so remove it";
        refuse([field.get("protocol")], why);
    }
    if !scheme.is_tls() || mode == Mode::Passthrough {
        let why =
            "has no effect, since the edge opens no TLS connection to this upstream; remove it";
        refuse([field.get("tls")], why);
    }
}

fn refuse<'a>(fields: impl IntoIterator<Item = Field<'a>>, why: &str) {
    for field in fields.into_iter().filter_map(Field::given) {
        field.reject(why.into());
    }
}
