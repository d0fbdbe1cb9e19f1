//! The status of a TailnetIngress.

use std::collections::BTreeSet;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::node::NodeReport;
use crate::status::{Condition, Counters};

/// What smartnat made of the spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct IngressStatus {
    /// The generation of the spec that this is about.
    pub observed_generation: i64,
    /// Ready, TagKnown, Granted, Registered and BackendsReachable. With an HTTP expose also
    /// TLSReady.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The tag that this ingress holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    /// The name that the node asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    /// The node's id in Headscale.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_id: Option<String>,
    /// The node's addresses, which peers dial.
    pub tailnet_ips: Vec<IpAddr>,
    /// When the pre-auth key in the pod's Secret expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth_key_expires_at: Option<String>,
    /// The node's name by the Tailnet's dns.ingressNameTemplate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns_name: Option<String>,
    /// The names and aliases of the HTTP exposes. Without any such expose, dnsName.
    #[schemars(with = "Vec<String>")]
    pub hosts: BTreeSet<String>,
    /// The Secret of this namespace that has the certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_secret_name: Option<String>,
    /// When the certificate that is served expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_not_after: Option<String>,
    /// Each expose of the spec.
    pub exposes: Vec<ExposeStatus>,
    /// The pod's own report, from which the controller derives the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<IngressReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ExposeStatus {
    /// The expose's name.
    pub name: String,
    /// The port that peers dial.
    pub listen_port: u16,
    /// The Service and its port.
    pub backend: String,
    /// For http: its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns_name: Option<String>,
    /// For http: its alias, if it asked for one and got it.
    pub dns_aliases: Vec<String>,
    /// The last probe connected, with a verified handshake if the backend has tls. For UDP, and
    /// without probes: the Service has a ready pod.
    pub reachable: bool,
    /// For http: the edge serves it, with an unexpired certificate for its names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_ready: Option<bool>,
    /// Why it is not served as its spec says.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The cause and the remedy.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Since the pod started. In is from peers to the Service. For http, a flow is a request.
    pub counters: Counters,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct IngressReport {
    #[serde(flatten)]
    pub node: NodeReport,
    /// The hash of the controller's configuration that the pod serves.
    pub config_hash: String,
    /// When the certificate that is served expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_not_after: Option<String>,
    /// Why an HTTP expose has no usable certificate.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub tls_error: String,
    /// The exposes that are in the maps.
    pub exposes: Vec<ExposeStatus>,
}
