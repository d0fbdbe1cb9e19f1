//! Tuna's TCPEndpoint and TCP Tunnel.

use serde_json::json;

use super::document::{Document, SourceField};
use super::input::{Input, Kind};
use super::output::{NEW_ADDRESS, Origin, Output};
use super::upstream::Upstream;
use smartnat_api::values;

pub const KINDS: &[Kind] = &[ENDPOINT, TUNNEL];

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
        let reclaim = spec.get("reclaimPolicy").parse(|text| match text {
            "Delete" | "Retain" => Ok(text.to_owned()),
            _ => Err("is not a reclaim policy; write Delete or Retain".into()),
        });
        if let Some(reclaim) = reclaim {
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
        if protocol.is_some_and(|it| it.eq_ignore_ascii_case("http")) {
            object.leave_out("spec.protocol", "only TCP tunnels are converted");
        } else if tunnel(object, input, output).is_none() {
            object.peek().fail("left out because of its errors");
        }
    }
}

fn tunnel(object: &Document, input: &Input, output: &mut Output) -> Option<()> {
    let spec = object.body("spec");
    spec.only(&[
        "apiKeySecretRef",
        "domain",
        "portOrAlias",
        "protocol",
        "subdomain",
        "upstream",
    ]);
    spec.lose(&["apiKeySecretRef"], "smartnat uses no account");
    spec.lose(&["domain", "subdomain"], NEW_ADDRESS);
    spec.get("upstream").only(&["url"]);
    let upstream = Upstream::read(spec.get("upstream").get("url"), &object.key.namespace);
    let protocol = spec.get("protocol").required("write tcp");
    protocol.parse(|text| match text.eq_ignore_ascii_case("tcp") {
        true => Ok(()),
        false => Err("is not a protocol that can be converted; write tcp".into()),
    })?;

    let upstream = upstream?;
    let origin = Origin::beside(object, &upstream);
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
