//! ngrok's IPPolicy, TCPEdge with its Tunnel, and `tcp://` AgentEndpoint.

mod access;

use self::access::Access;
pub use self::access::{Policies, policies};
use super::document::{Document, SourceField};
use super::input::{Input, Kind};
use super::output::{NEW_ADDRESS, Origin, Output};
use super::upstream::Upstream;

pub const KINDS: &[Kind] = &[AGENT_ENDPOINT, EDGE, IP_POLICY, TRAFFIC_POLICY, TUNNEL];

const AGENT_ENDPOINT: Kind = ("ngrok.k8s.ngrok.com/v1alpha1", "AgentEndpoint");
const TRAFFIC_POLICY: Kind = ("ngrok.k8s.ngrok.com/v1alpha1", "NgrokTrafficPolicy");
const EDGE: Kind = ("ingress.k8s.ngrok.com/v1alpha1", "TCPEdge");
const IP_POLICY: Kind = ("ingress.k8s.ngrok.com/v1alpha1", "IPPolicy");
const TUNNEL: Kind = ("ingress.k8s.ngrok.com/v1alpha1", "Tunnel");

const NO_TLS: &str = "smartnat does not speak TLS; remove it once clients and the Service do";

pub fn endpoints(input: &Input, policies: &Policies, output: &mut Output) {
    for object in input.all(EDGE) {
        if edge(object, input, policies, output).is_none() {
            object.peek().fail("left out because of its errors");
        }
    }
    for object in input.all(AGENT_ENDPOINT) {
        let url = object.peek().get("spec").get("url").text();
        if url.is_some_and(|url| !url.to_ascii_lowercase().starts_with("tcp://")) {
            object.leave_out("spec.url", "only tcp:// endpoints are converted");
        } else if agent_endpoint(object, input, policies, output).is_none() {
            object.peek().fail("left out because of its errors");
        }
    }
}

fn edge(object: &Document, input: &Input, policies: &Policies, output: &mut Output) -> Option<()> {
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

    let upstream = edge_upstream(&spec.get("backend").get("labels"), input)?;
    let origin = Origin::beside(object, &upstream);
    let policies = access.finish(&origin, output);
    let alias = output.reserve(&origin);
    output.tunnel(&origin, &upstream, Some(alias), policies);
    Some(())
}

/// An edge sends to every Tunnel of the account that has all of its labels.
fn edge_upstream(labels: &SourceField, input: &Input) -> Option<Upstream> {
    let wanted = labels.entries();
    let tunnels = input.all(TUNNEL).filter(|tunnel| {
        let own = tunnel.peek().get("spec").get("labels");
        let has = |name, value: &SourceField| {
            value.text().is_some() && own.get(name).text() == value.text()
        };
        !wanted.is_empty() && wanted.iter().all(|(name, value)| has(name, value))
    });
    let mut upstreams = Vec::new();
    for tunnel in tunnels {
        upstreams.push(tunnel_upstream(tunnel, &labels.object.key.namespace));
        if tunnel.is_faulty() {
            labels.fail(&format!("{tunnel} has errors; correct them"));
        }
    }
    let mut upstreams = upstreams.into_iter().collect::<Option<Vec<_>>>()?;
    upstreams.dedup_by_key(|upstream| upstream.url());
    match upstreams.len() {
        0 => labels.fail("no Tunnel in the input has these labels; add the edge's Tunnel"),
        1 => return upstreams.pop(),
        _ => labels.fail(
            "the Tunnels with these labels lead to different places; \
             keep one, with a Service that selects all their pods",
        ),
    }
    None
}

fn tunnel_upstream(tunnel: &Document, namespace: &str) -> Option<Upstream> {
    let spec = tunnel.body("spec");
    spec.only(&["appProtocol", "backend", "forwardsTo", "labels"]);
    spec.lose(&["appProtocol"], "smartnat does not read HTTP");
    let metadata = tunnel.peek().get("metadata");
    metadata.lose(&["labels"], "the new Tunnel has the TCPEdge's labels");
    let backend = spec.get("backend");
    backend.only(&["protocol"]);
    (backend.get("protocol")).parse(|text| match &*text.to_ascii_lowercase() {
        "" | "tcp" => Ok(()),
        _ => Err(format!("is not TCP, and {NO_TLS}")),
    });
    Upstream::read(spec.get("forwardsTo"), namespace)
}

fn agent_endpoint(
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
    let origin = Origin::beside(object, &upstream);
    let policies = access.finish(&origin, output);
    let alias = is_reserved.then(|| output.reserve(&origin));
    output.tunnel(&origin, &upstream, alias, policies);
    Some(())
}

fn endpoint_upstream(upstream: &SourceField) -> Option<Upstream> {
    upstream.only(&["protocol", "proxyProtocolVersion", "url"]);
    upstream.lose(&["protocol"], "smartnat does not read HTTP");
    let proxy = upstream.get("proxyProtocolVersion");
    if !proxy.is_empty() {
        proxy.fail(
            "smartnat sends no PROXY header, so clients could forge one; \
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

/// Checks an object that may have ngrok's two descriptive fields besides `known`.
fn described(field: &SourceField, known: &[&str]) {
    let descriptive = ["description", "metadata"];
    field.only(&[known, &descriptive].concat());
    field.lose(&descriptive, "smartnat has no such field");
}
