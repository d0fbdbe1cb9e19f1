//! TLSEdge, and the AgentEndpoints for HTTP and TLS.

use std::collections::HashSet;

use serde_json::{Value, json};
use smartnat_api::upstream::Scheme;
use smartnat_api::values;
use smartnat_policy::Needs;

use super::access::Access;
use super::source::{self, described, edge_upstream, written};
use super::traffic_policy::{Converter, ON_CONNECT, ON_REQUEST};
use crate::convert::document::{Document, SourceField};
use crate::convert::host::{HostTunnel, Name, Upstream};
use crate::convert::output::Output;

/// An endpoint's `url`, or an entry of `hostports`.
struct Address {
    scheme: &'static str,
    /// `None` asks for a random one.
    host: Option<String>,
    port: Option<u16>,
}

/// One Tunnel serves both schemes, and the `https://` endpoint's policy is the one that guards.
pub fn without_plain_twins(mut endpoints: Vec<&Document>) -> Vec<&Document> {
    let host = |object: &Document, scheme| {
        let address = Address::parse(object.peek().get("spec").get("url").text()?, "https").ok()?;
        let host = address.host.filter(|_| address.scheme == scheme)?;
        Some((
            values::is_internal(&host).then(|| object.key.namespace.clone()),
            host,
        ))
    };
    let secure: HashSet<_> = endpoints
        .iter()
        .filter_map(|it| host(it, "https"))
        .collect();
    endpoints.retain(|object| {
        let is_twin = host(object, "http").is_some_and(|it| secure.contains(&it));
        if is_twin {
            object.leave_out(
                "spec.url",
                "the https:// endpoint of this host serves plain HTTP too",
            );
        }
        !is_twin
    });
    endpoints
}

pub fn agent_endpoint(
    object: &Document,
    converter: &mut Converter,
    output: &mut Output,
) -> Option<()> {
    let spec = object.body("spec");
    let tls = ["clientCertificateRefs", "tlsTermination"];
    let others = ["bindings", "trafficPolicy", "upstream", "url"];
    described(&spec, &[&tls[..], &others].concat());
    let url = spec.get("url");
    let address = url.parse(|text| Address::parse(text, "https"))?;
    let is_tls = address.scheme == "tls";
    let name = address.name(&url);
    check_bindings(&spec.get("bindings"), &name);

    let source = spec.get("upstream");
    source.only(&["protocol", "proxyProtocolVersion", "url"]);
    let upstream = Upstream::read(
        source.get("url"),
        if is_tls { Scheme::Tcp } else { Scheme::Http },
    )?;
    let upstream_has_tls = upstream.url.scheme.is_tls();
    let mut tunnel = HostTunnel::new(object, if is_tls { "tls" } else { "http" }, upstream);
    let policy = written(&spec, "trafficPolicy");
    let needs = policy.and_then(|it| endpoint_policy(&it, is_tls, &mut tunnel, converter, output));
    let termination = written(&spec, "tlsTermination");
    let passes_through = is_tls && termination.is_none() && needs.is_none_or(|it| it.tls.is_none());
    if passes_through {
        tunnel.spec["tlsTermination"] = json!({"terminateAt": "upstream"});
    }
    if let Some(field) = termination {
        agent_termination(&field, &mut tunnel.spec);
    }

    let new = &mut tunnel.spec["upstream"];
    if is_tls {
        source.lose(&["protocol"], "a TLS Tunnel does not read HTTP");
    } else if let Some(protocol) = source
        .get("protocol")
        .parse(|it| word(it, &["http1", "http2"]))
    {
        new["protocol"] = protocol.into();
    }
    if let Some(version) = source
        .get("proxyProtocolVersion")
        .parse(|it| word(it, &["1", "2"]))
    {
        new["proxyProtocolVersion"] = version.into();
    }
    match &*spec.get("clientCertificateRefs").items() {
        [] => {}
        [only] if upstream_has_tls && !passes_through => {
            // ngrok does not check the upstream's certificate.
            if let Some(name) = secret_name(only) {
                new["tls"] = json!({"caSecretName": name, "verify": false});
            }
        }
        [.., last] => last.fail(
            "the edge presents one certificate, to an upstream that it opens TLS to; remove this",
        ),
    }
    tunnel.add(&name, output)
}

pub fn tls_edge(object: &Document, converter: &mut Converter, output: &mut Output) -> Option<()> {
    let spec = object.body("spec");
    let known = [
        "backend",
        "hostports",
        "ipRestriction",
        "mutualTls",
        "policy",
        "tlsTermination",
    ];
    described(&spec, &known);
    described(&spec.get("backend"), &["labels"]);
    let read = |tunnel: &SourceField| {
        let protocol = tunnel.get("backend").get("protocol");
        let is_tls = protocol.parse(|it| word(it, &["TCP", "TLS", ""])) == Some("TLS");
        let scheme = if is_tls { Scheme::Tls } else { Scheme::Tcp };
        Upstream::read_for(&object.key.namespace, tunnel.get("forwardsTo"), scheme)
    };
    let upstream = edge_upstream(&spec, converter.input, read, |it| it.url.to_string())?;
    let mut tunnel = HostTunnel::new(object, "tls", upstream);
    if let Some(field) = written(&spec, "ipRestriction") {
        let mut access = Access::new(converter.ip_policies);
        access.ip_restriction(&field);
        tunnel.ip_policies = access.finish(&tunnel.origin, output);
    }
    let policy = spec.get("policy");
    if !policy.is_empty() {
        let (rules, needs) = converter.rules(&policy, ON_CONNECT, output);
        refuse_http_rules(&policy, &needs);
        tunnel.spec["trafficPolicy"] = json!({"inline": rules});
    }
    edge_termination(&spec, &mut tunnel.spec);

    let hostports = spec.get("hostports");
    let names = hostports.items().into_iter().filter_map(|item| {
        let item = item.required("write one like db.example.com:443");
        let address = item.parse(|text| match Address::parse(text, "tls")? {
            Address { host: None, .. } => {
                Err("has no host; write one like db.example.com:443".into())
            }
            address => Ok(address),
        });
        Some(address?.name(&item))
    });
    let names: Vec<_> = names.collect();
    if hostports.is_empty() {
        hostports.fail("is missing or empty; write one like db.example.com:443");
    }
    names.first()?;
    names.iter().try_for_each(|name| tunnel.add(name, output))
}

impl Address {
    /// Takes an origin, a bare host with or without a port, or a bare scheme.
    fn parse(text: &str, implied: &str) -> Result<Self, String> {
        let (scheme, rest) = text.split_once("://").unwrap_or((implied, text));
        let scheme = word(scheme, &["https", "http", "tls"])
            .ok()
            .filter(|_| !text.is_empty());
        let scheme =
            scheme.ok_or("is not an endpoint's URL; write one like https://app.example.com")?;
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        let (host, port) = match rest.rsplit_once(':') {
            Some((host, port)) => (host, Some(values::port(port)?)),
            None => (rest, None),
        };
        let host = (!host.is_empty())
            .then(|| values::host_pattern(host))
            .transpose()?;
        Ok(Self { scheme, host, port })
    }

    fn name(self, field: &SourceField) -> Name {
        if self.port.is_some_and(|it| it != 80 && it != 443) {
            field.warn("its port is not carried over: a host is known by its name alone");
        }
        self.host.map_or(Name::Random, |host| Name::of(host, field))
    }
}

fn check_bindings(bindings: &SourceField, name: &Name) {
    for binding in bindings.items() {
        binding.required("write public").parse(|text| match text {
            "public" => Ok(()),
            "internal" if name.is_internal() => Ok(()),
            _ => Err(
                "keeps the endpoint private, and only a .internal host is private here; \
                      write public, and restrict its sources"
                    .into(),
            ),
        });
    }
}

fn endpoint_policy(
    field: &SourceField,
    is_tls: bool,
    tunnel: &mut HostTunnel,
    converter: &mut Converter,
    output: &mut Output,
) -> Option<Needs> {
    field.only(&["inline", "targetRef"]);
    let (inline, target) = (field.get("inline"), field.get("targetRef"));
    if inline.is_absent() == target.is_absent() {
        field.fail("needs exactly one of inline and targetRef");
        return None;
    }
    let (policy, needs) = if target.is_absent() {
        let (rules, needs) = converter.rules(
            &inline,
            if is_tls { ON_CONNECT } else { ON_REQUEST },
            output,
        );
        (json!({"inline": rules}), needs)
    } else {
        target.only(&["name"]);
        let name = target.get("name").required("name an NgrokTrafficPolicy");
        let (name, needs) = converter.by_name(&name, output)?;
        (json!({"targetRef": {"name": name}}), needs)
    };
    if is_tls {
        refuse_http_rules(field, &needs);
    }
    tunnel.spec["trafficPolicy"] = policy;
    Some(needs)
}

fn refuse_http_rules(policy: &SourceField, needs: &Needs) {
    if needs.is_http {
        policy
            .fail("has rules for HTTP, which a TLS Tunnel does not read; use only on_tcp_connect");
    }
}

fn agent_termination(field: &SourceField, spec: &mut Value) {
    field.only(&["mutualTLS", "serverCertificateRef"]);
    if let Some(name) = secret_name(&field.get("serverCertificateRef")) {
        spec["tlsTermination"] = json!({"secretName": name});
    }
    let Some(mutual) = written(field, "mutualTLS") else {
        return;
    };
    mutual.only(&["clientCAsRef", "mode"]);
    if mutual
        .get("mode")
        .parse(|it| word(it, &["require", "request"]))
        == Some("request")
    {
        mutual
            .get("mode")
            .warn("not carried over: every client needs a certificate");
    }
    if let Some(name) = secret_name(&mutual.get("clientCAsRef")) {
        spec["mutualTls"] = json!({"caSecretName": name});
    }
}

fn edge_termination(source: &SourceField, spec: &mut Value) {
    let termination = source.get("tlsTermination");
    termination.only(&["minVersion", "terminateAt"]);
    let place = termination.get("terminateAt");
    match place.parse(|it| word(it, &["edge", "agent", "upstream", ""])) {
        Some("upstream") => spec["tlsTermination"]["terminateAt"] = "upstream".into(),
        Some("agent") => {
            place.warn("the edge ends TLS; give its certificate in tlsTermination.secretName")
        }
        _ => {}
    }
    if let Some(version) = source::min_version(&termination.get("minVersion")) {
        spec["tlsTermination"]["minVersion"] = version.into();
    }
    let Some(mutual) = written(source, "mutualTls") else {
        return;
    };
    const REMEDY: &str = "put the authorities in ca.crt of one Secret, and write its name here";
    mutual.only(&["certificateAuthorities"]);
    let authorities = mutual.get("certificateAuthorities");
    let names = Vec::from_iter(authorities.texts());
    match &*names {
        [name] if values::name(name).is_ok() => spec["mutualTls"] = json!({"caSecretName": name}),
        _ => authorities.fail(&format!(
            "ids of an ngrok account cannot be converted; {REMEDY}"
        )),
    }
}

fn secret_name(reference: &SourceField) -> Option<String> {
    reference.only(&["name", "namespace"]);
    (reference.get("namespace")).parse(|text| match *text == *reference.object.key.namespace {
        true => Ok(()),
        false => {
            Err("is another namespace; copy the Secret to the endpoint's, and remove this".into())
        }
    });
    let name = reference.get("name").required("name a Secret");
    name.parse(values::name)
}

/// The word among `words` that the text is, in any case.
fn word(text: &str, words: &[&'static str]) -> Result<&'static str, String> {
    let found = words.iter().find(|it| it.eq_ignore_ascii_case(text));
    let named: Vec<_> = words.iter().copied().filter(|it| !it.is_empty()).collect();
    (found.copied()).ok_or_else(|| format!("is not supported; write {}", named.join(" or ")))
}
