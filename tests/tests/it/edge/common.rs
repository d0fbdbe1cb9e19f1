//! What several of the edge's tests say.

use serde_json::{Value, json};
use smartnat_tests::edge::{EdgeLab, Patch, http_tunnel};
use smartnat_tests::{Cluster, Lab, Mode};

/// A running lab whose edge has these flags.
pub fn lab_with(flags: &[(&str, &str)]) -> EdgeLab {
    let mut lab = EdgeLab::new(Lab::new(Mode::Auto));
    for (name, value) in flags {
        lab.edge.set_flag(name, value);
    }
    lab.started()
}

/// The Secret `tls`, for every name under `lab.test`.
pub fn wildcard(lab: &EdgeLab) -> Value {
    lab.ca.issue(&["*.lab.test"]).secret("tls")
}

/// A Tunnel from `NAME.lab.test` to a Service, with the certificate of [`wildcard`].
pub fn site(name: &str, service: &str) -> Value {
    http_tunnel(name, &format!("{name}.lab.test"), service)
        .with("spec.tlsTermination.secretName", "tls")
}

/// A [`site`] in front of pod `a`, with this policy.
pub fn guarded(name: &str, policy: Value) -> Value {
    site(name, "a").with("spec.trafficPolicy.inline", policy)
}

/// A policy that runs one action on every request.
pub fn on_request(kind: &str, config: Value) -> Value {
    json!({"on_http_request": [{"actions": [{"type": kind, "config": config}]}]})
}

/// Waits until the object is not ready, checks the reason, and returns the message.
#[track_caller]
pub fn refusal(lab: &EdgeLab, name: &str, reason: &str) -> String {
    let ready = lab.wait_for_condition(name, "False");
    assert_eq!(ready["reason"], reason, "{name}: {ready}");
    ready["message"].as_str().unwrap().to_owned()
}

/// A running lab on this cluster, whose agent has only the rights of the example.
pub fn join(cluster: &Cluster) -> EdgeLab {
    let net = Lab::new(Mode::Auto);
    let agent = crate::cluster::join(net.agent(), cluster, "nat-1", "all");
    let mut lab = EdgeLab::with_agent(net, agent);
    lab.edge.set_flag("--kubeconfig", cluster.kubeconfig());
    lab.started()
}
