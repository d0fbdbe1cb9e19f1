//! Tuna's TCPEndpoint, Domain, Tunnel and Ingress.

use serde_json::json;

use super::document::{Document, SourceField};
use super::host::{self, HostTunnel};
use super::ingress::{self, Ingress};
use super::input::{Input, Kind};
use super::output::{NEW_ADDRESS, Origin, Output};
use super::upstream::Upstream;
use smartnat_api::upstream::Scheme;
use smartnat_api::values;

pub const KINDS: &[Kind] = &[DOMAIN, ENDPOINT, TUNNEL];

const DOMAIN: Kind = ("k8s.tuna.am/v1alpha1", "Domain");
const ENDPOINT: Kind = ("k8s.tuna.am/v1alpha1", "TCPEndpoint");
const TUNNEL: Kind = ("k8s.tuna.am/v1alpha1", "Tunnel");

pub fn endpoints(input: &Input, output: &mut Output) {
    for object in input.all(ENDPOINT) {
        let spec = object.body("spec");
        spec.only(&["alias", "reclaimPolicy"]);
        let status = object.peek().get("status");
        status.lose(&["host", "port"], NEW_ADDRESS);
        let alias = spec.get("alias").parse(values::name);
        let alias = alias.unwrap_or_else(|| object.key.name.to_string());
        let mut converted = json!({"alias": alias});
        if let Some(reclaim) = host::reclaim_policy(&spec) {
            converted["reclaimPolicy"] = reclaim.into();
        }
        output.keep_alias(object.key.sibling(alias.into()));
        let origin = Origin::of(object);
        if object.is_faulty() {
            object.peek().fail("left out because of its errors");
        } else {
            output.add("TCPEndpoint", &origin, converted);
        }
    }
    for object in input.all(TUNNEL) {
        if let Some(alias) = object.peek().get("spec").get("portOrAlias").text() {
            output.keep_alias(object.key.sibling(alias.into()));
        }
    }
}

pub fn tunnels(input: &Input, output: &mut Output) {
    for object in input.all(TUNNEL) {
        let protocol = object.peek().get("spec").get("protocol").text();
        let converted = match protocol.is_some_and(|it| it.eq_ignore_ascii_case("http")) {
            true => http_tunnel(object, output),
            false => tcp_tunnel(object, input, output),
        };
        if converted.is_none() {
            object.peek().fail("left out because of its errors");
        }
    }
}

pub fn hosts(input: &Input, options: &host::Options, output: &mut Output) {
    for object in input.all(DOMAIN) {
        let spec = object.body("spec");
        spec.only(&["domain", "reclaimPolicy", "subdomain"]);
        host::domain(&spec, name(&spec), output);
    }
    for object in ingress::of_class(input, ingress::TUNA) {
        let mut ingress = Ingress::read(object);
        let spec = object.peek().get("spec");
        spec.lose(
            &["defaultBackend"],
            "Tuna serves only the rules; add the path / to each",
        );
        ingress.drop_default_backend();
        if ingress.move_hosts(options, |host| !host.is_empty() && !host.starts_with('*')) {
            ingress.finish(output);
        }
    }
}

/// `None` if it has an error.
fn name(spec: &SourceField) -> Option<host::Name> {
    let (domain, subdomain) = (spec.get("domain"), spec.get("subdomain"));
    match (domain.is_empty(), subdomain.is_empty()) {
        (true, true) => Some(host::Name::Random),
        (true, false) => subdomain.parse(values::name).map(host::Name::Subdomain),
        (false, true) => Some(host::Name::of(domain.parse(values::host_pattern)?, &domain)),
        (false, false) => {
            subdomain.fail("cannot go with domain; give only one of the two");
            None
        }
    }
}

fn http_tunnel(object: &Document, output: &mut Output) -> Option<()> {
    let spec = tunnel_spec(object);
    spec.lose(&["portOrAlias"], "an HTTP tunnel has no port of its own");
    let upstream = host::Upstream::read(spec.get("upstream").get("url"), Scheme::Http);
    HostTunnel::new(object, "http", upstream?).add(&name(&spec)?, output)
}

fn tunnel_spec(object: &Document) -> SourceField<'_> {
    let spec = object.body("spec");
    spec.only(&[
        "apiKeySecretRef",
        "domain",
        "portOrAlias",
        "protocol",
        "subdomain",
        "upstream",
    ]);
    spec.lose(
        &["apiKeySecretRef"],
        "Tuna's keys do not work with smartnat",
    );
    spec.get("upstream").only(&["url"]);
    spec
}

fn tcp_tunnel(object: &Document, input: &Input, output: &mut Output) -> Option<()> {
    let spec = tunnel_spec(object);
    spec.lose(&["domain", "subdomain"], NEW_ADDRESS);
    let upstream = Upstream::read(spec.get("upstream").get("url"), &object.key.namespace);
    let protocol = spec.get("protocol").required("write http or tcp");
    protocol.parse(|text| match text.eq_ignore_ascii_case("tcp") {
        true => Ok(()),
        false => Err("is not a protocol that can be converted; write tcp or http".into()),
    })?;

    let upstream = upstream?;
    let origin = Origin::beside(object, upstream.is_qualified);
    let alias = alias(&spec.get("portOrAlias"), input, &origin, output);
    output.tunnel(&origin, &upstream, alias, Vec::new());
    Some(())
}

/// A port number means a port on Tuna's servers, so the Tunnel gets an alias in its place.
fn alias(
    field: &SourceField,
    input: &Input,
    origin: &Origin,
    output: &mut Output,
) -> Option<String> {
    if field.is_empty() {
        return None;
    }
    let wanted = field.parse(values::name)?;
    let is_port = wanted.bytes().all(|byte| byte.is_ascii_digit());
    let reserved = input.all(ENDPOINT).find_map(|endpoint| {
        let root = endpoint.peek();
        let alias = root.get("spec").get("alias").text();
        let alias = alias.unwrap_or(&endpoint.key.name);
        let fits = match is_port {
            true => root.get("status").get("port").text() == Some(&wanted),
            false => alias == wanted,
        };
        (fits && endpoint.key.namespace == field.object.key.namespace).then(|| alias.to_owned())
    });
    if is_port {
        field.warn(&format!("not carried over: {NEW_ADDRESS}"));
        return reserved.or_else(|| Some(output.reserve(origin)));
    }
    if reserved.is_none() {
        field.warn(&format!(
            "no TCPEndpoint in the input has the alias {wanted} in this namespace; \
             create one, or the Tunnel gets no port"
        ));
    }
    Some(wanted)
}
