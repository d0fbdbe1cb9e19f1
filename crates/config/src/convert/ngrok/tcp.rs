//! TCPEdge, and `tcp://` AgentEndpoint.

use super::access::{Access, Policies};
use super::source::{described, edge_upstream};
use crate::convert::document::{Document, SourceField};
use crate::convert::input::Input;
use crate::convert::output::{NEW_ADDRESS, Origin, Output};
use crate::convert::upstream::Upstream;

const NO_TLS: &str = "a TCP Tunnel does not speak TLS; remove it once clients and the Service do";

pub fn edge(
    object: &Document,
    input: &Input,
    policies: &Policies,
    output: &mut Output,
) -> Option<()> {
    let spec = object.body("spec");
    described(&spec, &["backend", "ipRestriction", "policy"]);
    described(&spec.get("backend"), &["labels"]);
    let status = object.peek().get("status");
    status.lose(&["hostports"], NEW_ADDRESS);
    let mut access = Access::new(policies);
    // An empty ipRestriction is checked too: its content was probably lost by mistake.
    if spec.entries().iter().any(|it| it.0 == "ipRestriction") {
        access.ip_restriction(&spec.get("ipRestriction"));
    }
    access.traffic_policy(&spec.get("policy"));

    let read = |tunnel: &SourceField| tunnel_upstream(tunnel, &object.key.namespace);
    let upstream = edge_upstream(&spec, input, read, Upstream::url)?;
    let origin = Origin::beside(object, upstream.is_qualified);
    let policies = access.finish(&origin, output);
    let alias = output.reserve(&origin);
    output.tunnel(&origin, &upstream, Some(alias), policies);
    Some(())
}

fn tunnel_upstream(spec: &SourceField, namespace: &str) -> Option<Upstream> {
    let backend = spec.get("backend");
    (backend.get("protocol")).parse(|text| match &*text.to_ascii_lowercase() {
        "" | "tcp" => Ok(()),
        _ => Err(format!("is not TCP, and {NO_TLS}")),
    });
    Upstream::read(spec.get("forwardsTo"), namespace)
}

pub fn agent_endpoint(
    object: &Document,
    input: &Input,
    policies: &Policies,
    output: &mut Output,
) -> Option<()> {
    let spec = object.body("spec");
    let tls = ["clientCertificateRefs", "tlsTermination"];
    let others = ["bindings", "trafficPolicy", "upstream", "url"];
    described(&spec, &[&tls[..], &others].concat());
    for field in tls.map(|name| spec.get(name)) {
        if !field.is_empty() {
            field.fail(NO_TLS);
        }
    }
    let mut access = Access::new(policies);
    access.endpoint_policy(&spec.get("trafficPolicy"), input);
    let upstream = endpoint_upstream(&spec.get("upstream"));
    let is_reserved = public_address(&spec)?;

    let upstream = upstream?;
    let origin = Origin::beside(object, upstream.is_qualified);
    let policies = access.finish(&origin, output);
    let alias = is_reserved.then(|| output.reserve(&origin));
    output.tunnel(&origin, &upstream, alias, policies);
    Some(())
}

fn endpoint_upstream(upstream: &SourceField) -> Option<Upstream> {
    upstream.only(&["protocol", "proxyProtocolVersion", "url"]);
    upstream.lose(&["protocol"], "a TCP Tunnel does not read HTTP");
    let proxy = upstream.get("proxyProtocolVersion");
    if !proxy.is_empty() {
        proxy.fail(
            "a TCP Tunnel sends no PROXY header, so clients could forge one; \
             turn it off in the Service, then remove this field",
        );
    }
    Upstream::read(upstream.get("url"), &upstream.object.key.namespace)
}

/// `None` for an endpoint that was not public. Otherwise, whether its address was reserved.
fn public_address(spec: &SourceField) -> Option<bool> {
    let bindings = spec.get("bindings").items();
    for binding in &bindings {
        binding.parse(|text| match text {
            "public" => Ok(()),
            _ => Err("keeps the endpoint private, and a Tunnel is public; \
                      write public, and restrict its sources"
                .into()),
        });
    }
    let url = spec.get("url").required("write tcp://");
    let text = url.parse(|text| Ok(text.to_ascii_lowercase()))?;
    let address = text.trim_start_matches("tcp://").trim_end_matches('/');
    let host = address.split(':').next().unwrap_or_default();
    if host.is_empty() {
        return Some(false);
    }
    if host.ends_with(".internal") || (bindings.is_empty() && !host.ends_with(".ngrok.io")) {
        url.fail(
            "is not one of ngrok's public addresses, and a Tunnel is public; \
             write tcp://, and restrict its sources",
        );
    } else {
        url.warn(&format!("not carried over: {NEW_ADDRESS}"));
    }
    Some(true)
}
