use std::time::Duration;

use serde_json::{Value, json};
use smartnat_k8s::trimmed::Trim;

use super::{claims, workload};
use crate::controller::Options;
use crate::controller::tailscaled::Files;
use crate::resource::{Egress, Tailnet};
use crate::text::sha256;

/// The start of each object's hash annotation.
fn hashes(proxy: Value) -> Vec<String> {
    let tailnet = Tailnet::trim(&json!({
        "metadata": {"name": "office"},
        "spec": {"server": "https://example.com", "apiSecretRef": {"name": "key"}, "proxy": proxy},
    }));
    let egress = Egress::trim(&json!({
        "metadata": {"name": "billing", "namespace": "smartnat"},
        "spec": {
            "tailnetRef": {"name": "office"},
            "consumerNamespaces": ["billing", "shop"],
            "targets": [
                {"name": "postgres", "address": "192.0.2.5", "port": 5432},
                {"name": "syslog", "address": "2001:db8::5", "port": 514, "protocol": "udp"},
                {"name": "router", "address": "router", "port": 80},
            ],
        },
    }));
    let options = Options {
        image: Some("smartnat:1".into()),
        image_pull_secrets: Vec::new(),
        tailnet_interval: Duration::ZERO,
        authority: None,
    };
    let tailnet = tailnet.spec.unwrap();
    let grant = claims::decide(&tailnet, &[&egress])
        .remove(0)
        .grant
        .unwrap();
    let files = Files {
        config: "{}".into(),
        authority: None,
    };
    let workload = workload::render(&options, &tailnet, (&egress, &grant), &files).unwrap();
    let objects = [workload.deployment, workload.network_policy].into_iter();
    let hash = |object: Value| sha256(&object.to_string())[..8].to_owned();
    objects.chain(workload.services).map(hash).collect()
}

/// A different hash makes an upgrade rewrite the object. For a Deployment, that can restart its pod.
#[test]
fn objects_are_rendered_as_version_0_1_did() {
    let customised = json!({
        "imagePullSecrets": ["registry"],
        "resources": {"limits": {"cpu": "0.5"}},
        "kubeSpec": {"deployment": {"podAnnotations": {"a": "b"}}, "service": {"type": "NodePort"}},
    });
    assert_eq!(
        [json!({}), customised].map(|proxy| hashes(proxy).join(" ")),
        [
            "6f471e6b 8aca0c9a 89eb6921 d2cc678f 7ffa88dd",
            "107e8495 8aca0c9a 680565f1 53fd6b3a 62c33864"
        ]
    );
}
