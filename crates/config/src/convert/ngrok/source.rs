//! ngrok's kinds, and the fields that several of them have.

use crate::convert::document::{Document, SourceField};
use crate::convert::input::{Input, Kind};

pub const KINDS: &[Kind] = &[
    AGENT_ENDPOINT,
    DOMAIN,
    IP_POLICY,
    MODULE_SET,
    TCP_EDGE,
    TLS_EDGE,
    TRAFFIC_POLICY,
    TUNNEL,
];

pub const AGENT_ENDPOINT: Kind = ("ngrok.k8s.ngrok.com/v1alpha1", "AgentEndpoint");
pub const TRAFFIC_POLICY: Kind = ("ngrok.k8s.ngrok.com/v1alpha1", "NgrokTrafficPolicy");
pub const DOMAIN: Kind = ("ingress.k8s.ngrok.com/v1alpha1", "Domain");
pub const IP_POLICY: Kind = ("ingress.k8s.ngrok.com/v1alpha1", "IPPolicy");
pub const MODULE_SET: Kind = ("ingress.k8s.ngrok.com/v1alpha1", "NgrokModuleSet");
pub const TCP_EDGE: Kind = ("ingress.k8s.ngrok.com/v1alpha1", "TCPEdge");
pub const TLS_EDGE: Kind = ("ingress.k8s.ngrok.com/v1alpha1", "TLSEdge");
const TUNNEL: Kind = ("ingress.k8s.ngrok.com/v1alpha1", "Tunnel");

/// Checks an object that may have ngrok's two descriptive fields besides `known`.
pub fn described(field: &SourceField, known: &[&str]) {
    let descriptive = ["description", "metadata"];
    field.only(&[known, &descriptive].concat());
    field.lose(&descriptive, "smartnat has no such field");
}

/// The field, even if it is null or empty: the content of a restriction may have been lost by mistake.
pub fn written<'a>(parent: &SourceField<'a>, name: &str) -> Option<SourceField<'a>> {
    let mut entries = parent.entries().into_iter();
    entries.find_map(|(key, field)| (key == name).then_some(field))
}

/// The rules of an NgrokTrafficPolicy. The CRD has them in `spec`, and ngrok's manual beside it.
pub fn rules_of(policy: &Document) -> SourceField<'_> {
    if !policy.peek().get("policy").is_absent() {
        return policy.body("policy");
    }
    let spec = policy.body("spec");
    spec.only(&["policy"]);
    spec.get("policy")
}

/// `None` for a version that smartnat's default covers.
pub fn min_version(field: &SourceField) -> Option<&'static str> {
    field.parse(|text| match text {
        "1.2" => Ok(Some("1.2")),
        "1.3" => Ok(Some("1.3")),
        "" => Ok(None),
        "1.0" | "1.1" => {
            field.warn("not carried over: clients need TLS 1.2 or later");
            Ok(None)
        }
        _ => Err("is not a TLS version; write 1.2 or 1.3".into()),
    })?
}

/// An edge sends to every Tunnel of the account that has all of its labels. `read` gets each one's spec.
pub fn edge_upstream<T>(
    edge: &SourceField,
    input: &Input,
    read: impl Fn(&SourceField) -> Option<T>,
    url: fn(&T) -> String,
) -> Option<T> {
    let labels = edge.get("backend").get("labels");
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
        upstreams.push(read(&tunnel_spec(tunnel)));
        if tunnel.is_faulty() {
            labels.fail(&format!("{tunnel} has errors; correct them"));
        }
    }
    let mut upstreams = upstreams.into_iter().collect::<Option<Vec<_>>>()?;
    upstreams.dedup_by_key(|upstream| url(upstream));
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

fn tunnel_spec(tunnel: &Document) -> SourceField<'_> {
    let spec = tunnel.body("spec");
    spec.only(&["appProtocol", "backend", "forwardsTo", "labels"]);
    spec.lose(&["appProtocol"], "the new Tunnel does not read HTTP");
    let metadata = tunnel.peek().get("metadata");
    metadata.lose(&["labels"], "the new Tunnel has the edge's labels");
    spec.get("backend").only(&["protocol"]);
    spec
}
